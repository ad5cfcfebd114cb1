"""Converts a value to text, JSON or a declared type: exactly, or with an error that fails its row.

A value that Postgres' type holds and Parquet's does not, such as the date `infinity`, is returned as text.
"""

import math
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import chain
from typing import Any

import msgspec

from ...records.outcome import Fault, Reason
from ...records.rows import encoder
from .driver_values import single_precision

FLOAT_DIGITS = {32: 6, 64: 15}  # By a float's bits: the decimal digits that it always keeps.
_NUMBER = re.compile(r"(?ai)[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)|nan")
_BEYOND_THE_CALENDAR = re.compile(r"(?a)-?infinity|(\d{5,}-\d\d-\d\d([T ][\d:.+Z-]+)?|\d{4,}-\d\d-[\d :.+TZ-]+ BC)")
_END_OF_THE_DAY = re.compile(r"24:00(:00(\.0+)?)?")
_BELOW_MICROSECONDS = re.compile(r"[.,]\d{6}0*[1-9]")
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_MAX_WHOLE_DIGITS = 20
_MAX_SPELT_OUT = 1000  # Zeros; a number with more keeps its exponent.
_CODES: dict[Reason, str] = {
    "inexact_value": "22000",
    "invalid_text": "22021",
    "invalid_value": "22P02",
    "out_of_range": "22003",
}


class BadValue(Exception):
    def __init__(self, reason: Reason, why: str) -> None:
        self.reason: Reason = reason
        self.why = why


class Unfit(Exception):
    """Some of the rows cannot be written, for the reason in `fault`."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


@contextmanager
def blaming(column: str) -> Iterator[None]:
    """Turns an error in converting a value into Unfit, with the SQLSTATE that Postgres gives such a value."""
    try:
        column.encode()
        yield
        return
    except BadValue as error:
        reason, why = error.reason, error.why
    except UnicodeError:
        reason, why = "invalid_text", "it, or the column's name, has half a surrogate pair"
    except ArithmeticError:
        reason, why = "out_of_range", "it is out of range"
    except (ValueError, TypeError, RecursionError):
        reason, why = "invalid_value", "it is not of the column's type"
    raise Unfit(Fault(_CODES[reason], reason, f"The column {column!r} cannot hold the value: {why}.")) from None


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


def _floats_are_finite(values: Sequence[Any]) -> bool:
    while any(issubclass(each, float | dict | list) for each in set(map(type, values))):
        if not all(math.isfinite(value) for value in values if isinstance(value, float)):
            return False
        nested = (v.values() if isinstance(v, dict) else v for v in values if isinstance(v, dict | list))
        values = list(chain.from_iterable(nested))
    return True


def inexact() -> BadValue:
    return BadValue("inexact_value", "it would be rounded or changed")


def boolean(value: Any) -> bool:
    truth = _TRUTHS.get(as_text(value).lower())
    if truth is None:
        raise ValueError
    return truth


def number(value: Any) -> Decimal:
    if type(value) in (int, Decimal):
        return Decimal(value)
    if not _NUMBER.fullmatch(text := as_text(value).strip()):
        raise ValueError
    return Decimal(text)


def whole(value: Any) -> int:
    if type(value) is int:
        return value
    exact = number(value)
    if not exact.is_finite() or (exact and exact.adjusted() > _MAX_WHOLE_DIGITS):
        raise OverflowError
    if int(exact) != exact:
        raise inexact()
    return int(exact)


def fixed_point(precision: int, scale: int, value: Any) -> Decimal | str:
    exact = number(value)
    if exact.is_nan():
        return "NaN"
    if exact.is_infinite() or (exact and exact.adjusted() >= precision - scale):
        raise OverflowError
    scaled = Decimal(format(exact, f".{scale}f"))
    if scaled != exact:
        raise inexact()
    return scaled


def floating(bits: int, value: Any) -> float:
    """The value as a float of that many bits. It is exact if the float is that number, or prints as it."""
    exact = number(value)
    near = float(exact)
    if not exact.is_finite():
        return near
    printed = repr(near)
    if bits < 64:
        code = "<f" if bits == 32 else "<e"
        [near] = struct.unpack(code, struct.pack(code, near))
        printed = str(single_precision(near))
    if math.isinf(near):
        raise OverflowError
    # Postgres and Python may choose different shortest forms of one float, and 17 digits also name it.
    digits = len(exact.as_tuple().digits)
    names_it = digits <= (17 if bits == 64 else 9) and Decimal(f"{near:.{digits - 1}e}") == exact
    if not (Decimal(printed) == exact or names_it or Decimal(near) == exact):
        raise inexact()
    return near


def day(value: Any) -> date | str:
    text = as_text(value)
    return text if _BEYOND_THE_CALENDAR.fullmatch(text) else date.fromisoformat(text)


def moment(zoned: bool, value: Any) -> datetime | str:
    """The value as a timestamp, with or without a zone. A value that has no zone is taken as UTC."""
    text = _to_the_microsecond(value)
    if _BEYOND_THE_CALENDAR.fullmatch(text):
        return text
    parsed = datetime.fromisoformat(text)
    if not zoned:
        if parsed.utcoffset():
            raise BadValue("inexact_value", "its time zone would be lost")
        return parsed.replace(tzinfo=None)
    try:
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except OverflowError:
        return text


def time_of_day(value: Any) -> time | str:
    text = _to_the_microsecond(value)
    if _END_OF_THE_DAY.fullmatch(text):
        return text
    parsed = time.fromisoformat(text)
    if parsed.tzinfo:
        raise BadValue("inexact_value", "its time zone would be lost")
    return parsed


def binary(value: Any) -> bytes:
    text = as_text(value)
    if not text.startswith("\\x"):
        raise ValueError
    return bytes.fromhex(text[2:])


def array(value: Any) -> str:
    """The value as JSON, with NaN and infinity as text, which is how Postgres reads them."""

    def spelt(item: Any) -> Any:
        if isinstance(item, list):
            return list(map(spelt, item))
        return as_text(item) if isinstance(item, float | Decimal) and not Decimal(item).is_finite() else item

    return as_json(spelt(value))


def _to_the_microsecond(value: Any) -> str:
    if _BELOW_MICROSECONDS.search(text := as_text(value)):
        raise inexact()
    return text
