"""One value as a declared type: exactly, or not at all.

A value that Postgres' type holds and Parquet's does not, such as the date `infinity`, is returned as text.
"""

import math
import re
import struct
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

from .cells import BadValue, as_json, as_text
from .driver_values import single_precision

FLOAT_DIGITS = {32: 6, 64: 15}  # By a float's bits: the decimal digits that it always keeps.
_NUMBER = re.compile(r"(?ai)[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)|nan")
_BEYOND_THE_CALENDAR = re.compile(r"(?a)-?infinity|(\d{5,}-\d\d-\d\d([T ][\d:.+Z-]+)?|\d{4,}-\d\d-[\d :.+TZ-]+ BC)")
_END_OF_THE_DAY = re.compile(r"24:00(:00(\.0+)?)?")
_BELOW_MICROSECONDS = re.compile(r"[.,]\d{6}0*[1-9]")
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_MAX_WHOLE_DIGITS = 20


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
    """A decimal is kept if the float is that very number, or prints as it."""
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
    """A time with no zone is UTC."""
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
    """JSON, in which NaN and infinity are text, as Postgres reads them."""

    def spelt(item: Any) -> Any:
        if isinstance(item, list):
            return list(map(spelt, item))
        return as_text(item) if isinstance(item, float | Decimal) and not Decimal(item).is_finite() else item

    return as_json(spelt(value))


def _to_the_microsecond(value: Any) -> str:
    if _BELOW_MICROSECONDS.search(text := as_text(value)):
        raise inexact()
    return text
