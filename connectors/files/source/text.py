"""Reading a text file of any encoding as blocks of UTF-8, and as lines with their positions."""

import codecs
import io
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import IO

from ....records.errors import Unproven, bad_file
from ....records.limits import MAX_ROW_BYTES, MB
from .checkpoints import Position

BLOCK_BYTES = 2**18
_UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def wrong_encoding(name: str, encoding: str) -> Unproven:
    shown = "UTF-8" if encoding == "utf-8" else encoding
    return bad_file(name, f"is not {shown} text. Set `encoding` to the one it was saved in, such as cp1252 or utf-16.")


def too_long(name: str, line: int, advice: str = "Check the file's `format`") -> Unproven:
    return Unproven(
        "limit_exceeded",
        f"Line {line} of the file {name} starts a row of over {MAX_ROW_BYTES // MB} MB, which is the limit. "
        f"{advice}, or split the row.",
    )


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def count_line_ends(data: bytes) -> int:
    return data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)


def as_saved(data: bytes, encoding: str) -> bytes:
    """Encode UTF-8 back into the file's own encoding, less any line end."""
    data = data.removesuffix(b"\n").removesuffix(b"\r")
    return data if is_utf8(encoding) else data.decode().encode(encoding).removeprefix("".encode(encoding))


def blocks(stream: IO[bytes], name: str, encoding: str, offset: int) -> Iterator[bytes]:
    """Yield the text from `offset` on, as UTF-8. No block is empty, or ends between the two halves of a CRLF."""
    held = b""
    for block in _read(stream, offset) if is_utf8(encoding) else _transcoded(stream, name, encoding, offset):
        if not offset and block.startswith(b"\x1f\x8b"):
            raise bad_file(name, "is compressed with gzip. End its name with .gz, or unpack it.")
        if not offset and block.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise bad_file(name, "is a workbook or a zip archive. Set `format` to xlsx, xls or ods, or end it in .zip.")
        # UTF-16 with no byte order mark is often valid UTF-8, with a NUL beside each letter.
        if not offset and (block.startswith(_UTF16_BOMS) or b"\0" in block[:4]):
            raise wrong_encoding(name, encoding)
        offset += len(block)
        block, held = (held + block[:-1], b"\r") if block.endswith(b"\r") else (held + block, b"")
        if block:
            yield block
    if held:
        yield held


def _read(stream: IO[bytes], offset: int) -> Iterator[bytes]:
    if offset:
        stream.seek(offset)
    while block := stream.read(BLOCK_BYTES):
        yield block


def _transcoded(stream: IO[bytes], name: str, encoding: str, offset: int) -> Iterator[bytes]:
    text = io.TextIOWrapper(stream, encoding, newline="")
    misread_bom = codecs.BOM_UTF8.decode(encoding, "replace").encode()
    try:
        while block := text.read(BLOCK_BYTES).encode():
            if misread_bom and block.startswith(misread_bom):
                raise bad_file(name, f"is marked as UTF-8, and is not {encoding}. Read it without `encoding`.")
            misread_bom = b""
            if offset < len(block):
                yield block[offset:]
            offset = max(0, offset - len(block))
    except UnicodeError:
        raise wrong_encoding(name, encoding) from None


class Lines:
    """A file's lines, each with its LF, CRLF or CR. `peek` looks ahead, and `advance` moves the position."""

    def __init__(self, stream: IO[bytes], name: str, encoding: str, start: Position, end: int | None = None) -> None:
        self.name = name
        self._blocks = blocks(stream, name, encoding, start.offset)
        self._offset, self.number = start.offset, start.line
        self._end = end
        self._read_to = start.offset
        self._ahead: list[bytes] = []
        self._unfinished = b""

    @property
    def position(self) -> Position:
        return Position(self._offset, self.number)

    def peek(self, count: int, max_bytes: int) -> list[bytes]:
        """The next lines, as many as fit both limits, but one at least while any is left."""
        while len(self._ahead) < count and (not self._ahead or self._bytes_ahead <= max_bytes) and self._fill():
            pass
        lines = self._ahead[:count]
        if self._bytes_ahead > max_bytes and sum(map(len, lines)) > max_bytes:
            del lines[max(1, bisect_right(list(accumulate(map(len, lines))), max_bytes)) :]
        return lines

    def advance(self, count: int) -> None:
        self._offset += sum(map(len, self._ahead[:count]))
        self.number += count
        del self._ahead[:count]

    @property
    def _bytes_ahead(self) -> int:
        return self._read_to - len(self._unfinished) - self._offset

    def _fill(self) -> bool:
        block = next(self._blocks, b"")
        if self._end is not None:
            block = block[: self._end - self._read_to]
        data = self._unfinished + block
        self._read_to += len(block)
        if self._read_to == len(data) and data.startswith(codecs.BOM_UTF8):
            data, self._offset = data.removeprefix(codecs.BOM_UTF8), len(codecs.BOM_UTF8)
        lines = data.splitlines(keepends=True)
        if lines and len(lines[0]) > MAX_ROW_BYTES:
            raise too_long(self.name, self.number + len(self._ahead))
        self._unfinished = lines.pop() if block and lines and not data.endswith((b"\n", b"\r")) else b""
        self._ahead += lines
        return bool(block or lines)
