"""Whether a value fits a column's type exactly, and the value as that type. Every table and file asks here.

A value that Postgres' type holds and Python's does not, such as the date `infinity`, is returned as text.
"""

import math
import re
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import lru_cache, partial
from itertools import chain
from typing import Any
from uuid import UUID

import msgspec

from . import dates
from .batches import as_dicts, columns_of, plain_numbers, surely_complete, text_of, values_of
from .column_types import Type
from .json_rows import lines_as_json
from .misfits import BadValue
from .rows import Row, encoder, parse_json

FLOAT_DIGITS = {32: 6, 64: 15}  # By a float's bits: the decimal digits that it always keeps.
TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "off", "0"), False
)
_NUMBER = re.compile(r"(?ai)[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)|nan")
_MAX_WHOLE_DIGITS = 39  # Those of 128 bits.
_MAX_SPELT_OUT = 1000  # Zeros; a number with more keeps its exponent.
_DESCRIPTIONS = {str: "text", bool: "a boolean", dict: "an object", list: "a list"}


@lru_cache(maxsize=1024)
def fitter(column: Type) -> Callable[[Any], Any]:
    """The function from a value that is not null to the same value as this type. It raises BadValue for a misfit.

    JSON and arrays become JSON's text. A type that only Postgres can judge, such as `inet`, takes any text.
    """
    if column.has_date or column.family == "time":
        return partial(_moment, column, re.compile(dates.iso_pattern(column), re.ASCII).fullmatch)
    return partial(_FAMILIES.get(column.family, _text), column)


def canonical(column: Type, value: Any) -> str | None:
    """One text for all the ways to write a value of this type, so that two systems' copies can be compared."""
    if value is None:
        return None
    fitted = fitter(column)(value)
    if column.is_json:
        return _canonical_json(parse_json(fitted))
    if column.is_number:
        return _canonical_number(number(shortest_single(fitted) if column == Type("float", 32) else fitted))
    if isinstance(fitted, str) and (column.has_date or column.family == "time"):
        return dates.respelt(column, fitted)
    return fitted.isoformat() if isinstance(fitted, date | time) else as_text(fitted)


def plain_pattern(column: Type) -> str | None:
    """A pattern for the text that no column of this type would change. One match of a batch is far quicker than checks.

    The text may still be out of the type's range, which any database refuses aloud.
    """
    if column.has_date or column.family == "time":
        return dates.iso_pattern(column)
    if column.family == "boolean":
        return "(?:true|false|[tf01])"
    if column.family == "whole":
        return r"(?:\d++|-[1-9]\d*+)"
    if column.family == "numeric" and column.scale is not None and column.scale >= 0:
        return rf"-?\d++(?:\.\d{{0,{column.scale}}}+)?+"
    if column.family == "float":
        return rf"-?[\d.]{{1,{FLOAT_DIGITS[column.size or 64]}}}+"
    if column.family == "text" and column.size is not None:
        return rf"[^\0\t\n]{{0,{column.size}}}+"
    return None


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float):
        value = Decimal(repr(value))
    if isinstance(value, Decimal):
        return format(value, "f") if value.is_finite() and abs(value.adjusted()) < _MAX_SPELT_OUT else str(value)
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    if isinstance(value, dict | list):
        return as_json(value)
    return as_text(msgspec.to_builtins(value))


def as_json(value: Any) -> str:
    return json_lines([value])[:-1].decode()


def json_lines(values: Sequence[Any]) -> bytes:
    try:
        lines = encoder.encode_lines(values)
        # msgspec writes a float that JSON lacks as null.
        if b"null" not in lines or _floats_are_finite(values):
            return lines
    except UnicodeError:
        raise
    except (ValueError, TypeError, RecursionError):
        pass
    raise BadValue("invalid_value", "JSON has no way to write it, as with NaN and infinity")


