"""Values in the form that a column stores, or the reason why it would not store them exactly.

The checks are made here because each database rounds, cuts or reinterprets some values in silence.
"""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any
from uuid import UUID

from ....records.outcome import Fault
from ...shared import values as exact
from ...shared.values import BadValue, Unfit, as_text, blaming, json_lines
from .schema import Type

_FLOAT_DIGITS = 400
_LOOKS_NUMERIC = re.compile(r"(?ai)\s*[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?\s*")


def converted(name: str, types: Sequence[Type], values: list[Any], faults: dict[int, Fault]) -> list[Any]:
    """Passes a column's values through each type. One that is unfit becomes null, and is noted in `faults`."""
    with suppress(Unfit):
        return _through(name, types, values)
    result = []
    for index, value in enumerate(values):
        try:
            result += _through(name, types, [value])
        except Unfit as unfit:
            faults.setdefault(index, unfit.fault)
            result.append(None)
    return result


def _through(name: str, types: Sequence[Type], values: list[Any]) -> list[Any]:
    with blaming(name):
        for each in types:
            values = _all(each, values)
    return values


def _all(column: Type, values: list[Any]) -> list[Any]:
    present = [value for value in values if value is not None]
    found, family = set(map(type, present)), column.family
    if not present or (found == {bool} and family == "boolean"):
        return values
    if found == {str} and family == "text":
        _text(column, max(present, key=len))
        "".join(present).encode()
        return values
    if found == {int} and family == "whole":
        _whole(column, min(present))
        _whole(column, max(present))
        return values
    if family == "jsonb":
        take = iter(json_lines(present).decode().split("\n")).__next__
        return [None if value is None else take() for value in values]
    convert = _FAMILIES[family]
    return [None if value is None else convert(column, value) for value in values]


def _whole(column: Type, value: Any) -> int:
    bits = column.size or 64
    low, high = (0, 2**bits) if column.family == "unsigned" else (-(2 ** (bits - 1)), 2 ** (bits - 1))
    if not low <= (number := exact.whole(value)) < high:
        raise OverflowError
    return number


def _numeric(column: Type, value: Any) -> Any:
    if column.size is None:
        return exact.number(value)
    if isinstance(number := exact.fixed_point(column.size, column.scale or 0, value), str):
        raise OverflowError
    return number


def _float(column: Type, value: Any) -> float:
    if column.scale is not None:
        value = exact.fixed_point(_FLOAT_DIGITS, column.scale, value)
    return exact.floating(column.size or 64, value)


def _finite_float(column: Type, value: Any) -> float:
    if not math.isfinite(number := _float(column, value)):
        raise OverflowError
    return number


def _text(column: Type, value: Any) -> str:
    text = as_text(value)
    length = len(text.encode())
    if column.size is not None and (length if column.family == "text_bytes" else len(text)) > column.size:
        raise BadValue("out_of_range", "it is too long")
    if column.family == "padded_text" and text.endswith(" "):
        raise BadValue("inexact_value", "its trailing spaces would be cut off")
    return text


def _label(column: Type, value: Any) -> str:
    if (text := as_text(value)) not in column.labels:
        raise ValueError
    return text


def _binary(column: Type, value: Any) -> bytes:
    data = exact.binary(value)
    if column.size is not None and len(data) != column.size:
        raise exact.inexact()
    return data


def _spelt(column: Type, moment: date | time | str) -> str:
    if isinstance(moment, str):
        if not moment.endswith("infinity"):
            raise OverflowError
        return moment
    if isinstance(moment, datetime | time) and moment.microsecond % 10 ** (6 - min(column.scale or 0, 6)):
        raise exact.inexact()
    return str(moment)


def sqlite_number(value: Any) -> int | float:
    number = exact.number(value)
    if number.is_finite() and -(2**63) <= number < 2**63 and number == int(number):
        return int(number)
    return _finite_float(Type("float", 64), number)


def _sqlite_any(column: Type, value: Any) -> Any:
    if isinstance(value, bool):
        return value
    if not isinstance(value, str | dict | list):
        return sqlite_number(value)
    if column.family == "sqlite_affine" and isinstance(value, str) and _LOOKS_NUMERIC.fullmatch(value):
        raise BadValue("inexact_value", "SQLite would turn the text into a number")
    return _text(column, value)


_FAMILIES: dict[str, Callable[[Type, Any], Any]] = {
    "array": lambda _, value: exact.array(value),
    "boolean": lambda _, value: exact.boolean(value),
    "bytea": _binary,
    "date": lambda column, value: _spelt(column, exact.day(value)),
    "enum": _label,
    "finite_float": _finite_float,
    "float": _float,
    "numeric": _numeric,
    "padded_text": _text,
    "sqlite_affine": _sqlite_any,
    "sqlite_any": _sqlite_any,
    "sqlite_number": lambda _, value: sqlite_number(value),
    "text": _text,
    "text_bytes": _text,
    "time": lambda column, value: _spelt(column, exact.time_of_day(value)),
    "timestamp": lambda column, value: _spelt(column, exact.moment(False, value)),
    "timestamptz": lambda column, value: _spelt(column, exact.moment(True, value)),
    "unsigned": _whole,
    "utc": lambda column, value: _spelt(column, exact.moment(True, value)).removesuffix("+00:00"),
    "uuid": lambda _, value: str(UUID(as_text(value))),
    "whole": _whole,
}
