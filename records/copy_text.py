"""Columns in the text format of Postgres' COPY. They decode to the same values as `row_to_json` would give."""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from itertools import repeat
from typing import Annotated, Any, Self

from msgspec import UNSET, Meta

from .column_types import TEXT, type_named
from .errors import PermanentError
from .misfits import BadValue
from .rows import encoder, parse_input, parse_json

NULL = "\\N"
ABSENT = "\0"  # The cell of a row that lacks the field. COPY has no such thing, and no text in it can hold NUL.
BLANKS = {NULL: None, ABSENT: UNSET}
_BLANK_CELLS = {blank: cell for cell, blank in BLANKS.items()}
_FLAGS = {True: "t", False: "f"} | _BLANK_CELLS
ESCAPES = (("\\", "\\\\"), ("\t", "\\t"), ("\n", "\\n"), ("\r", "\\r"))
TRUE_WORDS, FALSE_WORDS = ("t", "true", "True", "TRUE"), ("f", "false", "False", "FALSE")
_TRUTHS = frozenset(TRUE_WORDS)
_SPELT_TRUTHS = {word.encode(): b"true" for word in TRUE_WORDS} | {NULL.encode(): NULL.encode()}
_ESCAPED = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_AFTER_WHOLE_HOURS = re.compile(r"(?<=[+-]\d\d)(?= BC)")
_ENDS_IN_WHOLE_HOURS = re.compile(r"\n(?<=[+-]\d\d\n)")
# Numbers that are written the same way once they are decoded. A Decimal of many leading zeros takes an exponent.
_PLAIN_NUMBERS = re.compile(rb"(?:(?:-?[1-9]\d{0,99}+(?:\.\d++)?|-?0\.(?!0{6})\d++|0|\\N)\n)*+")
WHOLE_TYPES = ("smallint", "integer", "bigint")
BIGINTS = range(-(2**63), 2**63)
Bigint = Annotated[int, Meta(ge=BIGINTS[0], le=BIGINTS[-1])]
_NUMBERS = (*WHOLE_TYPES, "numeric", "real", "double precision")
_LOST_IN_DECODING = {"jsonb": "null", "real": "-0", "double precision": "-0"}


class Unstorable(BadValue):
    """Text with NUL in it."""

    def __init__(self) -> None:
        super().__init__("invalid_text", "it has NUL")


class CopyCells(list[Any]):
    """One column's cells, of one of Postgres' scalar types, with the ISO style of dates.

    Its attributes are hashed into each row's contents, so adding or renaming one changes hashes that are stored.
    """

    type: str  # As `format_type` writes it. Empty for a field that has held only nulls.

    @classmethod
    def of(cls, cells: list[str], type_name: str) -> "CopyCells":
        column = cls(cells)
        column.type = type_name
        return column

    def like(self, cells: list[Any]) -> Self:
        """Other cells, of the same type."""
        alike = type(self)(cells)
        vars(alike).update(vars(self))
        return alike

    @property
    def family(self) -> str:
        return _family(self.type)

    @property
    def kind(self) -> str | None:
        """The kind of column that holds any value of the type."""
        return (type_named(self.family) or TEXT).kind if self.type else None

    @property
    def is_verbatim(self) -> bool:
        """Whether each value is its own text."""
        return self.family not in _DECODERS

    @property
    def spells_text(self) -> bool:
        """Whether each value is text, which JSON and CSV may put in quotes."""
        return self.is_verbatim or self.family == "timestamp"

    def present(self) -> list[str]:
        joined = "".join(self)
        may_have_blanks = ABSENT in joined or ("\\" in joined and NULL in joined)
        present = [cell for cell in self if cell not in BLANKS] if may_have_blanks else self
        return present if len(present) < len(self) else self

    def literals(self) -> dict[int, str]:
        """By index, the text of each cell that its decoded value would not give back."""
        if self.family == "json":
            return {index: unescaped(cell) for index, cell in enumerate(self) if cell not in BLANKS}
        lost = _LOST_IN_DECODING.get(self.family)
        return {index: cell for index, cell in enumerate(self) if cell == lost} if lost and lost in self else {}

    def plain_numbers(self, null: str) -> list[bytes] | None:
        """The cells, if each is a number that CSV and JSON would spell as it stands, or is null."""
        lines = "\n".join([*self, ""]).encode() if self.family in _NUMBERS else b""
        return lines.replace(NULL.encode(), null.encode()).split(b"\n")[:-1] if self._are_plain_numbers(lines) else None

    def _are_plain_numbers(self, lines: bytes) -> bool:
        return self.family in _NUMBERS and bool(_PLAIN_NUMBERS.fullmatch(lines))

    def spelt(self, cells: list[bytes]) -> list[bytes] | None:
        """Other cells of this type as CSV and JSON spell their values, less any quotes, if that needs no decoding.

        Text keeps COPY's escapes, and a null stays as it is. The list is the same one where nothing changes.
        """
        if self.is_verbatim or self.family in WHOLE_TYPES:
            return cells
        if self.family == "boolean":
            return list(map(_SPELT_TRUTHS.get, cells, repeat(b"false")))
        lines = b"\n".join([*cells, b""])
        if self.family == "timestamp":
            return _iso_lines(lines.decode()).encode().split(b"\n")[:-1]
        return cells if self._are_plain_numbers(lines) else None

    def decoded(self) -> list[Any]:
        if self.is_verbatim and ABSENT not in (joined := "".join(self)):
            backslashes = joined.count("\\") if "\\" in joined else 0
            if not backslashes or backslashes == self.count(NULL):
                return [None if cell == NULL else cell for cell in self] if backslashes else list(self)
        present = self.present()
        values = self._values(present)
        if present is self:
            return values
        take = iter(values).__next__
        return [BLANKS[cell] if cell in BLANKS else take() for cell in self]

    def _values(self, cells: list[str]) -> list[Any]:
        return _DECODERS.get(self.family, _texts)(cells)


