"""Decides when text can go to COPY as it came, because decoding, checking and encoding would change nothing."""

from collections.abc import Sequence

from ....records.columns import TextRows
from ....records.copy_text import CopyCells, RawJson
from .catalog import ColumnType
from .exactness import WHOLE_TYPES, all_are_plain, checker, plain_form
from .layout import Column, Layout

JSON_TYPES = ("json", "jsonb")
MAX_SURELY_INDEXED = 600  # Characters; a longer key may not fit an index entry.
_NO_VALUE = "(?!)"
_NUMBER_TYPES = (*WHOLE_TYPES, "numeric", "float4", "float8")


def is_native(type_name: str, column: Column) -> bool:
    """Whether the column is of that type. json and jsonb read each other's text."""
    return type_name.replace("jsonb", "json") == column.type.replace("jsonb", "json")


def cells_pass(cells: CopyCells, column: Column) -> bool:
    verdict = _verdict(cells, column)
    return verdict if isinstance(verdict, bool) else all_are_plain(verdict, cells.present())


def lines_pass(rows: TextRows, layout: Layout, required: Sequence[str]) -> bool:
    """Whether whole lines can go as they came. Only the key's columns are cut out to tell."""
    columns = layout.staged
    if not set(required) <= rows.forms.keys() <= columns.keys():
        return False
    verdicts = {field: _verdict(form, columns[field]) for field, form in rows.forms.items()}
    patterns = {
        field: (verdict and plain_form(verdict)) or _NO_VALUE
        for field, verdict in verdicts.items()
        if verdict is not True
    }
    is_sound = (rows.whole_numbers(field) or _are_sound_keys(rows.column(field)) for field in required)
    return rows.all_match(patterns) and all(is_sound)


def _are_sound_keys(cells: CopyCells | None) -> bool:
    if cells is None or cells.kind == "jsonb":  # JSON has a null of its own.
        return False
    return cells.present() is cells and max(map(len, cells), default=0) <= MAX_SURELY_INDEXED


def _verdict(cells: CopyCells, column: Column) -> bool | ColumnType:
    """Whether cells of this type pass into the column. A type as the answer means: if all have its plain form."""
    fixed, kind = column.fixed, cells.kind
    is_exact_number = kind == "bigint" or cells.family == "numeric"
    if kind is None:
        return True
    if fixed is None:
        is_held = kind == column.kind or (kind, column.kind) == ("bigint", "numeric")
        return is_held and (is_exact_number or cells.is_verbatim or kind in ("boolean", "jsonb"))
    if isinstance(cells, RawJson):
        return column.type == "jsonb"  # A json column would keep the spelling.
    if is_native(cells.type, column):
        return True
    if fixed.is_array or fixed.name in JSON_TYPES:
        return False
    if not (cells.is_verbatim or (is_exact_number and fixed.name in _NUMBER_TYPES)):
        return False
    return (kind == "bigint" and fixed.name in WHOLE_TYPES) or checker(fixed) is None or fixed
