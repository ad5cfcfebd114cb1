"""Turning Arrow's columns into values, or into COPY's text, with no digit lost."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from ....records.copy_text import CopyCells
from ....records.dates import spell_far
from ....records.moments import DAY_SECONDS
from ....records.rows import parse_json
from ..arrow import UNTYPED, declared_type
from ..arrow_text import copy_texts, is_in_the_calendar
from ..tabular.columns import kind_of

_WHOLE_TYPES = {8: "smallint", 16: "smallint", 32: "integer", 64: "bigint", 128: "numeric(20,0)"}
_FLOAT_TYPES = {16: "real", 32: "real", 64: "double precision"}
_DECIMALS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_TOO_FAR = "<value out of range: "
_UTC = "+00"


@dataclass(frozen=True, slots=True)
class Conversion:
    """How a column becomes values: it is cast to each of `casts` in turn, and `finish` mends all but the nulls."""

    declared: str | None
    casts: tuple[Any, ...] = ()
    finish: Callable[[Any], Any] | None = None

    def values(self, array: Any) -> list[Any]:
        for target in self.casts:
            array = array.cast(target)
        values: list[Any] = array.to_pylist()
        finish = self.finish
        return [None if value is None else finish(value) for value in values] if finish else values


def column_reader(field: Any) -> tuple[str | None, Callable[[Any], list[Any]]]:
    """The column's Postgres type, and the function from its array to its values."""
    declared = declared_type(field)
    if declared == UNTYPED:
        return None, Conversion(None, finish=parse_json).values
    if declared and _is_text(field.type):
        finishes: dict[str, Callable[[Any], Any]] = dict.fromkeys(("number", "whole"), Decimal)
        finishes |= dict.fromkeys(("json", "array"), parse_json)
        return declared, Conversion(declared, finish=finishes.get(kind_of(declared))).values
    if types.is_nested(field.type):
        return declared or "jsonb", _nested
    conversion = _conversion(field.type)
    return declared or conversion.declared, conversion.values


