"""The rows of one request to a direct destination, and what is known of those that have been sent."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, overload

from ...records.rows import Row

NumberedRow = tuple[int, Row]  # A row, after its position.
Verdict = Literal["unknown", "refused", "taken"]
_WEAKEST_FIRST: tuple[Verdict, ...] = ("unknown", "refused", "taken")


@dataclass(frozen=True, slots=True)
class Parcel(Sequence[NumberedRow]):
    """Rows and their positions, which rise. No row is visited unless it is asked for."""

    positions: Sequence[int]
    rows: Sequence[Row]

    @classmethod
    def starting_at(cls, position: int, rows: Sequence[Row]) -> "Parcel":
        return cls(range(position, position + len(rows)), rows)

    @classmethod
    def of(cls, entries: Iterable[NumberedRow]) -> "Parcel":
        by_position = dict(entries)
        return cls(list(by_position), list(by_position.values()))

    def __len__(self) -> int:
        return len(self.positions)

    @overload
    def __getitem__(self, at: int) -> NumberedRow: ...
    @overload
    def __getitem__(self, at: slice) -> "Parcel": ...
    def __getitem__(self, at: int | slice) -> "NumberedRow | Parcel":
        if isinstance(at, int):
            return self.positions[at], self.rows[at]
        return Parcel(self.positions[at], self.rows[at])

    def cut(self, size: int) -> list["Parcel"]:
        return [self[start : start + size] for start in range(0, len(self), max(1, size))]


class Verdicts:
    """What became of the rows that were sent. It is noted by the request, since few runs ever ask by the row."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._noted: list[tuple[Verdict, Sequence[int]]] = []

    def note(self, verdict: Verdict, positions: Sequence[int]) -> None:
        """The positions rise."""
        if positions:
            with self._lock:
                self._noted.append((verdict, positions))

    def by_position(self) -> dict[int, Verdict]:
        """A row that was ever taken counts as taken."""
        with self._lock:
            noted = sorted(self._noted, key=lambda entry: _WEAKEST_FIRST.index(entry[0]))
        return {position: verdict for verdict, positions in noted for position in positions}

    def forget_before(self, position: int) -> None:
        with self._lock:
            self._noted = [entry for entry in self._noted if entry[1][-1] >= position]
