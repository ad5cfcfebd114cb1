"""The layout of a run's staging table: which field goes to which column, as which type."""

from collections.abc import Mapping
from typing import Literal

import msgspec
from psycopg import Connection

from ....config.sync import Sync
from ....records.errors import PermanentError
from ...shared.column_kinds import widest
from .catalog import Table, TableColumn
from .column_types import ColumnType, base_type, declared_type, source_type
from .names import column_name

MAX_COLUMNS = 1500
NewColumns = Literal["add", "fail", "ignore"]


class Column(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    fixed: ColumnType | None = None  # Set where `types`, the user's table or the source decides the type.
    kind: str | None = None  # Otherwise, the widest kind of value so far.

    @property
    def type(self) -> str:
        return self.fixed.sql if self.fixed else self.kind or "text"


class Layout(msgspec.Struct, frozen=True, kw_only=True):
    columns: dict[str, Column | None] = {}  # By field. None is a field that is left out.
    keeps_source_rows: bool = False

    @property
    def staged(self) -> dict[str, Column]:
        return {field: column for field, column in self.columns.items() if column}

    def holds(self, kinds: Mapping[str, str | None]) -> bool:
        return all(
            field in self.columns and _widened(self.columns[field], kind) == self.columns[field]
            for field, kind in kinds.items()
        )


def _widened(column: Column | None, kind: str | None) -> Column | None:
    if column is None or column.fixed or widest(column.kind, kind) == column.kind:
        return column
    return Column(name=column.name, kind=widest(column.kind, kind))


class LayoutPlanner:
    """Decides the column for a field that is met for the first time."""

    def __init__(self, conn: Connection, sync: Sync, table: Table | None, new_columns: NewColumns | None) -> None:
        self._conn = conn
        self._sync = sync
        self._table = table
        self._new_columns = new_columns or ("add" if table is None or table.made_by_rowcall else "fail")
        self._where = f"the table {sync.destination.settings['table']}"

    def extended(self, layout: Layout, kinds: Mapping[str, str | None], source_types: Mapping[str, str]) -> Layout:
        columns = dict(layout.columns)
        new = [field for field in kinds if field not in columns]
        if len(columns) + len(new) > MAX_COLUMNS:
            raise PermanentError(
                "limit_exceeded",
                f"The rows have more than the limit of {MAX_COLUMNS:,} fields between them. Nest the rare ones.",
            )
        exact_names = {column_name(field) for field in [*columns, *new]}
        taken = {column.name: field for field, column in layout.staged.items()}
        for field in new:
            column = columns[field] = self._column_for(field, exact_names, source_types.get(field))
            if column and taken.setdefault(column.name, field) != field:
                raise PermanentError(
                    "new_columns",
                    f"The fields {taken[column.name]!r} and {field!r} both match the column {column.name!r} of "
                    f"{self._where}. Give each a column of its exact name.",
                )
        widened = {field: _widened(columns[field], kind) for field, kind in kinds.items()}
        return Layout(columns=columns | widened, keeps_source_rows=layout.keeps_source_rows)

    def check_type(self, field: str) -> None:
        """A wrong entry in `types` should stop the run before anything is read."""
        declared_type(self._conn, self._sync.types[field])
        if self._existing(column_name(field), set()):
            self._column_for(field, set())

    def _column_for(self, field: str, exact_names: set[str], in_source: str | None = None) -> Column | None:
        name = column_name(field)
        declared = declared_type(self._conn, self._sync.types[field]) if field in self._sync.types else None
        existing = self._existing(name, exact_names)
        if existing is None:
            fixed = declared or (source_type(self._conn, in_source) if in_source else None)
            return self._new(field, Column(name=name, fixed=fixed))
        if existing.generated:
            return None
        if existing.widens and (existing.kind is None or not declared):
            return Column(name=existing.name, fixed=declared, kind=None if declared else existing.kind)
        actual = base_type(self._conn, existing.type)
        if declared and (declared.name, declared.is_array) != (actual.name, actual.is_array):
            raise PermanentError(
                "bad_configuration",
                f"`types` makes {field!r} {declared.sql}, but it is {existing.type} in {self._where}. "
                "Alter the column, drop the table, or change `types`.",
            )
        return Column(name=existing.name, fixed=actual)

    def _existing(self, name: str, exact_names: set[str]) -> TableColumn | None:
        """People write `CREATE TABLE t (createdAt ...)` and get `createdat`, so their columns match in any case."""
        columns = self._table.columns if self._table else {}
        alike = [
            column
            for column in columns.values()
            if not column.mark and column.name not in exact_names and _folded(column.name) == _folded(name)
        ]
        return columns.get(name) or (alike[0] if len(alike) == 1 else None)

    def _new(self, field: str, column: Column) -> Column | None:
        if self._table is None or self._new_columns == "add":
            return column
        if self._new_columns == "ignore":
            return None
        raise PermanentError(
            "new_columns",
            f"The rows have the field {field!r}, which {self._where} lacks. "
            "Add the column and resume the run, or set `new_columns` to `add` or `ignore`.",
        )


def _folded(name: str) -> str:
    return name.strip().casefold()
