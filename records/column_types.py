"""The types of columns: what their names mean, and how they widen without loss.

Sources, `types` and tables all use Postgres' names. A column with no declared type has a *kind* instead, which is the
narrowest of five types that holds its values.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from typing import Any

KINDS = ("boolean", "bigint", "numeric", "text", "jsonb")
UNKNOWN = "unknown"  # What a source declares for a column whose values decide its type.
MICROSECOND_PLACES = 6
_KIND_OF_CLASS = {bool: "boolean", int: "bigint", float: "numeric", Decimal: "numeric", dict: "jsonb", list: "jsonb"}
_KIND_OF_FAMILY = {"boolean": "boolean", "whole": "bigint", "float": "numeric", "numeric": "numeric"}


@dataclass(frozen=True, slots=True)
class Type:
    """A column's type. `family` is one of those in `_SPELLINGS`, `array`, or one that only a destination has."""

    family: str
    size: int | None = None  # Bits, digits or characters.
    scale: int | None = None  # Places after the point, of a number or of seconds.
    labels: tuple[str, ...] = ()  # Of an enum.
    element: "Type | None" = None  # Of an array, where its type is known.

    @property
    def is_number(self) -> bool:
        return self.family in ("whole", "unsigned", "numeric", "float", "finite_float", "sqlite_number")

    @property
    def is_text(self) -> bool:
        return self.family in ("text", "text_bytes", "padded_text")

    @property
    def is_json(self) -> bool:
        return self.family in ("jsonb", "array")

    @property
    def has_date(self) -> bool:
        return self.family in _DATED

    @property
    def kind(self) -> str:
        """The kind of column that holds any value of this type."""
        return "jsonb" if self.is_json else _KIND_OF_FAMILY.get(self.family, "text")


TEXT, NUMERIC = Type("text"), Type("numeric")

_SPELLINGS = {
    "boolean|bool": Type("boolean"),
    "smallint|int2": Type("whole", 16),
    "integer|int|int4": Type("whole", 32),
    "bigint|int8": Type("whole", 64),
    "real|float4": Type("float", 32),
    "double precision|float8|float": Type("float", 64),
    "numeric|decimal|dec": NUMERIC,
    "date": Type("date"),
    "time|time without time zone": Type("time", scale=MICROSECOND_PLACES),
    "timetz|time with time zone": Type("timetz", scale=MICROSECOND_PLACES),
    "timestamp|timestamp without time zone": Type("timestamp", scale=MICROSECOND_PLACES),
    "timestamptz|timestamp with time zone": Type("timestamptz", scale=MICROSECOND_PLACES),
    "json|jsonb": Type("jsonb"),
    "text|varchar|character varying|char varying|char|character|bpchar|citext|name": TEXT,
    **{name: Type(name) for name in ("bytea", "uuid", "interval", "money", "inet", "cidr", "macaddr", "xml")},
}
_NAMED = {name: found for names, found in _SPELLINGS.items() for name in names.split("|")}
_DIMENSIONS = re.compile(r"(\[\d*\]| array)+$")
_NAMES = {found: names.split("|")[0] for names, found in _SPELLINGS.items()} | {Type("jsonb"): "jsonb"}
_DIGITS = {16: 5, 32: 10, 64: 19}  # By an integer's bits.
_MOST_DIGITS = 1000  # That Postgres lets a numeric declare.
_DATED = ("date", "timestamp", "timestamptz")  # Each holds the one before, taking a time with no zone as UTC.
_PADDED = re.compile(r"(char|character|bpchar) ?\(")
_MODIFIER = re.compile(r" *\((\d+)(?:, ?(-?\d+))?\)")


