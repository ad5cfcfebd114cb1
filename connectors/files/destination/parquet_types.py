"""Column types that are settled beforehand: by a Postgres type's name, or by the file being appended to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa

from ....records.column_types import NUMERIC, TEXT, Type, type_named
from ....records.misfits import BadValue
from ....records.values import as_json, as_text, fitter, inexact, number
from ...shared.arrow import declared_type

NARROW_DIGITS, WIDE_DIGITS = 38, 76
_INT64_DIGITS = 19


@dataclass(frozen=True, slots=True)
class Declared:
    name: str | None  # Postgres' name for it.
    kind: str  # What it counts as where it must share a column with another type.
    arrow: Any  # None for numbers, whose values decide their width.
    parse: Callable[[Any], Any]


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


def by_field(field: Any) -> Declared | None:
    """The type of an old file's column, which takes only values that leave the old ones intact. None if all null."""
    arrow, name = field.type, declared_type(field) or None
    if pa.types.is_null(arrow):
        return None
    if is_text(arrow):
        return replace(by_name(name or "text"), name=name)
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
    return next((by_name(family).parse for matches, family in families if matches(arrow)), lambda value: value)


def _native(parse: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(parsed := parse(value), str):
        raise BadValue("out_of_range", "the file's type for it has no such value")
    return parsed


def _number_within(decimals: int, is_declared: bool, value: Any) -> int | Decimal:
    exact = number(value)
    if not is_declared and as_text(exact) != as_text(value):
        raise inexact()  # Such as the text "007".
    fitted: Decimal = _native(fitter(Type("numeric", WIDE_DIGITS, decimals)), exact)
    scale = -int(exact.as_tuple().exponent)
    return int(exact) if scale <= 0 else exact if scale <= decimals else fitted
