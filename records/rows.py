"""Rows, and their JSON form, with no digit lost either way."""

import gc
import json
from decimal import Decimal
from typing import Any

import msgspec

from .limits import MAX_DEPTH

Row = dict[str, Any]
Scalar = str | int | float | bool | None

SOURCE_FIELD = "_rowcall_source"
LITERALS_FIELD = "_rowcall_literals"
CHILD_FIELD = "_rowcall_child"  # Marks a kept source that `unnest` has already made of its parent.
FILE_FIELD = "_rowcall_file"  # Where `source_file()` finds its value, beside a row's `for_each` parents.

_CONTAINERS = frozenset({dict, list})
_decoder = msgspec.json.Decoder(float_hook=Decimal)
encoder = msgspec.json.Encoder(decimal_format="number")


class RowWithLiterals(Row):
    """A row that also has Postgres' own text for the values that JSON cannot tell apart, such as the two nulls."""

    __slots__ = ("literals",)

    def __init__(self, row: Row) -> None:
        super().__init__(row)
        self.literals: dict[str, str] = {}


class ShapedRow(RowWithLiterals):
    """A row that shaping made. It has its source only where the sync keeps that, for a retry to shape anew."""

    __slots__ = ("source",)

    def __init__(self, row: Row) -> None:
        super().__init__(row)
        self.source: Row | None = None


def copy_of(row: Row) -> Row:
    """A shallow copy of a row, with its literals and its source if it has them."""
    if not isinstance(row, RowWithLiterals):
        return dict(row)
    made = type(row)(row)
    made.literals = row.literals
    if isinstance(made, ShapedRow) and isinstance(row, ShapedRow):
        made.source = row.source
    return made


def kept_json(row: Row) -> str:
    """The form in which a row that may fail is stored."""
    return to_json(kept_form(row))


def kept_form(row: Row) -> Row:
    """The row with its literals and its source as fields, so that JSON can hold them."""
    if not isinstance(row, RowWithLiterals):
        return row
    kept = row | {LITERALS_FIELD: row.literals} if row.literals else row
    return kept | {SOURCE_FIELD: row.source and kept_form(row.source)} if isinstance(row, ShapedRow) else kept


def restored(kept: Row) -> Row:
    """The row that `kept_json` stored, with its literals and its source row if it has them."""
    is_shaped = isinstance(kept.get(SOURCE_FIELD, ...), dict | None)
    has_literals = isinstance(kept.get(LITERALS_FIELD), dict)
    if not (is_shaped or has_literals):
        return kept
    row = ShapedRow(kept) if is_shaped else RowWithLiterals(kept)
    if has_literals:
        row.literals = row.pop(LITERALS_FIELD)
    if isinstance(row, ShapedRow):
        source = row.pop(SOURCE_FIELD)
        row.source = source and restored(source)
    return row


def source_of(row: Row) -> Row:
    """The source's row that a shaped row was made from, or the row itself if it has none."""
    return row.source or row if isinstance(row, ShapedRow) else row


def parse_json(document: bytes | str, charset: str = "utf-8-sig") -> Any:
    """Parse JSON with exact numbers. Raises ValueError for what is not JSON, and RecursionError if it is too deep."""
    try:
        return _decoder.decode(document)
    except (ValueError, ArithmeticError):
        # msgspec refuses a whole document for one unsound string, which should fail only the row that holds it.
        text = document if isinstance(document, str) else document.decode(charset, "surrogateescape")
    try:
        return json.loads(text, parse_float=Decimal, parse_int=_whole_number, parse_constant=Decimal, strict=False)
    except ArithmeticError:
        raise ValueError("a number's exponent is out of range") from None


def parse_input(document: bytes | str, charset: str = "utf-8-sig") -> Any:
    """`parse_json` for what comes from outside, where too deep means more than MAX_DEPTH."""
    value = parse_json(document, charset)
    if len(document) <= 2 * MAX_DEPTH:
        return value
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if _CONTAINERS.isdisjoint(map(type, level)):
            return value
        level = gc.get_referents(*[item for item in level if type(item) in _CONTAINERS])  # Their values, at C's speed.
    raise RecursionError


def _whole_number(digits: str) -> int | Decimal:
    return int(digits) if len(digits) < 4000 else Decimal(digits)  # Python refuses to convert longer ones.


def to_json(value: Any) -> str:
    """JSON that any text column can hold and `parse_json` reads back, even for NaN or half a surrogate pair."""
    try:
        return encoder.encode(value).decode()
    except ValueError:
        if isinstance(value, dict):
            return "{" + ",".join(f"{to_json(name)}:{to_json(item)}" for name, item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(to_json, value)) + "]"
        return json.dumps(value) if isinstance(value, str) else str(value)
