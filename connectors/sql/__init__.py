"""DuckDB, SQLite, MariaDB and other databases that SQLAlchemy reaches, as a source and as a destination."""

from importlib.util import find_spec

from ...records.errors import bad_configuration
from ...records.sources import StreamSource
from ..context import Context
from ..registry import Connector
from .settings import SqlDestinationSettings, SqlSourceSettings

SOURCE = Connector(SqlSourceSettings, f"{__name__}:open_source")
DESTINATION = Connector(SqlDestinationSettings, f"{__name__}.destination:SqlDestination")


def require(side: str, extra: str, *packages: str) -> None:
    """Names the extra to install if one of the packages is missing."""
    for name in packages:
        if find_spec(name.lower()) is None:
            raise bad_configuration(
                f"The `sql` {side} needs {name}. Install `rowcall[{extra}]` where the workers run, then resume the run."
            )


def open_source(settings: SqlSourceSettings, context: Context) -> StreamSource:
    require("source", "sql", "SQLAlchemy")
    from .source import SqlSource

    return SqlSource(settings, context)
