"""Lines of COPY's text as JSON, with no dict for each row. The bytes are those that the dicts would give."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import overload

from .columns import TextRows
from .copy_text import CopyCells
from .rows import Row, encoder

_USUAL_BYTES = bytes(range(32, 256)) + b"\t\n"


class JsonRows(Sequence[Row]):
    """Rows with their JSON, which are quick to cut into parts. Dicts are made for them all once any is asked for."""

    def __init__(self, objects: list[bytes], dicts: Callable[[], list[Row]], indexes: range) -> None:
        self._objects, self._dicts, self._indexes = objects, dicts, indexes

    @property
    def array(self) -> bytes:
        return b"[%b]" % b",".join(self._objects)

    def __len__(self) -> int:
        return len(self._objects)

    def __iter__(self) -> Iterator[Row]:
        return map(self._dicts().__getitem__, self._indexes)

    @overload
    def __getitem__(self, at: int) -> Row: ...
    @overload
    def __getitem__(self, at: slice) -> "JsonRows": ...
    def __getitem__(self, at: int | slice) -> "Row | JsonRows":
        if isinstance(at, int):
            return self._dicts()[self._indexes[at]]
        return JsonRows(self._objects[at], self._dicts, self._indexes[at])


def with_json(rows: Sequence[Row]) -> Sequence[Row]:
    """The rows with their JSON if they are lines that allow it, and otherwise as dicts."""
    if isinstance(rows, TextRows) and (lines := lines_as_json(rows)):
        return JsonRows(lines.split(b"\n")[:-1], cache(lambda: list(rows)), range(len(rows)))
    return rows if isinstance(rows, list) else list(rows)


def lines_as_json(rows: TextRows) -> bytes | None:
    """JSON Lines, or None where the text is not Postgres' own, has a rare control character or cannot be encoded.

    COPY escapes all other text as JSON does, but for the quotation mark. So cells of text are never decoded.
    """
    text, width = rows.text, len(rows.forms)
    if text.translate(None, _USUAL_BYTES) or b"\\v" in text or set(map(type, rows.forms.values())) != {CopyCells}:
        return None
    cells, members = text.replace(b'"', b'\\"').replace(b"\n", b"\t").split(b"\t")[:-1], []
    for index, (field, form) in enumerate(rows.forms.items() if cells else ()):
        try:
            members.append(encoder.encode(field).replace(b"%", b"%%") + (b':"%b"' if form.is_verbatim else b":%b"))
            if not form.is_verbatim and (values := _as_json(form, b"\n".join(cells[index::width]))):
                cells[index::width] = values
        except ValueError:
            return None
    lines = b"{%b}\n" % b",".join(members) * len(rows) % tuple(cells)
    return lines.replace(b'"\\N"', b"null").replace(b":\\N", b":null")  # Any other backslash before an N is doubled.


def _as_json(form: CopyCells, column: bytes) -> list[bytes] | None:
    """The JSON of each cell, or None where they are numbers that need no change."""
    if form.are_plain_numbers(column + b"\n"):
        return None
    cells = form.like(column.replace(b'\\"', b'"').decode().split("\n"))
    return encoder.encode_lines(cells.decoded()).split(b"\n")[:-1]
