"""A frame: the rows that `rowcall.sync` was given, which wait in the store as parts for their run to read."""

from typing import NamedTuple, Protocol


class Part(NamedTuple):
    start: int  # How many of the frame's rows come before it.
    rows: int
    is_arrow: bool  # If not, it is lines of JSON.
    body: bytes


class Frame(Protocol):
    def length(self) -> int | None:
        """How many rows it has. None if the run has no frame."""

    def part_at(self, row: int) -> Part | None:
        """The last part that starts at or before this row, counted from 0."""
