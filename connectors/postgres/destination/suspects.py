"""Foreseeing which staged rows the table's constraints will refuse. It only guides the search: the table decides.

OFFSET keeps each subquery to a probe of an index. The planner would hash a whole table for each chunk of rows.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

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
        self._key = insertion.key
        self._holders = list(_holders(insertion, set(staged)))

    def ranks(self) -> dict[int, int]:
        """For each row that needs a unique value which another staged row may give up, a rank above that one's.

        All other rows have rank 0. The versions of a key share a rank, so they stay in their order.
        """
        if not (self._key and self._holders):
            return {}
        held = " UNION ALL ".join(f"({holder})" for holder in self._holders)
        # Grouping takes the place of joins, which the planner might nest for want of statistics on staging.
        query = f"""
            SELECT array_agg({POSITION}) FILTER (WHERE _rowcall_is_own),
                   array_agg({POSITION}) FILTER (WHERE NOT _rowcall_is_own)
              FROM (SELECT {listed(self._key, "n")}, n.{POSITION}, true AS _rowcall_is_own,
                           EXISTS ({held}) AS _rowcall_clashes FROM ({self._rows}) n
                     UNION ALL
                    SELECT t.*, n.{POSITION}, false, true FROM ({self._rows}) n, LATERAL ({held}) t) mentions
             GROUP BY {listed(self._key)} HAVING bool_or(_rowcall_is_own) AND bool_or(_rowcall_clashes)"""
        keys = [(sorted(versions), takers or []) for versions, takers in self._guess(query) or []]
        first = {position: versions[0] for versions, _ in keys for position in versions}
        waits = [(first[taker], versions[0]) for versions, takers in keys for taker in takers]
        depths, waiting = _depths(waits), {taker for taker, _ in waits}
        return {position: depths[its_first] for position, its_first in first.items() if its_first in waiting}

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
        if (found := self._guess(query)) is None:
            tests.clear()
        return {position for (position,) in found or []}

    def _guess(self, query: str) -> list[Any] | None:
        """None where the query fails, as where a check raises an error, or the user may not read a parent."""
        try:
            with self._conn.transaction(force_rollback=True):
                return run(self._conn, query).fetchall()
        except psycopg.Error as error:
            if (error.sqlstate or _INTERRUPTED).startswith(_INTERRUPTED):
                raise
            return None


def _depths(waits: Iterable[tuple[int, int]]) -> dict[int, int]:
    """How long a line each first of a pair waits for. Those in or behind a circle come after all the others."""
    sorter = TopologicalSorter[int]()
    for taker, giver in waits:
        sorter.add(taker, giver)
    with suppress(CycleError):
        sorter.prepare()
    depth = 0
    depths = defaultdict[int, int](lambda: depth + 1)
    while ready := sorter.get_ready():
        depths |= dict.fromkeys(ready, depth)
        sorter.done(*ready)
        depth += 1
    return depths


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
    columns = (insertion.table.columns[name] for name in staged)
    yield from (f"n.{quoted(column.name)} IS NULL" for column in columns if column.not_null and not column.default)
    yield from (f"EXISTS ({holder})" for holder in _holders(insertion, staged))


def _holders(insertion: Insertion, staged: set[str]) -> Iterator[str]:
    """For each unique index, a query for the key of another row of the table that has the values of the row `n`."""
    table, key = insertion.table, insertion.key
    is_another = f"({listed(key, 't')}) <> ({listed(key, 'n')})" if key else "true"
    for unique in (sorted(columns) for columns in table.unique_keys if columns != set(key) and columns <= staged):
        same = f"({listed(unique, 't')}) = ({listed(unique, 'n')})"
        yield f"SELECT {listed(key, 't')} FROM {insertion.target} t WHERE {same} AND {is_another} OFFSET 0"
