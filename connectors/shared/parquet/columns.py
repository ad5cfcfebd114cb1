"""Staging one Parquet column in a part, and converting it to the type that all the parts together need.

A part never decides what other parts may overrule. Numbers that are not whole, and mixed values, are staged as their
own text, so the file is the same however the rows fall into batches.
"""

from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from ....records.column_types import MICROSECOND_PLACES, TEXT, kind_of, plain_name, type_named, widest
from ....records.copy_text import CopyCells
from ....records.misfits import BadValue
from ....records.rows import parse_json
from ....records.values import FLOAT_DIGITS, as_json, as_text, inexact, json_lines
from ..arrow import TYPE_KEY
from ..arrow_text import is_in_the_calendar, mended, strings_of
from .types import (
    NARROW_DIGITS,
    WIDE_DIGITS,
    Declared,
    FineTime,
    as_list,
    by_name,
    decimal_type,
    element_of,
    in_nanoseconds,
    is_text,
)

_NUMBERS = {int, float, Decimal}
_DIGITS = "0123456789"
PLAIN_KINDS = {"boolean": pa.bool_(), "bigint": pa.int64(), "text": pa.string()}
_PLAIN_NUMBER = r"^(0|-?[1-9]\d{0,99}(\.\d{1,100})?|0\.\d{1,100}|-0\.0{0,99}[1-9]\d{0,99})$"


class Column(msgspec.Struct, frozen=True, array_like=True):
    kind: str | None = None  # None while it has held only nulls.
    declared: str | None = None
    digits: int = 0  # Before the point.
    scale: int = 0
    needs_text: bool = False  # It has a value that Parquet's own type cannot hold.
    is_json: bool = False  # Of a part only: its strings are JSON.
    has_nanoseconds: bool = False
    is_far: bool = False  # It has a time that nanoseconds since 1970 cannot count.
    is_list: bool = False  # All its values are flat lists that Parquet's own type holds. A part stages them as JSON.

    def merged(self, other: "Column") -> "Column":
        """The column that holds the values of both. The order of merging does not matter."""
        if self.kind is None or other.kind is None:
            return other if self.kind is None else self
        return Column(
            widest(self.kind, other.kind),
            self.declared if plain_name(self.declared or "") == plain_name(other.declared or "") else None,
            max(self.digits, other.digits),
            max(self.scale, other.scale),
            self.needs_text or other.needs_text,
            has_nanoseconds=self.has_nanoseconds or other.has_nanoseconds,
            is_far=self.is_far or other.is_far,
            is_list=self.is_list and other.is_list,
        )

    def field(self, name: str) -> Any:
        arrow = self._arrow()
        label = self.declared or (self.kind if is_text(arrow) and self.kind != "text" else None)
        return pa.field(name, arrow, metadata={TYPE_KEY: label} if label else None)

    def _arrow(self) -> Any:
        if self.kind is None:
            return pa.null()
        if self.needs_text or (self.has_nanoseconds and self.is_far):
            return pa.string()
        if self.is_list and (element := element_of(self.declared)):
            return pa.list_(pa.field("element", element.arrow))
        if self.declared and (arrow := by_name(self.declared).arrow):
            return in_nanoseconds(arrow) if self.has_nanoseconds else arrow
        if self.kind == "numeric" and (needed := self.digits + self.scale) <= WIDE_DIGITS:
            return decimal_type(NARROW_DIGITS if needed <= NARROW_DIGITS else WIDE_DIGITS, self.scale)
        return PLAIN_KINDS.get(self.kind, pa.string())


def staged_text(texts: Any, form: CopyCells, declared: Declared | None) -> tuple[Column, Any] | None:
    """The fast path of `staged`, for a column of COPY's text. None where its values must be parsed one by one."""
    if not (declared and declared.name and form.type) or (array := _parsed(texts, form, declared)) is None:
        return None
    return _measured(array, declared.name) if declared.arrow is None else _with_reach(_fixed(declared), array)


