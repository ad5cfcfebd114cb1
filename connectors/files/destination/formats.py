"""What the destination asks of a file format."""

from collections.abc import Mapping, Sequence
from typing import IO, Any, Protocol

from ....records.errors import PermanentError
from ....records.rows import Row
from .parts import Part


class Unreadable(Exception):
    """The existing file cannot be appended to. The text says why, and quotes none of it."""


class Format(Protocol):
    def inspect(self, old: IO[bytes]) -> bytes:
        """Check that the file can be appended to, and return the notes that `encode` needs about it."""

    def encode(self, rows: Sequence[Row], types: Mapping[str, str], notes: bytes) -> tuple[dict[str, Any], bytes]:
        """A part's columns and payload. Raises Unfit if, and only if, one of the rows would on its own."""

    def count(self, old: IO[bytes]) -> int: ...

    def join(self, out: IO[bytes], old: IO[bytes] | None, parts: Sequence[Part], notes: bytes) -> int:
        """Write the old file's rows and then the parts', and return how many the parts held."""


def check_some_column(columns: int, rows: int) -> None:
    if rows and not columns:
        raise PermanentError(
            "destination_refused", "No row has any field, so the file would have no columns. Check the source."
        )
