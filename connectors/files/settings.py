"""The settings of the `file` source and destination, and what a path's name says about its file."""

import io
import re
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

import msgspec

from ...config.addresses import file_address
from ...config.fields import Text, checked
from ...config.sync import EndpointSettings, Incremental, SyncOptions
from ...records.rows import Scalar
from ...records.tables import Table
from ..shared.settings import PLACEHOLDER, check_declared

Format = Literal["csv", "tsv", "jsonl", "json", "parquet", "xlsx", "envelopes"]
OutputFormat = Literal["csv", "jsonl", "parquet"]

_OUTPUT_FORMATS: dict[str, OutputFormat] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
_OUTPUT_SCHEMES = ("file", "s3", "s3a")
# Separators, glob characters, fsspec's `::` between chained URLs, and what starts a URL's query or its host.
_STEERS_A_PATH = re.compile(r"[/\\*?\[\]#@\x00-\x1f]|::|^:|:$|^\.*$")
_UNSAFE_IN_A_NAME = re.compile(r"[/\\*?\[\]#@:{}%\x00-\x1f]|^\.")


def as_file_name(name: str) -> str:
    """A table's name, with each character that could steer a path written as in a URL."""
    return _UNSAFE_IN_A_NAME.sub(lambda match: f"%{ord(match[0]):02X}", name)


def extension_of(path: str) -> str:
    return PurePosixPath(path.lower().removesuffix(".gz")).suffix


def is_gzipped(path: str) -> bool:
    return path.lower().endswith(".gz")


def check_scheme(path: str) -> None:
    scheme, is_url, _ = path.partition("://")
    if is_url and scheme not in _OUTPUT_SCHEMES and "${" not in scheme:
        raise ValueError("needs a local or s3:// `path`, since only those can be published in one step")


def parse_delimiter(text: str) -> str:
    delimiter = "\t" if text.lower() in ("\\t", "tab") else text
    if len(delimiter) != 1 or delimiter in '"\r\n\0' or delimiter.isalnum():
        raise ValueError('must be `tab` or one character, such as ";", and not a letter, digit or double quote')
    return delimiter


def _check_encoding(name: str) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, ValueError):
        raise ValueError("must name a text encoding, such as utf-8, cp1252 or utf-16") from None


def _check_date_format(pattern: str) -> None:
    moment = datetime(2026, 11, 23, tzinfo=UTC)
    try:
        is_whole = datetime.strptime(moment.strftime(pattern), pattern).date() == moment.date()
    except Exception:  # A repeated directive raises a different error in each version of Python.
        is_whole = False
    if not is_whole:
        raise ValueError('must give a day, month and year in strptime\'s codes, such as "%d/%m/%Y" or "%m/%d/%y"')


class FileSettings(EndpointSettings, frozen=True, kw_only=True):
    path: Text
    has_accounts = False

    def location(self, directory: str) -> dict[str, Any]:
        return self.address() | {"path": file_address(self.path, directory)}

    def check_against(self, sync: SyncOptions) -> None:
        check_declared(PLACEHOLDER.findall(self.path), sync)

    def check_parameters(self, parameters: dict[str, Scalar]) -> None:
        for name in sorted(self.parameters_used() & parameters.keys()):
            if parameters[name] is None or _STEERS_A_PATH.search(str(parameters[name])):
                raise ValueError(
                    f"The parameter {name!r} is part of a path, so it cannot be null, empty or only dots, start or "
                    "end with a colon, or hold any of / \\ * ? [ ] # @ ::"
                )

    def parameters_used(self) -> set[str]:
        return set(PLACEHOLDER.findall(self.path))


class FileSourceSettings(FileSettings, frozen=True, kw_only=True):
    format: Format | None = None
    delimiter: Annotated[str, checked(parse_delimiter)] | None = None
    encoding: Annotated[str, checked(_check_encoding)] = "utf-8"
    skip_rows: Annotated[int, msgspec.Meta(ge=0, le=1_000_000)] | None = None
    sheet: Text | None = None
    decimal: str | None = None
    thousands: str | None = None
    date_format: Annotated[str, checked(_check_date_format)] | None = None
    address_keys = ("path", "sheet")

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError('takes "." or "," for `decimal`')
        if self.thousands not in (None, ".", ",", " ", "'"):
            raise ValueError("""takes ".", ",", " " or "'" for `thousands`""")
        if self.decimal and self.decimal == self.thousands:
            raise ValueError("needs different marks for `decimal` and `thousands`")

    def cursor_field(self, incremental: Incremental) -> str | None:
        if incremental.param:
            raise ValueError("makes no request, so `incremental` takes no `param`")
        if incremental.field is None and incremental != Incremental():
            raise ValueError("needs `incremental.field` for those keys; `incremental: {}` reads new and changed files")
        return incremental.field


class FileDestinationSettings(FileSettings, frozen=True, kw_only=True):
    format: OutputFormat | None = None
    spreadsheet_safe: bool = True
    address_keys = ("path",)

    def of_table(self, table: Table) -> Self:
        names = {"schema": as_file_name(table.schema), "table": as_file_name(table.name)}
        return msgspec.structs.replace(self, path=PLACEHOLDER.sub(lambda it: names.get(it[1], it[0]), self.path))

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        check_scheme(self.path)
        if sync.mode.upserts:
            raise ValueError("cannot update rows in a file, so its `mode` is `append` or `replace`")
        if self.path.endswith("/"):
            raise ValueError("needs a `path` that names a file, not a folder")
        if not self.path.removesuffix(".gz").endswith("}"):  # Or the extension is not known until the run.
            self.format_of(self.path)

    def format_of(self, path: str) -> OutputFormat:
        name = self.format or _OUTPUT_FORMATS.get(extension_of(path))
        if name is None:
            raise ValueError(f"needs a `format`, or a `path` that ends in one of {', '.join(_OUTPUT_FORMATS)}")
        if name == "parquet" and is_gzipped(path):
            raise ValueError("cannot gzip Parquet, which compresses itself; take .gz off the `path`")
        return name
