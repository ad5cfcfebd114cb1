"""Foreseeing which staged rows the table's constraints will refuse. It only guides the search: the table decides."""

from collections.abc import Iterator, Sequence

import psycopg

from ..client import listed, quoted, run
from .catalog import rules_of
from .inserting import Insertion, among
from .layout import POSITION

_INTERRUPTED = "57"  # The class of a cancel or a shutdown. A lost connection has none.


class Suspects:
    def __init__(self, insertion: Insertion) -> None:
        self._conn = insertion.conn
        staged = {column.name: column.value_for(insertion.table) for column in insertion.layout.staged.values()}
        values = [f"s.{POSITION}", *(f"{value} AS {quoted(name)}" for name, value in staged.items())]
        self._rows = f"SELECT {', '.join(values)} FROM {insertion.rows} s"
        self._tests = list(_tests(insertion, set(staged)))

    def among(self, positions: Sequence[int]) -> set[int]:
        if not self._tests:
            return set()
        query = f"SELECT {POSITION} FROM ({self._rows} WHERE {among(positions)}) n WHERE {' OR '.join(self._tests)}"
        try:
            with self._conn.transaction(force_rollback=True):
                return {position for (position,) in run(self._conn, query)}
        except psycopg.Error as error:
            if (error.sqlstate or _INTERRUPTED).startswith(_INTERRUPTED):
                raise
            self._tests = []  # As where a check raises an error, or the user may not read a parent.
            return set()


def _tests(insertion: Insertion, staged: set[str]) -> Iterator[str]:
    """SQL for whether the row `n` breaks each constraint that needs only staged columns.

    OFFSET keeps each subquery to a probe of an index. The planner would hash a whole table for each chunk.
    """
    table, key = insertion.table, insertion.key
    columns = (table.columns[name] for name in staged)
    yield from (f"n.{quoted(column.name)} IS NULL" for column in columns if column.not_null and not column.default)
    for rule in (rule for rule in rules_of(insertion.conn, table.oid) if rule.columns and staged >= set(rule.columns)):
        ours = listed(rule.columns, "n")
        parent = f"SELECT FROM {rule.parent} p WHERE ({listed(rule.parent_columns, 'p')}) = ({ours}) OFFSET 0"
        yield f"NOT ({rule.check})" if rule.check else f"({ours}) IS NOT NULL AND NOT EXISTS ({parent})"
    is_another = f"({listed(key, 't')}) <> ({listed(key, 'n')})" if key else "true"
    for unique in (sorted(columns) for columns in table.unique_keys if columns != set(key) and columns <= staged):
        same = f"({listed(unique, 't')}) = ({listed(unique, 'n')})"
        yield f"EXISTS (SELECT FROM {insertion.target} t WHERE {same} AND {is_another} OFFSET 0)"
