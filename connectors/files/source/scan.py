"""What each format's reader is given (a Scan) and what it yields (Pieces, which become the source's chunks)."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import IO

from ....records.poison import Poison, Unreadable
from ....records.rows import Row
from ..settings import FileSourceSettings, Format
from .checkpoints import Position, Segment

PIECE_BYTES = 2**20


@dataclass(frozen=True, slots=True, kw_only=True)
class Scan:
    segment: Segment
    format: Format
    settings: FileSourceSettings
    max_rows: int
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    column_types: Callable[[tuple[str, ...]], Mapping[str, str]]
    takes_columns: bool = False

    @property
    def name(self) -> str:
        return self.segment.file.name

    def poison(self, fault: Unreadable, line: int, body: bytes, reading: bytes, **more: int) -> Poison:
        return fault.at({"file": self.name, "line": line, **more}, body, reading)


@dataclass(frozen=True, slots=True, kw_only=True)
class Piece:
    rows: Sequence[Row]
    size: int
    after: Position
    poison: Sequence[Poison] = ()
    types: Mapping[str, str] = field(default_factory=dict)
