"""Poison: input that cannot be read as a row. One classifier serves every source, and has no catch-all reason."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from .rows import Row, parse_input

# In the order in which they are checked.
PoisonReason = Literal["malformed", "unknown_format", "empty_envelope", "duplicate_column", "length_mismatch"]

ENVELOPE_FORMAT = "JSONCompactEachRow"
_ENVELOPE_FIELDS = ("format", "columns", "row")


class Unreadable(Exception):
    """Input is not a row. `description` is Rowcall's own, and quotes nothing from the input."""

    def __init__(self, reason: PoisonReason, description: str) -> None:
        super().__init__(description)
        self.reason: PoisonReason = reason
        self.description = description

    def at(self, position: dict[str, str | int], body: bytes, reading: bytes = b"") -> "Poison":
        return Poison(reason=self.reason, description=self.description, position=position, body=body, reading=reading)


class Poison(msgspec.Struct, frozen=True, kw_only=True):
    reason: PoisonReason
    description: str
    position: dict[str, str | int]  # For a person to find it by, such as its file and line.
    body: bytes  # As it came.
    reading: bytes = b""  # What its source needs to read a corrected body, such as a CSV file's header.
    rows_before: int | None = None  # At most this many of its batch's rows came before it. None if all may have.


def row_from_json(data: bytes) -> Row:
    return row_from_value(value_from_json(data))


def row_from_value(value: Any) -> Row:
    if not isinstance(value, dict):
        raise Unreadable("malformed", "It is valid JSON, but not an object.")
    return value


def row_from_envelope(data: bytes) -> Row:
    return _opened(row_from_json(data))


def row_from_either(data: bytes) -> Row:
    """Read a plain row or an envelope. Two of the three fields mean an envelope, so a damaged one is poison."""
    value = row_from_json(data)
    is_envelope = value.get("format") == ENVELOPE_FORMAT or len(value.keys() & _ENVELOPE_FIELDS) >= 2
    return _opened(value) if is_envelope else value


# By the `format` that a source's settings give for one JSON body.
ROW_PARSERS = {"auto": row_from_either, "envelopes": row_from_envelope, "json": row_from_json, "jsonl": row_from_json}


def _opened(envelope: Row) -> Row:
    name, columns, cells = map(envelope.get, _ENVELOPE_FIELDS)
    if not (isinstance(columns, list | None) and all(isinstance(column, str) for column in columns or ())):
        raise Unreadable("malformed", "Its `columns` is not a list of names.")
    if not isinstance(cells, list | None):
        raise Unreadable("malformed", "Its `row` is not a list.")
    if name != ENVELOPE_FORMAT:
        what = "It has no `format`" if name is None else "Its `format` is unknown"
        raise Unreadable("unknown_format", f"{what}; an envelope's is {ENVELOPE_FORMAT}.")
    return row_from_cells(columns or [], cells or [])


def row_from_cells(columns: Sequence[str], cells: Sequence[Any]) -> Row:
    if not columns or not cells:
        raise Unreadable("empty_envelope", "It has no row." if columns else "It has no columns.")
    if (repeat := repeated_column(columns)) is not None:
        raise Unreadable("duplicate_column", f"Column {repeat + 1} has the same name as an earlier one.")
    if len(cells) != len(columns):
        raise Unreadable("length_mismatch", f"It has {len(cells)} values for {len(columns)} columns.")
    return dict(zip(columns, cells, strict=True))


def repeated_column(columns: Sequence[str]) -> int | None:
    """The index of the first column whose name has come before."""
    seen: set[str] = set()
    for index, name in enumerate(columns):
        if name in seen:
            return index
        seen.add(name)
    return None


def value_from_json(data: bytes) -> Any:
    try:
        return parse_input(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Unreadable("malformed", "It is not UTF-8 text.") from None
    except RecursionError:
        raise Unreadable("malformed", "It is nested too deeply.") from None
    except ValueError:
        raise Unreadable("malformed", "It is not valid JSON.") from None
