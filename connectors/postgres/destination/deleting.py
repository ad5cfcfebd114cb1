"""Deleting old rows for `replace` and `mirror`, and never a row of any other table. Also finds lost keys.

With `mode: history` or `on_delete: mark`, a row is given an end in place of being deleted.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from psycopg import Connection

from ....records.destinations import Families
from ....records.errors import destination_refused
from ....records.outcome import Batch
from ....records.rows import Row
from ...shared.table_policy import VALID_FROM, VALID_TO
from ..client import Statement, has_rows, in_utc, listed, quoted, run
from .catalog import Reference, Table, references_to
from .encoding import Encoder
from .layout import POSITION, Layout
from .scope import Scope
from .staging import copy_lines
from .target import Target
from .versions import PUBLISHED_AT

_KEPT = "pg_temp._rowcall_kept"
_PARENTS = "pg_temp._rowcall_parents"

Condition = Callable[[str], str]  # Gives SQL about a table's row, under this alias.


class Doomed(NamedTuple):
    """The rows of a table that are to go."""

    target: Target
    table: Table
    is_old: Condition
    note: Callable[[int], None] = lambda deleted: None  # Is told how many went.
    end: str | None = None  # The column that gets the time, where they stay in the table.

    @property
    def rows(self) -> str:
        return f"{self.target.sql} t WHERE {self.is_old('t')}"

    @property
    def sql(self) -> str:
        if self.end is None:
            return f"DELETE FROM {self.rows}"
        time = f"greatest({PUBLISHED_AT}, t.{VALID_FROM})" if self.end == VALID_TO else PUBLISHED_AT
        return f"UPDATE {self.target.sql} t SET {self.end} = {time} WHERE {self.is_old('t')}"


def keeps_in_place(conn: Connection, table: Table, key: list[str]) -> bool:
    """Whether a table that is cleared keeps the rows whose key is staged, because other tables refer to them."""
    referred_to = [set(it.target_columns) for it in references_to(conn, table.oid) if not it.is_internal]
    return bool(referred_to) and set(key) in table.unique_keys and all(columns == set(key) for columns in referred_to)


def cleared(target: Target, table: Table, scope: Scope, staged_rows: str, kept_by: list[str]) -> Doomed:
    """The scope's rows, but for those that a staged row matches in the columns `kept_by`, if there are any."""

    def is_old(alias: str) -> str:
        staged = f"SELECT FROM {staged_rows} s WHERE ({listed(kept_by, 's')}) = ({listed(kept_by, alias)})"
        return f"({scope.holds(alias)} AND NOT EXISTS ({staged}))" if kept_by else scope.holds(alias)

    return Doomed(target, table, is_old)


def deletions(conn: Connection, doomed: Sequence[Doomed], *, with_updates: bool = False) -> list[Statement]:
    """What deletes these rows, to be run together. Raises if a row that stays refers to one of them.

    `with_updates` says that the same statement may end such references, so only those that cascade are looked for.
    Unlike TRUNCATE, DELETE lets readers go on, and never shows them an empty table.
    """
    deleted = [each for each in doomed if each.end is None]
    conditions = {each.table.oid: each.is_old for each in deleted}
    for target, table, is_old, *_ in deleted:
        for reference in (it for it in references_to(conn, table.oid) if it.cascades or not with_updates):
            # A cascade into a row that is kept would go on from there into other tables.
            goes_too = conditions.get(reference.referrer)
            if _refers(conn, reference, f"{is_old('t')} AND {goes_too('r') if goes_too else 'false'} IS NOT TRUE"):
                raise destination_refused(
                    f"This run would delete rows of {target.where} that {reference.table} refers to, so nothing was "
                    "changed. Set `key` to the columns that it refers to, remove those references, or use "
                    "`mode: upsert`."
                )
    return [Statement(each.sql, partial(_check_are_gone, conn, each)) for each in doomed]


def _check_are_gone(conn: Connection, doomed: Doomed, deleted: int) -> None:
    if (doomed.table.has_triggers or doomed.table.has_policies) and has_rows(conn, doomed.rows):
        raise destination_refused(
            f"A trigger, a rule or row security keeps old rows in {doomed.target.where}, so nothing was changed. "
            "Let the destination's user delete them, or use `mode: upsert`."
        )
    doomed.note(deleted)


