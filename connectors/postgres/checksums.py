"""Hashing a table's rows inside Postgres, and fetching the groups of rows that differ. Both ends of a verify use it."""

from collections.abc import Callable, Generator, Mapping
from contextlib import AbstractContextManager, closing
from typing import Any, cast

from psycopg import Connection, sql

from ...records.checksums import KeyRange, Sum, TableFacts
from ...records.column_types import type_named
from ...records.identity import digest
from ...records.sources import Chunk
from ..shared.databases import gathered
from .client import configure, fetch_size, quoted, run
from .source.columns import Column, describe, rows_of, selection
from .source.copying import can_copy, copied, forms_of
from .source.ranges import read_table

_GUESSED_ROW_BYTES = 100
_SAMPLE_BYTES = 2_000_000
_ROWS_A_FETCH = 16
_ORDERED = ("whole", "numeric", "uuid", "date", "timestamp", "timestamptz", "text")
_SETTINGS = {"work_mem": "64MB", "jit": "off", "max_parallel_workers_per_gather": "0"}
_WHOLE = ("smallint", "integer", "bigint")
_NEIGHBOUR_BITS = 4
_MOST_HASHED_DIRECTLY = 62  # One number has a bit for whether each is null.
_HASHES = {
    **dict.fromkeys(("smallint", "integer", "boolean"), "hashint4extended(coalesce({value}::integer, 0), {seed})"),
    # For a zero, Postgres gives back the seed as it is, and so would show neither its sign nor which column held it.
    **dict.fromkeys(
        ("real", "double precision"),
        "hashfloat8extended(coalesce({value}, 0),"
        " hashint4extended(CASE WHEN {value} = 0 THEN length({value}::text) ELSE 0 END, {seed}))",
    ),
    **dict.fromkeys(
        ("text", "character varying"), """hashtextextended(coalesce({value}::text, '') COLLATE "C", {seed})"""
    ),
    # Postgres folds the two halves into one, so the upper is hashed again.
    "bigint": "hashint8extended(coalesce({value}, 0), hashint8extended(coalesce({value} >> 32, 0), {seed}))",
}

# Opens a read-only transaction in UTC. It gives the condition for the rows of the table `s` that are compared.
Opener = Callable[[], AbstractContextManager[tuple[Connection, str]]]