def _nested(array: Any) -> list[Any]:
    """The values of a nested column. Its children are converted as whole columns, then dealt back to their rows."""
    kind = array.type
    values: list[Any]
    if types.is_struct(kind):
        names = [field.name for field in kind]
        if len(set(names)) < len(names):
            raise ValueError("a struct repeats a name")
        values = [dict(zip(names, cells, strict=True)) for cells in zip(*map(_nested, array.flatten()), strict=True)]
    elif types.is_map(kind):
        pairs = _nested(array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
        return [None if entries is None else _mapping(entries) for entries in pairs]
    elif types.is_nested(kind):
        items = iter(_nested(array.flatten()))
        values = [[next(items) for _ in range(length or 0)] for length in array.value_lengths().to_pylist()]
    else:
        leaves = _conversion(kind).values(array)
        # JSON has no number for NaN or infinity.
        return [str(leaf) if isinstance(leaf, Decimal) and not leaf.is_finite() else leaf for leaf in leaves]
    return [value if valid else None for value, valid in zip(values, array.is_valid().to_pylist(), strict=True)]


def _mapping(entries: list[dict[str, Any]]) -> Any:
    """A map as an object where that loses nothing, and else as a list of keys and values."""
    pairs = [tuple(entry.values()) for entry in entries]
    mapping = {key: value for key, value in pairs if isinstance(key, str)}
    return mapping if len(mapping) == len(pairs) else [{"key": key, "value": value} for key, value in pairs]


def _conversion(kind: Any) -> Conversion:
    text = pa.large_string()
    if isinstance(kind, pa.BaseExtensionType):
        storage = _conversion(kind.storage_type)
        if kind.extension_name == "arrow.uuid":
            return Conversion("uuid", (kind.storage_type,), lambda data: str(uuid.UUID(bytes=data)))
        if kind.extension_name == "arrow.json":
            return Conversion("jsonb", (kind.storage_type,), parse_json)
        return Conversion(storage.declared, (kind.storage_type, *storage.casts), storage.finish)
    if types.is_dictionary(kind):
        plain = _conversion(kind.value_type)
        return Conversion(plain.declared, (kind.value_type, *plain.casts), plain.finish)
    if types.is_integer(kind):
        return Conversion(_whole_type(kind))
    if types.is_floating(kind):
        # Arrow writes the fewest digits that give the same float back.
        wide_enough = pa.float32() if kind.bit_width == 16 else kind
        return Conversion(_FLOAT_TYPES[kind.bit_width], (wide_enough, text), Decimal)
    if types.is_decimal(kind):
        return Conversion(f"numeric({kind.precision},{kind.scale})")
    if types.is_timestamp(kind):
        finish = partial(_moment, DAY_SECONDS * 10 ** _DECIMALS[kind.unit], "Z" if kind.tz else "")
        return Conversion("timestamptz" if kind.tz else "timestamp", (pa.timestamp(kind.unit), text), finish)
    if types.is_date(kind):
        return Conversion("date", (pa.date32(), text), partial(_moment, 1, ""))
    if types.is_time(kind):
        return Conversion("time", (text,), _iso)
    if types.is_duration(kind):
        decimals = _DECIMALS[kind.unit]
        return Conversion("interval", (pa.int64(),), lambda ticks: f"{Decimal(ticks).scaleb(-decimals):f} seconds")
    if "binary" in str(kind) and not types.is_nested(kind):
        return Conversion("bytea", finish=lambda data: "\\x" + data.hex())
    if types.is_boolean(kind):
        return Conversion("boolean")
    if _is_text(kind) or types.is_null(kind):
        return Conversion(None if types.is_null(kind) else "text")
    raise NotImplementedError


def _whole_type(kind: Any) -> str:
    return _WHOLE_TYPES[kind.bit_width * (2 if types.is_unsigned_integer(kind) else 1)]


def _is_text(kind: Any) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def _moment(ticks_a_day: int, zone: str, text: str) -> str:
    """Arrow's text for a date or timestamp as ISO. Past the year 32767, Arrow gives only its ticks."""
    if not text.startswith(_TOO_FAR):
        return _iso(text) + zone
    moment, space, era = spell_far(int(text.removeprefix(_TOO_FAR).rstrip(">")), ticks_a_day).partition(" ")
    return moment + zone + space + era


def _iso(moment: str) -> str:
    return (moment.rstrip("0").removesuffix(".") if "." in moment else moment).replace(" ", "T")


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
    """A column as COPY's text, or None unless Postgres would read that text as the very values of the rows."""
    arrow = array.type
    if types.is_dictionary(arrow):
        return as_cells(array.cast(arrow.value_type), declared)
    if _is_text(arrow):
        return _cells(array, declared) if kind_of(declared) == "text" or declared == "uuid" else None
    if types.is_boolean(arrow):
        return _cells(pc.if_else(array, "t", "f"), "boolean")
    if types.is_integer(arrow) and arrow != pa.uint64():
        return _cells(array, _whole_type(arrow))
    if types.is_floating(arrow) and arrow != pa.float16():
        return _with_decoder(array, _FLOAT_TYPES[arrow.bit_width], Decimal)
    if types.is_decimal(arrow):
        type_name = declared if declared == "numeric" else f"numeric({arrow.precision},{arrow.scale})"
        return _with_decoder(array, type_name, Decimal)
    if types.is_date32(arrow) and is_in_the_calendar(array):
        return _cells(array, "date")
    return _moments(array) if types.is_timestamp(arrow) else None


def _moments(array: Any) -> Cells | None:
    try:
        moments = array.cast(pa.timestamp("us"))
    except pa.ArrowInvalid:  # Postgres would round nanoseconds.
        return None
    if not is_in_the_calendar(moments):
        return None
    if array.type.tz is None:
        return _with_decoder(moments, "timestamp without time zone", _iso)
    texts = pc.binary_join_element_wise(moments.cast(pa.string()), _UTC, "")
    return _with_decoder(texts, "timestamp with time zone", _zoned_iso)


def _zoned_iso(cell: str) -> str:
    return _iso(cell.removesuffix(_UTC)) + "Z"


def _cells(array: Any, type_name: str) -> Cells | None:
    texts = copy_texts(array)
    return None if texts is None else Cells(texts, CopyCells.of([], type_name))


def _with_decoder(array: Any, type_name: str, decode: Callable[[str], Any]) -> Cells:
    form = _ArrowCells()
    form.type, form.decode = type_name, decode
    return Cells(copy_texts(array), form)
