"""Which format a file has, and which module reads it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import msgspec

from ....records.errors import PermanentError
from ....records.poison import Unreadable, row_from_cells
from ....records.rows import Row, parse_json
from ..filesystems import require_extra
from ..settings import Format
from . import csv_reader, json_reader
from .columns import converted_row
from .scan import Job, Piece, Recipe

_BY_EXTENSION: dict[str, Format] = {
    ".csv": "csv",
    ".psv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".envelopes": "envelopes",
}


def format_of(name: str, stated: Format | None) -> Format:
    """Raises where this worker cannot read it."""
    found = stated or _BY_EXTENSION.get(PurePosixPath(name.lower().removesuffix(".gz")).suffix)
    if found is None:
        raise PermanentError(
            "bad_file",
            f"The name of the file {name} does not show a format that Rowcall reads. Set `format` to csv, jsonl, json, "
            "parquet, xlsx or envelopes, or narrow `path`.",
        )
    if found == "parquet" or found == "xlsx":
        require_extra(found)
    return found


def pieces(job: Job) -> Iterator[Piece]:
    match job.format:
        case "csv" | "tsv":
            return csv_reader.read(job)
        case "jsonl" | "envelopes":
            return json_reader.read_lines(job)
        case "json":
            return json_reader.read_values(job)
        case "parquet":
            from . import parquet

            return parquet.read(job)
        case "xlsx":
            from . import xlsx

            return xlsx.read(job)


def reread(body: bytes, reading: bytes) -> Row:
    recipe = msgspec.json.decode(reading, type=Recipe)
    try:
        body = _text(body, recipe.encoding).removeprefix("\ufeff").encode()
    except UnicodeError:
        raise Unreadable("malformed", f"It is not text in the `encoding` of its file, {recipe.encoding}.") from None
    if recipe.header is None or recipe.typing is None:
        return json_reader.parser(recipe)(body)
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
