"""Reading the target's rows back, for a verify."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import pairwise

from psycopg import Connection, Cursor, RawCursor

from ....config.sync import Sync
from ....records.checksums import Checksums
from ....records.column_types import TEXT, Type, type_named
from ....records.destinations import HeldColumn
from ....records.rows import Row
from ..checksums import PostgresChecksums, chunks_of
from ..client import READ_SETTINGS, configure, run, translated_errors
from ..source.columns import describe
from .catalog import Table, base_type
from .layout import LayoutPlanner, column_name
from .scope import Scope
from .target import Target

_FEWEST_PAGES = 256  # In a part.
_SCANS_PAGE_RANGES = 14_00_00  # The first version of Postgres that need not scan the whole table for each part.


class PostgresReader:
    def __init__(self, conn: Connection, sync: Sync, target: Target, new_columns: str | None) -> None:
        self._conn = conn
        self._sync = sync
        self._target = target
        self._ignores_new_fields = new_columns == "ignore"

    def columns(self, declared: Mapping[str, str]) -> dict[str, HeldColumn]:
        with translated_errors("destination"):
            table = self._target.find()
            staged = LayoutPlanner(self._conn, self._sync, table, "ignore").layout_of(declared).staged if table else {}
            found = {}
            for field in declared:
                if table and field in staged:
                    found[field] = self._described(table, staged[field].name)
                elif not (table and (self._ignores_new_fields or column_name(field) in table.columns)):
                    found[field] = HeldColumn(None)
        return found

    def _described(self, table: Table, name: str) -> HeldColumn:
        column = table.columns[name]
        kind = base_type(self._conn, column.type)
        model = Type("padded_text") if kind.name == "bpchar" and not kind.is_array else type_named(kind.sql) or TEXT
        is_filled = not (column.is_made_by(self._sync.name) and column.default is None)
        return HeldColumn(name, model, fills_gaps=is_filled, keeps_literals=True)

    def parts(self, most: int) -> list[bytes]:
        """Ranges of the table's pages, which need no index. The last is open, so all are covered whatever the size."""
        with translated_errors("destination"):
            if not (table := self._target.find()):
                return []
            size = f"SELECT pg_relation_size({table.oid:d}) / current_setting('block_size')::integer"
            [(pages,)] = run(self._conn, size)
        count = max(1, min(most, pages // _FEWEST_PAGES)) if self._conn.info.server_version >= _SCANS_PAGE_RANGES else 1
        starts = [pages * nth // count for nth in range(count)]
        return [b"%d %d" % ends for ends in pairwise([*starts, 0])]

    def rows(self, part: bytes, names: Sequence[str], chunk_rows: int) -> Generator[Sequence[Row], None, None]:
        start, end = map(int, part.split())
        with self._opened() as (conn, condition):
            condition += f" AND s.ctid >= '({start},0)'" * bool(start) + f" AND s.ctid < '({end},0)'" * bool(end)
            columns = [column for column in describe(conn, self._target.sql) if column.name in names]
            with closing(chunks_of(conn, self._target.sql, columns, condition, chunk_rows)) as chunks:
                yield from (chunk.rows for chunk in chunks)

    def checksums(self) -> Checksums | None:
        with translated_errors("destination"):
            return PostgresChecksums(self._target.sql, self._opened) if self._target.find() else None

    @contextmanager
    def _opened(self) -> Iterator[tuple[Connection, str]]:
        conn = self._conn
        with translated_errors("destination"), conn.transaction():
            configure(conn, READ_SETTINGS | {"transaction_read_only": "on"})
            run(conn, f"SELECT FROM {self._target.sql} LIMIT 0")  # Its lock keeps the table's shape until the end.
            inside = Scope(conn, self._sync, self._target, self._target.read()).has_live("s")
            conn.cursor_factory = RawCursor
            try:
                yield conn, inside
            finally:
                conn.cursor_factory = Cursor
