"""A text file as blocks of UTF-8, whatever it was saved in, and as lines that know where they stand."""

import codecs
import io
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import IO

from .checkpoints import Place
from .faults import MAX_ROW_BYTES, bad_file, too_long, wrong_encoding

BLOCK_BYTES = 2**18
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def count_line_ends(data: bytes) -> int:
    return data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)


def as_saved(data: bytes, encoding: str) -> bytes:
    """The bytes that the file holds for this UTF-8, less any line end."""
    data = data.removesuffix(b"\n").removesuffix(b"\r")
    return data if is_utf8(encoding) else data.decode().encode(encoding).removeprefix("".encode(encoding))


def blocks(stream: IO[bytes], name: str, encoding: str, offset: int) -> Iterator[bytes]:
    """From `offset` on. None is empty, and none ends between the two halves of a CRLF."""
    held = b""
    for block in _read(stream, offset) if is_utf8(encoding) else _transcoded(stream, name, encoding, offset):
        if not offset and block.startswith(b"\x1f\x8b"):
            raise bad_file(name, "is compressed with gzip. End its name with .gz, or unpack it.")
        # UTF-16 with no mark is often valid UTF-8, with a NUL beside each letter.
        if not offset and (block.startswith(_WIDE_MARKS) or b"\0" in block[:4]):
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
    misread_mark = codecs.BOM_UTF8.decode(encoding, "replace").encode()
    try:
        while block := text.read(BLOCK_BYTES).encode():
            if misread_mark and block.startswith(misread_mark):
                raise bad_file(name, f"is marked as UTF-8, and is not {encoding}. Read it without `encoding`.")
            misread_mark = b""
            if offset < len(block):
                yield block[offset:]
            offset = max(0, offset - len(block))
    except UnicodeError:
        raise wrong_encoding(name, encoding) from None


class Lines:
    """Lines keep their ends: LF, CRLF or CR. They can be looked at before they are passed."""

    def __init__(self, stream: IO[bytes], name: str, encoding: str, start: Place, end: int | None = None) -> None:
        self.name = name
        self._blocks = blocks(stream, name, encoding, start.offset)
        self._offset, self.number = start.offset, start.line
        self._end = end
        self._read_to = start.offset
        self._ahead: list[bytes] = []
        self._unfinished = b""

    @property
    def place(self) -> Place:
        return Place(self._offset, self.number)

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
