"""Deleting old rows for `replace` and `mirror`, and never a row of any other table."""

from collections.abc import Callable, Iterator, Sequence

from psycopg import Connection

from ....records.destinations import Families
from ....records.errors import destination_refused
from ....records.outcome import Batch
from ....records.rows import Row
from ..client import has_rows, in_utc, listed, quoted, run
from .catalog import Reference, Table, references_to
from .encoding import Encoder
from .layout import POSITION, Layout
from .scope import Scope
from .staging import copy_lines
from .target import Target

_KEPT = "pg_temp._rowcall_kept"
_PARENTS = "pg_temp._rowcall_parents"


def clear(conn: Connection, target: Target, table: Table, scope: Scope, staged_rows: str, key: list[str]) -> bool:
    """Empties the scope, with DELETE, which unlike TRUNCATE lets readers go on and never shows them an empty table.

    Returns whether rows whose key is staged were kept, to be updated in place because other tables refer to them.
    """
    references = references_to(conn, table.oid)
    referred_to = [set(reference.target_columns) for reference in references if not reference.is_internal]
    keeps = bool(referred_to) and set(key) in table.unique_keys and all(columns == set(key) for columns in referred_to)

    def is_old(alias: str) -> str:
        staged = f"SELECT FROM {staged_rows} s WHERE ({listed(key, 's')}) = ({listed(key, alias)})"
        return f"({scope.holds(alias)} AND NOT EXISTS ({staged}))" if keeps else scope.holds(alias)

    _delete_where(conn, target, table, is_old)
    return keeps


def _delete_where(conn: Connection, target: Target, table: Table, is_old: Callable[[str], str]) -> int:
    """Deletes the rows that match, and counts them. `is_old` gives the condition for the table under an alias."""
    for reference in references_to(conn, table.oid):
        # A cascade into a row that is kept would go on from there into other tables.
        survives = f"{is_old('r')} IS NOT TRUE" if reference.is_internal else "true"
        if _refers(conn, reference, f"{is_old('t')} AND {survives}"):
            raise destination_refused(
                f"This run would delete rows of {target.where} that {reference.table} refers to, so nothing was "
                "changed. Set `key` to the columns that it refers to, remove those references, or use `mode: upsert`."
            )
    old_rows = f"{target.sql} t WHERE {is_old('t')}"
    deleted = run(conn, f"DELETE FROM {old_rows}").rowcount
    if (table.has_triggers or table.has_policies) and has_rows(conn, old_rows):
        raise destination_refused(
            f"A trigger, a rule or row security keeps old rows in {target.where}, so nothing was changed. "
            "Let the destination's user delete them, or use `mode: upsert`."
        )
    return deleted


def _refers(conn: Connection, reference: Reference, condition: str) -> bool:
    joined = f"({listed(reference.columns, 'r')}) = ({listed(reference.target_columns, 't')})"
    with conn.transaction(force_rollback=True):
        if not reference.is_internal:
            # A cascade reaches rows that a policy hides. This makes such a policy an error.
            conn.execute("SET LOCAL row_security = off")
        return has_rows(conn, f"{reference.table} r JOIN {reference.target} t ON {joined} WHERE {condition}")


def delete_absent(
    conn: Connection,
    target: Target,
    table: Table,
    scope: Scope,
    staged_rows: str,
    key: Layout,
    kept: Iterator[Sequence[Row]],
) -> int:
    """Deletes the scope's rows whose key is neither staged nor `kept`, and counts them. `key` lays out just the key."""
    names = [column.name for column in key.staged.values()]
    with in_utc(conn):
        _load(conn, _KEPT, table, key, kept)
    staged = ", ".join(column.value_for(table) for column in key.staged.values())

    def is_old(alias: str) -> str:
        own = listed(names, alias)
        return (
            f"({scope.holds(alias)} AND NOT EXISTS (SELECT FROM {staged_rows} s WHERE ({staged}) = ({own}))"
            f" AND NOT EXISTS (SELECT FROM {_KEPT} k WHERE ({listed(names, 'k')}) = ({own})))"
        )

    return _delete_where(conn, target, table, is_old)


def delete_lost_children(
    conn: Connection, target: Target, table: Table, scope: Scope, key: Layout, families: Families
) -> int:
    """Deletes the scope's rows that have one of these parents and are not among its children, and counts them."""
    parent_key = Layout(columns={field: key.columns[field] for field in families.parent_key})
    with in_utc(conn):
        _load(conn, _PARENTS, table, parent_key, families.parents)
        _load(conn, _KEPT, table, key, families.children)

    def is_among(keys: str, layout: Layout, alias: str) -> str:
        names = [column.name for column in layout.staged.values()]
        return f"EXISTS (SELECT FROM {keys} k WHERE ({listed(names, 'k')}) = ({listed(names, alias)}))"

    def is_old(alias: str) -> str:
        return (
            f"({scope.holds(alias)} AND {is_among(_PARENTS, parent_key, alias)} AND NOT {is_among(_KEPT, key, alias)})"
        )

    return _delete_where(conn, target, table, is_old)


def _load(conn: Connection, into: str, table: Table, key: Layout, kept: Iterator[Sequence[Row]]) -> None:
    """Copies keys into a temporary table. One that the target could not hold matches no row, and is left out."""
    columns = ", ".join(f"{quoted(c.name)} {table.columns[c.name].type}" for c in key.staged.values())
    run(conn, f"CREATE TEMPORARY TABLE {into} ({POSITION} bigint, {columns}) ON COMMIT DROP")
    for keys in kept:
        names, lines, fit = Encoder(Batch(rows=keys, position=0), required=()).encode(key)
        copy_lines(conn, into, names, lines, 0, fit)
    conn.execute(f"ANALYZE {into}")
