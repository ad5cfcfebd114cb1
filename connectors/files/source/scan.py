"""What each format's reader is given (a Scan) and what it yields (Pieces, which become the source's chunks)."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import IO

import msgspec

from ....records.poison import Poison, Unreadable
from ....records.rows import Row
from ..settings import FileSourceSettings, Format
from .checkpoints import Position, Segment

PIECE_BYTES = 2**20
BY_LINES = ("csv", "tsv", "jsonl", "envelopes")
WORKBOOKS = ("xlsx", "xls", "ods")


@dataclass(frozen=True, slots=True, kw_only=True)
class Scan:
    segment: Segment
    format: Format
    settings: FileSourceSettings
    max_rows: int
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    column_types: Callable[[tuple[str, ...]], Mapping[str, str]]
    takes_columns: bool = False
    spellings: Callable[[tuple[str, ...]], Mapping[str, str]] = lambda headings: {}  # As in `Context`.
    folder_columns: dict[str, str | None] = field(default_factory=dict)
    fills_merged_cells: bool = True

    @property
    def name(self) -> str:
        return self.segment.file.name

    def verbatim(self) -> "Scan":
        """A scan whose rows depend on the file alone, and not on the destination's table, which runs change."""
        return replace(
            self,
            settings=msgspec.structs.replace(self.settings, null_values=None),
            column_types=lambda _: {},
            spellings=lambda _: {},
            fills_merged_cells=False,  # Stored digests are of rows without them.
        )

    def poison(self, fault: Unreadable, line: int, body: bytes, reading: bytes, **more: int) -> Poison:
        return fault.at({"file": self.name, "line": line, **more}, body, reading)


@dataclass(frozen=True, slots=True, kw_only=True)
class Piece:
    rows: Sequence[Row]
    size: int
    after: Position
    poison: Sequence[Poison] = ()
    types: Mapping[str, str] = field(default_factory=dict)
    null_words: dict[str, int] = field(default_factory=dict)  # These two are as in a Chunk.
    notices: dict[str, str] = field(default_factory=dict)
