"""Converting the text of typed columns into numbers, booleans, JSON and unambiguous dates."""

import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from types import NoneType
from typing import Any, Literal

import msgspec

from ....records.column_types import type_named
from ....records.columns import TextRows, decoded, types_in
from ....records.copy_text import FALSE_WORDS, NULL, TRUE_WORDS, CopyCells
from ....records.poison import Unreadable
from ....records.rows import parse_input
from ....records.values import TRUTHS
from ....records.values import plain_pattern as exact_pattern
from . import locales
from .locales import AmbiguousValue, Hints

Kind = Literal["text", "array", "whole", "number", "date", "boolean", "json", "other"]
PlainRows = Callable[[bytes, int], TextRows | None]  # Given lines of COPY's text, and their number.

CELLS_A_BLOCK = 100_000
BYTES_A_CELL = 16  # An empty cell takes memory too.
NULL_WORDS = ("\\N", "NULL", "NA", "N/A")  # Null by default, in the columns that could not hold them.
QUOTED = "\ud801"  # Follows a cell that would be null but for its quotes. No decoded text can hold it.
_NO_WORDS = ("whole", "numeric", "float", "money", "boolean", "date", "time", "timetz", "timestamp", "timestamptz")
JSON_KINDS = ("whole", "number", "date")  # Those whose text is converted in JSON.
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,5})?", re.ASCII)
_ISO_DATE = locales.ISO_DATE.format(cell_ends=r"\t\n")
_KINDS: dict[str, Kind] = {
    "array": "array",
    "boolean": "boolean",
    "jsonb": "json",
    "text": "text",
    "whole": "whole",
    **dict.fromkeys(("numeric", "float", "money"), "number"),
    **dict.fromkeys(("date", "timestamp", "timestamptz"), "date"),
}
_PLAIN_TYPES: dict[Kind, str] = {"whole": "bigint", "number": "numeric", "boolean": "boolean"}


def kind_of(type_name: str) -> Kind:
    found = type_named(type_name)
    return _KINDS.get(found.family, "other") if found else "other"


def holds_no_words(type_name: str) -> bool:
    """Whether it is a type of numbers, dates, times or booleans."""
    found = type_named(type_name)
    return bool(found and found.family in _NO_WORDS)


class Typing(msgspec.Struct, kw_only=True, omit_defaults=True):
    """How one file's typed columns are read."""

    kinds: dict[str, Kind]
    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None
    hints: Hints | None = msgspec.field(default=None, name="evidence")  # None until the file has been searched.
    null_values: tuple[str, ...] = ()
    null_in: tuple[str, ...] | None = None  # The columns in which those are null. None means all.

    def nulls_of(self, name: str) -> tuple[str, ...]:
        return self.null_values if self.null_in is None or name in self.null_in else ()

    def with_nulls(self, name: str, cells: Sequence[Any]) -> tuple[Sequence[Any], int]:
        """A column with null for each of its `null_values`, and how many those were."""
        words = self.nulls_of(name)
        count = sum(map(cells.count, words))
        return [None if cell in words else cell for cell in cells] if count else cells, count

    @property
    def decimal_separator(self) -> str | None:
        """The decimal separator, where the settings decide it."""
        return self.decimal or {".": ",", ",": "."}.get(self.thousands or "")

    @property
    def takes_iso_dates(self) -> bool:
        return not (self.date_format or "").startswith("%Y")


