"""What the reader of each format is given, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import IO

import msgspec

from ....records.poison import Poison, Unreadable
from ....records.rows import Row
from ..settings import FileSourceSettings, Format
from .checkpoints import Part, Place
from .columns import Typing
from .header import Header

PIECE_BYTES = 2**20


class Recipe(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Kept with each dead letter, so that its corrected body is read as its file was."""

    format: Format
    encoding: str = "utf-8"
    delimiter: str = ","
    spaced: bool = False
    header: Header | None = None
    typing: Typing | None = None

    def __bytes__(self) -> bytes:
        return msgspec.json.encode(self)


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    part: Part
    format: Format
    settings: FileSourceSettings
    max_rows: int
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    column_types: Callable[[tuple[str, ...]], Mapping[str, str]]
    takes_columns: bool = False

    @property
    def name(self) -> str:
        return self.part.file.name

    def poison(self, fault: Unreadable, line: int, body: bytes, reading: bytes, **more: int) -> Poison:
        return fault.at({"file": self.name, "line": line, **more}, body, reading)


@dataclass(frozen=True, slots=True, kw_only=True)
class Piece:
    rows: Sequence[Row]
    size: int
    after: Place
    poison: Sequence[Poison] = ()
    types: Mapping[str, str] = field(default_factory=dict)
