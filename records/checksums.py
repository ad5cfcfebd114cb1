"""What a verify asks of a database that can hash its own rows, so that those which agree are never fetched."""

from collections.abc import Generator, Mapping
from typing import NamedTuple, Protocol, runtime_checkable

import msgspec

from .sources import Chunk


class TableFacts(NamedTuple):
    types: Mapping[str, str]  # Postgres' name for each column's type.
    unique_key: tuple[str, ...]  # Columns in which no two rows agree, if any are known.
    rows: int  # A guess.


class KeyRange(msgspec.Struct, frozen=True, kw_only=True):
    """The rows whose key begins with a value in a range. A hash of the key deals them into `groups`."""

    types: dict[str, str]  # Each column that is hashed, with the type that both ends hash it as.
    key: tuple[str, ...]  # With none, a row is grouped by all that it holds.
    after: str | None = None  # None is an open end. The first range also has the nulls.
    through: str | None = None
    groups: int = 1  # A power of two.
    differing: bytes = b""  # A bit for each group, from the lowest bit of the first byte: whether to fetch it.

    def renamed(self, names: Mapping[str, str]) -> "KeyRange":
        types = {names[name]: kind for name, kind in self.types.items()}
        return msgspec.structs.replace(self, types=types, key=tuple(names[name] for name in self.key))


class Sum(NamedTuple):
    rows: int
    hashes: str


class Checksums(Protocol):
    """One table. Groups whose sums are equal in two such tables hold the same rows."""

    def facts(self) -> TableFacts: ...

    def bounds(self, column: str, ranges: int) -> list[str]:
        """Values of the column, in order, that cut the table into about so many ranges. None for some types."""

    def sums(self, key_range: KeyRange) -> dict[int, Sum]:
        """The sum of each group that has rows, from one pass over the range."""

    def fetch(self, key_range: KeyRange, chunk_rows: int) -> Generator[Chunk, None, None]:
        """Yield the rows of the groups that differ, with all their columns. The chunks have no checkpoints."""


@runtime_checkable
class Summing(Protocol):
    """A source or destination that may be able to hash its own rows."""

    def checksums(self) -> Checksums | None:
        """None where this one cannot, as for a query, or a table that does not exist."""
