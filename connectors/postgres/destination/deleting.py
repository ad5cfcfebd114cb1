"""Deleting old rows for `replace` and `mirror`, and never a row of any other table. Also finds lost keys."""

from collections.abc import Callable, Iterable, Iterator, Sequence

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


def held_among(
    conn: Connection, target: Target, table: Table, scope: Scope, key: Layout, keys: Sequence[Row], *, scratch: str
) -> set[int]:
    """The indexes of the keys that the scope has a row for. It makes the table `scratch`, so roll this back.

    That table is not a temporary one, since a user who only upserts may have no right to those.
    """
    names = [column.name for column in key.staged.values()]
    if not table.columns.keys() >= set(names):
        return set()
    run(conn, f"CREATE UNLOGGED TABLE {scratch} ({_key_columns(table, key)})")
    _fill(conn, scratch, key, [keys])
    row = f"SELECT FROM {target.sql} t WHERE ({listed(names, 't')}) = ({listed(names, 'k')}) AND {scope.holds('t')}"
    [(indexes,)] = run(conn, f"SELECT array_agg({POSITION}) FROM {scratch} k WHERE EXISTS ({row})")
    return set(indexes or ())


def _load(conn: Connection, into: str, table: Table, key: Layout, kept: Iterator[Sequence[Row]]) -> None:
    """Copies keys into a temporary table. One that the target could not hold matches no row, and is left out."""
    run(conn, f"CREATE TEMPORARY TABLE {into} ({_key_columns(table, key)}) ON COMMIT DROP")
    _fill(conn, into, key, kept)


def _key_columns(table: Table, key: Layout) -> str:
    columns = (f"{quoted(column.name)} {table.columns[column.name].type}" for column in key.staged.values())
    return ", ".join([f"{POSITION} bigint", *columns])


def _fill(conn: Connection, into: str, key: Layout, kept: Iterable[Sequence[Row]]) -> None:
    for keys in kept:
        names, lines, fit = Encoder(Batch(rows=keys, position=0), required=()).encode(key)
        copy_lines(conn, into, names, lines, 0, fit)
    conn.execute(f"ANALYZE {into}")
