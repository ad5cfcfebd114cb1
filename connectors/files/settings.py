"""The settings of the `file` source and destination, and what a path's name says about its file."""

import io
import re
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple, Self

import msgspec

from ...config.addresses import file_address
from ...config.fields import Text, check_path, checked
from ...config.sync import EndpointSettings, Incremental, SyncOptions
from ...records.rows import Scalar
from ...records.tables import Table
from ..shared.settings import PLACEHOLDER, check_declared

Format = Literal["csv", "tsv", "jsonl", "json", "parquet", "xlsx", "xls", "ods", "envelopes"]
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
_CELLS = re.compile(r"([A-Z]{1,3})([1-9]\d{0,6})?:([A-Z]{1,3})([1-9]\d{0,6})?", re.ASCII)
_UNSAFE_IN_A_NAME = re.compile(r"[/\\*?\[\]#@:{}%\x00-\x1f]|^\.")


def as_file_name(name: str) -> str:
    """A table's name, with each character that could steer a path written as in a URL."""
    return _UNSAFE_IN_A_NAME.sub(lambda match: f"%{ord(match[0]):02X}", name)


def path_among_many(path: str, table: Table) -> str:
    names = {"schema": as_file_name(table.schema), "table": as_file_name(table.name)}
    return PLACEHOLDER.sub(lambda it: names.get(it[1], it[0]), path)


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


def parse_character(text: str) -> str:
    """A `quote` or `escape` as a character, or as empty text for `none`."""
    if text != "none" and (len(text) != 1 or text.isalnum() or text.isspace() or text in ",;|\0"):
        raise ValueError("must be `none` or one character, and not a letter, digit, space or separator")
    return "" if text == "none" else text


class CellRange(NamedTuple):
    """A rectangle of a sheet. Rows and columns count from 1, and both ends are included."""

    left: int = 1
    top: int = 1
    right: int | None = None
    bottom: int | None = None


def parse_range(text: str) -> CellRange:
    def column(letters: str) -> int:
        return sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))

    if match := _CELLS.fullmatch(text.upper().replace("$", "")):
        left, top, right, bottom = column(match[1]), int(match[2] or 1), column(match[3]), int(match[4] or 0)
        if left <= right and top <= (bottom or top):
            return CellRange(left, top, right, bottom or None)
    raise ValueError("must run from a top left cell to a bottom right one, as A5:F15, or to the last row, as A5:F")


def parse_records(path: str) -> list[str]:
    """The names on the way to a JSON document's list. A file is read as a stream, so no other JMESPath will do."""
    import jmespath

    def names(node: Any) -> list[str]:
        if node["type"] == "subexpression":
            return [name for child in node["children"] for name in names(child)]
        if node["type"] != "field":
            raise ValueError("must be the names that lead to the list, such as `features` or `data.items`")
        return [node["value"]]

    check_path(path)
    return names(jmespath.compile(path).parsed)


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
    header: Annotated[tuple[Text, ...], msgspec.Meta(min_length=1)] | None = None
    quote: Annotated[str, checked(parse_character)] = '"'
    escape: Annotated[str, checked(parse_character)] = "none"
    null_values: tuple[str, ...] | None = None
    records: Annotated[str, checked(parse_records)] | None = None
    range: Annotated[str, checked(parse_range)] | None = None
    allow_rewrites: bool = False
    address_keys = ("path", "sheet", "records", "range")

    def __post_init__(self) -> None:
        if self.header and len(set(self.header)) < len(self.header):
            raise ValueError("has a name twice in `header`")
        if self.range and self.skip_rows is not None:
            raise ValueError("takes `range` or `skip_rows`, and not both")
        if self.delimiter in (self.quote, self.escape):
            raise ValueError("needs a `delimiter` that differs from `quote` and `escape`")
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
        return msgspec.structs.replace(self, path=path_among_many(self.path, table))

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
