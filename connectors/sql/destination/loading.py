"""Writing rows to the target. A row's result does not depend on the others that come with it.

Where a row lacks a field, an insert gives the column its default. An update nulls it if this sync made it, and
otherwise leaves it alone.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import compress, groupby
from typing import Any

from sqlalchemy import Connection

from ....records import batches
from ....records.changes import ENDS
from ....records.halving import halve
from ....records.misfits import Unfit, in_column
from ....records.outcome import Fault
from ....records.rows import Row
from .conversion import converted
from .dialects import NOTE, Cells, Dialect
from .schema import FieldColumn, Layout
from .scope import Scope
from .suspects import FaultOf, Suspects
from .timeline import Timeline
from .versions import Versions

_SKIPPED = Fault("P0001", "refused_by_trigger", "The table skipped the row without an error.")
_NO_COLUMNS = Fault("22000", "invalid_value", "No field of the row has a column in the table.")
# As SQLite and DuckDB name the column of a broken rule, and then as MariaDB and MySQL do.
_NAMES_A_COLUMN = re.compile(
    r"(?:NOT NULL|UNIQUE) constraint failed: [^.]*\.(?P<last>.*)$|^(?:Column|Field) '(?P<quoted>.*)' (?:cannot|doesn't)"
)

_Gaps = frozenset[int]  # The numbers of the columns that a row lacks, among those where that differs from null.


def cells_of(
    fields: Mapping[str, FieldColumn], rows: Sequence[Row], ready: Mapping[str, Any] = {}
) -> tuple[Cells, dict[int, Fault]]:
    """`ready` has the columns that need no converting."""
    faults: dict[int, Fault] = {}

    def column(field: str, to: FieldColumn) -> list[Any]:
        return converted(to.column.name, to.types, batches.cells_of(rows, field, absent_is_null=True), faults)

    return [ready[field] if field in ready else column(field, to) for field, to in fields.items()], faults


def _picked(values: Any, indexes: Sequence[int]) -> Any:
    return list(map(values.__getitem__, indexes)) if isinstance(values, list) else values.take(list(indexes))


class Loader:
    """Writes rows to the scope's table. `fault_of` runs each attempt, and returns the fault of its rows, if any.

    `versions` writes them in `mode: history`. With `is_sparing`, an update leaves out the columns in which no
    value changes.
    """

    def __init__(
        self,
        dialect: Dialect,
        conn: Connection,
        layout: Layout,
        scope: Scope,
        fault_of: FaultOf,
        versions: Versions | None,
        *,
        is_sparing: bool = False,
    ) -> None:
        self._is_sparing = is_sparing
        self._dialect = dialect
        self._conn = conn
        self._layout = layout
        self._scope = scope
        self._target = scope.target
        self._fault_of = fault_of
        self._suspects = Suspects(dialect, conn, layout, scope, fault_of)
        self._columns = columns = layout.columns
        self._defaulted = {n for n, to in enumerate(layout.fields.values()) if to.before and to.before.has_default}
        self._kept = [
            n for n, c in enumerate(columns) if layout.key and c not in layout.key and c.name not in layout.own
        ]
        self._versions = versions
        if versions:  # A default that turned null would make a second version of the same row.
            self._kept = sorted({*self._kept, *self._defaulted})
        elif layout.key:
            self._incoming = dialect.temporary(conn, "_rowcall_incoming", self._target, columns, note=len(self._kept))

    def converted(self, rows: Sequence[Row]) -> tuple[Cells, dict[int, Fault]]:
        """The rows' cells, and by index the faults of those that do not fit. Any thread may ask."""
        fields = self._layout.fields
        if self._versions:
            return cells_of(fields, self._versions.comparable(rows))
        ready = self._dialect.ready_columns(fields, rows)
        if batches.text_of(rows) and not ready:
            batches.columns_of(rows)  # It is quicker to cut them all out at once.
        return cells_of(fields, rows, ready)

    def load(self, rows: Sequence[Row], cells: Cells, faults: dict[int, Fault]) -> dict[int, Fault]:
        """Writes the rows that have no fault yet. Returns by index the faults of all that did not arrive."""
        if not self._columns:
            return dict.fromkeys(range(len(rows)), _NO_COLUMNS)
        faults = self._scope.strays(self._layout, cells) | faults
        fit = [index for index in range(len(rows)) if index not in faults] if faults else range(len(rows))
        write = partial(self._write, cells, self._gaps(rows))
        if isinstance(self._versions, Timeline):
            write = partial(self._write_changes, self._versions, batches.as_dicts(rows), cells, self._gaps(rows))
        suspects = partial(self._suspects.among, cells)
        faults.update(halve(fit, lambda part: self._fault_of(self._conn, partial(write, part)), suspects=suspects))
        return {index: self._with_column(fault) for index, fault in faults.items()}

    def _with_column(self, fault: Fault) -> Fault:
        """The fault, with the column that the database's words name, if it is one of the table's."""
        named = _NAMES_A_COLUMN.search(fault.response)
        spelt = named and (named["last"] or named["quoted"])
        names = (column.name for column in (self._layout.table.columns if self._layout.table else self._columns))
        return in_column(fault, next((name for name in names if spelt in (name, self._dialect.quote(name))), None))

    def _gaps(self, rows: Sequence[Row]) -> list[_Gaps]:
        fields = list(self._layout.fields)
        watched = [(number, fields[number]) for number in {*self._defaulted, *self._kept}]
        common = batches.common_fields(rows) if watched else ()
        if common is not None:
            return [frozenset(number for number, field in watched if field not in common)] * len(rows)
        return [frozenset([number for number, field in watched if field not in row]) for row in rows]

    def _write(self, cells: Cells, gaps: list[_Gaps], part: Sequence[int]) -> None:
        for versions in self._in_turn(cells, gaps, part) if self._layout.key else [part]:
            alike: dict[_Gaps, list[int]] = defaultdict(list)  # One statement gives all its rows the same defaults.
            for index in versions if self._defaulted else ():
                alike[gaps[index] & self._defaulted].append(index)
            for omitted, indexes in alike.items() or [(_Gaps(), versions)]:
                some = [_picked(values, indexes) for values in cells] if len(indexes) < len(gaps) else cells
                given = [number for number in range(len(cells)) if number not in omitted]
                if self._versions:
                    written = self._versions.write(some, given, [gaps[index] for index in indexes])
                elif self._layout.key:
                    written = self._merge(some, given, [gaps[index] for index in indexes])
                else:
                    written = self._insert(some, given)
                if 0 <= written < len(indexes):
                    raise Unfit(_SKIPPED)

    def _write_changes(
        self, timeline: Timeline, rows: Sequence[Row], cells: Cells, gaps: list[_Gaps], part: Sequence[int]
    ) -> None:
        for lacked, alike in groupby(part, lambda index: _Gaps() if rows[index].get(ENDS) else gaps[index]):
            indexes, given = list(alike), [n for n in range(len(cells)) if n not in lacked & self._defaulted]
            some = [_picked(values, indexes) for values in cells]
            if not timeline.write_changes([rows[index] for index in indexes], some, given, lacked):
                raise Unfit(_SKIPPED)

    def _in_turn(self, cells: Cells, gaps: list[_Gaps], part: Sequence[int]) -> list[Sequence[int]]:
        """Lists of rows to write one after another, each with a key at most once.

        A key's earlier version is left out, unless it has a field that all its later ones lack.
        """
        key_cells = [cells[self._columns.index(column)] for column in self._layout.key]
        picked = (_picked(values, part) if len(part) < len(gaps) else values for values in key_cells)
        parts = [values if isinstance(values, list) else values.to_pylist() for values in picked]
        if len(set(parts[0])) == len(part):
            return [part]
        keys = dict(zip(part, zip(*parts, strict=True), strict=True))
        last = {key: index for index, key in keys.items()}
        turns: list[list[int]] = [list(last.values())]
        later: dict[tuple[object, ...], tuple[int, _Gaps]] = {}  # How many versions follow, and what they all lack.
        for index, key in reversed(keys.items()) if len(last) < len(part) else ():
            depth, lacked = later.get(key, (1, gaps[last[key]]))
            if not lacked <= gaps[index]:
                later[key] = depth + 1, lacked & gaps[index]
                if depth == len(turns):
                    turns.append([])
                turns[depth].append(index)
        return list(map(sorted, reversed(turns)))

    def _insert(self, cells: Cells, given: list[int]) -> int:
        if not given:
            raise Unfit(_NO_COLUMNS)
        return self._dialect.insert(
            self._conn, self._target, [self._columns[n] for n in given], [cells[n] for n in given]
        )

    def _merge(self, cells: Cells, given: list[int], gaps: list[_Gaps]) -> int:
        """Updates, then inserts. Built-in upserts also hit a key in another letter case, or another index's row."""
        dialect, conn, key = self._dialect, self._conn, self._layout.key
        nulled = self._layout.own.union(self._layout.cleared).difference(self._layout.key_names)
        values = dict.fromkeys(map(dialect.quote, sorted(nulled)), "NULL")
        values |= {name: f"s.{name}" for name in (dialect.quote(c.name) for c in self._columns if c not in key)}
        # A row's note has a 1 for each of these columns that it lacks.
        sparse = sorted(_Gaps().union(*set(gaps)).intersection(self._kept))
        for place, name in enumerate((dialect.quote(self._columns[number].name) for number in sparse), 1):
            values[name] = f"CASE WHEN substr(s.{NOTE.name}, {place}, 1) = '1' THEN t.{name} ELSE s.{name} END"
        notes = [["".join(["01"[number in lacked] for number in sparse]) for lacked in gaps]] if sparse else []
        dialect.empty(conn, self._incoming)
        dialect.insert(conn, self._incoming, self._columns + [NOTE] * len(notes), cells + notes)
        same = " AND ".join(map(dialect.same_key, key))
        if values and self._is_sparing:
            texts = ([dialect.exact(dialect.readable(it)) for it in (f"t.{name}", new)] for name, new in values.items())
            tests = ", ".join(f"max({old} IS DISTINCT FROM {new})" for old, new in texts)
            [differ] = dialect.rows(conn, f"SELECT {tests} FROM {self._incoming} s JOIN {self._target} t ON {same}")
            values = dict(compress(values.items(), differ))
        if values:
            found = dialect.overwrite(conn, self._layout, self._target, self._incoming, values, same)
        else:
            found = dialect.number(conn, f"SELECT count(*) FROM {self._incoming} s JOIN {self._target} t ON {same}")
        if dialect.needs_index and found == len(gaps):  # MariaDB checks an insert's columns even if it has no rows.
            return found
        names = dialect.listed([self._columns[number] for number in given])
        added = dialect.run(
            conn,
            f"{dialect.insert_into} {self._target} ({names}) SELECT {names} FROM {self._incoming} s"
            f" WHERE NOT EXISTS (SELECT 1 FROM {self._target} t WHERE {same})",
        )
        return found + added if min(found, added) >= 0 else -1
