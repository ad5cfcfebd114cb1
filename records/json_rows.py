"""Lines of COPY's text as JSON, with no dict for each row. The bytes are those that the dicts would give."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import overload

from .columns import TextRows
from .copy_text import NULL, CopyCells
from .rows import Row, encoder

_NULL = NULL.encode()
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
    text = rows.text
    if text.translate(None, _USUAL_BYTES) or b"\\v" in text or not rows.is_plain:
        return None
    try:
        names = [encoder.encode(field).replace(b"%", b"%%") for field in rows.forms]
        return b"".join([_as_lines(part, names, list(rows.forms.values())) for part in rows.in_parts()])
    except ValueError:
        return None


def _as_lines(text: bytes, names: list[bytes], forms: list[CopyCells]) -> bytes:
    cells, width, members = text.replace(b'"', b'\\"').replace(b"\n", b"\t").split(b"\t")[:-1], len(forms), []
    for index, (name, form) in enumerate(zip(names, forms, strict=True)):
        column = cells[index::width]
        spelt = form.spelt(column)
        is_quoted = spelt is not None and form.spells_text
        if spelt is None:
            spelt = _as_json(form, column)
        elif _NULL in spelt:
            spelt = [b"null" if cell == _NULL else b'"%b"' % cell if is_quoted else cell for cell in spelt]
            is_quoted = False
        if spelt is not column:
            cells[index::width] = spelt
        members.append(name + (b':"%b"' if is_quoted else b":%b"))
    return b"{%b}\n" % b",".join(members) * (len(cells) // width) % tuple(cells)


def _as_json(form: CopyCells, column: list[bytes]) -> list[bytes]:
    cells = form.like(b"\n".join(column).replace(b'\\"', b'"').decode().split("\n"))
    return encoder.encode_lines(cells.decoded()).split(b"\n")[:-1]
