"""Converting the objects that a function yields into rows, with nothing lost and nothing guessed."""

import dataclasses
import math
import sqlite3
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec

from ...records.poison import Unreadable, row_from_cells
from ...records.rows import Row
from ..shared.driver_values import plain

_AS_THEY_ARE = frozenset({str, int, bool, type(None)})
_SPELT_OUT = (float, Decimal, bytes, bytearray, memoryview, date, time, timedelta, UUID, PurePath)
_NUMPY_PLAIN_KINDS = "biufU"


class BadFrame(Exception):
    """A frame cannot be read. The text is Rowcall's own, and follows the words "The frame"."""


def library_of(item: Any, *classes: str) -> str | None:
    """`pandas` or `polars`, where the item is of one of these classes from there. Neither is imported."""
    modules = (kind.__module__.partition(".")[0] for kind in type(item).__mro__ if kind.__name__ in classes)
    return next((module for module in modules if module in ("pandas", "polars")), None)


def row_from_object(item: Any) -> Row:
    fields = fields_of(item)
    if fields is None:
        raise Unreadable("malformed", f"It is of type {type(item).__name__}, but a row is a dict or a dataclass.")
    try:
        return _object(fields)
    except RecursionError:
        raise Unreadable("malformed", "It is nested too deeply, or holds itself.") from None


def plain_value(value: Any) -> Any:
    return row_from_object({"": value})[""]


def fields_of(item: Any) -> Mapping[Any, Any] | None:
    if isinstance(item, Mapping):
        return item
    if isinstance(item, sqlite3.Row):
        return row_from_cells(item.keys(), tuple(item))
    if isinstance(item, type):
        return None
    if dataclasses.is_dataclass(item):
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    if isinstance(item, msgspec.Struct):
        return msgspec.structs.asdict(item)
    as_dict = getattr(item, "_asdict", None) or getattr(item, "model_dump", None)  # A named tuple; a pydantic model.
    return as_dict() if as_dict else None


def _object(fields: Mapping[Any, Any]) -> Row:
    row = {
        name if type(name) is str else _name(name): value if type(value) in _AS_THEY_ARE else _value(value)
        for name, value in fields.items()
    }
    if len(row) < len(fields):
        raise Unreadable("duplicate_column", "Two of its names are the same once they are text.")
    return row


def _name(name: Any) -> str:
    text = _value(name)
    if not isinstance(text, str | int):
        raise Unreadable("malformed", f"It has a name of type {type(name).__name__}, where text is needed.")
    return str(text)


def _is_missing(value: Any) -> bool:
    """Whether it is one of pandas' three ways to say that there is no value."""
    return math.isnan(value) if isinstance(value, float) else type(value).__name__ in ("NaTType", "NAType")


def _value(value: Any) -> Any:
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, Enum):
        return _value(value.value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if _is_missing(value):
        return None
    if isinstance(value, _SPELT_OUT):
        return plain(value)
    if (fields := fields_of(value)) is not None:
        return _object(fields)
    if isinstance(value, list | tuple):
        return list(map(_value, value))
    if type(value).__module__ == "numpy" and value.dtype.kind in _NUMPY_PLAIN_KINDS:
        return _value(value.tolist())
    raise Unreadable("malformed", f"It holds a value of type {type(value).__name__}, which has no JSON form.")
