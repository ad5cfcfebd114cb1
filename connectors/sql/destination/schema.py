"""Columns, tables and layouts, in terms that all databases share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from ....records.column_types import TEXT, Type, type_named
from ....records.destinations import ExistingColumn
from ...shared.table_policy import LIFETIME_COLUMNS, ColumnSpec
from .conversion import passed

# The type model's family for each that only these databases have.
_NEAREST = {
    "duration": "interval",
    "finite_float": "float",
    "list": "array",
    "sqlite_number": "numeric",
    "utc": "timestamptz",
}


@dataclass(frozen=True, slots=True)
class TableColumn:
    name: str
    sql: str
    type: Type | None  # None where Rowcall cannot tell what the database would do to a value.
    tag: str | None = None  # Rowcall's own: a kind that widens, NO_KIND, or FIXED and Postgres' name for a type.
    generated: bool = False
    has_default: bool = False

    @property
    def spec(self) -> ColumnSpec:
        if self.tag and self.tag.startswith(FIXED):
            return ColumnSpec(self.tag.removeprefix(FIXED), "settled")
        if self.tag:
            return ColumnSpec(None if self.tag == NO_KIND else self.tag)
        return ColumnSpec(postgres_name(self.type) if self.type else None, "fixed")

    @property
    def model(self) -> Type:
        """The type of its values, of which `type` is only the way to store them."""
        return type_named(self.spec.type or "") or TEXT

    def passes(self, wanted: Type | None) -> tuple[Type, ...]:
        """The types that a value passes through, to be checked as `wanted` and then stored here."""
        stored = self.type or TEXT
        if wanted and wanted.is_json and stored.family in ("jsonb", "list"):
            return (wanted,) if stored.family == "jsonb" else (Type("list", element=wanted.element or TEXT), stored)
        return (wanted, stored) if wanted and wanted != stored else (stored,)

    @property
    def may_hold_text(self) -> bool:
        return self.type is not None and (self.type.is_text or self.type.family in ("sqlite_any", "sqlite_affine"))

    @property
    def described(self) -> ExistingColumn | None:
        """The column in the type model's terms. None for one of Rowcall's that has held only nulls."""
        if self.tag:
            return self.spec.described
        return ExistingColumn(_nearest(self.type or TEXT), is_own=False, widens=False)


@dataclass(frozen=True, slots=True)
class Table:
    columns: list[TableColumn]
    unique_keys: list[set[str]]
    cascades: bool = False  # Whether deleting a row changes another table.
    has_unique_values: bool = False  # Whether a unique rule may cover more than its one key.
    self_references: Sequence[tuple[str, str]] = ()  # A column of a foreign key, and the one that it refers to.
    current_keys: Sequence[set[str]] = ()  # Those that are unique among the current versions of a history.

    @property
    def made_by_rowcall(self) -> bool:
        return next((bool(c.tag) for c in self.columns if c.tag or c.name not in LIFETIME_COLUMNS), False)


Place = tuple[str, str]  # A table's schema and name, in the one spelling that its dialect gives.


@dataclass(frozen=True, slots=True)
class Reference:
    """A foreign key."""

    child: Place
    parent: Place
    columns: tuple[tuple[str, str], ...]  # Each of the child's, with the parent's that it refers to.
    cascades: bool  # Whether deleting a row of the parent changes the child.


@dataclass(frozen=True, slots=True)
class FieldColumn:
    """A field's column as it will be, and as it is."""

    column: TableColumn
    before: TableColumn | None
    types: tuple[Type, ...]  # A value passes through each.


@dataclass(frozen=True, slots=True)
class Layout:
    table: Table | None
    fields: dict[str, FieldColumn]
    key: list[TableColumn]
    lacks_index: bool
    own: set[str]  # The names of the columns that this sync made, whether or not the run has their fields.
    lifetime: dict[str, FieldColumn]  # By name, the columns that say when a row began and ended.
    cleared: list[str]  # Those that an upsert nulls.
    time: datetime  # Of publishing.

    def published_at(self, name: str) -> str:
        """The time of publishing, as that lifetime column stores it."""
        return str(self.stored_times(name, [self.time])[0])

    def stored_times(self, name: str, times: Sequence[datetime | None]) -> list[Any]:
        return passed(name, self.lifetime[name].types, [time and time.isoformat() for time in times])

    @property
    def all_placed(self) -> list[FieldColumn]:
        return [*self.fields.values(), *self.lifetime.values()]

    @property
    def key_names(self) -> list[str]:
        return [column.name for column in self.key]

    @property
    def columns(self) -> list[TableColumn]:
        return [placed.column for placed in self.fields.values()]


TAG, NO_KIND, FIXED = "rowcall:", "null", "="


def _nearest(stored: Type) -> Type:
    element = stored.element and _nearest(stored.element)
    return replace(stored, family=_NEAREST.get(stored.family, stored.family), element=element)


def postgres_name(column: Type) -> str | None:
    """The name of the Postgres type that is most like a column's, if there is one."""
    if column.family in ("whole", "unsigned"):
        bits = (column.size or 64) + (column.family == "unsigned")
        return "bigint" if bits <= 64 else "numeric"
    if column.family in ("float", "finite_float"):
        return "real" if column.size == 32 else "double precision"
    if column.family == "numeric" and column.size:
        return f"numeric({column.size},{column.scale})"
    if column.element:
        return f"{postgres_name(column.element)}[]"
    if type_named(column.family):
        return column.family
    return _NEAREST.get(column.family)


def tag_in(comment: str | None) -> str | None:
    return comment.removeprefix(TAG) if comment and comment.startswith(TAG) else None


def labels_in(enum_sql: str) -> tuple[str, ...]:
    return tuple(label.replace("''", "'") for label in re.findall(r"'((?:[^']|'')*)'", enum_sql))
