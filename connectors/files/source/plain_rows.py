"""Rows of a table whose typed cells need no converting, and so can stay whole lines of COPY's text."""

from collections.abc import Callable, Sequence

from ....records.columns import TextRows, Undecoded
from ...shared.copy_text import FALSE_WORDS, TRUE_WORDS, CopyCells, all_match
from . import numbers
from .columns import Kind, Typing

PlainRows = Callable[[bytes, int], TextRows | None]  # None unless the converter would change none of the lines.

_TYPES: dict[Kind, str] = {"whole": "bigint", "number": "numeric", "boolean": "boolean"}
_UNPADDED = r"[!-\[\]-~]++"


def plain_rows(typing: Typing, names: Sequence[str]) -> PlainRows:
    kinds = {name: typing.kinds.get(name, "text") for name in names}
    forms: dict[str, Undecoded] = {name: CopyCells.of([], _TYPES.get(kind, "text")) for name, kind in kinds.items()}
    patterns = {name: _pattern(typing, kind) for name, kind in kinds.items() if kind != "text"}

    def taken(lines: bytes, count: int) -> TextRows | None:
        rows = TextRows([lines], count, forms)
        return rows if lines and all_match(rows, patterns) else None

    return taken


def _pattern(typing: Typing, kind: Kind) -> str:
    match kind:
        case "number" if typing.decimal_mark == ".":
            return numbers.SHORTEST
        case "number" if typing.decimal_mark is None:
            return f"(?!{numbers.TWO_READINGS}){numbers.SHORTEST}"
        case "whole" | "number":
            return numbers.BIGINT
        case "boolean":
            return "|".join(TRUE_WORDS + FALSE_WORDS)
        case "date" if typing.takes_iso_dates:
            return r"\d{4}-[^\t\n]*+(?<! )"
        case "other":
            return _UNPADDED
    return "(?!)"