@lru_cache(maxsize=1024)
def type_named(name: str) -> Type | None:
    """The type that has this name in Postgres. None for one that only its own database knows, such as a domain."""
    name = name.lower().strip().removeprefix("pg_catalog.")
    if name.endswith(("]", " array")):
        return Type("array", element=type_named(_DIMENSIONS.sub("", name)) if _DIMENSIONS.search(name) else None)
    found = _NAMED.get(" ".join(_MODIFIER.sub("", name).split()))
    if found is None or not (modifier := _MODIFIER.search(name)):
        return found
    first, second = int(modifier[1]), int(modifier[2] or 0)
    if found == NUMERIC:
        return replace(found, size=first, scale=second) if first and 0 <= second <= first else found
    if found.scale:
        return replace(found, scale=min(first, found.scale))
    return replace(found, size=first) if "char" in name else found


def name_of(column: Type) -> str:
    """The usual short name of one of Postgres' types."""
    if column.family == "text" and column.size:
        return f"varchar({column.size})"
    if column.family == "numeric" and column.size:
        return f"numeric({column.size},{column.scale})"
    return _NAMES.get(column) or f"{column.family}({column.scale})"


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """One spelling for all the names of a type: `int4` is `integer`, and `character varying(9)` is `varchar(9)`."""
    found, lower = type_named(name), name.lower().strip()
    if found is None:
        return name
    if found.family == "array":
        return f"{plain_name(_DIMENSIONS.sub('', lower))}[]" if found.element else name
    if _PADDED.match(lower):
        return f"char({found.size})"
    # The model does not tell these from a kindred type.
    is_special = lower in ("json", "citext", "name") or ("(" in lower and found.size is found.scale is None)
    return lower if is_special else name_of(found)


@lru_cache(maxsize=1024)
def wider(first: str, second: str) -> str:
    """The narrowest type that holds every value of both, in either order. Text holds any."""
    if plain_name(first) == plain_name(second):
        return first
    one, other = type_named(first), type_named(second)
    if one is None or other is None:
        name = "text"
    elif one.family == other.family == "array":
        name = wider(*(_DIMENSIONS.sub("", plain_name(each)) for each in (first, second))) + "[]"
    elif one.family == other.family == "jsonb":
        name = "json"  # It keeps what jsonb drops.
    else:
        name = name_of(_wider(one, other))
        if _PADDED.match(plain_name(first)) and _PADDED.match(plain_name(second)):
            name = name.removeprefix("var")
    return next((each for each in (first, second) if plain_name(each) == name), name)


def holds_all_of(new: str, old: str) -> bool:
    """Whether any value of the old type survives in the new. JSON holds any, as a string if need be."""
    return plain_name(new) in ("json", "jsonb", plain_name(wider(new, old)))


def _wider(one: Type, other: Type) -> Type:
    both, families = (one, other), {one.family, other.family}
    places = max(one.scale or 0, other.scale or 0)
    if one.has_date and other.has_date:
        return Type(max(families, key=_DATED.index), scale=places)
    if families in ({"time"}, {"timetz"}, {"interval"}):
        return replace(one, scale=one.scale if one == other else places)
    if families in ({"whole"}, {"float"}, {"text"}) and one.size and other.size:
        return replace(one, size=max(one.size, other.size))
    if not (one.is_number and other.is_number):
        return TEXT
    if families == {"whole", "float"} and Type("whole", 64) not in both:
        return Type("float", 64)
    if "float" in families or NUMERIC in both:
        return NUMERIC
    digits = max(_DIGITS[t.size or 64] if t.family == "whole" else (t.size or 0) - (t.scale or 0) for t in both)
    return Type("numeric", digits + places, places) if digits + places <= _MOST_DIGITS else NUMERIC


def widest(first: str | None, second: str | None) -> str | None:
    """The narrowest kind that holds both, in either order. None is a column that has held only nulls."""
    if first is None or second is None or first == second:
        return first or second
    kinds = {first, second}
    return "jsonb" if "jsonb" in kinds else "numeric" if kinds == {"bigint", "numeric"} else "text"


def kind_of(values: Sequence[Any], types: set[type]) -> str | None:
    """The narrowest kind that holds `values`, which have these `types` and no null among them."""
    kind = None
    for value_type in types:
        kind = widest(kind, _KIND_OF_CLASS.get(value_type, "text"))
    return "numeric" if kind == "bigint" and not -(2**63) <= min(values) <= max(values) < 2**63 else kind
