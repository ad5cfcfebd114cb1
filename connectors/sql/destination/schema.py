"""Columns, tables and layouts, in terms that all databases share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ....records.column_types import TEXT, Type, type_named
from ....records.destinations import ExistingColumn

# The type model's family for each that only these databases have.
_NEAREST = {"finite_float": "float", "sqlite_number": "numeric", "utc": "timestamptz"}


@dataclass(frozen=True, slots=True)
class TableColumn:
    name: str
    sql: str
    type: Type | None  # None where Rowcall cannot tell what the database would do to a value.
    tag: str | None = None  # Rowcall's own: a kind that widens, NO_KIND, or FIXED and Postgres' name for a type.
    generated: bool = False
    has_default: bool = False

    @property
    def may_hold_text(self) -> bool:
        return self.type is not None and (self.type.is_text or self.type.family in ("sqlite_any", "sqlite_affine"))

    @property
    def described(self) -> ExistingColumn | None:
        """The column in the type model's terms. None for one of Rowcall's that has held only nulls."""
        if self.tag == NO_KIND:
            return None
        if self.tag:
            named = type_named(self.tag.removeprefix(FIXED))
            return ExistingColumn(named or TEXT, is_own=True, widens=not self.tag.startswith(FIXED))
        stored = self.type or TEXT
        return ExistingColumn(
            replace(stored, family=_NEAREST.get(stored.family, stored.family)), is_own=False, widens=False
        )


@dataclass(frozen=True, slots=True)
class Table:
    columns: list[TableColumn]
    unique_keys: list[set[str]]
    cascades: bool = False  # Whether deleting a row changes another table.
    has_unique_values: bool = False  # Whether a unique rule may cover more than its one key.
    self_references: Sequence[tuple[str, str]] = ()  # A column of a foreign key, and the one that it refers to.

    @property
    def made_by_rowcall(self) -> bool:
        return self.columns[0].tag is not None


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

    @property
    def key_names(self) -> list[str]:
        return [column.name for column in self.key]

    @property
    def columns(self) -> list[TableColumn]:
        return [placed.column for placed in self.fields.values()]


TAG, NO_KIND, FIXED = "rowcall:", "null", "="


def postgres_name(column: Type) -> str | None:
    """The name of the Postgres type that is most like a column's, if there is one."""
    if column.family in ("whole", "unsigned"):
        bits = (column.size or 64) + (column.family == "unsigned")
        return "bigint" if bits <= 64 else "numeric"
    if column.family in ("float", "finite_float"):
        return "real" if column.size == 32 else "double precision"
    if column.family == "numeric" and column.size:
        return f"numeric({column.size},{column.scale})"
    if type_named(column.family):
        return column.family
    return _NEAREST.get(column.family)


def tag_in(comment: str | None) -> str | None:
    return comment.removeprefix(TAG) if comment and comment.startswith(TAG) else None


def labels_in(enum_sql: str) -> tuple[str, ...]:
    return tuple(label.replace("''", "'") for label in re.findall(r"'((?:[^']|'')*)'", enum_sql))