class Converter:
    """Converts one file's columns. `search` reads the whole file for hints, once at most, when a value needs them."""

    def __init__(self, typing: Typing, search: Callable[[], Hints]) -> None:
        self.typing = typing
        self._search = search
        self._decimal = typing.decimal_separator

    def column(self, name: str, cells: Sequence[Any]) -> list[Any]:
        """Convert a column's cells, or raise AmbiguousValue. A wrong value stays, for the destination to refuse.

        Invalid JSON becomes an Unreadable instead, since a JSON column would accept it as a string.
        """
        kind = self.typing.kinds.get(name, "text")
        cells = cells if isinstance(cells, list) else list(cells)
        if kind == "text":
            return cells
        types = types_in(cells)
        is_text = types <= {str, NoneType}  # A workbook's cells may be numbers or dates already.
        texts = cells if types == {str} else [cell for cell in cells if cell.__class__ is str]
        if kind == "date" and self.typing.takes_iso_dates and locales.all_iso(texts):
            return cells
        plain = self._plain_numbers(texts, is_whole=kind == "whole") if kind in ("whole", "number") else None
        if plain is not None and texts is cells:
            return plain
        if isinstance(plain, CopyCells) and is_text:
            take = iter(plain).__next__
            return plain.like([NULL if cell is None else take() for cell in cells])
        if plain is None:
            converted = {text: self._value(name, kind, text.strip()) for text in dict.fromkeys(texts)}
        else:
            converted = dict(zip(texts, decoded(plain), strict=True))
        if is_text:
            return list(map(converted.get, cells))
        return [converted[cell] if cell.__class__ is str else cell for cell in cells]

    def json_column(self, name: str, values: list[Any]) -> list[Any]:
        """Convert the text among a JSON field's values, as `column` would. Returns `values` itself if none changes.

        Text that a destination reads as the same value stays as it is, so that its row keeps its hash.
        """
        changed = dict.fromkeys(self.typing.nulls_of(name))
        if self.typing.kinds.get(name) in JSON_KINDS:
            texts = list(dict.fromkeys(value for value in values if value.__class__ is str and value not in changed))
            for text, new in zip(texts, decoded(self.column(name, texts)) if texts else (), strict=True):
                if new != (plain := text.strip()) and not (_PLAIN_NUMBER.fullmatch(plain) and Decimal(plain) == new):
                    changed[text] = new
        if not (changed and any(value.__class__ is str and value in changed for value in values)):
            return values
        return [changed.get(value, value) if value.__class__ is str else value for value in values]

    def hints_in(self, columns: Mapping[str, Sequence[Any]], found: Hints) -> Hints:
        """Add the hints in these cells to those already `found`."""
        for name, cells in columns.items():
            kind, texts = self.typing.kinds.get(name), [cell for cell in cells if cell.__class__ is str]
            if kind in ("whole", "number"):
                # Plain numbers can show nothing but a decimal point.
                if Hints.DECIMAL_POINT not in found or locales.plain_numbers(texts, ".", is_trusted=True) is None:
                    found |= locales.hints_in_numbers(set(map(str.strip, texts)))
                    found |= locales.hints_in_text(texts)
            elif kind == "date" and not locales.all_iso(texts):
                found |= locales.hints_in_dates(set(map(str.strip, texts)))
            elif kind is None:
                found |= locales.hints_in_text(texts)
        return found

    def for_rereading(self) -> Typing:
        """The typing to store with a dead letter. Hints are found now, since the file may be gone by its correction."""
        kinds = set(self.typing.kinds.values())
        if ("date" in kinds and not self.typing.date_format) or (kinds & {"whole", "number"} and not self._decimal):
            self._hints()
        return self.typing

    def _hints(self) -> Hints:
        if self.typing.hints is None:
            self.typing.hints = self._search()
        return self.typing.hints

    def _plain_numbers(self, texts: list[str], *, is_whole: bool) -> list[Any] | None:
        trusted, known = self._decimal, self.typing.hints
        if not trusted and known is not None:
            trusted = "." if locales.points_are_decimal(known, is_whole=is_whole) else locales.shown_separator(known)
        found = (locales.plain_numbers(texts, each, is_trusted=each == trusted) for each in self._decimal or ".,")
        return next(filter(None, found), None)

    def _value(self, name: str, kind: Kind, text: str) -> Any:
        if not text:
            return None
        match kind:
            case "whole" | "number":
                return self._number(text, is_whole=kind == "whole")
            case "date":
                return self._date(text)
            case "boolean":
                return TRUTHS.get(text.lower(), text)
            case "json":
                return _json(text, Unreadable("malformed", f"The cell of the JSON column {name!r} is not valid JSON."))
            case "array" if text.startswith("["):
                return _json(text, text)
        return text

    def _number(self, text: str, *, is_whole: bool) -> Any:
        found = locales.number_readings(text, self.typing.thousands)
        if self._decimal:
            return found.get(self._decimal, text)
        if len(set(found.values())) > 1:
            return found[locales.decimal_separator(text, self._hints(), is_whole=is_whole)]
        return next(iter(found.values()), text)

    def _date(self, text: str) -> str:
        if self.typing.date_format:
            return locales.by_format(text, self.typing.date_format)
        found = locales.date_readings(text)
        if len(set(found.values())) > 1:
            return found[locales.order_of(text, self._hints())]
        if not found:
            locales.check_year(text)
        return next(iter(found.values()), text)


