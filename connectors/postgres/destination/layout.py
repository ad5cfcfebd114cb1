"""The layout of a run's staging table: which field goes to which column, as which type."""

from collections.abc import Iterable, Mapping

import msgspec
from psycopg import Connection

from ....config.sync import Sync
from ....records.column_types import widest
from ....records.errors import PermanentError
from ...shared.tables import adds_column, name_suffix, table_label, turns_to_text, type_conflict
from ..client import quoted
from ..settings import MAX_NAME_BYTES
from .catalog import ColumnType, Table, TableColumn, base_type, declared_type, source_type

MAX_COLUMNS = 1500
POSITION = "_rowcall_position"
SOURCE_ROW = "_rowcall_source"
FIELDS = "_rowcall_fields"
_RESERVED = {"", "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid", POSITION, SOURCE_ROW, FIELDS}


class Column(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    fixed: ColumnType | None = None  # Set where `types`, the user's table or the source decides the type.
    kind: str | None = None  # Otherwise, the widest kind of value so far.

    @property
    def type(self) -> str:
        return self.fixed.sql if self.fixed else self.kind or "text"

    def value_for(self, table: Table) -> str:
        """SQL for its value in the staged row `s`, converted if another sync has widened the table's column."""
        value, wanted = f"s.{quoted(self.name)}", table.columns[self.name].type
        return value if self.fixed or self.type == wanted else converted(value, self.kind, wanted)


class Layout(msgspec.Struct, frozen=True, kw_only=True):
    columns: dict[str, Column | None] = {}  # By field. None is a field that is left out.
    keeps_source_rows: bool = False
    usual_fields: int | None = None  # How many fields the first batch staged. Set only where `sparse` keeps notes.

    @property
    def staged(self) -> dict[str, Column]:
        return {field: column for field, column in self.columns.items() if column}

    def holds(self, kinds: Mapping[str, str | None]) -> bool:
        return all(
            field in self.columns and _widened(self.columns[field], kind) == self.columns[field]
            for field, kind in kinds.items()
        )


def converted(column: str, old: str | None, new: str) -> str:
    """SQL for a column's value as a wider kind."""
    if old is None:
        return f"NULL::{new}"
    return f"to_jsonb({column})" if new == "jsonb" else f"{column}::{new}"


def _widened(column: Column | None, kind: str | None) -> Column | None:
    if column is None or column.fixed or widest(column.kind, kind) == column.kind:
        return column
    return Column(name=column.name, kind=widest(column.kind, kind))


class LayoutPlanner:
    """Decides the column for a field that is met for the first time."""

    def __init__(self, conn: Connection, sync: Sync, table: Table | None, new_columns: str | None) -> None:
        self._conn = conn
        self._sync = sync
        self._table = table
        self._new_columns = new_columns

    def layout_of(self, fields: Iterable[str]) -> Layout:
        return self.extended(Layout(), dict.fromkeys(fields), {})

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
                    f"{table_label(self._sync)}. Give each a column of its exact name.",
                )
        widened = {field: _widened(columns[field], kind) for field, kind in kinds.items()}
        usual = len(taken) if layout.usual_fields == 0 else layout.usual_fields
        return msgspec.structs.replace(layout, columns=columns | widened, usual_fields=usual)

    def check_type(self, field: str) -> None:
        """Checks a field's entry in `types`, so that a wrong one stops the run before anything is read."""
        declared_type(self._conn, self._sync.types[field])
        if self._existing(column_name(field), set()):
            self._column_for(field, set())

    def _column_for(self, field: str, exact_names: set[str], in_source: str | None = None) -> Column | None:
        name = column_name(field)
        declared = declared_type(self._conn, self._sync.types[field]) if field in self._sync.types else None
        existing = self._existing(name, exact_names)
        if existing is None:
            fixed = declared or (source_type(self._conn, in_source) if in_source else None)
            table = self._table
            if table and not adds_column(self._sync, self._new_columns, field, made_by_rowcall=table.made_by_rowcall):
                return None
            return Column(name=name, fixed=fixed)
        if existing.generated:
            return None
        if existing.widens and (existing.kind is None or not declared):
            return Column(name=existing.name, fixed=declared, kind=None if declared else existing.kind)
        if existing.tag and not declared and turns_to_text(existing.type, in_source):
            return Column(name=existing.name, fixed=base_type(self._conn, "text"))
        actual = base_type(self._conn, existing.type)
        if declared and (declared.name, declared.is_array) != (actual.name, actual.is_array):
            raise type_conflict(self._sync, field, declared.sql, f"is {existing.type}")
        return Column(name=existing.name, fixed=actual)

    def _existing(self, name: str, exact_names: set[str]) -> TableColumn | None:
        """The table's column for a name. A user's matches in any case, since Postgres folds unquoted names."""
        columns = self._table.columns if self._table else {}
        alike = [
            column
            for column in columns.values()
            if not column.tag and column.name not in exact_names and _folded(column.name) == _folded(name)
        ]
        return columns.get(name) or (alike[0] if len(alike) == 1 else None)


def _folded(name: str) -> str:
    return name.strip().casefold()


def column_name(field: str) -> str:
    """The field's own name wherever Postgres allows it, else a form that depends on nothing but the field."""
    data = field.encode()
    if len(data) <= MAX_NAME_BYTES and field not in _RESERVED:
        return field
    suffix = name_suffix(field)
    return data[: MAX_NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix
