"""What differs from one database to the next."""

from sqlalchemy import make_url

from ....context import Context
from ....shared.arrow import prefer_system_allocator
from ...client import url_errors
from ...settings import SqlDestinationSettings
from .base import Dialect
from .mysql import Mysql
from .other import Other
from .sqlite import Sqlite

_DIALECTS: dict[str, type[Dialect]] = {"sqlite": Sqlite, "mysql": Mysql, "mariadb": Mysql}


def open_dialect(settings: SqlDestinationSettings, context: Context) -> Dialect:
    with url_errors("destination"):
        url = make_url(settings.url)
        if url.get_backend_name() == "duckdb":
            prefer_system_allocator()
            from .duckdb import Duckdb

            return Duckdb(url, settings.table, context)
        return _DIALECTS.get(url.get_backend_name(), Other)(url, settings.table, context)
