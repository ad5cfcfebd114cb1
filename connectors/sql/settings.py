"""The keys of `sql`."""

import re
from typing import Annotated
from urllib.parse import parse_qs

from ...config.fields import checked
from ...config.sync import SyncOptions
from ...records.tables import split_name
from ..shared.database_settings import DatabaseDestinationSettings, DatabaseSourceSettings

_FILES = ("duckdb", "sqlite")
_SERVERS = ("mariadb", "mysql")


def _check_url(url: str) -> None:
    if not re.match(r"\w+(\+\w+)?://|\$\{", url):
        raise ValueError("must be a SQLAlchemy URL, such as sqlite:///shop.db or mysql+pymysql://user@host/shop")


SqlUrl = Annotated[str, checked(_check_url)]


class SqlSourceSettings(DatabaseSourceSettings, frozen=True, kw_only=True):
    url: SqlUrl
    table: Annotated[str, checked(split_name)] | None = None


class SqlDestinationSettings(DatabaseDestinationSettings, frozen=True, kw_only=True):
    url: SqlUrl
    table: Annotated[str, checked(split_name)] | None = None

    @property
    def backend(self) -> str | None:
        """The database's kind, or None while a variable hides it."""
        scheme = re.match(r"\w+", self.url)
        return scheme[0] if scheme else None

    def keeps_schemas(self) -> bool:
        return self.backend == "duckdb"  # SQLite has none, and in MariaDB each is a database.

    def takes_one_table(self) -> bool:
        return self.backend in _FILES

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        if self.backend in _FILES:
            self._check_file()
        elif self.backend not in (*_SERVERS, None) and (wish := self._beyond_appending(sync)):
            instead = "`type: postgres`" if self.backend == "postgresql" else "`mode: append` and an existing table"
            raise ValueError(f"can do {wish} safely only on DuckDB, SQLite, MariaDB and MySQL; use {instead}")

    def _beyond_appending(self, sync: SyncOptions) -> str | None:
        if not sync.mode.appends:
            return f"`mode: {sync.mode}`"
        return "`new_columns: add`" if self.new_columns == "add" else "`within`" if sync.within else None

    def _check_file(self) -> None:
        address, _, query = self.url.partition("://")[2].partition("?")
        if address.startswith("${"):
            return
        path = address[1:].removeprefix("file:")
        in_memory = not path or path.startswith(":memory:") or "memory" in parse_qs(query).get("mode", ())
        if in_memory or not address.startswith("/") or path.startswith(("md:", "motherduck:")):
            raise ValueError(
                f"needs a file in its `url`, as in {self.backend}:///shop.db; rows kept in memory would be lost"
            )
        if self.backend == "sqlite" and "${" not in self._table and self.table_parts()[0] not in (None, "main"):
            raise ValueError("names a schema in `table`, and SQLite has none; put double quotes around a dotted name")
