"""Choosing the reader for a paged source, and gathering what its proof needs."""

from collections.abc import Generator
from contextlib import suppress
from functools import reduce
from typing import Protocol

from ....connectors.capabilities import Source
from ....records.errors import SyncError
from ....records.receipt import Proven
from ....records.sources import Page
from ...worker.execution import Execution
from ..batches import ReadBatch
from .careful import CarefulReader
from .checkpoint import Checkpoint
from .links import LinkReader
from .parallel import ParallelReader
from .proof import prove
from .reader import Reader


class History(Protocol):
    """What earlier turns of a read have met."""

    def seen(self) -> set[int]: ...

    def repeated_keys(self) -> int: ...


class PagedReading:
    def __init__(self, execution: Execution, source: Source, history: History, *, may_cut: bool) -> None:
        self._execution = execution
        assert source.paged
        self._source, self._parted = source.paged, source.parted
        self._history = history
        self._may_cut = may_cut
        self._requests = execution.requests(self._source.quota)
        self._is_numbered = self._source.paging.style in ("offset", "page")

    def plan(self) -> list[bytes]:
        if parted := self._parted:
            starts = self._requests.make(lambda: parted.parts(self._execution.pacing.lanes if self._may_cut else 1))
            return [Checkpoint(token=start).encode() for start in starts]
        return [Checkpoint(position=self._source.paging.first, is_last_stretch=not self._may_cut).encode()]

    def batches(self, start: bytes, batch_rows: int) -> Generator[ReadBatch, None, None]:
        """A batch is a page, whatever its size."""
        reader: type[Reader] = LinkReader
        if self._is_numbered:
            reader = CarefulReader if self._execution.restarts else ParallelReader
        return reader(
            self._execution, self._source, self._requests, Checkpoint.decode(start), self._history.seen()
        ).batches()

    def prove(self, checkpoints: list[bytes]) -> Proven:
        if not (parted := self._parted):
            return self._prove(checkpoints)
        proven = reduce(Proven.also, (self._prove([chain]) for chain in checkpoints))
        last = Checkpoint.decode(checkpoints[-1])
        with suppress(SyncError):  # What it holds open expires by itself.
            parted.release(last.token or last.previous_token or "")
        return proven

    def _prove(self, checkpoints: list[bytes]) -> Proven:
        key, restarted = self._execution.paging_key, self._execution.restarts > 0
        repeats = self._history.repeated_keys() if key and self._is_numbered else 0
        return prove(self._source, self._fetch, key, checkpoints, repeated_keys=repeats, restarted=restarted)

    def _fetch(self, position: int) -> Page:
        return self._requests.make(lambda: self._source.fetch(position))