def _refers(conn: Connection, reference: Reference, condition: str) -> bool:
    joined = f"({listed(reference.columns, 'r')}) = ({listed(reference.target_columns, 't')})"
    with conn.transaction(force_rollback=True):
        if not reference.is_internal:
            # A cascade reaches rows that a policy hides. This makes such a policy an error.
            conn.execute("SET LOCAL row_security = off")
        return has_rows(conn, f"{reference.table} r JOIN {reference.target} t ON {joined} WHERE {condition}")


def unstaged(staged_rows: str, table: Table, key: Layout) -> Condition:
    """Whether no staged row has a row's key. `key` lays out just that."""
    staged = ", ".join(column.value_for(table) for column in key.staged.values())
    names = [column.name for column in key.staged.values()]
    return lambda alias: f"NOT EXISTS (SELECT FROM {staged_rows} s WHERE ({staged}) = ({listed(names, alias)}))"


def absent(
    conn: Connection,
    target: Target,
    table: Table,
    scope: Scope,
    is_unread: Condition,
    key: Layout,
    given: Iterator[Sequence[Row]],
    *,
    are_kept: bool,
) -> Doomed:
    """The scope's rows whose key the run lacks: all but the `given` keys if those `are_kept`, and else only those.

    `key` lays out just the key.
    """
    with in_utc(conn):
        is_given = _load(conn, f"{_KEPT}_{table.oid}", table, key, given)

    def is_old(alias: str) -> str:
        return f"({scope.has_live(alias)} AND {is_unread(alias)} AND {'NOT' * are_kept} {is_given(alias)})"

    return Doomed(target, table, is_old, end=target.lifetime.end)


def lost_children(
    conn: Connection, target: Target, table: Table, scope: Scope, key: Layout, families: Families
) -> Doomed:
    """The scope's rows that have one of these parents and are not among its children."""
    parent_key = Layout(columns={field: key.columns[field] for field in families.parent_key})
    with in_utc(conn):
        has_parent = _load(conn, f"{_PARENTS}_{table.oid}", table, parent_key, families.parents)
        is_child = _load(conn, f"{_KEPT}_{table.oid}", table, key, families.children)

    def is_old(alias: str) -> str:
        return f"({scope.has_live(alias)} AND {has_parent(alias)} AND NOT {is_child(alias)})"

    return Doomed(target, table, is_old, end=target.lifetime.end)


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
    row = f"SELECT FROM {target.sql} t WHERE ({listed(names, 't')}) = ({listed(names, 'k')}) AND {scope.has_live('t')}"
    [(indexes,)] = run(conn, f"SELECT array_agg({POSITION}) FROM {scratch} k WHERE EXISTS ({row})")
    return set(indexes or ())


def _load(conn: Connection, into: str, table: Table, key: Layout, kept: Iterator[Sequence[Row]]) -> Condition:
    """Copies keys into a temporary table, and returns whether a row has one of them.

    A key that the target could not hold matches no row, and is left out.
    """
    run(conn, f"CREATE TEMPORARY TABLE {into} ({_key_columns(table, key)}) ON COMMIT DROP")
    _fill(conn, into, key, kept)
    names = [column.name for column in key.staged.values()]
    return lambda alias: f"EXISTS (SELECT FROM {into} k WHERE ({listed(names, 'k')}) = ({listed(names, alias)}))"


def _key_columns(table: Table, key: Layout) -> str:
    columns = (f"{quoted(column.name)} {table.columns[column.name].type}" for column in key.staged.values())
    return ", ".join([f"{POSITION} bigint", *columns])


def _fill(conn: Connection, into: str, key: Layout, kept: Iterable[Sequence[Row]]) -> None:
    for keys in kept:
        names, lines, fit = Encoder(Batch(rows=keys, position=0), required=()).encode(key)
        copy_lines(conn, into, names, lines, 0, fit)
    conn.execute(f"ANALYZE {into}")
