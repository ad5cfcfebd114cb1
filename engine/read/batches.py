"""Batches as they are read, and the thread that gathers the next one while the last is written."""

import math
import threading
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime

from ...records.batches import batch_limit
from ...records.columns import extended
from ...records.errors import LeaseLost
from ...records.outcome import Progress, merged_types
from ...records.rows import Row

BATCH_ROWS = 5000
BATCH_BYTES = 3_000_000
BATCH_SECONDS = 0.2


@dataclass(slots=True)
class ReadBatch:
    """Rows from the source, and where the read stands after them."""

    rows: Sequence[Row]
    size: int
    progress: Progress
    types: Mapping[str, str] = field(default_factory=dict)
    sorted_by: tuple[str, ...] = ()
    # For the pipeline.
    clock: datetime | None = None
    bookmarks: Sequence[tuple[str, str | None]] = ()
    file: str | None = None

    def absorb(self, later: "ReadBatch") -> None:
        """Add a later batch to this one."""
        self.types = merged_types(self.types, later.types)
        self.rows = extended(self.rows, later.rows)
        self.size += later.size
        self.progress = self.progress.then(later.progress)


class ReadAhead:
    """Gathers small batches into large ones on a thread, at most one ahead. An error follows the rows before it."""

    def __init__(
        self,
        batches: Generator[ReadBatch, None, None],
        over: threading.Event,
        *,
        rows: int = BATCH_ROWS,
        timed: bool = True,
    ) -> None:
        """A batch is due at `rows` rows. If `timed`, it may hold more lines, or go after a moment's wait."""
        self._rows, self._timed = rows, timed
        self._patience = BATCH_SECONDS if timed else math.inf
        self._batches = batches
        self._over = over
        self._changed = threading.Condition()
        self._batch: ReadBatch | None = None
        self._is_closed = False  # The next rows have other types, so they start another batch.
        self._ended = False
        self._error: Exception | None = None

    def __iter__(self) -> Iterator[ReadBatch]:
        threading.Thread(target=self._read, name="read-ahead", daemon=True).start()
        while batch := self._take():
            yield batch
        if self._error:
            raise self._error

    def _take(self) -> ReadBatch | None:
        deadline = time.monotonic() + self._patience
        with self._changed:
            while not (self._ended or self._is_due() or (self._batch and time.monotonic() >= deadline)):
                self._wait()
            batch, self._batch, self._is_closed = self._batch, None, False
            self._changed.notify_all()
            return batch

    def _read(self) -> None:
        try:
            with closing(self._batches):
                for later in self._batches:
                    self._give(later)
        except Exception as error:
            self._error = error
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _give(self, later: ReadBatch) -> None:
        with self._changed:
            if self._batch and self._batch.rows and later.rows and self._batch.types != later.types:
                self._is_closed = True
                self._changed.notify_all()
                while self._is_closed:
                    self._wait()
            if self._batch:
                self._batch.absorb(later)
            else:
                self._batch = later
            if self._is_due():
                self._changed.notify_all()
            while self._is_due():
                self._wait()

    def _is_due(self) -> bool:
        """Whether the batch is full or closed, or brings new slices, which other workers are waiting for."""
        batch = self._batch
        return bool(
            batch
            and (
                self._is_closed
                or len(batch.rows) >= (batch_limit(batch.rows, self._rows) if self._timed else self._rows)
                or len(batch.progress.poison) >= BATCH_ROWS
                or batch.size >= BATCH_BYTES
                or batch.progress.new_slices
            )
        )

    def _wait(self) -> None:
        self._changed.wait(BATCH_SECONDS / 2)
        if self._over.is_set():
            raise LeaseLost
