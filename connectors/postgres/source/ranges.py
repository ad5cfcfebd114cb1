"""Cutting a table into ranges of its primary key. Only Postgres compares keys, so any collation will do."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import msgspec
from psycopg import Connection

from ..catalog import SMALL_BYTES
from .columns import Column

_SAMPLE_BYTES = 2_000_000
_MOST_BYTES_SAMPLED = 16_000_000

# A key cannot be ranged over if a child table lets it be null, or if its operators are off the search path.
_TABLE = """
    WITH RECURSIVE family (member) AS (
        SELECT $1::regclass::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = member
    ), key AS (
        SELECT attname, class, nth
          FROM pg_index, unnest(indkey::int2[], indclass::oid[]) WITH ORDINALITY AS k (number, class, nth), pg_attribute
         WHERE indrelid = $1::regclass AND indisprimary AND indisvalid AND nth <= indnkeyatts
           AND attrelid = indrelid AND attnum = number
    )
    SELECT ARRAY(SELECT attname::text FROM key ORDER BY nth),
           EXISTS (SELECT FROM key JOIN pg_attribute USING (attname)
                    WHERE attrelid IN (TABLE family) AND NOT attnotnull)
           OR EXISTS (SELECT FROM key JOIN pg_opclass c ON c.oid = class JOIN pg_amop ON amopfamily = opcfamily
                       WHERE NOT pg_operator_is_visible(amopopr)),
           (SELECT relkind FROM pg_class WHERE oid = $1::regclass), count(*),
           coalesce(sum(pg_relation_size(oid)), 0)::bigint, coalesce(sum(pg_table_size(oid)), 0)::bigint,
           sum(reltuples::float8) FILTER (WHERE reltuples > 0 AND relkind <> 'p')::bigint
      FROM pg_class WHERE oid IN (TABLE family)
"""


class Range(msgspec.Struct, frozen=True, kw_only=True):
    """A checkpoint. Bounds are keys as text, and None is an open end. With no `key`, it is one whole statement."""

    key: list[tuple[str, str]] = []  # Each column's name and type, when the read began.
    after: list[str] | None = None
    through: list[str] | None = None
    is_sparse: bool = False  # So few of its rows are wanted that they are better found by another index, and sorted.
    is_whole: bool = False  # One statement has read the table from its start, so the rows are from one snapshot.
    unsettled: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Table:
    sql: str
    key: Sequence[Column] = ()
    is_view: bool = False
    repeats_keys: bool = False  # A primary key does not reach child tables.
    heap_bytes: int = 0
    all_bytes: int = 0
    expected_rows: int | None = None

    @property
    def signature(self) -> list[tuple[str, str]]:
        return [(column.name, column.own_type) for column in self.key]

    @property
    def order(self) -> str:
        return ", ".join(column.sql for column in self.key)

    @property
    def key_texts(self) -> list[str]:
        return [f"{column.sql}::text" for column in self.key]

    def within(
        self, bounds: Range, condition: str, values: list[object], placeholder: str = "${}"
    ) -> tuple[str, list[object]]:
        """The condition and its values, narrowed to the keys between the bounds."""
        conditions, values = [condition], [*values]
        for operator, bound in ((">", bounds.after), ("<=", bounds.through)):
            if bound is not None:
                bound_key = (
                    f"{placeholder.format(number)}::{column.own_type}"
                    for number, column in enumerate(self.key, len(values) + 1)
                )
                conditions.append(f"({self.order}) {operator} ({', '.join(bound_key)})")
                values += bound
        return " AND ".join(conditions), values


def read_table(conn: Connection, sql: str, columns: list[Column]) -> Table:
    [(key, is_unusable, kind, members, heap_bytes, all_bytes, expected_rows)] = conn.execute(_TABLE, [sql])
    by_name = {column.name: column for column in columns}
    return Table(
        sql=sql,
        key=[] if is_unusable else [by_name[name] for name in key],
        is_view=kind == "v",
        repeats_keys=kind == "r" and members > 1,
        heap_bytes=heap_bytes,
        all_bytes=all_bytes,
        expected_rows=expected_rows,
    )


def cut(conn: Connection, table: Table, lanes: int) -> list[Range]:
    """Cuts the table by a sample of its keys. The ranges always cover every key; the sample only evens them."""
    slices = min(lanes, table.all_bytes // SMALL_BYTES) if table.key else 1
    bounds = _sampled_bounds(conn, table, slices) if slices > 1 else []
    return [Range(key=table.signature, after=low, through=high) for low, high in pairwise([None, *bounds, None])]


def is_sparse(conn: Connection, table: Table, condition: str, values: list[object]) -> bool:
    """Whether the planner expects under half of the rows to match. With no statistics, it guesses a third."""

    def guess(condition: str, values: list[object]) -> float:
        [(plans,)] = conn.execute(f"EXPLAIN (FORMAT JSON) SELECT FROM {table.sql} s WHERE {condition}".encode(), values)
        return float(plans[0]["Plan"]["Plan Rows"])

    return bool(values) and guess(condition, values) < guess("true", []) / 2


def _sampled_bounds(conn: Connection, table: Table, slices: int) -> list[list[str]]:
    # A page's keys are mostly neighbours, so a few rows from many pages give more even slices.
    sampled = max(_SAMPLE_BYTES, min(_MOST_BYTES_SAMPLED, table.heap_bytes // 10))
    percent = 100 * sampled / max(table.heap_bytes, sampled)
    found = conn.execute(
        f"""
        SELECT bound FROM (SELECT ARRAY[{", ".join(table.key_texts)}], row_number() OVER (ORDER BY {table.order}),
                                  count(*) OVER ()
                             FROM {table.sql} s TABLESAMPLE SYSTEM ({percent})
                            WHERE random() < {_SAMPLE_BYTES / sampled}) AS sample (bound, nth, total)
         WHERE nth < total AND nth * {slices} / total > (nth - 1) * {slices} / total ORDER BY nth
        """.encode()
    )
    return [bound for (bound,) in found]
