"""Reading a corrected dead letter as its file was read."""

from contextlib import suppress
from typing import Any

import msgspec

from ....records.poison import Unreadable, row_from_cells
from ....records.rows import Row, parse_json
from . import csv_reader, json_lines
from .columns import converted_row
from .reading import Recipe


def reread(body: bytes, reading: bytes) -> Row:
    recipe = msgspec.json.decode(reading, type=Recipe)
    try:
        body = _text(body, recipe.encoding).removeprefix("\ufeff").encode()
    except UnicodeError:
        raise Unreadable("malformed", f"It is not text in the `encoding` of its file, {recipe.encoding}.") from None
    if recipe.header is None or recipe.typing is None:
        return json_lines.parser(recipe)(body)
    cells = _sheet_cells(body) if recipe.format == "xlsx" else csv_reader.cells_in(body, recipe)
    if not cells:
        return row_from_cells(recipe.header.names, cells)
    return converted_row(recipe.typing, recipe.header.names, recipe.header.named_cells(cells))


def _text(body: bytes, encoding: str) -> str:
    """A correction that was typed as text comes as UTF-8, whatever its file was saved in."""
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
