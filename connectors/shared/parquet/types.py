"""Column types that are settled beforehand: by a Postgres type's name, or by the file being appended to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa

from ....records.column_types import MICROSECOND_PLACES, NUMERIC, TEXT, Type, name_of, type_named
from ....records.dates import without_fraction
from ....records.misfits import BadValue
from ....records.values import as_json, as_text, fitter, inexact, number, out_of_range
from ..arrow import declared_type

NARROW_DIGITS, WIDE_DIGITS = 38, 76
_INT64_DIGITS = 19
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True, slots=True)
class Declared:
    name: str | None  # Postgres' name for it.
    kind: str  # What it counts as where it must share a column with another type.
    arrow: Any  # None for numbers, whose values decide their width.
    parse: Callable[[Any], Any]


class FineTime(str):
    """In ISO, a time that has nanoseconds, which Python's own types lack."""


def decimal_type(precision: int, scale: int) -> Any:
    return (pa.decimal128 if precision <= NARROW_DIGITS else pa.decimal256)(precision, scale)


def is_text(arrow: Any) -> bool:
    plain = arrow.value_type if pa.types.is_dictionary(arrow) else arrow
    return plain in (pa.string(), pa.large_string(), pa.string_view())


_ARROW = {
    "boolean": pa.bool_(),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}


@lru_cache(maxsize=1024)
def by_name(name: str) -> Declared:
    """The type for a Postgres type's name. One that Parquet has no match for is kept as text."""
    model = type_named(name) or TEXT
    if model.family == "numeric":
        if not model.size or model.size > WIDE_DIGITS:
            return Declared(name, model.kind, None, fitter(NUMERIC))
        return Declared(name, model.kind, decimal_type(model.size, model.scale or 0), fitter(model))
    if model.is_number:
        arrow = pa.type_for_alias(f"{'int' if model.family == 'whole' else 'float'}{model.size}")
        return Declared(name, model.kind, arrow, fitter(model))
    parse = as_json if model.family == "jsonb" else as_text if model == TEXT else fitter(model)
    return Declared(name, model.kind, _ARROW.get(model.family, pa.string()), parse)


@lru_cache(maxsize=1024)
def by_source(name: str) -> Declared:
    """The type for one that a source declares. A time then keeps its nanoseconds, if it has any."""
    declared, model = by_name(name), type_named(name) or TEXT
    if not (pa.types.is_temporal(declared.arrow or pa.null()) and model.scale == MICROSECOND_PLACES):
        return declared
    return replace(declared, parse=partial(_however_fine, model))


def element_of(name: str | None) -> Declared | None:
    """The type of an array's elements, where a Parquet list can hold them. Decimals may be NaN, so it cannot."""
    element = (type_named(name or "") or TEXT).element
    if element is None or element.family in ("jsonb", "numeric"):
        return None
    return by_name(name_of(element))


def in_nanoseconds(arrow: Any) -> Any:
    return pa.time64("ns") if pa.types.is_time(arrow) else pa.timestamp("ns", arrow.tz)


def _however_fine(model: Type, value: Any) -> Any:
    try:
        return fitter(model)(value)
    except BadValue:
        whole, nanoseconds = _with_nanoseconds(model, value)
    clock, plus, offset = whole.isoformat().partition("+")
    return FineTime(f"{clock}.{nanoseconds:09}{plus}{offset}")


def _with_nanoseconds(model: Type, value: Any) -> tuple[datetime | time, int]:
    whole, fraction = without_fraction(model, as_text(value))
    if (nanoseconds := fraction * 10**9).denominator > 1:
        raise inexact()
    return whole, int(nanoseconds)


def _ticks(model: Type, value: Any) -> int:
    """A time as Arrow counts it in nanoseconds."""
    whole, nanoseconds = _with_nanoseconds(model, value)
    moment = whole if isinstance(whole, datetime) else datetime.combine(_EPOCH, whole)
    ticks = (moment.replace(tzinfo=None) - _EPOCH) // timedelta(seconds=1) * 10**9 + nanoseconds
    if abs(ticks) >= 2**63:
        raise out_of_range()
    return ticks


def by_field(field: Any) -> Declared | None:
    """The type of an old file's column, which takes only values that leave the old ones intact. None if all null."""
    arrow, name = field.type, declared_type(field) or None
    if pa.types.is_null(arrow):
        return None
    if is_text(arrow):
        return replace(by_name(name or "text"), name=name)
    if pa.types.is_list(arrow) and (element := element_of(name)):
        return Declared(name, "jsonb", arrow, partial(as_list, element))
    is_decimal = pa.types.is_decimal(arrow)
    if (is_decimal or arrow == pa.int64()) and by_name(name or "numeric").arrow is None:
        digits, scale = (arrow.precision - arrow.scale, arrow.scale) if is_decimal else (_INT64_DIGITS, 0)
        # Limits under which any values fit one decimal together, whichever workers write them.
        decimals = max(scale, min(NARROW_DIGITS, WIDE_DIGITS - digits))
        return Declared(name, "numeric", None, partial(_number_within, decimals, name is not None))
    return Declared(name, "text", arrow, partial(_native, _parser_for(arrow)))


def _parser_for(arrow: Any) -> Callable[[Any], Any]:
    if pa.types.is_decimal(arrow):
        return fitter(Type("numeric", arrow.precision, arrow.scale))
    if pa.types.is_integer(arrow) or pa.types.is_floating(arrow):
        whole = "unsigned" if pa.types.is_unsigned_integer(arrow) else "whole"
        return fitter(Type("float" if pa.types.is_floating(arrow) else whole, arrow.bit_width))
    families: list[tuple[Callable[[Any], bool], str]] = [
        (pa.types.is_boolean, "boolean"),
        (pa.types.is_date, "date"),
        (pa.types.is_time, "time"),
        (pa.types.is_timestamp, "timestamptz" if getattr(arrow, "tz", None) else "timestamp"),
        (lambda other: "binary" in str(other) and not pa.types.is_nested(other), "bytea"),
    ]
    family = next((family for matches, family in families if matches(arrow)), None)
    if family and getattr(arrow, "unit", None) == "ns":
        return partial(_ticks, Type(family))
    return by_name(family).parse if family else lambda value: value


def _native(parse: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(parsed := parse(value), str):
        raise BadValue("out_of_range", "the file's type for it has no such value")
    return parsed


def as_list(element: Declared, value: Any) -> list[Any]:
    """A value as Parquet's list of these elements holds it."""
    if not isinstance(value, list) or list in map(type, value):
        raise BadValue("invalid_value", "needs a list with no lists in it")
    parse = element.parse if is_text(element.arrow) else partial(_native, element.parse)
    return [None if item is None else parse(item) for item in value]


def _number_within(decimals: int, is_declared: bool, value: Any) -> int | Decimal:
    exact = number(value)
    if not is_declared and as_text(exact) != as_text(value):
        raise inexact()  # Such as the text "007".
    fitted: Decimal = _native(fitter(Type("numeric", WIDE_DIGITS, decimals)), exact)
    scale = -int(exact.as_tuple().exponent)
    return int(exact) if scale <= 0 else exact if scale <= decimals else fitted