def staged(values: list[Any], declared: Declared | None) -> tuple[Column, Any]:
    if declared is None:
        return _inferred(values)
    if (element := element_of(declared.name)) and is_text(declared.arrow):
        texts = pa.array(_each(declared.parse, values), pa.string())
        return replace(_fixed(declared), is_list=_are_flat_lists(values, element)), texts
    if declared.parse is as_json:
        lines = iter(json_lines([value for value in values if value is not None]).decode().split("\n"))
        values = [None if value is None else next(lines) for value in values]
    elif not (declared.parse is as_text and _types_of(values) == {str}):
        values = _each(declared.parse, values)
    if declared.arrow is None:
        # An undeclared column of integers stays one for as long as it can.
        return _numbers(values, declared.name) if declared.name else _inferred(values)
    column = _fixed(declared)
    if not is_text(declared.arrow) and (spelt := _types_of(values) & {str, FineTime}):
        texts = pa.array(_each(as_text, values), pa.string())
        is_far = pa.types.is_timestamp(declared.arrow) and str not in spelt and _is_far(texts, declared.arrow)
        return replace(column, needs_text=str in spelt, has_nanoseconds=FineTime in spelt, is_far=is_far), texts
    array = pa.array(values, declared.arrow)
    if _may_alter(declared.arrow) and array.to_pylist() != values:
        raise inexact()
    return _with_reach(column, array)


def converted(array: Any, part: Column, whole: Column, arrow: Any) -> Any:
    if array.null_count == len(array):
        return pa.nulls(len(array), arrow)
    if part.is_list and pa.types.is_list(arrow) and (element := element_of(whole.declared)):
        return pa.array(_each(lambda text: as_list(element, parse_json(text)), array.to_pylist()), arrow)
    if not is_text(arrow):
        return widened(array, arrow)
    texts = as_strings(array)
    if whole.kind == "jsonb" and part.kind == "text" and not part.is_json:
        texts = pa.array(_each(as_json, texts.to_pylist()), pa.string())
    elif whole.kind != "jsonb" and part.is_json:
        texts = pa.array(_each(_unquoted, texts.to_pylist()), pa.string())
    return texts.cast(arrow)


def widened(array: Any, arrow: Any) -> Any:
    if array.type == arrow:
        return array
    if pa.types.is_time(arrow) and is_text(array.type):
        return _as_times(array, arrow)
    # Arrow casts an integer only to a decimal with room for every integer.
    return (array.cast(pa.string()) if pa.types.is_integer(array.type) else array).cast(arrow)


def _fixed(declared: Declared) -> Column:
    # A fixed type's digits are not measured, so numbers of two different types share a column only as text.
    digits = len(str(2**declared.arrow.bit_width)) if declared.kind == "bigint" else WIDE_DIGITS + 1
    return Column(declared.kind, declared.name, digits=digits, is_json=declared.kind == "jsonb")


def _are_flat_lists(values: list[Any], element: Declared) -> bool:
    try:
        _each(partial(as_list, element), values)
    except BadValue:
        return False
    return True


def _with_reach(column: Column, array: Any) -> tuple[Column, Any]:
    return replace(column, is_far=pa.types.is_timestamp(array.type) and _is_far(array, array.type)), array


def _is_far(moments: Any, arrow: Any) -> bool:
    try:
        moments.cast(in_nanoseconds(arrow))
    except pa.ArrowInvalid:
        return True
    return False


def _as_times(texts: Any, arrow: Any) -> Any:
    return pc.binary_join_element_wise("1970-01-01", texts, " ").cast(pa.timestamp(arrow.unit)).cast(arrow)


def _types_of(values: list[Any]) -> set[type]:
    return set(map(type, values)) - {type(None)}


def _inferred(values: list[Any]) -> tuple[Column, Any]:
    types = _types_of(values)
    present = [value for value in values if value is not None]
    kind = kind_of(present, types)
    if kind is None:
        return Column(), pa.nulls(len(values))
    if kind == "numeric":
        return _numbers(values, None)
    if kind in PLAIN_KINDS and types in ({bool}, {int}, {str}):
        digits = len(str(max(-min(present), max(present))).lstrip("0")) if kind == "bigint" else 0
        return Column(kind, digits=digits), pa.array(values, PLAIN_KINDS[kind])
    return Column(kind, is_json=True), pa.array(_each(_json_of_any, values), pa.string())


def _numbers(values: list[Any], declared: str | None) -> tuple[Column, Any]:
    return _measured(pa.array(_each(as_text, values), pa.string()), declared)