def _json(text: str, otherwise: Any) -> Any:
    try:
        return parse_input(text)
    except (ValueError, RecursionError):
        return otherwise


def converted_row(typing: Typing, names: Sequence[str], cells: Sequence[Any]) -> dict[str, Any]:
    """Convert the cells of a corrected dead letter, which has no file to search. Raises Unreadable."""
    converter, row = Converter(typing, lambda: Hints.NONE), {}
    for name, cell in zip(names, cells, strict=True):
        try:
            [row[name]] = decoded(converter.column(name, unmarked(typing.with_nulls(name, [cell])[0])))
        except AmbiguousValue:
            raise _two_readings(name) from None
        if isinstance(row[name], Unreadable):
            raise row[name]
    return row


def converted_object(typing: Typing, row: dict[str, Any]) -> dict[str, Any]:
    """Like `converted_row`, for a JSON object."""
    converter = Converter(typing, lambda: Hints.NONE)
    for name, value in row.items():
        try:
            [row[name]] = converter.json_column(name, [value])
        except AmbiguousValue:
            raise _two_readings(name) from None
    return row


def _two_readings(name: str) -> Unreadable:
    return Unreadable(
        "malformed",
        f"The value of the column {name!r} can be read two ways. Write a date as 2026-04-03, and a number "
        "with no thousands separator and other than three decimal places.",
    )


def unmarked(cells: Sequence[Any]) -> list[Any]:
    return [cell.removesuffix(QUOTED) if cell.__class__ is str else cell for cell in cells]


def plain_rows(typing: Typing, names: Sequence[str], types: Mapping[str, str]) -> PlainRows:
    """Make a function that keeps lines whole, as TextRows, if converting would change none of their cells.

    The same pass tries what a table of these `types` will ask of dates and fractions, which then need no other.
    """
    kinds = {name: typing.kinds.get(name, "text") for name in names}
    forms = {name: CopyCells.of([], _PLAIN_TYPES.get(kind, "text")) for name, kind in kinds.items()}
    patterns = {name: plain_pattern(typing, name) for name, kind in kinds.items() if kind != "text"}
    if typing.null_values and typing.null_in is None:
        return lambda lines, count: None
    typed = ((name, type_named(types.get(name, ""))) for name, kind in kinds.items() if kind in ("date", "number"))
    exact = {name: pattern for name, found in typed if found and (pattern := exact_pattern(found))}
    others = {name: it for name, it in patterns.items() if not (name in exact and it == _ISO_DATE)}

    def taken(lines: bytes, count: int) -> TextRows | None:
        rows = TextRows([lines], count, forms)
        return rows if rows.all_match(others, exact) or rows.all_match(patterns) else None

    return taken


def plain_pattern(typing: Typing, name: str) -> str:
    """What the cells of a typed column look like when converting would not change them."""
    match typing.kinds[name]:
        case "number" if typing.decimal_separator == ".":
            return locales.SHORTEST
        case "number" if typing.decimal_separator is None:
            return rf"(?!-?+\d++{locales.TWO_READINGS}){locales.SHORTEST}"
        case "whole" | "number":
            return locales.BIGINT
        case "boolean":
            return "|".join(TRUE_WORDS + FALSE_WORDS)
        case "date" if typing.takes_iso_dates:
            return _ISO_DATE
        case "other" if typing.nulls_of(name):
            return r"[0-9][!-\[\]-~]*+"  # A time, and no word for null.
        case "other":
            return r"[!-\[\]-~]++"  # Printable ASCII, with no space or backslash.
    return "(?!)"