def json_objects(rows: Sequence[Row]) -> bytes:
    """`json_lines` of rows in any form. Columns are written with no dict for each row."""
    if (text := text_of(rows)) and (lines := lines_as_json(text)):
        return lines
    if not surely_complete(rows):
        return json_lines(as_dicts(rows))
    fields = list(columns_of(rows))
    template = b",".join(json_lines([field])[:-1].replace(b"%", b"%%") + b":%b" for field in fields)
    columns = [
        plain_numbers(rows, field, null="null") or json_lines(values_of(rows, field)).split(b"\n")[:-1]
        for field in fields
    ]
    return b"".join(map((b"{%b}\n" % template).__mod__, zip(*columns, strict=True))) if columns else b"{}\n" * len(rows)


def _floats_are_finite(values: Sequence[Any]) -> bool:
    while any(issubclass(each, float | dict | list) for each in set(map(type, values))):
        if not all(math.isfinite(value) for value in values if isinstance(value, float)):
            return False
        nested = (v.values() if isinstance(v, dict) else v for v in values if isinstance(v, dict | list))
        values = list(chain.from_iterable(nested))
    return True


def number(value: Any) -> Decimal:
    if type(value) in (int, Decimal):
        return Decimal(value)
    if not _NUMBER.fullmatch(text := as_text(value).strip()):
        raise _needs("a number", value)
    try:
        return Decimal(text)
    except ArithmeticError:
        raise out_of_range() from None


def shortest_single(value: float) -> float:
    """The float with the fewest digits that gives the same 32-bit float."""
    for digits in range(1, 9):
        short = float(f"{value:.{digits}g}")
        with suppress(OverflowError):
            if math.isfinite(short) and struct.pack("f", short) == struct.pack("f", value):
                return short
    return float(f"{value:.9g}")


def nearest_float(exact: Decimal, bits: int) -> tuple[float, str]:
    """The float of these bits that is nearest to a finite number, and how it prints."""
    near = float(exact)
    if bits < 64:
        code = "<f" if bits == 32 else "<e"
        try:
            [near] = struct.unpack(code, struct.pack(code, near))
        except OverflowError:
            raise out_of_range() from None
    if math.isinf(near):
        raise out_of_range()
    return near, repr(shortest_single(near) if bits < 64 else near)


def inexact() -> BadValue:
    return BadValue("inexact_value", "it would be rounded or changed")


def out_of_range() -> BadValue:
    return BadValue("out_of_range", "it is out of the type's range")


def _needs(what: str, value: Any) -> BadValue:
    got = next((name for kind, name in _DESCRIPTIONS.items() if isinstance(value, kind)), "a number")
    return BadValue("invalid_value", f"needs {what}; got {got}")


def _boolean(column: Type, value: Any) -> bool:
    if (truth := TRUTHS.get(as_text(value).strip().lower())) is None:
        raise _needs("true or false", value)
    return truth


def _whole(column: Type, value: Any) -> int:
    if type(value) is not int:
        if type(value) is not Decimal and not _NUMBER.fullmatch(as_text(value).strip()):
            raise _needs("an integer", value)
        exact = number(value)
        if not exact.is_finite() or (exact and exact.adjusted() >= _MAX_WHOLE_DIGITS):
            raise out_of_range()
        if (value := int(exact)) != exact:
            raise BadValue("inexact_value", "needs an integer; got a fraction")
    bits = column.size or 64
    low, high = (0, 1 << bits) if column.family == "unsigned" else (-(1 << bits - 1), 1 << bits - 1)
    if not low <= value < high:
        raise BadValue("out_of_range", f"it does not fit an integer of {bits} bits")
    return int(value)


def _numeric(column: Type, value: Any) -> Decimal | str:
    exact, scale = number(value), column.scale or 0
    if column.size is None:
        return exact
    if exact.is_nan():
        return "NaN"
    if exact.is_infinite() or (exact and exact.adjusted() >= column.size - scale):
        raise BadValue("out_of_range", f"it has more than {column.size - scale} digits before the point")
    scaled = Decimal(format(exact, f".{max(scale, 0)}f"))
    if scaled != exact or (scale < 0 and int(scaled) % 10**-scale):
        raise BadValue("inexact_value", f"it has more than {scale} decimal places, and would be rounded")
    return scaled


