"""Staging inside ClickHouse, so that workers need share nothing else. A run's folder is a table, with a row a file."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
from clickhouse_connect.driver.exceptions import Error

from ..shared.staging.folders import STAGING_PREFIX
from .client import MISSING, Server, literal, quoted

_LAYOUT = "(name String, is_removed Bool, data String) ENGINE = MergeTree ORDER BY name SETTINGS index_granularity = 1"


class TableFolders:
    """The path `.rowcall-SYNC/RUN/NAME` is the row NAME of the table `_rowcall_SYNC_RUN`. It is its own `fs`."""

    def __init__(self, server: Server, database: str) -> None:
        self._server = server
        self._database = database
        self.fs = self

    def make_folder(self, folder: str) -> None:
        self._server.make_database(self._database)
        self._server.run(f"CREATE TABLE IF NOT EXISTS {self._split(folder)[0]} {_LAYOUT}")

    def remove_folder(self, folder: str) -> None:
        """Drop the run's table, after any other whose name starts with it, as those of its drafts do."""
        table = "_rowcall_" + folder.removeprefix(STAGING_PREFIX).replace("/", "_")
        for name in [*self._server.tables(self._database, f"{table}_"), table]:
            self._server.drop(self._database, name)

    def put(self, path: str, data: bytes, *, is_removed: bool = False) -> None:
        table, name = self._split(path)
        with _expecting_the_table():
            self._server.insert(table, [pa.record_batch({"name": [name], "is_removed": [is_removed], "data": [data]})])

    def rm_file(self, path: str) -> None:
        """Adds a row that hides the file, which is far quicker than a delete. No name is used again."""
        self.put(path, b"", is_removed=True)

    def cat_file(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        table, name = self._split(path)
        data = "data" if end is None else f"substring(data, {start + 1}, {min(end - start, 2**32)})"
        query = f"SELECT if(is_removed, '', concat('+', {data})) FROM {table} WHERE name = {literal(name)}"
        with _expecting_the_table():
            found = self._server.raw(f"{query} ORDER BY is_removed DESC LIMIT 1")
        if not found:
            raise FileNotFoundError
        return found[1:]

    def info(self, path: str) -> None:
        self.cat_file(path, end=0)

    def isfile(self, path: str) -> bool:
        try:
            self.info(path)
        except FileNotFoundError:
            return False
        return True

    def ls(self, folder: str, detail: bool = False) -> list[str]:
        if "/" not in folder:
            prefix = f"_rowcall_{folder.removeprefix(STAGING_PREFIX)}_"
            return [name.removeprefix(prefix) for name in self._server.tables(self._database, prefix)]
        table, prefix = self._split(f"{folder}/")
        with _expecting_the_table():
            found = self._server.rows(
                f"SELECT name FROM {table} WHERE startsWith(name, {literal(prefix)})"
                " GROUP BY name HAVING NOT max(is_removed)"
            )
        return sorted({name.removeprefix(prefix).partition("/")[0] for [name] in found})

    def _split(self, path: str) -> tuple[str, str]:
        sync, run, *rest = path.removeprefix(STAGING_PREFIX).split("/", 2)
        return quoted(self._database, f"_rowcall_{sync}_{run}"), "".join(rest)


@contextmanager
def _expecting_the_table() -> Iterator[None]:
    try:
        yield
    except Error as error:
        if error.code in MISSING:
            raise FileNotFoundError from None
        raise
