"""Reading a source that knows its own end."""

from collections.abc import Generator
from contextlib import closing

from ...records.errors import StartOver
from ...records.outcome import Progress
from ...records.receipt import Proven
from ...records.sources import StreamSource
from ..worker.execution import Stint
from .batches import Step


class StreamReading:
    def __init__(self, turn: Stint, source: StreamSource, *, may_cut: bool) -> None:
        self._turn = turn
        self._source = source
        self._lanes = turn.lanes if may_cut else 1

    def plan(self) -> list[bytes]:
        return self._source.plan(self._lanes)

    def steps(self, checkpoint: bytes, rows_a_step: int) -> Generator[Step, None, None]:
        if not checkpoint:
            raise StartOver("worker_lost", "The read is one statement, and kept being interrupted before its end.")
        with closing(self._source.read(checkpoint, rows_a_step)) as chunks:
            for chunk in chunks:
                self._turn.can_resume = chunk.checkpoint is not None
                progress = Progress(
                    checkpoint=chunk.checkpoint or b"",
                    read=len(chunk.rows),
                    done=chunk.done,
                    poison=list(chunk.poison),
                    expected_rows=chunk.expected_rows,
                )
                yield Step(chunk.rows, chunk.size, progress, chunk.types, bookmarks=list(chunk.bookmarks.items()))
                if chunk.done or (self._turn.time_is_up and not chunk.slow_to_resume):
                    return
        raise AssertionError("the source stopped without saying that it was done")

    def prove(self, checkpoints: list[bytes]) -> Proven:
        """Each slice is done only on the source's word that it has met its end."""
        return Proven.by("last_row")
