"""Converting a whole column at once, where one pattern shows that every value is written plainly and fits."""

import math
import re
from collections import deque
from datetime import datetime
from decimal import Context, Decimal
from itertools import repeat
from typing import Any

from ....records.column_types import MICROSECOND_PLACES, Type
from ....records.dates import iso_pattern
from ....records.values import FLOAT_DIGITS

_NUMBER = r"-?\d++(?:\.\d++)?+"
_UUID = r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}"
_SHORT_FRACTION = re.compile(r"\.\d{1,5}+(?=\n)")


def at_once(column: Type, values: list[Any], found: set[type]) -> list[Any] | None:
    """What converting each value would give. None where each must be looked at. No value is null."""
    if found == {float} and column.family in ("float", "finite_float") and (column.size, column.scale) == (64, None):
        return values if all(map(math.isfinite, values)) else None
    if column.is_number and found <= {str, int, Decimal}:
        return _numbers(column, values if found == {str} else list(map(str, values)))
    if found != {str}:
        return None
    if column.has_date or column.family == "utc":
        return _moments(column, values)
    return values if column.family == "uuid" and _lines(_UUID, values) else None


def _lines(pattern: str, texts: list[str]) -> str | None:
    """The texts as lines, if each matches."""
    lines = "\n".join([*texts, ""])
    return lines if lines.count("\n") == len(texts) and re.fullmatch(f"(?:{pattern}\n)*+", lines, re.ASCII) else None


def _numbers(column: Type, texts: list[str]) -> list[Any] | None:
    if column.family == "numeric":
        return _decimals(column, texts)
    if column.family == "sqlite_number" and max(map(len, texts)) <= FLOAT_DIGITS[64] and _lines(_NUMBER, texts):
        return [int(near) if near.is_integer() else near for near in map(float, texts)]
    if column.family not in ("float", "finite_float") or (column.size, column.scale) != (64, None):
        return None
    if not (lines := _lines(rf"{_NUMBER}(?:e[+-]\d\d)?+", texts)):
        return None
    if "e" in lines or max(map(len, texts)) > FLOAT_DIGITS[64]:
        doubtful = [text for text in texts if len(text) > FLOAT_DIGITS[64] or "e" in text]
        if list(map(repr, map(float, doubtful))) != doubtful:
            return None
    return list(map(float, texts))


def _decimals(column: Type, texts: list[str]) -> list[Decimal] | None:
    if column.size is None:
        return list(map(Decimal, texts)) if _lines(_NUMBER, texts) else None
    places = column.scale or 0
    whole = rf"\d{{1,{column.size - places}}}+" if column.size > places else "0"
    if places < 0 or not _lines(rf"-?{whole}(?:\.\d{{0,{places}}}+)?+", texts):
        return None
    return list(map(Context(prec=column.size).quantize, map(Decimal, texts), repeat(Decimal(1).scaleb(-places))))


def _moments(column: Type, texts: list[str]) -> list[str] | None:
    """Only those in UTC or with no zone, which need no arithmetic."""
    plain = column if column.family == "date" else Type("timestamp", scale=column.scale)
    if not (lines := _lines(iso_pattern(plain), texts)):
        return None
    try:
        deque(map(datetime.fromisoformat, texts), maxlen=0)
    except ValueError:
        return None
    lines = lines.replace("T", " ").replace("Z", "").replace("+00:00", "").replace("+00", "")
    if "." in lines:
        lines = _SHORT_FRACTION.sub(lambda it: it[0].ljust(1 + MICROSECOND_PLACES, "0"), lines).replace(".000000", "")
    return (lines.replace("\n", "+00:00\n") if column.family == "timestamptz" else lines).split("\n")[:-1]
