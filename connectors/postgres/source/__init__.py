"""The `postgres` source. It reads a table by ranges of its primary key, and anything else as one statement."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, cast

import msgspec
from psycopg import Connection, errors

from ....records import tables
from ....records.changes import Log
from ....records.checksums import Checksums
from ....records.errors import PermanentError, StartOver
from ....records.rows import Row
from ....records.sources import Chunk, Moment
from ...context import Context
from ...shared.databases import Interrupter, checked_query, gathered, table_parts
from ...shared.increments import Increment, bookmarks_for
from ..catalog import list_tables
from ..client import configure, fetch_size, quoted, read_only, run
from ..settings import PostgresSourceSettings, split_table
from . import snapshots
from .columns import Column, bind, describe, rows_of, selection
from .copying import AS_A_SETTING, can_copy, copy_range
from .incremental import CursorField, as_parameter
from .lookup import among
from .ranges import Range, Table, cut, is_sparse, read_table

# Few, since nothing tells how wide the next rows are. The rest wait in the server, held back by the socket.
_ROWS_A_FETCH = 16
_IN_UTC = {"TimeZone": "UTC"}  # For tables. In a view or a query, that would change what `::date` means.

Record = tuple[Any, ...]


class PostgresSource:
    def __init__(self, settings: PostgresSourceSettings, context: Context) -> None:
        self._url = settings.url
        self._allows_row_security = settings.row_security == "allow"
        self._table = quoted(*table_parts(settings.table, split_table)) if settings.table else None
        self._query = checked_query(settings, context)
        self._increment = increment = Increment.of(context)
        since = {increment.param: as_parameter(increment.bound)} if increment and increment.param else {}
        self._parameters = {**context.parameters, **since}
        self._takes_columns = context.takes_columns or context.takes_lines or context.sync.only_compares
        self._interrupter = Interrupter()
        self._snapshot, self._context = context.snapshot, context
        # Asking how to cut it would take longer than reading it.
        self._is_small = bool(context.sync.table and context.sync.table.is_small and not increment)

    def list_tables(self) -> list[tables.Table]:
        with self._connected() as conn:
            return list_tables(conn)

    def hold_snapshot(self) -> snapshots.HeldSnapshot:
        return snapshots.HeldSnapshot(self._url, self._context.lease)

    def open_log(self, reader: str, check: Callable[[], None]) -> Log:
        from ..log import PostgresLog  # It imports this package.

        return PostgresLog(self._url, self._context, reader, check)

    def ceiling(self) -> Moment | None:
        assert self._increment
        with self._connected() as conn:
            relation, values, columns = self._relation(conn)
            return CursorField(self._increment, columns).ceiling(conn, relation, values, self._table)

    def plan(self, lanes: int) -> list[bytes]:
        if self._is_small:
            return [msgspec.json.encode(Range())]
        with self._connected() as conn:
            _, values, columns = self._relation(conn)
            condition, values = self._wanted(columns, values)
            ranges = [Range()]
            if self._table:
                table = read_table(conn, self._table, columns)
                is_few = is_sparse(conn, table, condition, values)
                ranges = [Range(key=table.signature, is_sparse=True)] if is_few else cut(conn, table, lanes)
        if self._increment:
            ranges[0] = msgspec.structs.replace(ranges[0], unsettled=self._increment.unsettled)
        return list(map(msgspec.json.encode, ranges))

    def read(self, checkpoint: bytes, chunk_rows: int) -> Generator[Chunk, None, None]:
        bounds = msgspec.json.decode(checkpoint, type=Range)
        bounds = msgspec.structs.replace(bounds, is_whole=bounds.after is None and bounds.through is None)
        with self._connected(**_IN_UTC if self._is_small else {}) as conn:
            relation, values, columns = self._relation(conn)  # Its lock keeps a table's shape until the end.
            if self._snapshot and self._table:
                snapshots.check_is_unspoilt(conn, self._table)
            table = None
            if self._table:
                table = Table(sql=self._table) if self._is_small else read_table(conn, self._table, columns)
            if table and not (table.is_view or self._is_small):
                configure(conn, _IN_UTC)
            copies = bool(table and self._takes_columns and not table.repeats_keys and can_copy(columns))
            placeholder = AS_A_SETTING if copies else "${}"
            condition, values = self._wanted(columns, values, placeholder)
            is_filtered = bool(values)
            by_key = table if bounds.key else None
            if by_key:
                _walk_the_key(conn, by_key, bounds)
                condition, values = by_key.within(bounds, condition, values, placeholder)
            chunks: Generator[tuple[Sequence[Row], int, bool, list[str]], None, None]
            if copies:
                chunks = copy_range(conn, relation, columns, condition, values, by_key, chunk_rows)
            else:
                chunks = _select(conn, relation, columns, condition, values, by_key, chunk_rows)
            with closing(chunks):
                for rows, size, done, last_key in chunks:
                    bounds = msgspec.structs.replace(bounds, after=last_key or bounds.after)
                    yield Chunk(
                        rows=rows,
                        size=size,
                        checkpoint=msgspec.json.encode(bounds) if by_key else None,
                        done=done,
                        types={column.name: column.type for column in columns},
                        expected_rows=table.expected_rows if table and not is_filtered else None,
                        bookmarks=bookmarks_for(bounds.unsettled) if done else {},
                        sorted_by=tuple(it.name for it in by_key.key) if by_key and not by_key.repeats_keys else (),
                    )

    def was_snapshot(self, checkpoints: Sequence[bytes]) -> bool:
        if self._snapshot:
            return True
        # A read that is one statement leaves no checkpoint.
        return all(not last or msgspec.json.decode(last, type=Range).is_whole for last in checkpoints)

    def look_up(self, keys: Sequence[Row], chunk_rows: int) -> Generator[Chunk, None, None]:
        assert self._table, "only a table is read in several transactions"
        with self._connected(**_IN_UTC) as conn:
            columns = describe(conn, self._table)
            types = {column.name: column.type for column in columns}
            condition, values = among(conn, columns, keys)
            with closing(_select(conn, self._table, columns, condition, values, None, chunk_rows)) as chunks:
                for rows, size, done, _ in chunks:
                    yield Chunk(rows=rows, size=size, checkpoint=None, done=done, types=types)

    def checksums(self) -> Checksums | None:
        from ..checksums import PostgresChecksums

        if not (table := self._table):
            return None

        @contextmanager
        def opened() -> Iterator[tuple[Connection, str]]:
            with self._connected() as conn:
                describe(conn, table)  # Its lock keeps the table's shape until the end.
                if self._snapshot:
                    snapshots.check_is_unspoilt(conn, table)
                configure(conn, _IN_UTC)
                yield conn, "true"

        with self._connected() as conn:  # A view may be costly to read twice, and may depend on the time zone.
            return None if read_table(conn, table, describe(conn, table)).is_view else PostgresChecksums(table, opened)

    def close(self) -> None:
        self._interrupter.interrupt()

    @contextmanager
    def _connected(self, **settings: str) -> Iterator[Connection]:
        """A read-only transaction. Unless the settings allow row security, it fails where that could hide a row."""
        first = partial(snapshots.enter, name=self._snapshot) if self._snapshot else run
        settings |= {} if self._allows_row_security else {"row_security": "off"}
        with read_only(self._url, self._interrupter, first, **settings) as conn:
            try:
                yield conn
            except errors.InsufficientPrivilege as error:
                if self._allows_row_security or error.diag.source_function != "check_enable_rls":
                    raise
                raise PermanentError(
                    "source_refused",
                    f"Row security may hide rows from the source's user. Postgres said: {error.diag.message_primary}. "
                    "Read as a role with BYPASSRLS, or set `row_security: allow` if the rows that this user sees are "
                    "the ones to sync, and run again.",
                ) from None

    def _relation(self, conn: Connection) -> tuple[str, list[object], list[Column]]:
        if self._table:
            return self._table, [], describe(conn, self._table)
        return bind(conn, self._query, self._parameters)

    def _wanted(
        self, columns: list[Column], values: list[object], placeholder: str = "${}"
    ) -> tuple[str, list[object]]:
        if not self._increment:
            return "true", values
        return CursorField(self._increment, columns).condition(values, placeholder)


def _walk_the_key(conn: Connection, table: Table, bounds: Range) -> None:
    if table.signature != bounds.key:
        raise StartOver("source_shifted", "The primary key of the source's table changed while it was being read.")
    # Whatever the statistics say, walk the index: a sort would be paid for again on every turn.
    walk = {} if bounds.is_sparse else {"enable_sort": "off"}
    configure(conn, walk | {"jit": "off", "max_parallel_workers_per_gather": "0"})


def _select(
    conn: Connection,
    relation: str,
    columns: list[Column],
    condition: str,
    values: list[object],
    by_key: Table | None,
    chunk_rows: int,
) -> Generator[tuple[list[Row], int, bool, list[str]], None, None]:
    """Yields each chunk, its size, whether it is the last, and, in a read `by_key`, the key of its last row."""
    key, order = (by_key.key_texts, f"ORDER BY {by_key.order}") if by_key else ([], "")
    # A checkpoint is a key, so no chunk may end between rows whose keys are equal.
    rank = [f"rank() OVER ({order})"] if by_key and by_key.repeats_keys else []
    statement = f"{selection(columns, relation, [*key, *rank])} WHERE {condition} {order}"
    key_part = slice(-len(key) - len(rank), -len(rank) or None)
    stream = conn.cursor().stream(statement.encode(), values, size=fetch_size(_ROWS_A_FETCH))
    with closing(cast("Generator[Record, None, None]", stream)):
        for records, size, done in gathered(stream, chunk_rows, _size, _rank_alike if rank else None):
            yield rows_of(records, columns), size, done, list(records[-1][key_part]) if key and records else []


def _size(record: Record) -> int:
    return len(record[0])


def _rank_alike(first: Record, second: Record) -> bool:
    return bool(first[-1] == second[-1])
