"""A reading: the engine's one view of any source. Streams are read here, and paged sources in `paging`."""

from collections.abc import Generator
from contextlib import closing
from typing import Protocol

from ...connectors.capabilities import Source
from ...records.errors import StartOver
from ...records.outcome import Fit, Progress
from ...records.receipt import Proven
from ...records.sources import StreamSource
from ..worker.execution import Execution
from .batches import ReadBatch
from .paging import History, PagedReading
from .windows import WindowedReading


class Reading(Protocol):
    """Cuts a source into slices, reads one slice as batches, and proves that all of them make the whole."""

    def plan(self) -> list[bytes]:
        """The checkpoints of the first slices."""

    def batches(self, start: bytes, batch_rows: int) -> Generator[ReadBatch, None, None]:
        """Read a slice from this checkpoint, until it is done or the turn's time is up."""

    def prove(self, checkpoints: list[bytes]) -> Proven:
        """Check the whole read, given the last checkpoint of each slice."""


def reading_of(execution: Execution, source: Source, history: History, *, may_cut: bool) -> Reading:
    """The reading for a paged source or a stream. Without `may_cut`, it is read as one slice where it can be."""
    if source.stream:
        return StreamReading(execution, source.stream, may_cut=may_cut)
    if source.paged and source.paged.paging.window:
        return WindowedReading(execution, source, history)
    return PagedReading(execution, source, history, may_cut=may_cut)


class StreamReading:
    """Reads a source that knows its own end, such as a table or a file."""

    def __init__(self, execution: Execution, source: StreamSource, *, may_cut: bool) -> None:
        self._execution = execution
        self._source = source
        self._lanes = execution.pacing.lanes if may_cut else 1

    def plan(self) -> list[bytes]:
        return self._source.plan(self._lanes)

    def batches(self, start: bytes, batch_rows: int) -> Generator[ReadBatch, None, None]:
        if not start:
            raise StartOver("worker_lost", "The read is one statement, and kept being interrupted before its end.")
        with closing(self._source.read(start, batch_rows)) as chunks:
            for chunk in chunks:
                self._execution.pacing.note_checkpoint(can_resume=chunk.checkpoint is not None)
                progress = Progress(
                    checkpoint=chunk.checkpoint or b"",
                    read=len(chunk.rows),
                    done=chunk.done,
                    poison=list(chunk.poison),
                    expected_rows=chunk.expected_rows,
                    fit=Fit(null_words=dict(chunk.null_words)),
                    notices=dict(chunk.notices),
                )
                batch = ReadBatch(chunk.rows, chunk.size, progress, chunk.types, chunk.sorted_by, file=chunk.file)
                batch.bookmarks = list(chunk.bookmarks.items())
                yield batch
                if chunk.done or (self._execution.pacing.time_is_up and not chunk.slow_to_resume):
                    return
        raise AssertionError("the source stopped without saying that it was done")

    def prove(self, checkpoints: list[bytes]) -> Proven:
        """There is nothing to check: a slice is done only when the source says that it has met its end."""
        return Proven.by("last_row")