def _measured(texts: Any, declared: str | None) -> tuple[Column, Any]:
    unsigned = pc.ascii_ltrim(texts, "-0")
    rest = pc.ascii_ltrim(unsigned, _DIGITS)
    digits = pc.max(pc.subtract(pc.binary_length(unsigned), pc.binary_length(rest))).as_py() or 0
    fractions = pc.ascii_ltrim(rest, ".")
    scale = pc.max(pc.binary_length(fractions)).as_py() or 0
    needs_text = bool(pc.max(pc.binary_length(pc.ascii_ltrim(fractions, _DIGITS))).as_py())
    return Column("numeric", declared, digits, scale, needs_text), texts


def _json_of_any(value: Any) -> str:
    """A value of a mixed column as JSON. A number is spelt as it is in a column of numbers."""
    if type(value) in _NUMBERS:
        return as_text(value)
    return as_json(value if type(value) in (bool, dict, list) else as_text(value))


def _unquoted(text: str) -> str:
    return str(parse_json(text)) if text.startswith('"') else text


def as_strings(array: Any) -> Any:
    if pa.types.is_temporal(array.type) or pa.types.is_decimal(array.type) or pa.types.is_binary(array.type):
        return pa.array(_each(as_text, array.to_pylist()), pa.string())
    return array.cast(pa.string())


def _may_alter(arrow: Any) -> bool:
    """Whether Arrow may silently drop fields or fractions of a second. Only other programs write such types."""
    return bool(pa.types.is_nested(arrow) or getattr(arrow, "unit", "us") in ("s", "ms"))


def _each(change: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    return [None if value is None else change(value) for value in values]


def _parsed(texts: Any, form: CopyCells, declared: Declared) -> Any:
    """Have Arrow parse a whole column, or None if `declared.parse` might differ. Unsized numbers stay text."""
    own = by_name(form.type)
    if own.arrow != declared.arrow or _has_finer_seconds(texts, declared):
        return None
    if own.arrow == pa.string():
        is_sound = declared.parse is as_text or own.parse is declared.parse
        return strings_of(texts) if is_sound and own.kind == "text" else None
    if own.arrow is None:
        # A file that is appended to sets limits, and with them a parser of its own.
        return texts if own.parse is declared.parse and _all(pc.match_substring_regex(texts, _PLAIN_NUMBER)) else None
    try:
        return None if pa.types.is_binary(own.arrow) else _cast(texts, form, own)
    except (ValueError, ArithmeticError):
        return None


def _has_finer_seconds(texts: Any, declared: Declared) -> bool:
    """Whether a time has more places than its type, such as `timestamp(0)`, keeps. Arrow's type would take it."""
    model = type_named(declared.name or "") or TEXT
    if model.is_number or model.scale in (None, MICROSECOND_PLACES):
        return False
    return bool(pc.match_substring_regex(texts, rf"\.\d{{{model.scale}}}0*[1-9]").true_count)


def _cast(texts: Any, form: CopyCells, declared: Declared) -> Any:
    arrow = declared.arrow
    if pa.types.is_boolean(arrow):
        truths = pc.equal(texts, "t")
        return truths if _all(pc.or_(truths, pc.equal(texts, "f"))) else None
    if pa.types.is_time(arrow):
        return _as_times(texts, arrow)
    array = texts.cast(arrow)
    if pa.types.is_floating(arrow) and not _are_short_decimals(texts, arrow):
        # A float that prints as its text is exact. Zero's sign is not kept by every source.
        doubtful = pc.or_(pc.not_equal(array.cast(pa.string()), texts), pc.equal(texts, "-0"))
        return mended(array, doubtful, texts, lambda text: declared.parse(form.like([text]).decoded()[0]))
    return None if pa.types.is_temporal(arrow) and not is_in_the_calendar(array) else array


def _are_short_decimals(texts: Any, arrow: Any) -> bool:
    """Whether no text has more digits than this float always keeps. That is far quicker than printing each."""
    longest = pc.max(pc.binary_length(texts)).as_py() or 0
    is_short = longest <= FLOAT_DIGITS.get(arrow.bit_width, 0)
    return is_short and _all(pc.equal(pc.ascii_ltrim(texts, "-.0123456789"), "")) and _all(pc.not_equal(texts, "-0"))


def _all(truths: Any) -> bool:
    return not truths.false_count
