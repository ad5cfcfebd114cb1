"""Parts, each a staged file with one batch's rows and sealed outcome, and the Format that encodes and joins them."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, Protocol

import msgspec
from xxhash import xxh3_64_intdigest

from ....records.errors import StartOver, destination_refused
from ....records.rows import Row
from ...shared.table_policy import ColumnSpec

_SIZES = struct.Struct("<QQQ")  # Of the header and the outcome; then the checksum of all that follows.


class Header(msgspec.Struct, frozen=True):
    rows: int
    columns: dict[str, Any]  # In order, each with whatever its format notes about it.


def packed(header: Header, outcome: bytes, payload: bytes) -> bytes:
    head = msgspec.msgpack.encode(header)
    body = b"".join([head, outcome, payload])
    return _SIZES.pack(len(head), len(outcome), xxh3_64_intdigest(body)) + body


def damaged() -> StartOver:
    return StartOver("staging_lost", "Something keeps removing or changing the files in the run's `.rowcall-` folder.")


@dataclass(frozen=True, slots=True)
class Part:
    fs: Any
    path: str

    def header(self) -> Header:
        try:
            size, _, _ = _SIZES.unpack(self.fs.cat_file(self.path, start=0, end=_SIZES.size))
            head = self.fs.cat_file(self.path, start=_SIZES.size, end=_SIZES.size + size)
            return msgspec.msgpack.decode(head, type=Header)
        except (FileNotFoundError, struct.error, ValueError, OverflowError, MemoryError):
            raise damaged() from None

    def read(self) -> tuple[Header, bytes, bytes]:
        """Read and verify the part, and return its header, outcome and payload."""
        try:
            data = self.fs.cat_file(self.path)
            head, outcome, checksum = _SIZES.unpack_from(data)
        except (FileNotFoundError, struct.error):
            raise damaged() from None
        body = memoryview(data)[_SIZES.size :]
        if xxh3_64_intdigest(body) != checksum:
            raise damaged()
        header = msgspec.msgpack.decode(body[:head], type=Header)
        return header, bytes(body[head : head + outcome]), bytes(body[head + outcome :])


class Joined(NamedTuple):
    rows: int  # Of the parts.
    columns: Mapping[str, ColumnSpec]  # Those for which the parts have fields.


class CannotAppend(Exception):
    """The existing file cannot be appended to. The text says why, and quotes none of it."""


class Format(Protocol):
    def inspect(self, old: IO[bytes]) -> bytes:
        """Check that the file can be appended to, and return the notes that `encode` needs about it."""

    def encode(self, rows: Sequence[Row], types: Mapping[str, str], notes: bytes) -> tuple[dict[str, Any], bytes]:
        """Encode rows as a part's columns and payload. Raises Unfit if, and only if, some row would on its own."""

    def columns(self, old: IO[bytes]) -> Mapping[str, ColumnSpec]: ...

    def count(self, old: IO[bytes]) -> int: ...

    def join(
        self, out: IO[bytes], old: IO[bytes] | None, parts: Sequence[Part], notes: bytes, inferred: Mapping[str, str]
    ) -> Joined:
        """Write the old file's rows and then the parts'.

        A format that has types gives the `inferred` ones to those columns.
        """


def check_some_column(columns: int, rows: int) -> None:
    if rows and not columns:
        raise destination_refused("No row has any field, so the file would have no columns. Check the source.")
