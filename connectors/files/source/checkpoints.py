"""Checkpoints: the files, and segments of files, that a slice has left to read. Fields are stored by their order."""

from collections.abc import Iterable
from functools import reduce
from hashlib import blake2b
from operator import xor

import msgspec

from ...shared.tabular.locales import Hints


class File(msgspec.Struct, frozen=True, array_like=True):
    name: str
    size: int
    modified: float
    version: str  # Differs once the file has been replaced.


def digest_of(files: Iterable[File]) -> int:
    """The exclusive or of the files' hashes, so that each file can be taken out as its turn comes."""
    hashes = (blake2b(msgspec.msgpack.encode(file), digest_size=7).digest() for file in files)
    return reduce(xor, map(int.from_bytes, hashes), 0)


class Position(msgspec.Struct, frozen=True, array_like=True):
    offset: int = 0  # In text, the bytes before it, as UTF-8. In Parquet and workbooks, the rows.
    line: int = 1
    items: int = 0  # In a JSON file, the values before it.
    hints: Hints | None = None  # Set once the whole file has been searched for them.


class Segment(msgspec.Struct, frozen=True, array_like=True):
    """A file from `start` to the offset `end`, or to its own end."""

    file: File
    start: Position = Position()
    end: int | None = None
    known: tuple[int, int] = (0, 0)  # How many rows, and bad rows, from `start` on an earlier run has read.


class Unlisted(msgspec.Struct, frozen=True, array_like=True):
    """A range of files too long for a checkpoint to name. A new listing finds them; the digest proves them the same."""

    after: str
    last: str
    newest: float
    digest: int

    def covers(self, file: File) -> bool:
        return self.after < file.name <= self.last and file.modified <= self.newest

    def without(self, file: File) -> "Unlisted | None":
        left = Unlisted(file.name, self.last, self.newest, self.digest ^ digest_of([file]))
        return None if file.name == self.last else left


class Checkpoint(msgspec.Struct, frozen=True, array_like=True):
    segments: list[Segment]
    unlisted: Unlisted | None = None
    bookmarks: dict[str, str] = {}  # In slices of their own, since they count only once every slice has succeeded.
    unread: dict[str, str] = {}  # By name, why a file was passed over. These come with the bookmarks.
    found_nothing: bool = False

    def __bytes__(self) -> bytes:
        return msgspec.msgpack.encode(self)
