"""Decoding JSON objects straight into COPY's text, with their nested values left as they came."""

import re
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from functools import lru_cache, partial, reduce
from itertools import chain
from operator import iadd
from types import NoneType
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, Raw

from ...records.columns import Columns, in_lines, into_columns
from ...records.copy_text import (
    ABSENT,
    BIGINTS,
    NULL,
    Bigint,
    CopyCells,
    RawJson,
    bigint_cells,
    flag_cells,
    number_cells,
    text_cells,
)
from ...records.limits import MAX_DEPTH
from ...records.rows import Row, encoder

_PLAIN_NUMBERS = re.compile(r"(?:(?:(?!-0(?:\.0+)?\n)[-\d.]{1,40}+|null|\0)\n)++", re.ASCII)
_ALL_ZEROS = bytes.maketrans(b"123456789E", b"000000000e")
_HUGE_EXPONENT = b"e" + b"0" * 18
_SAFE_DEPTH = MAX_DEPTH - 50  # The rest is for what surrounds the value.
_MAX_FIELDS = 300
_MIN_ROWS = 50  # Fewer are not worth learning from.
_SPARSE = 0.15  # Shares of the cells that are filled.
_SPARSEST = 0.03  # Past this, most of the time and memory would go on fields that are not there.
_NO_JSON = Raw(ABSENT.encode())


class _Reading(NamedTuple):
    """How a field is decoded, what stands for it in a row that lacks it, and how its column is made."""

    type: Any
    absent: Any
    column: Callable[[list[Any]], list[Any]]


class ColumnsDecoder:
    """Decodes documents whose fields and types it has learned from earlier rows.

    Each document is one row or, with `in_a_list`, a list of them. The `watched` columns are kept ready to read.
    """

    def __init__(self, *, in_a_list: bool, watched: Collection[str] = ()) -> None:
        self._in_a_list = in_a_list
        self._watched = watched
        # Threads share these, so each is replaced whole.
        self._types: dict[str, set[type]] = {}
        self._shape: _Dense | _Sparse | None = None

    def decode(self, documents: Sequence[bytes | Raw]) -> Columns | None:
        """The documents' rows. None if any is not valid JSON, or has a field or type that was not learned."""
        if (shape := self._shape) is None:
            return None
        try:
            found = map(shape.decoder.decode, documents)
            records = list(chain.from_iterable(found) if self._in_a_list else found)
            return in_lines(shape.columns(records), len(records), self._watched) if records else None
        except (ValueError, KeyError, ArithmeticError, RecursionError):
            return None

    def learn(self, rows: list[Row]) -> bool:
        """Notes the fields and types of these rows. Returns whether any of them was new."""
        if len(rows) < _MIN_ROWS:
            return False
        types = {name: set(seen) for name, seen in self._types.items()}
        for name, value in chain.from_iterable(map(dict.items, rows)):
            is_huge = type(value) is int and value not in BIGINTS
            types.setdefault(name, set()).add(Decimal if is_huge else type(value))
        filled = sum(map(len, rows)) / (len(rows) * len(types) or 1)
        if types == self._types or len(types) > _MAX_FIELDS or filled < _SPARSEST:
            return False
        fields = {name: _reading_of(seen - {NoneType}) for name, seen in types.items()}
        try:
            shape = (_Sparse if filled < _SPARSE else _Dense)(fields, self._in_a_list)
        except ValueError:  # A name that would need escaping.
            return False
        self._types, self._shape = types, shape
        return True


class _Dense:
    """Decodes each row as a record of all the fields."""

    def __init__(self, fields: dict[str, _Reading], in_a_list: bool) -> None:
        self._fields = fields
        members = [(f"field_{index}", reading.type, reading.absent) for index, reading in enumerate(fields.values())]
        names = {member[0]: name for member, name in zip(members, fields, strict=True)}
        record = msgspec.defstruct("Record", members, rename=names, forbid_unknown_fields=True, gc=False)
        self.decoder = _decoder(record, in_a_list)

    def columns(self, records: list[Any]) -> dict[str, list[Any]]:
        values: list[Any] = reduce(iadd, map(msgspec.structs.astuple, records), [])
        given = into_columns(values, list(self._fields))
        return {name: reading.column(given[name]) for name, reading in self._fields.items()}


class _Sparse:
    """Spends next to nothing on a field that a row lacks, and more than `_Dense` on one that it has."""

    def __init__(self, fields: dict[str, _Reading], in_a_list: bool) -> None:
        self._fields = fields
        self.decoder = _decoder(dict[str, Raw], in_a_list)

    def columns(self, records: list[dict[str, Raw]]) -> dict[str, list[Any]]:
        given: dict[str, dict[int, Raw]] = {name: {} for name in self._fields}
        for index, record in enumerate(records):
            for name, value in record.items():
                given[name][index] = value
        return {name: _spread(given[name], reading, len(records)) for name, reading in self._fields.items()}


def _spread(given: dict[int, Raw], reading: _Reading, count: int) -> list[Any]:
    """A column that has these values at their indexes, and no other."""
    values = _decoder(reading.type, True).decode(b"[%b]" % b",".join(given.values()))
    cells = reading.column([*values, reading.absent])
    present = cells[:-1]
    cells[:] = cells[-1:] * count
    for index, cell in zip(given, present, strict=True):
        cells[index] = cell
    return cells


@lru_cache(maxsize=16)
def _decoder(item: Any, in_a_list: bool) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(list[item] if in_a_list else item, float_hook=Decimal)


def _reading_of(types: set[type]) -> _Reading:
    if not types:
        return _Reading(None, UNSET, partial(flag_cells, type_name=""))
    if types == {bool}:
        return _Reading(bool | None, UNSET, flag_cells)
    if types == {str}:
        return _Reading(str | None, UNSET, text_cells)
    if types == {int}:
        return _Reading(Bigint | None, _NO_JSON, bigint_cells)
    if types <= {int, Decimal}:
        return _Reading(Raw, _NO_JSON, _numbers)
    return _Reading(Raw, _NO_JSON, _nested) if types & {dict, list} else _Reading(Any, UNSET, _scalars)


def _numbers(values: list[Raw]) -> list[Any]:
    lines = encoder.encode_lines(values).decode()
    return number_cells(lines, "numeric") if _PLAIN_NUMBERS.fullmatch(lines) else _nested(values).decoded()


def _nested(values: list[Raw]) -> CopyCells:
    # Sound JSON holds no control character, but for tabs and line breaks between its values.
    data = b"\1".join(values)
    text = data.decode()  # Skipped text has not been checked.
    for character, replacement in (("\\", "\\\\"), ("\t", " "), ("\n", " "), ("\r", " ")):
        if character in text:
            text = text.replace(character, replacement)
    cells = text.split("\1")
    if _HUGE_EXPONENT in data.translate(_ALL_ZEROS, b"+-") or _may_be_too_deep(cells):
        raise ValueError  # Sound JSON, which plain decoding may still refuse.
    return RawJson.of([NULL if cell == "null" else cell for cell in cells] if "null" in cells else cells, "jsonb")


def _may_be_too_deep(cells: list[str]) -> bool:
    long = (cell for cell in cells if len(cell) > 2 * _SAFE_DEPTH) if max(map(len, cells)) > 2 * _SAFE_DEPTH else ()
    return any(cell.count("[") + cell.count("{") > _SAFE_DEPTH for cell in long)


def _scalars(values: list[Any]) -> list[Any]:
    if not {dict, list}.isdisjoint(map(type, values)):
        raise ValueError  # Their depth is unknown.
    return values
