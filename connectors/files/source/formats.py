"""Telling a file's format, and choosing the reader for it."""

from collections.abc import Iterator

from ....records.errors import PermanentError
from ..filesystems import require_extra
from ..settings import Format, extension_of
from . import csv_reader, json_reader
from .scan import Piece, Scan
from .text import wrong_encoding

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


def is_readable(name: str) -> bool:
    """Whether a file's name shows a format that Rowcall reads."""
    return extension_of(name) in _BY_EXTENSION


def format_of(name: str, stated: Format | None) -> Format:
    """The stated format, or else the one that the file's name shows. Raises if this worker cannot read it."""
    found = stated or _BY_EXTENSION.get(extension_of(name))
    if found is None:
        raise PermanentError(
            "bad_file",
            f"The name of the file {name} does not show a format that Rowcall reads. Set `format` to csv, jsonl, json, "
            "parquet, xlsx or envelopes, or narrow `path`.",
        )
    if found == "parquet" or found == "xlsx":
        require_extra(found)
    return found


def read(scan: Scan) -> Iterator[Piece]:
    try:
        if scan.format == "parquet":
            from . import parquet  # On demand, since pyarrow and openpyxl are optional.

            yield from parquet.read(scan)
        elif scan.format == "xlsx":
            from . import xlsx

            yield from xlsx.read(scan)
        else:
            yield from csv_reader.read(scan) if scan.format in ("csv", "tsv") else json_reader.read(scan)
    except UnicodeDecodeError:
        raise wrong_encoding(scan.name, scan.settings.encoding) from None
