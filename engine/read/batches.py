"""Steps of a read, gathered into batches by a thread that reads ahead while the last batch is written."""

import math
import threading
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime

from ...records.columns import TextRows, extended
from ...records.errors import LeaseLost
from ...records.outcome import Progress
from ...records.rows import Row

BATCH_ROWS = 5000
BATCH_BYTES = 3_000_000
BATCH_SECONDS = 0.2
_LINES_A_ROW = 4  # A line of text takes so much less memory and time that a batch can hold this many times more.
_CELLS_IN_LINES = 500_000  # Each becomes an object, however short it is, should the lines have to be cut up.


@dataclass(slots=True)
class Step:
    """Rows, and where the read stands after them."""

    rows: Sequence[Row]
    size: int
    progress: Progress
    types: Mapping[str, str] = field(default_factory=dict)
    # For the sieve.
    clock: datetime | None = None
    bookmarks: Sequence[tuple[str, str | None]] = ()

    def absorb(self, later: "Step") -> None:
        if later.types != self.types:
            # Two files may declare one field differently. Its values then speak for themselves.
            clashing = {name for name, kind in later.types.items() if self.types.get(name, kind) != kind}
            self.types = {name: kind for name, kind in {**self.types, **later.types}.items() if name not in clashing}
        self.rows = extended(self.rows, later.rows)
        self.size += later.size
        self.progress = self.progress.then(later.progress)


class ReadAhead:
    """Holds at most one batch beyond the one being written. An error comes after the steps that preceded it."""

    def __init__(
        self, steps: Generator[Step, None, None], over: threading.Event, *, rows: int = BATCH_ROWS, timed: bool = True
    ) -> None:
        """A batch is due at `rows` rows or, if `timed`, once it has been waited for."""
        self._rows = rows
        self._patience = BATCH_SECONDS if timed else math.inf
        self._steps = steps
        self._over = over
        self._changed = threading.Condition()
        self._batch: Step | None = None
        self._ended = False
        self._error: Exception | None = None

    def __iter__(self) -> Iterator[Step]:
        threading.Thread(target=self._read, name="read-ahead", daemon=True).start()
        while batch := self._take():
            yield batch
        if self._error:
            raise self._error

    def _take(self) -> Step | None:
        deadline = time.monotonic() + self._patience
        with self._changed:
            while not (self._ended or self._is_due() or (self._batch and time.monotonic() >= deadline)):
                self._wait()
            batch, self._batch = self._batch, None
            self._changed.notify_all()
            return batch

    def _read(self) -> None:
        try:
            with closing(self._steps):
                for step in self._steps:
                    self._give(step)
        except Exception as error:
            self._error = error
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _give(self, step: Step) -> None:
        with self._changed:
            if self._batch:
                self._batch.absorb(step)
            else:
                self._batch = step
            if self._is_due():
                self._changed.notify_all()
            while self._is_due():
                self._wait()

    def _is_due(self) -> bool:
        """Other workers wait for new slices, so those are committed at once."""
        batch = self._batch
        return bool(
            batch
            and (
                len(batch.rows) >= self._most(batch.rows)
                or len(batch.progress.poison) >= BATCH_ROWS
                or batch.size >= BATCH_BYTES
                or batch.progress.new_slices
            )
        )

    def _most(self, rows: Sequence[Row]) -> int:
        if isinstance(rows, TextRows):
            return min(self._rows * _LINES_A_ROW, _CELLS_IN_LINES // len(rows.fields))
        return self._rows

    def _wait(self) -> None:
        self._changed.wait(BATCH_SECONDS / 2)
        if self._over.is_set():
            raise LeaseLost