class PostgresChecksums:
    def __init__(self, table: str, opened: Opener) -> None:
        self._table = table
        self._opened = opened

    def facts(self) -> TableFacts:
        with self._opened() as (conn, _):
            columns = describe(conn, self._table)
            table = read_table(conn, self._table, columns)
        key = () if table.repeats_keys else tuple(column.name for column in table.key)
        rows = max(table.expected_rows or table.heap_bytes // _GUESSED_ROW_BYTES, 0)
        return TableFacts({column.name: column.type for column in columns}, key, rows)

    def bounds(self, column: str, ranges: int) -> list[str]:
        with self._opened() as (conn, _):
            columns = describe(conn, self._table)
            [kind] = [each.type for each in columns if each.name == column]
            if not ((model := type_named(kind)) and model.family in _ORDERED):
                return []
            percent = 100 * _SAMPLE_BYTES / max(read_table(conn, self._table, columns).heap_bytes, _SAMPLE_BYTES)
            shares = ", ".join(str(nth / ranges) for nth in range(1, ranges))
            cuts = f"percentile_disc(ARRAY[{shares}]::float8[]) WITHIN GROUP (ORDER BY {_in_order(column, kind)})"
            [(found,)] = run(conn, f"SELECT ({cuts})::text[] FROM {self._table} s TABLESAMPLE SYSTEM ({percent})")
        return list(dict.fromkeys(found or ()))

    def sums(self, key_range: KeyRange) -> dict[int, Sum]:
        with self._opened() as (conn, condition):
            configure(conn, _SETTINGS)
            seed = digest(conn.info.parameter_status("server_encoding") or "")  # Text is hashed as it is stored.
            found = run(
                conn,
                f"SELECT {_group(key_range)}, count(*), sum({_hash(key_range.types, seed)})::text"
                f" FROM {self._table} s WHERE {condition} AND {_within(conn, key_range)} GROUP BY 1",
            )
            return {group: Sum(rows, hashes) for group, rows, hashes in found.fetchall()}

    def fetch(self, key_range: KeyRange, chunk_rows: int) -> Generator[Chunk, None, None]:
        with self._opened() as (conn, condition):
            configure(conn, {"jit": "off"})  # The server may scan in parallel, since the other end waits meanwhile.
            differs = f"get_bit('\\x{key_range.differing.hex()}'::bytea, {_group(key_range)}) = 1"
            condition = f"{condition} AND {_within(conn, key_range)} AND {differs}"
            yield from chunks_of(conn, self._table, describe(conn, self._table), condition, chunk_rows)


def chunks_of(
    conn: Connection, table: str, columns: list[Column], condition: str, chunk_rows: int
) -> Generator[Chunk, None, None]:
    """Yields these columns of the rows of the table `s` that meet the condition, in no order."""
    types = {column.name: column.type for column in columns}
    if can_copy(columns):
        statement = f"SELECT {', '.join(column.value for column in columns)} FROM {table} s WHERE {condition}"
        for lines, size, done in copied(conn, statement, forms_of(columns), chunk_rows):
            yield Chunk(rows=lines, size=size, checkpoint=None, done=done, types=types)
        return
    stream = conn.cursor().stream(
        f"{selection(columns, table)} WHERE {condition}".encode(), size=fetch_size(_ROWS_A_FETCH)
    )
    with closing(cast("Generator[tuple[Any, ...], None, None]", stream)):
        for records, size, done in gathered(stream, chunk_rows, lambda record: len(record[0])):
            yield Chunk(rows=rows_of(records, columns), size=size, checkpoint=None, done=done, types=types)


def _hash(types: Mapping[str, str], seed: int) -> str:
    """SQL for a 64-bit hash of these columns, in which any change to any value shows.

    Most types' own hash functions would not do: they give 5.5 and -5.5 one hash, and `json` has none. So those columns
    are hashed in their binary form. The others take a third of the time, each with the hash so far as its seed.
    """
    values = {name: f"s.{quoted(name)}::{kind}" for name, kind in types.items()}
    kinds = {name: kind.partition("(")[0] * (not kind.endswith("]")) for name, kind in types.items()}
    direct = [name for name in types if kinds[name] in _HASHES][:_MOST_HASHED_DIRECTLY]
    nulls = (f"(({values[name]} IS NULL)::integer::bigint << {bit})" for bit, name in enumerate(direct))
    hashed = " # ".join([f"{seed}::bigint", *nulls])
    if others := ", ".join(value for name, value in values.items() if name not in direct):
        hashed = f"hash_array_extended(ARRAY[record_send(ROW({others}))], {hashed})"
    for name in direct:
        hashed = _HASHES[kinds[name]].format(value=values[name], seed=hashed)
    return hashed


def _group(key_range: KeyRange) -> str:
    key = {name: key_range.types[name] for name in key_range.key} or key_range.types
    [(name, kind), *others] = key.items()
    if kind in _WHOLE and key_range.key and not others:  # Neighbours share a group, which is much kinder to the cache.
        return f"(hashint8(coalesce(s.{quoted(name)}::bigint >> {_NEIGHBOUR_BITS}, 0)) & {key_range.groups - 1})"
    return f"({_hash(key, 0)} & {key_range.groups - 1})::integer"


def _within(conn: Connection, key_range: KeyRange) -> str:
    if key_range.after is None and key_range.through is None:
        return "true"
    name = key_range.key[0]
    kind = key_range.types[name]
    value = _in_order(name, kind)
    ends = ((">", key_range.after), ("<=", key_range.through))
    tests = " AND ".join(f"{value} {op} {sql.quote(end, conn)}::{kind}" for op, end in ends if end is not None)
    return f"({tests} OR {value} IS NULL)" if key_range.after is None else tests


def _in_order(name: str, kind: str) -> str:
    """SQL for a column as the ranges order it. Text goes by its bytes, since the two ends' collations may differ."""
    is_text = (model := type_named(kind)) and model.is_text
    return f's.{quoted(name)}::{kind} COLLATE "C"' if is_text else f"s.{quoted(name)}::{kind}"
