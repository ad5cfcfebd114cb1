"""Writing rows to a table of `mode: history`, as new versions of their keys."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from ....records.rows import Row
from ...shared.table_policy import LIFETIME_COLUMNS, VALID_FROM, VALID_TO
from .dialects import NOTE, Cells, Dialect
from .schema import Layout, TableColumn

_TESTS_IN_BRACKETS = 50  # SQLite limits how deep an expression may be.


class Versions:
    """Closes the current version of each key whose row differs from it, and opens a new one at the same moment.

    Each row waits in a temporary table beside its `_valid_from`, which `write` fills with the time of publishing. A
    key's times never go back, whatever the clock does.
    """

    def __init__(self, dialect: Dialect, conn: Connection, layout: Layout, target: str, varying: set[str]) -> None:
        """`varying` are the fields that differ from run to run, and so are not compared."""
        self._dialect = dialect
        self._conn = conn
        self._layout = layout
        self._target = target
        held = layout.table.columns if layout.table else []
        staged = {column.name for column in layout.columns}
        unstaged = [c for c in held if not (c.name in staged or c.name in LIFETIME_COLUMNS or c.generated)]
        # A column that no row has is left to its default, or is null if this sync made it. Others keep their values.
        self._carried = [c for c in unstaged if not (c.has_default or c.name in layout.own)]
        nulled = [c for c in unstaged if not c.has_default and c.name in layout.own]
        self._compared = [to.column for field, to in layout.fields.items() if field not in varying]
        tests = [dialect.differs(column) for column in self._compared if column not in layout.key]
        self._differs = _any([*tests, *(f"t.{dialect.quote(column.name)} IS NOT NULL" for column in nulled)])
        self._same = " AND ".join(map(dialect.same_key, layout.key))
        self._current = f"{self._same} AND t.{VALID_TO} IS NULL"
        self._start, self._finish = (layout.lifetime[name].column for name in (VALID_FROM, VALID_TO))
        columns = [*layout.columns, self._start, self._finish, *self._carried]
        self._incoming = dialect.temporary(conn, "_rowcall_incoming", target, columns, note=len(layout.columns))

    def comparable(self, rows: Sequence[Row]) -> Sequence[Row]:
        """The rows with the keys of their JSON objects in order, since these databases compare JSON as text."""
        fields = [field for field, to in self._layout.fields.items() if to.column.model.is_json]
        return [row | {it: _in_order(row[it]) for it in fields if it in row} for row in rows] if fields else rows

    def write(self, cells: Cells, given: list[int], lacked: list[frozenset[int]]) -> int:
        """Takes at most one row for each key, and returns how many of them the table now has as current versions.

        Columns go by their numbers. A new key gets those `given`, and an old one keeps those that its row `lacked`.
        """
        dialect, columns, layout = self._dialect, self._layout.columns, self._layout
        sparse = sorted(frozenset[int]().union(*set(lacked)))
        notes = ["".join(["01"[number in each] for number in sparse]) for each in lacked]
        starts = [layout.published_at(VALID_FROM)] * len(lacked)
        self._dialect.empty(self._conn, self._incoming)
        dialect.insert(self._conn, self._incoming, [*columns, self._start, NOTE], [*cells, starts, notes])
        self._complete([columns[number] for number in sparse])
        is_new = f"t.{VALID_FROM} = '{starts[0]}'"
        if self._count(f"{self._current} AND {is_new}"):
            self._take_back(is_new)
        if len(given) < len(columns):
            self._open([columns[number] for number in given])
        is_old = f"({is_new}) IS NOT TRUE AND {self._differs}"
        self._end(f"s.{VALID_FROM}", f"{self._current} AND {is_old}")
        self._open([*columns, *self._carried])
        return self._count(f"{self._current} AND NOT ({is_old})")

    def _complete(self, sparse: list[TableColumn], lacked: Sequence[TableColumn] = ()) -> None:
        """Gives the waiting rows what they keep of their current versions. All of them lack the columns `lacked`."""
        quote, current = self._dialect.quote, f"FROM {self._target} t WHERE {self._current}"
        values = {name: f"(SELECT t.{name} {current})" for name in (quote(c.name) for c in [*self._carried, *lacked])}
        for place, name in enumerate((quote(column.name) for column in sparse), 1):
            lacks = f"substr(s.{NOTE.name}, {place}, 1) = '1'"
            values[name] = f"CASE WHEN {lacks} THEN (SELECT t.{name} {current}) ELSE s.{name} END"
        if self._count(f"{self._current} AND t.{VALID_FROM} > s.{VALID_FROM}"):
            later = f"SELECT t.{VALID_FROM} {current} AND t.{VALID_FROM} > s.{VALID_FROM}"
            values[VALID_FROM] = f"coalesce(({later}), s.{VALID_FROM})"
        if values:
            self._run(f"UPDATE {self._incoming} AS s SET {', '.join(f'{name} = {to}' for name, to in values.items())}")

    def _take_back(self, is_new: str) -> None:
        """Undoes what earlier rows of this run did to these keys, so that a key gains at most one version."""
        start, end = (f"'{self._layout.published_at(name)}'" for name in (VALID_FROM, VALID_TO))
        self._end(end, f"{self._current} AND {is_new}")
        self._run(f"DELETE FROM {self._target} WHERE {VALID_FROM} = {start} AND {VALID_TO} = {end}")
        self._end("NULL", f"{self._same} AND t.{VALID_TO} = {end}")

    def _end(self, time: str, condition: str) -> None:
        self._run(self._dialect.update(self._target, self._incoming, {VALID_TO: time}, condition))

    def _open(self, columns: list[TableColumn], condition: str = "1 = 1") -> None:
        """Inserts the waiting rows whose keys have no current version."""
        is_new = f"NOT EXISTS (SELECT 1 FROM {self._target} t WHERE {self._current})"
        self._insert(columns, "NULL", f"{condition} AND {is_new}")

    def _insert(self, columns: list[TableColumn], end: str, condition: str) -> int:
        """Returns how many of the waiting rows it inserted, or -1 where the driver does not say."""
        dialect, rows = self._dialect, f"FROM {self._incoming} s WHERE {condition}"
        # MariaDB checks an insert's columns even if it has no rows.
        if dialect.needs_index and not dialect.rows(self._conn, f"SELECT 1 {rows} LIMIT 1"):
            return 0
        names = dialect.listed([*columns, self._start])
        into = f"{dialect.insert_into} {self._target} ({names}, {VALID_TO})"
        return dialect.run(self._conn, f"{into} SELECT {names}, {end} {rows}")

    def _count(self, condition: str) -> int:
        rows = f"{self._incoming} s WHERE EXISTS (SELECT 1 FROM {self._target} t WHERE {condition})"
        return self._dialect.number(self._conn, f"SELECT count(*) FROM {rows}")

    def _run(self, statement: str) -> None:
        self._dialect.run(self._conn, statement)


def _in_order(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _in_order(value[key]) for key in sorted(value)}
    return list(map(_in_order, value)) if isinstance(value, list) else value


def _any(tests: list[str]) -> str:
    groups = (" OR ".join(tests[at : at + _TESTS_IN_BRACKETS]) for at in range(0, len(tests), _TESTS_IN_BRACKETS))
    return f"({' OR '.join(f'({group})' for group in groups) or '1 = 0'})"
