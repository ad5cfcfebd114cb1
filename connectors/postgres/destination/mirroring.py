"""The second half of `mirror`: deleting the rows whose key the source no longer has."""

from collections.abc import Iterator, Sequence
from functools import partial

from psycopg import Connection

from ....records.halving import halve
from ....records.outcome import Batch
from ....records.rows import Row
from ...shared.column_kinds import converted
from .catalog import Table
from .clearing import delete_where
from .encoding import Encoder
from .faults import fault_of
from .layout import Layout
from .names import POSITION, listed, quoted
from .staging import copy_lines
from .target import Target

_KEPT = "pg_temp._rowcall_kept"


def delete_absent(
    conn: Connection, target: Target, table: Table, staged_rows: str, key: Layout, kept: Iterator[Sequence[Row]]
) -> int:
    """`key` lays out the key's fields alone. Returns how many rows went."""
    names = [column.name for column in key.staged.values()]
    _load(conn, table, key, kept)
    staged = ", ".join(
        f"s.{quoted(c.name)}"
        if c.fixed or c.type == table.columns[c.name].type
        else converted(f"s.{quoted(c.name)}", c.kind, table.columns[c.name].type)
        for c in key.staged.values()
    )

    def doomed(alias: str) -> str:
        own = listed(names, alias)
        return (
            f"(NOT EXISTS (SELECT FROM {staged_rows} s WHERE ({staged}) = ({own}))"
            f" AND NOT EXISTS (SELECT FROM {_KEPT} k WHERE ({listed(names, 'k')}) = ({own})))"
        )

    return delete_where(conn, target, table, doomed)


def _load(conn: Connection, table: Table, key: Layout, kept: Iterator[Sequence[Row]]) -> None:
    """A key that the table could not hold is not in it, and needs no keeping."""
    columns = ", ".join(f"{quoted(c.name)} {table.columns[c.name].type}" for c in key.staged.values())
    conn.execute(f"CREATE TEMPORARY TABLE {_KEPT} ({POSITION} bigint, {columns}) ON COMMIT DROP".encode())
    for keys in kept:
        names, lines, fit = Encoder(Batch(rows=keys, position=0), required=()).encode(key)
        list(halve(fit, partial(_copy, conn, names, lines)))
    conn.execute(f"ANALYZE {_KEPT}")


def _copy(conn: Connection, names: list[str], lines: list[bytes], indexes: Sequence[int]) -> object:
    return fault_of(conn, partial(copy_lines, conn, _KEPT, names, lines, 0, indexes))
