"""Types, columns, tables and layouts, in terms that all databases share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class Type:
    """A column's type. `family` is a key of the table in `conversion`."""

    family: str
    size: int | None = None  # Bits, digits or characters.
    scale: int | None = None  # Places after the point, of a number or of seconds.
    labels: tuple[str, ...] = ()

    @property
    def is_number(self) -> bool:
        return self.family in ("whole", "unsigned", "numeric", "float", "finite_float", "sqlite_number")

    @property
    def is_text(self) -> bool:
        return self.family in ("text", "text_bytes", "padded_text")

    @property
    def postgres_name(self) -> str | None:
        if self.family in ("whole", "unsigned"):
            bits = (self.size or 64) + (self.family == "unsigned")
            return "bigint" if bits <= 64 else "numeric"
        if self.family in ("float", "finite_float"):
            return "real" if self.size == 32 else "double precision"
        if self.family == "numeric" and self.size:
            return f"numeric({self.size},{self.scale})"
        if self.family in _NAMED:
            return self.family
        return {"sqlite_number": "numeric", "utc": "timestamptz"}.get(self.family)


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
TEXT, NUMERIC = Type("text"), Type("numeric")

_SPELLINGS = {
    "boolean|bool": Type("boolean"),
    "smallint|int2": Type("whole", 16),
    "integer|int|int4": Type("whole", 32),
    "bigint|int8": Type("whole", 64),
    "real|float4": Type("float", 32),
    "double precision|float8|float": Type("float", 64),
    "numeric|decimal": NUMERIC,
    "date": Type("date"),
    "time|time without time zone": Type("time", scale=6),
    "timestamp|timestamp without time zone": Type("timestamp", scale=6),
    "timestamptz|timestamp with time zone": Type("timestamptz", scale=6),
    "bytea": Type("bytea"),
    "uuid": Type("uuid"),
    "json|jsonb": Type("jsonb"),
    "text|varchar|character varying|char|character|citext": TEXT,
    "interval|timetz|time with time zone|inet|cidr|macaddr|money|xml": TEXT,
}
_NAMED = {name: found for names, found in _SPELLINGS.items() for name in names.split("|")}
_MODIFIER = re.compile(r" ?\((\d+)(?:, ?(-?\d+))?\)")


def by_postgres_name(name: str) -> Type | None:
    if name.endswith("[]"):
        return Type("array")
    found = _NAMED.get(" ".join(_MODIFIER.sub("", name).lower().split()))
    if found is None or not (modifier := _MODIFIER.search(name)):
        return found
    first, second = int(modifier[1]), int(modifier[2] or 0)
    if found == NUMERIC:
        return replace(found, size=first, scale=second) if 0 <= second <= first else found
    if found.scale:
        return replace(found, scale=min(first, found.scale))
    return replace(found, size=first) if "char" in name.lower() else found


def tag_in(comment: str | None) -> str | None:
    return comment.removeprefix(TAG) if comment and comment.startswith(TAG) else None


def labels_in(enum_sql: str) -> tuple[str, ...]:
    return tuple(label.replace("''", "'") for label in re.findall(r"'((?:[^']|'')*)'", enum_sql))