class RawJson(CopyCells):
    """JSON with the spacing and number formats of its document, which decoded values would not keep."""


def parse_from_postgres(document: str) -> Any:
    """Parses JSON that Postgres wrote. It is always valid, but may pass Python's limits."""
    try:
        return parse_input(document)
    except (ValueError, RecursionError):
        raise PermanentError(
            "limit_exceeded",
            "A JSON value in the source is nested too deeply, or holds too large a number, to be read. "
            "Use a `query` that casts its column to text.",
        ) from None


def escaped(texts: list[str]) -> list[str]:
    """Texts as cells: the same list, where none needs escaping. Raises ValueError for NUL or half a surrogate pair."""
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


def text_cells(values: list[Any]) -> CopyCells:
    """A column of texts, among which there may be nulls and UNSET. Raises as `escaped` does."""
    try:
        return CopyCells.of(escaped(values), "text")
    except TypeError:
        present = list(filter(None, values))
    if (cells := escaped(present)) is present:
        return CopyCells.of([value or _BLANK_CELLS.get(value, "") for value in values], "text")
    take = iter(cells).__next__
    return CopyCells.of([take() if value else _BLANK_CELLS.get(value, "") for value in values], "text")


def flag_cells(values: list[Any], type_name: str = "boolean") -> CopyCells:
    """A column of booleans, nulls and UNSET."""
    return CopyCells.of(list(map(_FLAGS.__getitem__, values)), type_name)


def bigint_cells(values: list[Any]) -> CopyCells:
    return number_cells(encoder.encode_lines(values).decode(), "bigint")


def number_cells(lines: str, type_name: str) -> CopyCells:
    """A column of JSON's numbers and nulls, given one a line."""
    return CopyCells.of((lines.replace("null", NULL) if "n" in lines else lines)[:-1].split("\n"), type_name)


def unescaped(cell: str) -> str:
    if "\\" not in cell:
        return cell
    if "\\\\" in cell:
        return "\\".join(map(unescaped, cell.split("\\\\")))
    for letter, character in _ESCAPED.items():
        cell = cell.replace(f"\\{letter}", character)
    return cell.replace("\\", "")


@lru_cache(maxsize=256)
def _family(type_name: str) -> str:
    return re.split(r"\(| with", type_name)[0]


def _texts(cells: list[str]) -> list[str]:
    return unescaped(joined).split("\0") if "\\" in (joined := "\0".join(cells)) else list(cells)


def _json_values(cells: list[str]) -> list[Any]:
    values: list[Any] = parse_from_postgres(f"[{unescaped(','.join(cells))}]")
    return values


def _number(cell: str) -> int | Decimal | str:
    """A numeric cell's value. NaN and Infinity stay text, since JSON lacks them."""
    return cell if cell[-1] in "Ny" else int(cell) if len(cell) < 4000 and cell.lstrip("-").isdigit() else Decimal(cell)


def _timestamps(cells: list[str]) -> list[str]:
    return _iso_lines("\n".join([*cells, ""])).split("\n")[:-1]


def _iso_lines(lines: str) -> str:
    lines = lines.replace(" ", "T")
    if "B" in lines:
        lines = _AFTER_WHOLE_HOURS.sub(":00", lines.replace("TBC", " BC"))
    if lines.count("+00\n") == lines.count("\n"):  # As from any table, and far quicker than the pattern.
        return lines.replace("\n", ":00\n")
    return _ENDS_IN_WHOLE_HOURS.sub(":00\n", lines)


_DECODERS: dict[str, Callable[[list[str]], list[Any]]] = {
    **dict.fromkeys(WHOLE_TYPES, lambda cells: parse_json(f"[{','.join(cells)}]")),
    **dict.fromkeys(("json", "jsonb"), _json_values),
    **dict.fromkeys(("numeric", "real", "double precision"), lambda cells: list(map(_number, cells))),
    "boolean": lambda cells: list(map(_TRUTHS.__contains__, cells)),
    "timestamp": _timestamps,
}
