"""The statements that write rows to a table, and those that delete the rest for `mirror`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import repeat
from typing import Any

from sqlalchemy import Connection

from ....records.halving import halve
from ....records.outcome import Fault
from ....records.rows import Row
from .conversion import converted
from .dialects.base import Dialect, RowsRefused
from .layout import Layout, Placed

_SKIPPED = Fault("P0001", "refused_by_trigger", "The table skipped the row without an error.")
_NO_COLUMNS = Fault("22000", "invalid_value", "No field of the row has a column in the table.")


def _cells(fields: Mapping[str, Placed], rows: Sequence[Row]) -> tuple[list[list[Any]], dict[int, Fault]]:
    faults: dict[int, Fault] = {}
    return [
        converted(placed.column.name, placed.types, list(map(dict.get, rows, repeat(field))), faults)
        for field, placed in fields.items()
    ], faults


class Loader:
    def __init__(
        self,
        dialect: Dialect,
        conn: Connection,
        layout: Layout,
        target: str,
        fault_of: Callable[[Callable[[], None]], Fault | None],
    ) -> None:
        self._dialect = dialect
        self._conn = conn
        self._layout = layout
        self._target = target
        self._fault_of = fault_of
        self._columns = layout.columns
        self._incoming = dialect.temporary(conn, "_rowcall_incoming", target, self._columns) if layout.key else ""

    def load(self, rows: Mapping[int, Row]) -> dict[int, Fault]:
        """Takes rows by position, and returns the faults of those that did not arrive."""
        if not self._columns:
            return dict.fromkeys(rows, _NO_COLUMNS)
        cells, faults = _cells(self._layout.fields, list(rows.values()))
        fit = [index for index in range(len(rows)) if index not in faults]
        faults.update(halve(fit, lambda part: self._fault_of(partial(self._write, cells, part))))
        positions = list(rows)
        return {positions[index]: fault for index, fault in faults.items()}

    def _write(self, cells: list[list[Any]], part: Sequence[int]) -> None:
        if self._layout.key:
            key = [cells[self._columns.index(column)] for column in self._layout.key]
            last = {tuple(values[index] for values in key): index for index in part}
            part = sorted(last.values())
        if len(part) < len(cells[0]):
            cells = [[values[index] for index in part] for values in cells]
        if self._layout.key:
            written = self._merge(cells)
        else:
            written = self._dialect.insert(self._conn, self._target, self._columns, cells)
        if 0 <= written < len(part):
            raise RowsRefused(_SKIPPED)

    def _merge(self, cells: list[list[Any]]) -> int:
        """The built-in upserts would overwrite a row whose key differs in case, or that another index hits."""
        dialect, conn, key = self._dialect, self._conn, self._layout.key
        dialect.run(conn, f"DELETE FROM {self._incoming}")
        dialect.insert(conn, self._incoming, self._columns, cells)
        same = " AND ".join(map(dialect.same_key, key))
        others = [dialect.quote(column.name) for column in self._columns if column not in key]
        if others:
            found = dialect.run(conn, dialect.update(self._target, self._incoming, others, same))
        else:
            found = dialect.number(conn, f"SELECT count(*) FROM {self._incoming} s JOIN {self._target} t ON {same}")
        names = dialect.listed(self._columns)
        added = dialect.run(
            conn,
            f"{dialect.insert_into} {self._target} ({names}) SELECT {names} FROM {self._incoming} s"
            f" WHERE NOT EXISTS (SELECT 1 FROM {self._target} t WHERE {same})",
        )
        return found + added if min(found, added) >= 0 else -1


class Keys:
    """The keys that stay in a mirror."""

    def __init__(self, dialect: Dialect, conn: Connection, layout: Layout) -> None:
        self._dialect = dialect
        self._conn = conn
        self._fields = {field: placed for field, placed in layout.fields.items() if placed.column in layout.key}
        self._columns = [placed.column for placed in self._fields.values()]
        self._table = dialect.temporary(conn, "_rowcall_keys", dialect.target, self._columns, indexed=True)

    def add(self, rows: Sequence[Row]) -> None:
        """A key that its column cannot hold becomes null, which matches no row."""
        if rows:
            self._dialect.insert(self._conn, self._table, self._columns, _cells(self._fields, rows)[0], lenient=True)

    def delete_the_others(self) -> int:
        dialect, conn = self._dialect, self._conn
        same = " AND ".join(dialect.same_key(column, dialect.target) for column in self._columns)
        before = dialect.count(conn)
        dialect.run(conn, f"DELETE FROM {dialect.target} WHERE NOT EXISTS (SELECT 1 FROM {self._table} s WHERE {same})")
        return before - dialect.count(conn)
