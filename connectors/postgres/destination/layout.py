"""The layout of a run's staging table: which field goes to which column, as which type."""

from collections.abc import Iterable, Mapping
from typing import Self

import msgspec
from psycopg import Connection

from ....config.sync import Sync
from ....records.changes import TIMELINE_FIELDS
from ....records.column_types import TEXT, type_named
from ....records.errors import PermanentError
from ...shared.table_policy import ColumnSpec, Lifetime, Origin, TablePolicy
from ...shared.tables import name_suffix, table_label
from ..client import quoted
from ..settings import MAX_NAME_BYTES
from .catalog import ColumnType, Table, TableColumn, base_type, declared_type

MAX_COLUMNS = 1500
POSITION = "_rowcall_position"
SOURCE_ROW = "_rowcall_source"
FIELDS = "_rowcall_fields"
_RESERVED = {"", "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid", POSITION, SOURCE_ROW, FIELDS, *TIMELINE_FIELDS}


class Column(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    fixed: ColumnType | None = None  # Set where `types`, the user's table or the source decides the type.
    kind: str | None = None  # Otherwise, the widest kind of value so far.
    origin: Origin = "fixed"  # This and the next complete the spec of a `fixed` column.
    has_json: bool = False

    @classmethod
    def of(cls, conn: Connection, name: str, spec: ColumnSpec) -> Self:
        if spec.type and spec.is_declared:
            return cls(name=name, fixed=declared_type(conn, spec.type), origin=spec.origin, has_json=spec.has_json)
        return cls(name=name, kind=spec.type)

    @property
    def type(self) -> str:
        return self.fixed.sql if self.fixed else self.kind or "text"

    @property
    def spec(self) -> ColumnSpec:
        return ColumnSpec(self.fixed.sql, self.origin, self.has_json) if self.fixed else ColumnSpec(self.kind)

    def value_for(self, table: Table) -> str:
        """SQL for its value in the staged row `s`, converted if another sync has widened the table's column."""
        value, wanted = f"s.{quoted(self.name)}", table.columns[self.name].type
        is_alike = self.spec.origin == "fixed" or self.type == wanted
        return value if is_alike else converted(value, self.spec.type, wanted)


class Layout(msgspec.Struct, frozen=True, kw_only=True):
    columns: dict[str, Column | None] = {}  # By field. None is a field that is left out.
    keeps_source_rows: bool = False
    usual_fields: int | None = None  # How many fields the first batch staged. Set only where `sparse` keeps notes.

    @property
    def staged(self) -> dict[str, Column]:
        return {field: column for field, column in self.columns.items() if column}

    def holds(self, kinds: Mapping[str, str | None], declared: Mapping[str, str]) -> bool:
        """Whether it needs no change for values of these kinds, whose source declares these types."""
        return kinds.keys() <= self.columns.keys() and all(
            column.spec.taking(declared.get(field), kind) == column.spec
            for field, kind in kinds.items()
            if (column := self.columns[field])
        )


def converted(column: str, old: str | None, new: str) -> str:
    """SQL for a column's value as another type, in which it is known to survive."""
    before, after = type_named(old or "") or TEXT, type_named(new) or TEXT
    if old is None:
        return f"NULL::{new}"
    if after.family == "jsonb":
        return f"to_jsonb({column})::{new}"
    if before.family == after.family not in ("float", "array") or (before.has_date and after.has_date):
        return f"{column}::{new}"  # Postgres can often do this without rewriting the table.
    # Through text, a float becomes the number that it prints as.
    return f"{column}::text::{'numeric::' * (after.family == 'whole')}{new}"


class LayoutPlanner:
    """Finds each field's column, and gives it the type that the table policy decides."""

    def __init__(self, conn: Connection, sync: Sync, table: Table | None, new_columns: str | None) -> None:
        self._conn = conn
        self._sync = sync
        self._table = table
        self._policy = TablePolicy(sync, sync.destination.settings["table"], new_columns)

    def layout_of(self, fields: Iterable[str]) -> Layout:
        return self.extended(Layout(), dict.fromkeys(fields), {})

    def extended(self, layout: Layout, kinds: Mapping[str, str | None], declared: Mapping[str, str]) -> Layout:
        columns = dict(layout.columns)
        new = [field for field in kinds if field not in columns]
        Lifetime(self._sync).check_fields(new)
        if len(columns) + len(new) > MAX_COLUMNS:
            raise PermanentError(
                "limit_exceeded",
                f"The rows have more than the limit of {MAX_COLUMNS:,} fields between them. Nest the rare ones.",
            )
        exact_names = {column_name(field) for field in [*columns, *new]}
        taken = {column.name: field for field, column in layout.staged.items()}
        for field in new:
            column = columns[field] = self._column_for(field, exact_names)
            if column and taken.setdefault(column.name, field) != field:
                raise PermanentError(
                    "new_columns",
                    f"The fields {taken[column.name]!r} and {field!r} both match the column {column.name!r} of "
                    f"{table_label(self._sync)}. Give each a column of its exact name.",
                )
        for field, kind in kinds.items():
            if (column := columns[field]) and (spec := column.spec.taking(declared.get(field), kind)) != column.spec:
                columns[field] = Column.of(self._conn, column.name, spec)
        usual = len(taken) if layout.usual_fields == 0 else layout.usual_fields
        return msgspec.structs.replace(layout, columns=columns, usual_fields=usual)

    def _column_for(self, field: str, exact_names: set[str]) -> Column | None:
        if self._sync.cdc and field in TIMELINE_FIELDS:  # They have columns in staging alone.
            return None
        name, table = column_name(field), self._table
        existing = self._existing(name, exact_names)
        if existing is None:
            is_added = table is None or self._policy.adds(field, made_by_rowcall=table.made_by_rowcall)
            return Column.of(self._conn, name, self._policy.start(field, None)) if is_added else None
        if existing.generated:
            return None
        if existing.tag and (field in self._sync.types or not existing.spec.is_declared):
            return Column.of(self._conn, existing.name, self._policy.start(field, existing.spec))
        actual = base_type(self._conn, existing.type)
        named = declared_type(self._conn, self._sync.types[field]) if field in self._sync.types else actual
        if (named.name, named.is_array) != (actual.name, actual.is_array):
            raise self._policy.conflict(field, existing.type)
        return Column(name=existing.name, fixed=actual, origin=existing.spec.origin)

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
