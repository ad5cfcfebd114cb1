"""Telling a file's format, and choosing the reader for it."""

from collections.abc import Callable, Generator
from pathlib import PurePosixPath

from ....records.errors import PermanentError
from ..filesystems import require_extra
from ..settings import Format
from . import compression, csv_reader, json_reader, workbooks
from .scan import WORKBOOKS, Piece, Scan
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
    ".xls": "xls",
    ".ods": "ods",
    ".envelopes": "envelopes",
}


def is_readable(name: str) -> bool:
    """Whether a file's name shows a format that Rowcall reads."""
    return _shown_by(name) is not None


def _shown_by(name: str) -> Format | None:
    return _BY_EXTENSION.get(PurePosixPath(name.lower().removesuffix(compression.suffix_of(name))).suffix)


def format_of(name: str, stated: Format | None, name_inside: Callable[[], str] = str) -> Format:
    """The stated format, or else the one that the file's name shows. Raises if this worker cannot read it.

    An archive such as export.zip is known by the `name_inside`.
    """
    found = stated or _shown_by(name)
    if found is None and compression.suffix_of(name) == ".zip":
        found = _shown_by(name_inside())
    if found is None:
        raise PermanentError(
            "bad_file",
            f"The name of the file {name} does not show a format that Rowcall reads. Set `format` to csv, jsonl, json, "
            "parquet, xlsx, xls, ods or envelopes, or narrow `path`.",
        )
    require_extra(found)
    return found


def read(scan: Scan) -> Generator[Piece, None, None]:
    try:
        if scan.format == "parquet":
            from . import parquet  # On demand, since pyarrow is optional.

            yield from parquet.read(scan)
        elif scan.format in WORKBOOKS:
            yield from workbooks.read(scan)
        else:
            yield from csv_reader.read(scan) if scan.format in ("csv", "tsv") else json_reader.read(scan)
    except UnicodeDecodeError:
        raise wrong_encoding(scan.name, scan.settings.encoding) from None
