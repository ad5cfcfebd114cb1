"""The `sql` destination. It imports SQLAlchemy only once it is opened, so that a missing extra can be named."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from ....records.batches import as_dicts, surely_complete
from ....records.destinations import ExistingColumn, Judge, Reader
from ....records.outcome import Batch, Refusal
from ....records.rows import Row
from ....records.stamps import Sighting
from ....records.tables import Table
from ...capabilities import Member
from ...context import Context
from ...shared.arrow import prefer_system_allocator
from ...shared.databases import check_again
from ...shared.driver_values import plain
from .. import require
from ..settings import SqlDestinationSettings
from .pieces import Summary, cut

if TYPE_CHECKING:
    from .dialects import Dialect

_DIALECTS = {"duckdb": "duckdb:Duckdb", "sqlite": "sqlite:Sqlite", "mysql": "mysql:Mysql", "mariadb": "mysql:Mysql"}


def open_dialect(url: str, table: str, context: Context) -> "Dialect":
    if url.startswith("duckdb"):
        require("destination", "duckdb", "sqlalchemy", "duckdb", "duckdb_engine", "pyarrow")
        prefer_system_allocator()
    require("destination", "sql", "sqlalchemy")
    from sqlalchemy import make_url

    from ..client import url_errors

    with url_errors("destination"):
        parsed = make_url(url)
        kind = resolve_name(f"{__name__}.dialects.{_DIALECTS.get(parsed.get_backend_name(), 'other:Other')}")
        dialect: Dialect = kind(parsed, table, context)
    return dialect


class SqlDestination:
    """Holds no connection between calls, so a slow source keeps nobody out of the database."""

    takes_columns = True

    def __init__(self, settings: SqlDestinationSettings, context: Context) -> None:
        check_again("destination", settings, context)
        self._dialect = open_dialect(settings.url, settings.table or "", context)
        from .dialects.files import FileDialect
        from .planner import Planner
        from .staging import FileStaging, Staging

        self._sync, self._new_columns = context.sync, settings.new_columns
        self._staging = (FileStaging if isinstance(self._dialect, FileDialect) else Staging)(self._dialect)
        self._planner = Planner(self._dialect, context.sync, settings.new_columns)
        self._line = self._token = 0

    def prepare(self) -> None:
        if self._sync.writes_only_copies:
            self.look_at_table()  # Publishing would refuse too, but only after all was read.
        with self._dialect.transaction() as conn:
            self._planner.check(conn)
        self._staging.drop(this_one_too=False)
        self._staging.create()

    def list_tables(self) -> list[Table]:
        from ..catalog import list_tables

        if not self._dialect.exists():
            return []
        with self._dialect.transaction() as conn:
            return list_tables(conn)

    def column_types(self, fields: Sequence[str]) -> dict[str, str]:
        if not self._dialect.exists():
            return {}
        with self._dialect.transaction() as conn:
            return self._planner.fixed_types(conn, fields)

    def column_names(self) -> list[str]:
        if not self._dialect.exists():
            return []
        with self._dialect.transaction() as conn:
            return self._planner.column_names(conn)

    def existing_columns(self, fields: Sequence[str]) -> dict[str, ExistingColumn]:
        if not self._dialect.exists():
            return {}
        with self._dialect.transaction() as conn:
            columns = self._planner.columns_for(conn, fields)
        return {field: found for field, column in columns.items() if column and (found := column.described)}

    def look_at_table(self) -> Sighting:
        from .stamps import SqlStamps

        if not self._dialect.exists():
            return Sighting(table_id=None, is_empty=True, home="", stamp=None, void=None, is_shared=False)
        with self._dialect.transaction() as conn:
            return SqlStamps(self._dialect, conn).stamps.look()

    def held_keys(self) -> Iterator[Row]:
        if not self._dialect.exists():
            return
        with self._dialect.transaction() as conn:
            layout = self._planner.layout(conn, Summary())
            if layout.table:
                key = [layout.fields[field].before for field in self._sync.key]
                for values in self._dialect.each_row(conn, key, self._planner.scope(conn).has_live("t")):
                    yield dict(zip(self._sync.key, map(plain, values), strict=True))

    def count(self, at_most: int) -> int:
        with self._dialect.transaction() as conn:
            return self._planner.scope(conn).count(at_most) if self._dialect.read_table(conn) else 0

    def holds(self, keys: Sequence[Row]) -> set[int]:
        from .loading import cells_of

        with self._dialect.transaction() as conn:
            fields = self._planner.layout(conn, Summary()).fields
            key = {field: fields[field] for field in self._sync.key}
            if not all(placed.before for placed in key.values()):
                return set()
            columns = [placed.column for placed in key.values()]
            return self._planner.scope(conn).held_among(columns, cells_of(key, keys)[0])

    def reader(self) -> Reader:
        from .reading_back import SqlReader

        return SqlReader(self._dialect, self._planner, self._new_columns)

    def take_over(self, slice_number: int, token: int) -> bytes | None:
        self._line, self._token = slice_number, token
        return self._staging.take_over(slice_number, token)

    def write(self, batch: Batch, seal: Callable[[Sequence[Refusal]], bytes]) -> None:
        if not surely_complete(batch.rows):
            batch = replace(batch, rows=as_dicts(batch.rows))
        pieces, refusals = cut(batch, self._sync, self._staging.max_piece_bytes)
        summary = Summary.of(batch, refusals, self._sync)
        self._staging.add(self._line, self._token, pieces, summary, lambda: seal(refusals))

    def publish(self, token: int, staged_rows: int, judge: Judge) -> None:
        _publish(token, [(self, staged_rows, judge)])

    def publish_together(self, token: int, members: Sequence[Member]) -> None:
        _publish(token, [(SqlDestination(it.settings, it.context), it.staged_rows, it.judge) for it in members])

    def clean_up(self) -> None:
        self._staging.drop(this_one_too=True)

    def close(self) -> None:
        pass


def _publish(token: int, members: Sequence[tuple[SqlDestination, int, Judge]]) -> None:
    from .linking import publish
    from .publishing import Publisher

    publish(token, [Publisher(it._dialect, it._staging, it._planner, rows, judge) for it, rows, judge in members])