def _float(column: Type, value: Any) -> float:
    """The value as a float of the column's bits. It is exact if the float is that number, or prints as it."""
    exact, bits = number(value), column.size or 64
    if not exact.is_finite():
        return float(exact)
    near, printed = nearest_float(exact, bits)
    if exact and not near:
        raise out_of_range()
    if Decimal(printed) == exact:
        return near
    # Postgres and Python may choose different shortest forms of one float, and a longer form also names it.
    digits = len(bytes(exact.as_tuple().digits).rstrip(b"\0"))
    if exact not in (Decimal(f"{near:.{digits - 1}e}"), Decimal(repr(near))):
        raise BadValue("inexact_value", "it has more digits than a floating-point column keeps")
    return near


def _text(column: Type, value: Any) -> str:
    text = as_text(value)
    data = text.encode()
    size, is_in_bytes = column.size, column.family == "text_bytes"
    is_too_long = size is not None and len(data if is_in_bytes else text) > size
    if is_too_long and (is_in_bytes or text[size:].strip(" ")):
        raise BadValue("too_large", f"it is longer than {size:,} {'bytes' if is_in_bytes else 'characters'}")
    if is_too_long or (column.family == "padded_text" and text.endswith(" ")):
        raise BadValue("inexact_value", "its trailing spaces would be cut off")
    return text


def _label(column: Type, value: Any) -> str:
    if (text := as_text(value)) not in column.labels:
        raise BadValue("invalid_value", "it is none of the enum's labels")
    return text


def _moment(column: Type, is_iso: Callable[[str], object], value: Any) -> date | time | str:
    text = as_text(value)
    if not is_iso(text):
        return dates.read(column, text)
    try:
        if column.family == "timestamptz":
            parsed = datetime.fromisoformat(text)
            return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
        if column.family == "timestamp":
            return datetime.fromisoformat(text).replace(tzinfo=None)
        return date.fromisoformat(text) if column.family == "date" else time.fromisoformat(text)
    except (ValueError, OverflowError):
        return dates.read(column, text)


def _binary(column: Type, value: Any) -> bytes:
    text = as_text(value)
    try:
        data = bytes.fromhex(text[2:] if text.startswith("\\x") else "?")
    except ValueError:
        raise _needs("\\x and hex digits", value) from None
    if column.size is not None and len(data) != column.size:
        raise inexact()
    return data


def _uuid(column: Type, value: Any) -> str:
    try:
        return str(UUID(as_text(value)))
    except ValueError:
        raise _needs("a UUID", value) from None


def _array(column: Type, value: Any) -> str:
    """The value as JSON, with NaN and infinity as text, which is how Postgres reads them. Each element must fit."""
    check = fitter(column.element) if column.element and not column.element.is_json else None

    def spelt(item: Any) -> Any:
        if isinstance(item, list):
            return list(map(spelt, item))
        if check and item is not None and item is not value:
            check(item)
        return as_text(item) if isinstance(item, float | Decimal) and not Decimal(item).is_finite() else item

    return as_json(spelt(value))


def _canonical_number(exact: Decimal) -> str:
    if not exact.is_finite():
        return str(exact)
    sign, digits, exponent = exact.as_tuple()
    kept = tuple(bytes(digits).rstrip(b"\0"))
    return as_text(Decimal((sign, kept, int(exponent) + len(digits) - len(kept)))) if kept else "0"


def _canonical_json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{as_json(name)}:{_canonical_json(value[name])}" for name in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_canonical_json, value)) + "]"
    return _canonical_number(value) if isinstance(value, Decimal) else as_json(value)


_FAMILIES: dict[str, Callable[[Type, Any], Any]] = {
    "array": _array,
    "boolean": _boolean,
    "bytea": _binary,
    "enum": _label,
    "float": _float,
    "jsonb": lambda _, value: as_json(value),
    "numeric": _numeric,
    "unsigned": _whole,
    "uuid": _uuid,
    "whole": _whole,
}
