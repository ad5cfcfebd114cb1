"""Reading a corrected dead letter as its file or sheet was read."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from ....records.poison import ROW_PARSERS, Unreadable, row_from_cells
from ....records.rows import Row, parse_json
from .columns import Typing, converted_object, converted_row
from .header import Header

WHOLE_FILE = "file"  # As a `format`: the dead letter stands for a file that could not be read.


class ReadOptions(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a file was read. It is stored with each dead letter, so that a corrected body is read the same way."""

    format: str
    encoding: str = "utf-8"
    delimiter: str = ","
    spaced: bool = False
    header: Header | None = None
    typing: Typing | None = None
    quote: str = '"'
    escape: str = ""
    folder_columns: dict[str, str | None] = {}

    def __bytes__(self) -> bytes:
        return msgspec.json.encode(self)


def reread(body: bytes, reading: bytes, cut_csv: Callable[[bytes, ReadOptions], list[Any]] | None = None) -> Row:
    """Read a body with the ReadOptions in `reading`. A source of CSV gives `cut_csv`, to cut a row into cells."""
    options = msgspec.json.decode(reading, type=ReadOptions)
    if options.format == WHOLE_FILE:
        raise Unreadable("malformed", "It stands for a whole file. Mend the file, and run the sync again.")
    row = _row(body, options, cut_csv)
    return row | {name: value for name, value in options.folder_columns.items() if name not in row}


def _row(body: bytes, options: ReadOptions, cut_csv: Callable[[bytes, ReadOptions], list[Any]] | None) -> Row:
    try:
        body = _text(body, options.encoding).removeprefix("\ufeff").encode()
    except UnicodeError:
        raise Unreadable("malformed", f"It is not text in the `encoding` of its file, {options.encoding}.") from None
    if options.header is None or options.typing is None:
        row = ROW_PARSERS[options.format](body)
        return converted_object(options.typing, row) if options.typing else row
    cells = cut_csv(body, options) if cut_csv and options.format == "csv" else _sheet_cells(body)
    if not cells:
        return row_from_cells(options.header.names, cells)
    return converted_row(options.typing, options.header.names, options.header.named_cells(cells))


def _text(body: bytes, encoding: str) -> str:
    """Decode a body as UTF-8 if it can be, since a typed correction is UTF-8 whatever its file's encoding."""
    if b"\0" not in body and b"\x1b" not in body:  # UTF-16 and ISO 2022 would pass for UTF-8.
        with suppress(UnicodeDecodeError):
            return body.decode()
    return body.decode(encoding)


def _sheet_cells(body: bytes) -> list[Any]:
    try:
        cells = parse_json(body)
    except (ValueError, RecursionError):
        cells = None
    if not isinstance(cells, list):
        raise Unreadable("malformed", "It is not a JSON array of the row's cells.")
    return cells
