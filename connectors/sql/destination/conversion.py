"""Values in the form that a column stores, or the reason why it would not store them exactly.

The checks are made here because each database rounds, cuts or reinterprets some values in silence.
"""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import NoneType
from typing import Any

from ....records import intervals
from ....records.column_types import TEXT, Type
from ....records.columns import decoded, types_in
from ....records.copy_text import NULL, CopyCells
from ....records.misfits import BadValue, Unfit, blaming
from ....records.outcome import Fault
from ....records.values import as_text, fitter, json_lines, number, out_of_range, shortest_single
from .plain_values import at_once

_FLOAT_DIGITS = 400
_REAL = Type("float", 32)
_LOOKS_NUMERIC = re.compile(r"(?ai)\s*[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?\s*")


def converted(name: str, types: Sequence[Type], values: list[Any], faults: dict[int, Fault]) -> list[Any]:
    """Passes a column's values through each type. One that is unfit becomes null, and is noted in `faults`."""
    with suppress(Unfit):
        return passed(name, types, _readable(values, types[0]))
    result, values = [], decoded(values)
    for index, value in enumerate(values):
        try:
            result += passed(name, types, [value])
        except Unfit as unfit:
            faults.setdefault(index, unfit.fault)
            result.append(None)
    return result


def _readable(values: list[Any], first: Type) -> list[Any]:
    """Values for this type to take. It reads a number or a time from COPY's text as it would from the decoded value."""
    if not isinstance(values, CopyCells):
        return values
    is_number = values.kind == "numeric" and first.is_number and "-0" not in values
    if not (is_number or (values.family == "timestamp" and first.has_date)):
        return values.decoded()
    return [None if cell == NULL else cell for cell in values] if NULL in values else list(values)


def sqlite_number(value: Any) -> int | float:
    exact = number(value)
    if exact.is_finite() and -(2**63) <= exact < 2**63 and exact == int(exact):
        return int(exact)
    return _finite_float(Type("float", 64), exact)


def passed(name: str, types: Sequence[Type], values: list[Any]) -> list[Any]:
    """The values after each type in turn. Raises Unfit."""
    with blaming(name):
        for each in types:
            values = _all(each, values)
            if each == _REAL and each is not types[-1]:  # Or 0.1 would be 0.10000000149011612 in a wider column.
                values = [value and shortest_single(value) for value in values]
    return values


def _all(column: Type, values: list[Any]) -> list[Any]:
    found, family, convert = types_in(values), column.family, _converter(column)
    present = [value for value in values if value is not None] if NoneType in found else values
    found.discard(NoneType)
    if not present or (found == {bool} and family == "boolean"):
        return values
    if found == {str} and family == "text":
        convert(present[0] if column.size is None else max(present, key=len))
        "".join(present).encode()
        return values
    if found == {int} and family == "whole":
        convert(min(present))
        convert(max(present))
        return values
    if family == "jsonb":
        results = json_lines(present).decode().split("\n")[:-1]
    else:
        results = at_once(column, present, found) or list(map(convert, present))
    if present is values:
        return results
    take = iter(results).__next__
    return [None if value is None else take() for value in values]


def _converter(column: Type) -> Callable[[Any], Any]:
    """The type model's function for a column, narrowed to what these databases hold and their drivers take."""
    match column.family:
        case "date" | "time" | "timestamp" | "timestamptz":
            return partial(_spelt, fitter(column))
        case "utc":
            zoned = _converter(replace(column, family="timestamptz"))
            return lambda value: zoned(value).removesuffix("+00:00")
        case "numeric":
            return partial(_never_text, fitter(column))
        case "finite_float":
            return partial(_finite_float, replace(column, family="float"))
        case "list":
            return partial(_list, column.element or TEXT)
        case "duration":
            return lambda value: "{} months {} days {} microseconds".format(*intervals.read(as_text(value)))
        case "sqlite_number":
            return sqlite_number
        case "sqlite_any" | "sqlite_affine":
            return partial(_sqlite_any, column)
    return fitter(column)


def _list(element: Type, value: Any) -> list[Any]:
    if not isinstance(value, list) or list in map(type, value):
        raise BadValue("invalid_value", "needs a list with no lists in it")
    return _all(element, value)


def _spelt(fit: Callable[[Any], Any], value: Any) -> str:
    if isinstance(moment := fit(value), str) and not moment.endswith("infinity"):
        raise out_of_range()
    return str(moment)


def _never_text(fit: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(fitted := fit(value), str):
        raise out_of_range()
    return fitted


def _finite_float(column: Type, value: Any) -> float:
    if column.scale is not None:
        value = fitter(Type("numeric", _FLOAT_DIGITS, column.scale))(value)
    if not math.isfinite(near := fitter(column)(value)):
        raise out_of_range()
    return float(near)


def _sqlite_any(column: Type, value: Any) -> Any:
    if isinstance(value, bool):
        return value
    if not isinstance(value, str | dict | list):
        return sqlite_number(value)
    if column.family == "sqlite_affine" and isinstance(value, str) and _LOOKS_NUMERIC.fullmatch(value):
        raise BadValue("inexact_value", "SQLite would turn the text into a number")
    return fitter(TEXT)(value)
