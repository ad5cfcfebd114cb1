"""The rows that `within` confines a run to, as conditions for SQL."""

from collections.abc import Mapping
from contextlib import nullcontext

from sqlalchemy import Connection

from ....records.outcome import Fault
from ...shared.scope import KEY_IS_OUTSIDE, ROW_IS_OUTSIDE, Bound, bounds_of
from .conversion import converted
from .dialects import NOTE, Cells, Dialect
from .schema import NO_KIND, FieldColumn, Layout, TableColumn

_INDEX_DIGITS = 10


class Scope:
    """The scope in `target`, whose columns are `fields`. With no `within`, every row is in it.

    Each value waits in a temporary table of its column's type, so it is converted just as a row's would be.
    """

    def __init__(
        self, dialect: Dialect, conn: Connection, target: str, fields: Mapping[str, FieldColumn], end: str | None
    ) -> None:
        self.end = end  # The lifetime column that is null in a live row.
        self._dialect = dialect
        self._conn = conn
        self.target = target
        self._tests: list[tuple[TableColumn, str, str]] = []  # A column, an operator and a query for the value.
        self._is_empty = False
        for bound in bounds_of(dialect.context.sync, dialect.context.parameters):
            placed = fields.get(bound.field)
            if placed and (value := self._bind(bound, placed)):
                self._tests.append((placed.column, bound.operator, value))
            else:
                self._is_empty = True

    def holds(self, alias: str) -> str:
        """SQL for whether the row under this alias is in the scope. It may be null for one that is not."""
        dialect, tests = self._dialect, []
        for column, operator, value in self._tests:
            sides = f"{alias}.{dialect.quote(column.name)}", value
            tests.append(f" {operator} ".join(map(dialect.exact, sides) if column.may_hold_text else sides))
        return "(1 = 0)" if self._is_empty else f"({' AND '.join(tests) or '1 = 1'})"

    def has_live(self, alias: str) -> str:
        """As `holds`, but false for a closed version and for a row that is marked as deleted."""
        return f"({self.holds(alias)} AND {self._is_live(alias)})"

    def _is_live(self, alias: str) -> str:
        return f"{alias}.{self.end} IS NULL" if self.end else "1 = 1"

    def count(self, at_most: int | None = None) -> int:
        rows = f"{self.target} t WHERE {self.has_live('t')}"
        rows = rows if at_most is None else f"(SELECT 1 AS one FROM {rows} LIMIT {at_most:d}) f"
        return self._dialect.number(self._conn, f"SELECT count(*) FROM {rows}")

    def held_among(self, key: list[TableColumn], cells: Cells) -> set[int]:
        """The indexes of those keys that the scope has a row for."""
        same = " AND ".join(map(self._dialect.same_key, key))
        rows = f"{self.numbered(key, cells)} s JOIN {self.target} t ON {same}"
        return set(self.indexes(rows, self.has_live("t")))

    def strays(self, layout: Layout, cells: Cells) -> dict[int, Fault]:
        """By index, the faults of rows that are outside the scope, or would by their key update a row that is."""
        dialect, conn, count = self._dialect, self._conn, len(cells[0])
        if self._is_empty or not self._tests:
            return dict.fromkeys(range(count if self._is_empty else 0), ROW_IS_OUTSIDE)
        columns = list(dict.fromkeys([*layout.key, *(column for column, _, _ in self._tests)]))
        with nullcontext() if conn.in_transaction() else conn.begin():
            rows = self.numbered(columns, [cells[layout.columns.index(column)] for column in columns])
            same = " AND ".join(map(dialect.same_key, layout.key))
            joined = f"{rows} s JOIN {self.target} t ON {same}"
            taken = self.indexes(joined, f"{self._is_live('t')} AND {self.holds('t')} IS NOT TRUE") if same else []
            outside = self.indexes(f"{rows} s", f"{self.holds('s')} IS NOT TRUE")
        return dict.fromkeys(taken, KEY_IS_OUTSIDE) | dict.fromkeys(outside, ROW_IS_OUTSIDE)

    def numbered(self, columns: list[TableColumn], cells: Cells) -> str:
        """A temporary table of these rows, each with its index."""
        rows = self._dialect.temporary(self._conn, "_rowcall_checked", self.target, columns, note=_INDEX_DIGITS)
        indexes = list(map(str, range(len(cells[0]))))
        self._dialect.insert(self._conn, rows, [*columns, NOTE], [*cells, indexes], lenient=True)
        return rows

    def indexes(self, rows: str, condition: str) -> list[int]:
        query = f"SELECT s.{NOTE.name} FROM {rows} WHERE {condition}"
        return [int(index) for (index,) in self._dialect.rows(self._conn, query)]

    def _bind(self, bound: Bound, placed: FieldColumn) -> str | None:
        """Stores a value. None where the column must yet widen to hold it, so that no row has it."""
        dialect, column, faults = self._dialect, placed.column, dict[int, Fault]()
        bound.check_order(column_is_text=column.type is not None and column.type.is_text and column.tag != NO_KIND)
        cells = converted(column.name, placed.types, [bound.value], faults)
        if faults:
            if not column.spec.is_declared and not bound.is_range:
                return None
            raise bound.misfit(column.sql)
        table = dialect.temporary(self._conn, f"_rowcall_within_{len(self._tests)}", self.target, [column])
        dialect.insert(self._conn, table, [column], [cells])
        return f"(SELECT {dialect.quote(column.name)} FROM {table})"
