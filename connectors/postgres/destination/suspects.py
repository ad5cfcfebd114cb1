"""Foreseeing which staged rows the table's constraints will refuse. It only guides the search: the table decides.

OFFSET keeps each subquery to a probe of an index. The planner would hash a whole table for each chunk of rows.
"""

from collections.abc import Iterator, Sequence

import psycopg

from ..client import listed, quoted, run
from .catalog import Rule, rules_of
from .inserting import Insertion, among
from .layout import POSITION

_INTERRUPTED = "57"  # The class of a cancel or a shutdown. A lost connection has none.


class Suspects:
    def __init__(self, insertion: Insertion) -> None:
        self._conn = insertion.conn
        staged = {column.name: column.value_for(insertion.table) for column in insertion.layout.staged.values()}
        values = [f"s.{POSITION}", *(f"{value} AS {quoted(name)}" for name, value in staged.items())]
        self._rows = f"SELECT {', '.join(values)} FROM {insertion.rows} s"
        found = rules_of(self._conn, insertion.table.oid)
        rules = [rule for rule in found if rule.columns and staged.keys() >= {*rule.columns}]
        self._internal = [rule for rule in rules if rule.is_internal and staged.keys() >= {*rule.parent_columns}]
        self._early = list(map(_breaks, self._internal))
        self._bad = [_breaks(rule) for rule in rules if not rule.is_internal] + list(_clashes(insertion, set(staged)))

    def bad_among(self, positions: Sequence[int]) -> set[int]:
        return self._among(positions, self._bad)

    def early_among(self, positions: Sequence[int]) -> set[int]:
        """Those that refer to another row of the same table, which it does not have yet."""
        return self._among(positions, self._early)

    def orphans_among(self, positions: Sequence[int]) -> set[int]:
        """The early ones that these rows cannot let in either, as they could where some refer to each other."""
        rest = set(positions)
        while True:
            others = f"SELECT FROM ({self._rows} WHERE {among(rest)}) p WHERE"
            tests = [f"{_breaks(rule)} AND NOT EXISTS ({others} {_is_parent(rule)})" for rule in self._internal]
            if not (found := self._among(sorted(rest), tests)):
                return set(positions) - rest
            rest -= found

    def _among(self, positions: Sequence[int], tests: list[str]) -> set[int]:
        if not tests:
            return set()
        query = f"SELECT {POSITION} FROM ({self._rows} WHERE {among(positions)}) n WHERE {' OR '.join(tests)}"
        try:
            with self._conn.transaction(force_rollback=True):
                return {position for (position,) in run(self._conn, query)}
        except psycopg.Error as error:
            if (error.sqlstate or _INTERRUPTED).startswith(_INTERRUPTED):
                raise
            tests.clear()  # As where a check raises an error, or the user may not read a parent.
            return set()


def _breaks(rule: Rule) -> str:
    """SQL for whether the row `n` breaks the rule."""
    if rule.check:
        return f"NOT ({rule.check})"
    ours = f"({listed(rule.columns, 'n')})"
    is_open = f"{ours} <> ({listed(rule.parent_columns, 'n')})" if rule.is_internal else f"{ours} IS NOT NULL"
    return f"{is_open} AND NOT EXISTS (SELECT FROM {rule.parent} p WHERE {_is_parent(rule)} OFFSET 0)"


def _is_parent(rule: Rule) -> str:
    return f"({listed(rule.parent_columns, 'p')}) = ({listed(rule.columns, 'n')})"


def _clashes(insertion: Insertion, staged: set[str]) -> Iterator[str]:
    """SQL for whether the row `n` has a null, or a value that must be unique, which the table would refuse."""
    table, key = insertion.table, insertion.key
    columns = (table.columns[name] for name in staged)
    yield from (f"n.{quoted(column.name)} IS NULL" for column in columns if column.not_null and not column.default)
    is_another = f"({listed(key, 't')}) <> ({listed(key, 'n')})" if key else "true"
    for unique in (sorted(columns) for columns in table.unique_keys if columns != set(key) and columns <= staged):
        same = f"({listed(unique, 't')}) = ({listed(unique, 'n')})"
        yield f"EXISTS (SELECT FROM {insertion.target} t WHERE {same} AND {is_another} OFFSET 0)"
