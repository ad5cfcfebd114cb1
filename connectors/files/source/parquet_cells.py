"""Whole Arrow columns as COPY's text, where Postgres reads that text as the very values that the rows would hold."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from ...shared.arrow_text import copy_texts, is_in_the_calendar
from ...shared.copy_text import CopyCells
from .columns import kind_of
from .parquet_values import is_text, iso

_UTC = "+00"
_ZONED, _UNZONED = "timestamp with time zone", "timestamp without time zone"
_WHOLE_TYPES = {
    **dict.fromkeys((pa.int8(), pa.uint8(), pa.int16()), "smallint"),
    **dict.fromkeys((pa.uint16(), pa.int32()), "integer"),
    **dict.fromkeys((pa.uint32(), pa.int64()), "bigint"),
}
_FLOAT_TYPES = {pa.float32(): "real", pa.float64(): "double precision"}


class _ArrowCells(CopyCells):
    """Arrow's text for a type whose values a Parquet file gives in another form than Postgres does."""

    decode: Callable[[str], Any]

    def _values(self, cells: list[str]) -> list[Any]:
        return list(map(self.decode, cells))


class Cells(NamedTuple):
    texts: Any  # Arrow's strings.
    form: CopyCells

    def listed(self) -> CopyCells:
        return self.form.like(self.texts.to_pylist())


def as_cells(array: Any, declared: str) -> Cells | None:
    """None where the values must be looked at one by one."""
    arrow = array.type
    if types.is_dictionary(arrow):
        return as_cells(array.cast(arrow.value_type), declared)
    if is_text(arrow):
        return _of(array, declared) if kind_of(declared) == "text" or declared == "uuid" else None
    if types.is_boolean(arrow):
        return _of(pc.if_else(array, "t", "f"), "boolean")
    if types.is_integer(arrow) and arrow in _WHOLE_TYPES:
        return _of(array, _WHOLE_TYPES[arrow])
    if types.is_floating(arrow) and arrow in _FLOAT_TYPES:
        return _spelt(array, _FLOAT_TYPES[arrow], Decimal)
    if types.is_decimal(arrow):
        type_name = declared if declared == "numeric" else f"numeric({arrow.precision},{arrow.scale})"
        return _spelt(array, type_name, Decimal)
    if types.is_date32(arrow) and is_in_the_calendar(array):
        return _of(array, "date")
    return _moments(array) if types.is_timestamp(arrow) else None


def _moments(array: Any) -> Cells | None:
    try:
        moments = array.cast(pa.timestamp("us"))
    except pa.ArrowInvalid:  # Postgres would round nanoseconds.
        return None
    if not is_in_the_calendar(moments):
        return None
    if array.type.tz is None:
        return _spelt(moments, _UNZONED, iso)
    return _spelt(pc.binary_join_element_wise(moments.cast(pa.string()), _UTC, ""), _ZONED, _zoned_iso)


def _zoned_iso(cell: str) -> str:
    return iso(cell.removesuffix(_UTC)) + "Z"


def _of(array: Any, type_name: str) -> Cells | None:
    texts = copy_texts(array)
    return None if texts is None else Cells(texts, CopyCells.of([], type_name))


def _spelt(array: Any, type_name: str, decode: Callable[[str], Any]) -> Cells:
    form = _ArrowCells()
    form.type, form.decode = type_name, decode
    return Cells(copy_texts(array), form)
