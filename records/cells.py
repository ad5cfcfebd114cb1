"""Turning a column of values into COPY's text, where that decodes to just the same values."""

import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from types import NoneType
from typing import Any

import msgspec
from msgspec import UNSET

from .columns import types_in
from .copy_text import ABSENT, Bigint, CopyCells, bigint_cells, flag_cells, number_cells, text_cells
from .rows import encoder

_ALIKE: dict[type, tuple[Any, Callable[[list[Any]], CopyCells]]] = {
    str: (list[str | None], text_cells),
    int: (list[Bigint | None], bigint_cells),
    bool: (list[bool | None], flag_cells),
}
_MINUS_ZERO = re.compile(r"-0\.0+\n")


def as_cells(values: list[Any], fractions: str = "numeric") -> CopyCells | None:
    """None unless they are all of one kind, nulls and UNSET aside. A float comes back as a Decimal."""
    if isinstance(values, CopyCells):
        return values
    if (first := next((it for it in values if it is not None and it is not UNSET), None)) is None:
        return flag_cells(values, "")
    with suppress(ValueError):
        if cells := _alike(values, type(first), fractions):
            return cells
    if UNSET not in values or not (cells := as_cells([it for it in values if it is not UNSET], fractions)):
        return None
    take = iter(cells).__next__
    return cells.like([ABSENT if value is UNSET else take() for value in values])


def _alike(values: list[Any], first: type, fractions: str) -> CopyCells | None:
    if first in _ALIKE:
        wanted, cells = _ALIKE[first]
        with suppress(ValueError):
            return cells(msgspec.convert(values, wanted))  # It checks them far sooner than Python could.
    found = types_in(values) - {NoneType}
    return _numbers(values, fractions, has_decimals=Decimal in found) if found <= {int, float, Decimal} else None


def _numbers(values: list[Any], type_name: str, *, has_decimals: bool) -> CopyCells | None:
    lines, nulls = encoder.encode_lines(values).decode(), values.count(None)
    # JSON writes a float's NaN as null, and a Decimal with no point would come back as an int.
    is_changed = lines.count("n") != nulls or (has_decimals and lines.count(".") + nulls != len(values))
    if is_changed or "e" in lines or "E" in lines or _MINUS_ZERO.search(lines):
        return None
    return number_cells(lines, type_name)
