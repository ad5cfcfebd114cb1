"""Columns in the text format of Postgres' COPY, and the same values as `row_to_json` would give them."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from msgspec import UNSET

from ...records.columns import TextRows, Undecoded
from ...records.errors import PermanentError
from ...records.rows import parse_input, parse_json

NULL = "\\N"
ABSENT = "\0"  # The cell of a row that lacks the field. COPY has no such thing, and no text in it can hold NUL.
BLANKS = {NULL: None, ABSENT: UNSET}
ESCAPES = (("\\", "\\\\"), ("\t", "\\t"), ("\n", "\\n"), ("\r", "\\r"))
TRUE_WORDS, FALSE_WORDS = ("t", "true", "True", "TRUE"), ("f", "false", "False", "FALSE")
_TRUTHS = frozenset(TRUE_WORDS)
_ANY_CELL = r"[^\t]*+"
_ESCAPED = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_ESCAPE = re.compile(r"\\(.)")
_WHOLE_HOURS = re.compile(r"([+-]\d\d)(?=$| BC)")
_KINDS = {
    **dict.fromkeys(("smallint", "integer", "bigint"), "bigint"),
    **dict.fromkeys(("numeric", "real", "double precision"), "numeric"),
    **dict.fromkeys(("json", "jsonb"), "jsonb"),
    "boolean": "boolean",
}


class Unstorable(ValueError):
    """Text with NUL in it."""


class CopyCells(Undecoded):
    """Of one of Postgres' scalar types, with the ISO style of dates."""

    type: str  # As `format_type` writes it. Empty for a field that has held only nulls.

    @classmethod
    def of(cls, cells: list[str], type_name: str) -> "CopyCells":
        column = cls(cells)
        column.type = type_name
        return column

    @property
    def family(self) -> str:
        return re.split(r"\(| with", self.type)[0]

    @property
    def kind(self) -> str | None:
        """The kind of column that holds any value of the type."""
        return _KINDS.get(self.family, "text") if self.type else None

    @property
    def is_verbatim(self) -> bool:
        """Whether each value is its own text."""
        return self.family not in _DECODERS

    def present(self) -> list[str]:
        joined = "".join(self)
        may_have_blanks = ABSENT in joined or ("\\" in joined and NULL in joined)
        present = [cell for cell in self if cell not in BLANKS] if may_have_blanks else self
        return present if len(present) < len(self) else self

    def decoded(self) -> list[Any]:
        present = self.present()
        values = self._values(present)
        if present is self:
            return values
        take = iter(values).__next__
        return [BLANKS[cell] if cell in BLANKS else take() for cell in self]

    def _values(self, cells: list[str]) -> list[Any]:
        return _DECODERS.get(self.family, _texts)(cells)


class RawJson(CopyCells):
    """Spaced and spelt as its document had it, which the same values in a dict would not be."""


def any_lacks_a_field(rows: TextRows) -> bool:
    return ABSENT.encode() in rows.text


def all_match(rows: TextRows, patterns: Mapping[str, str]) -> bool:
    """Whether each of those fields' cells is blank or fits its pattern, which must not match a tab or a line end.

    One pass over all the text takes less time than cutting out a single column.
    """
    cells = {field: rf"(?:{patterns[field]}|\\N|\0)" for field in rows.fields if field in patterns}
    if cells.keys() <= rows.at_hand.keys():
        return all(_all_are(f"{cells[field]}\n", "\n".join([*rows.at_hand[field], ""]).encode()) for field in cells)
    line = [cells.get(field, _ANY_CELL) for field in rows.fields]
    rest = r"\t[^\n]*+" if line[-1] is _ANY_CELL else ""
    while line[-1] is _ANY_CELL:
        line.pop()
    return _all_are("\t".join(line) + rest + "\n", rows.text)


def _all_are(line: str, text: bytes) -> bool:
    return re.fullmatch(f"(?:{line})*+".encode(), text) is not None


def parse_from_postgres(document: str) -> Any:
    """Its JSON is always sound, but its limits are wider than Python's."""
    try:
        return parse_input(document)
    except (ValueError, RecursionError):
        raise PermanentError(
            "limit_exceeded",
            "A JSON value in the source is nested too deeply, or holds too large a number, to be read. "
            "Use a `query` that casts its column to text.",
        ) from None


def escaped(texts: list[str]) -> list[str]:
    """The very list, where nothing needs it. Raises ValueError for NUL or half a surrogate pair."""
    joined = "".join(texts)
    if "\0" in joined:
        raise Unstorable
    if not joined.isascii():
        joined.encode()
    if not (needed := [(character, escape) for character, escape in ESCAPES if character in joined]):
        return texts
    joined = "\0".join(texts)
    for character, escape in needed:
        joined = joined.replace(character, escape)
    return joined.split("\0")


def unescaped(cell: str) -> str:
    return _ESCAPE.sub(lambda match: _ESCAPED.get(match[1], match[1]), cell) if "\\" in cell else cell


def _texts(cells: list[str]) -> list[str]:
    return list(map(unescaped, cells) if "\\" in "".join(cells) else cells)


def _json_values(cells: list[str]) -> list[Any]:
    values: list[Any] = parse_from_postgres(f"[{unescaped(','.join(cells))}]")
    return values


def _number(cell: str) -> int | Decimal | str:
    """JSON has no NaN or Infinity, so those are text."""
    return cell if cell[-1] in "Ny" else int(cell) if len(cell) < 4000 and cell.lstrip("-").isdigit() else Decimal(cell)


def _timestamp(cell: str) -> str:
    return _WHOLE_HOURS.sub(r"\1:00", cell.replace(" ", "T", 1))


def _each(decode: Callable[[str], Any], cells: list[str]) -> list[Any]:
    return list(map(decode, cells))


_DECODERS: dict[str, Callable[[list[str]], list[Any]]] = {
    **dict.fromkeys(("smallint", "integer", "bigint"), lambda cells: parse_json(f"[{','.join(cells)}]")),
    **dict.fromkeys(("json", "jsonb"), _json_values),
    **dict.fromkeys(("numeric", "real", "double precision"), partial(_each, _number)),
    "boolean": partial(_each, _TRUTHS.__contains__),
    "timestamp": partial(_each, _timestamp),
}
