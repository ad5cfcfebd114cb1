"""The rows that `within` confines a run to, as conditions for SQL."""

from psycopg import Connection

from ....config.sync import Sync
from ....records.copy_text import unescaped
from ....records.outcome import Batch, Fault
from ...shared.scope import KEY_IS_OUTSIDE, ROW_IS_OUTSIDE, Bound, bounds_of
from ..client import count, fault_of, in_utc, listed, quoted, run
from .catalog import ColumnType, Table, TableColumn, base_type
from .encoding import Encoder
from .layout import POSITION, Column, Layout, LayoutPlanner
from .target import Target

_TEXTS = ("text", "varchar", "bpchar")


class Scope:
    """Lasts for one transaction, whose settings hold its values. With no `within`, every row is in it."""

    def __init__(self, conn: Connection, sync: Sync, target: Target, table: Table) -> None:
        self._conn = conn
        self._target = target
        self._table = table
        columns = LayoutPlanner(conn, sync, table, "ignore").layout_of(sync.within).staged
        self._tests: list[tuple[str, str, str]] = []  # A field, its column, and the comparison that follows it.
        self._is_empty = False
        for bound in bounds_of(sync, sync.parameters):
            column = columns.get(bound.field)
            if column and (comparison := self._comparison(bound, table.columns[column.name])):
                self._tests.append((bound.field, column.name, comparison))
            else:
                self._is_empty = True

    def holds(self, alias: str) -> str:
        """SQL for whether the target's row under this alias is in the scope. It may be null for one that is not."""
        return self._all([f"{alias}.{quoted(name)} {comparison}" for _, name, comparison in self._tests])

    def has_live(self, alias: str) -> str:
        """As `holds`, but false for a closed version and for a row that is marked as deleted."""
        return f"({self.holds(alias)} AND {self._is_live(alias)})"

    def _is_live(self, alias: str) -> str:
        end = self._target.lifetime.end
        return f"{alias}.{end} IS NULL" if end in self._table.columns else "true"

    def count(self, at_most: int | None = None) -> int:
        rows = f"{self._target.sql} t WHERE {self.has_live('t')}"
        return count(self._conn, rows if at_most is None else f"(SELECT FROM {rows} LIMIT {at_most:d}) first")

    def strays(self, rows: str, layout: Layout, key: list[str], condition: str, limit: int) -> dict[int, Fault]:
        """The faults of staged rows that are outside the scope, or would by this `key` update a row that is."""
        if not (self._tests or self._is_empty):
            return {}
        staged = layout.staged
        tests = [
            f"({staged[f].value_for(self._table)}) {test}" if f in staged else "false" for f, _, test in self._tests
        ]
        inside = self._all(tests)
        queries = [f"SELECT s.{POSITION}, false FROM {rows} s WHERE {condition} AND {inside} IS NOT TRUE"]
        if key:
            values = {column.name: column.value_for(self._table) for column in staged.values()}
            queries.append(
                f"SELECT s.{POSITION}, true FROM {rows} s JOIN {self._target.sql} t"
                f" ON ({', '.join(map(values.__getitem__, key))}) = ({listed(key, 't')})"
                f" WHERE {condition} AND {inside} AND {self._is_live('t')} AND {self.holds('t')} IS NOT TRUE"
            )
        found = run(self._conn, f"{' UNION ALL '.join(queries)} LIMIT {limit}")
        return {position: KEY_IS_OUTSIDE if by_key else ROW_IS_OUTSIDE for position, by_key in found}

    def _all(self, tests: list[str]) -> str:
        return "false" if self._is_empty else f"({' AND '.join(tests) or 'true'})"

    def _comparison(self, bound: Bound, column: TableColumn) -> str | None:
        """Binds a value. None where the column must yet widen to hold it, so that no row has it."""
        column_type, setting = base_type(self._conn, column.type), f"rowcall.within_{len(self._tests)}"
        is_text = column_type.name in _TEXTS and not column_type.is_array
        bound.check_order(column_is_text=is_text and column.spec.type is not None)
        if self._bind(setting, bound, column_type):
            order = ' COLLATE "C"' if is_text and bound.is_range else ""  # The same for staged rows as for the table's.
            return f"{bound.operator} (SELECT current_setting('{setting}')::{column_type.sql}){order}"
        if column.widens and not bound.is_range:
            return None
        raise bound.misfit(column.type)

    def _bind(self, setting: str, bound: Bound, column_type: ColumnType) -> bool:
        """Puts the value in a setting, checked and read just as a row's would be. Returns whether it fits."""
        encoder = Encoder(Batch(rows=[{"v": bound.value}], position=0), required=())
        _, [cell], fit = encoder.encode(Layout(columns={"v": Column(name="v", fixed=column_type)}))
        statement = f"SELECT set_config(%s, %s::text::{column_type.sql.replace('%', '%%')}::text, true)"
        values = [setting, unescaped(cell.decode())]
        with in_utc(self._conn):
            return bool(fit) and not fault_of(self._conn, lambda: self._conn.execute(statement.encode(), values))
