"""What a slice has left to read."""

from hashlib import blake2b

import msgspec

from .locales import Evidence


class File(msgspec.Struct, frozen=True, array_like=True):
    name: str
    size: int
    modified: float
    version: str  # Differs once the file has been replaced.

    @property
    def digest(self) -> int:
        return int.from_bytes(blake2b(msgspec.msgpack.encode(self), digest_size=7).digest())


class Place(msgspec.Struct, frozen=True, array_like=True):
    offset: int = 0  # In text, the bytes before it, as UTF-8. In Parquet and xlsx, the rows.
    line: int = 1
    items: int = 0  # In a JSON file, the values before it.
    evidence: Evidence | None = None  # Set once the whole file has been searched for it.


class Part(msgspec.Struct, frozen=True, array_like=True):
    """A file from `start` to the offset `end`, or to its own end."""

    file: File
    start: Place = Place()
    end: int | None = None
    known: tuple[int, int] = (0, 0)  # How many rows, and bad rows, from `start` on an earlier run has read.


class Unlisted(msgspec.Struct, frozen=True, array_like=True):
    """More files than a checkpoint should name. A new listing finds them, and the digest proves them the same."""

    after: str
    last: str
    newest: float
    digest: int  # The exclusive or of theirs, so that each can be taken out as its turn comes.

    def covers(self, file: File) -> bool:
        return self.after < file.name <= self.last and file.modified <= self.newest

    def without(self, file: File) -> "Unlisted | None":
        left = Unlisted(file.name, self.last, self.newest, self.digest ^ file.digest)
        return None if file.name == self.last else left


class Checkpoint(msgspec.Struct, frozen=True, array_like=True):
    parts: list[Part]
    unlisted: Unlisted | None = None
    bookmarks: dict[str, str] = {}  # In slices of their own, since they count only once every slice has succeeded.

    def __bytes__(self) -> bytes:
        return msgspec.msgpack.encode(self)
