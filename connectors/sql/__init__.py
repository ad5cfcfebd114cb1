"""DuckDB, SQLite, MariaDB and other databases that SQLAlchemy reaches, as a source and as a destination."""

from ..registry import Connector
from .settings import SqlDestinationSettings, SqlSourceSettings

SOURCE = Connector(SqlSourceSettings, f"{__name__}.source:open_source")
DESTINATION = Connector(SqlDestinationSettings, f"{__name__}.destination.destination:SqlDestination")
