"""Which format a file has, and which module reads it."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from ....records.errors import PermanentError
from ..filesystems import require_extra
from ..settings import Format
from . import csv_reader, json_array, json_lines
from .reading import Job, Piece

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
            return json_lines.read(job)
        case "json":
            return json_array.read(job)
        case "parquet":
            from . import parquet

            return parquet.read(job)
        case "xlsx":
            from . import xlsx

            return xlsx.read(job)
