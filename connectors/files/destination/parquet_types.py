"""Column types that are settled beforehand: by a Postgres type's name, or by the file being appended to."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa

from ...shared import values
from ...shared.arrow import declared_type
from ...shared.values import BadValue, as_json, as_text

NARROW_DIGITS, WIDE_DIGITS = 38, 76
_INT64_DIGITS = 19
_MODIFIER = re.compile(r" ?\((\d+)(?:, ?(-?\d+))?\)")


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


_KNOWN: list[tuple[str, str, Any, Callable[[Any], Any]]] = [
    ("boolean|bool", "boolean", pa.bool_(), values.boolean),
    ("smallint|int2", "bigint", pa.int16(), values.whole),
    ("integer|int|int4", "bigint", pa.int32(), values.whole),
    ("bigint|int8", "bigint", pa.int64(), values.whole),
    ("real|float4", "numeric", pa.float32(), partial(values.floating, 32)),
    ("double precision|float8|float", "numeric", pa.float64(), partial(values.floating, 64)),
    ("numeric|decimal", "numeric", None, values.number),
    ("date", "text", pa.date32(), values.day),
    ("time|time without time zone", "text", pa.time64("us"), values.time_of_day),
    ("timestamp|timestamp without time zone", "text", pa.timestamp("us"), partial(values.moment, False)),
    ("timestamptz|timestamp with time zone", "text", pa.timestamp("us", "UTC"), partial(values.moment, True)),
    ("bytea", "text", pa.binary(), values.binary),
    ("json|jsonb", "jsonb", pa.string(), as_json),
    ("text", "text", pa.string(), as_text),
]
_TYPES = {name: Declared(name, kind, arrow, parse) for names, kind, arrow, parse in _KNOWN for name in names.split("|")}


@lru_cache(maxsize=1024)
def by_name(name: str) -> Declared:
    """The type for a Postgres type's name. One that Parquet has no match for is kept as text."""
    if name.endswith("[]"):
        return Declared(name, "jsonb", pa.string(), values.array)
    found = replace(_TYPES.get(" ".join(_MODIFIER.sub("", name).lower().split()), _TYPES["text"]), name=name)
    if found.arrow is None and (modifier := _MODIFIER.search(name)):
        precision, scale = int(modifier[1]), int(modifier[2] or 0)
        if 0 <= scale <= precision and 0 < precision <= WIDE_DIGITS:
            parse = partial(values.fixed_point, precision, scale)
            return replace(found, arrow=decimal_type(precision, scale), parse=parse)
    return found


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
        return partial(values.fixed_point, arrow.precision, arrow.scale)
    if pa.types.is_timestamp(arrow):
        return partial(values.moment, arrow.tz is not None)
    parsers: list[tuple[Callable[[Any], bool], Callable[[Any], Any]]] = [
        (pa.types.is_boolean, values.boolean),
        (pa.types.is_integer, values.whole),
        (pa.types.is_floating, lambda value: values.floating(arrow.bit_width, value)),
        (pa.types.is_date, values.day),
        (pa.types.is_time, values.time_of_day),
        (lambda other: "binary" in str(other) and not pa.types.is_nested(other), values.binary),
    ]
    return next((parse for matches, parse in parsers if matches(arrow)), lambda value: value)


def _native(parse: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(parsed := parse(value), str):
        raise BadValue("out_of_range", "the file's type for it has no such value")
    return parsed


def _number_within(decimals: int, is_declared: bool, value: Any) -> int | Decimal:
    exact = values.number(value)
    if not is_declared and as_text(exact) != as_text(value):
        raise values.inexact()  # Such as the text "007".
    fitted: Decimal = _native(partial(values.fixed_point, WIDE_DIGITS, decimals), exact)
    scale = -int(exact.as_tuple().exponent)
    return int(exact) if scale <= 0 else exact if scale <= decimals else fitted
