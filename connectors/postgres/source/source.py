"""The source's face to the engine."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, cast

import msgspec
from psycopg import Connection, capabilities

from ....records.errors import StartOver
from ....records.sources import Chunk, Moment
from ...context import Context
from ...shared.copy_text import unescaped
from ...shared.databases import Interrupter, checked_query, gathered, table_parts
from ...shared.increments import Increment, bookmarks_for
from ..client import quoted
from ..settings import PostgresSourceSettings, split_table
from .binding import bind
from .columns import Column, describe, rows_of, selection
from .copying import can_copy, copied, last_row
from .cursor import Cursor, as_parameter
from .ranges import Range, Table, cut, is_sparse, read_table
from .session import configure, read_only

# Few, since nothing tells how wide the next rows are. The rest wait in the server, held back by the socket.
_ROWS_A_FETCH = 16

Record = tuple[Any, ...]


class PostgresSource:
    def __init__(self, settings: PostgresSourceSettings, context: Context) -> None:
        self._url = settings.url
        self._table = quoted(*table_parts(settings.table, split_table)) if settings.table else None
        self._query = checked_query(settings, context)
        self._increment = increment = Increment.of(context)
        since = {increment.param: as_parameter(increment.bound)} if increment and increment.param else {}
        self._parameters = {**context.parameters, **since}
        self._takes_columns = context.takes_columns or context.sync.only_compares
        self._interrupter = Interrupter()

    def ceiling(self) -> Moment | None:
        assert self._increment
        with read_only(self._url, self._interrupter) as conn:
            relation, values, columns = self._relation(conn)
            return Cursor(self._increment, columns).ceiling(conn, relation, values)

    def plan(self, lanes: int) -> list[bytes]:
        with read_only(self._url, self._interrupter) as conn:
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
        with closing(self._chunks(bounds, chunk_rows)) as chunks:
            for chunk in chunks:
                yield replace(chunk, bookmarks=bookmarks_for(bounds.unsettled)) if chunk.done else chunk

    def close(self) -> None:
        self._interrupter.interrupt()

    def _chunks(self, bounds: Range, chunk_rows: int) -> Generator[Chunk, None, None]:
        with read_only(self._url, self._interrupter) as conn:
            relation, values, columns = self._relation(conn)  # Its lock keeps a table's shape until the end.
            table = read_table(conn, self._table, columns) if self._table else None
            if table and not table.is_view:
                configure(conn, {"TimeZone": "UTC"})  # In a view or a query, that would change what `::date` means.
            condition, values = self._wanted(columns, values)
            expected = table.expected_rows if table and not values else None
            if table and bounds.key:
                _walk_the_key(conn, table, bounds)
            if table and self._takes_columns and not (values or table.repeats_keys) and can_copy(columns):
                yield from _copy_range(conn, table, bounds, columns, chunk_rows)
                return
            if table and bounds.key:
                table = replace(table, expected_rows=expected)
                yield from _read_range(conn, table, bounds, columns, chunk_rows, condition, values)
                return
            with _stream(conn, f"{selection(columns, relation)} WHERE {condition}", values) as stream:
                for records, size, done in gathered(stream, chunk_rows, _size):
                    yield _chunk(records, columns, size, None, done, expected)

    def _relation(self, conn: Connection) -> tuple[str, list[object], list[Column]]:
        if self._table:
            return self._table, [], describe(conn, self._table)
        return bind(conn, self._query, self._parameters)

    def _wanted(self, columns: list[Column], values: list[object]) -> tuple[str, list[object]]:
        return Cursor(self._increment, columns).condition(values) if self._increment else ("true", values)


def _walk_the_key(conn: Connection, table: Table, bounds: Range) -> None:
    if table.signature != bounds.key:
        raise StartOver("source_shifted", "The primary key of the source's table changed while it was being read.")
    # Whatever the statistics say, walk the index: a sort would be paid for again on every turn.
    walk = {} if bounds.is_sparse else {"enable_sort": "off"}
    configure(conn, walk | {"jit": "off", "max_parallel_workers_per_gather": "0"})


def _copy_range(
    conn: Connection, table: Table, bounds: Range, columns: list[Column], chunk_rows: int
) -> Iterator[Chunk]:
    condition, values = table.within(bounds, "true", [], mark="current_setting('rowcall.bound_{}')")
    for number, value in enumerate(values, 1):  # COPY takes no parameters.
        conn.execute("SELECT set_config($1, $2, true)", [f"rowcall.bound_{number}", value])
    statement = f"SELECT {', '.join(column.value for column in columns)} FROM {table.sql} s WHERE {condition}"
    types = {column.name: column.type for column in columns}
    order = f" ORDER BY {table.order}" if bounds.key else ""
    for rows, size, done in copied(conn, statement + order, columns, chunk_rows):
        if rows and bounds.key:
            last = last_row(rows).columns
            bounds = msgspec.structs.replace(bounds, after=[unescaped(last[column.name][0]) for column in table.key])
        checkpoint = msgspec.json.encode(bounds) if bounds.key else None
        yield Chunk(
            rows=rows, size=size, checkpoint=checkpoint, done=done, types=types, expected_rows=table.expected_rows
        )


def _read_range(
    conn: Connection,
    table: Table,
    bounds: Range,
    columns: list[Column],
    chunk_rows: int,
    wanted: str,
    values: list[object],
) -> Iterator[Chunk]:
    condition, values = table.within(bounds, wanted, values)
    # A checkpoint is a key, so no chunk may end between rows whose keys are equal.
    rank = [f"rank() OVER (ORDER BY {table.order})"] if table.repeats_keys else []
    statement = f"{selection(columns, table.sql, [*table.key_texts, *rank])} WHERE {condition} ORDER BY {table.order}"
    key = slice(-len(table.key) - len(rank), -len(rank) or None)
    with _stream(conn, statement, values) as stream:
        for records, size, done in gathered(stream, chunk_rows, _size, _rank_alike if rank else None):
            rest = msgspec.structs.replace(bounds, after=list(records[-1][key])) if records else bounds
            yield _chunk(records, columns, size, msgspec.json.encode(rest), done, table.expected_rows)


def _stream(conn: Connection, statement: str, values: Sequence[object]) -> closing[Generator[Record, None, None]]:
    size = _ROWS_A_FETCH if capabilities.has_stream_chunked() else 1
    return closing(cast("Generator[Record, None, None]", conn.cursor().stream(statement.encode(), values, size=size)))


def _chunk(
    records: list[Record], columns: list[Column], size: int, checkpoint: bytes | None, done: bool, expected: int | None
) -> Chunk:
    rows, types = rows_of(records, columns), {column.name: column.type for column in columns}
    return Chunk(rows=rows, size=size, checkpoint=checkpoint, done=done, types=types, expected_rows=expected)


def _size(record: Record) -> int:
    return len(record[0])


def _rank_alike(first: Record, second: Record) -> bool:
    return bool(first[-1] == second[-1])
