"""A part: one batch's rows and its sealed outcome, in one file."""

import struct
from dataclasses import dataclass
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from ....records.errors import StartOver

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
        """The header, the outcome and the payload."""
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
