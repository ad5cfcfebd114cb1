"""Choosing the reader for a paged source, and gathering what its proof needs."""

from collections.abc import Generator
from contextlib import suppress
from functools import reduce
from typing import Protocol

from ....records.errors import SyncError
from ....records.receipt import Proven
from ....records.sources import Page, PagedSource, Parted
from ...worker.execution import Stint
from ...worker.requests import Requests
from ..batches import Step
from .careful import CarefulReader
from .links import LinkReader
from .parallel import ParallelReader
from .place import Place
from .proof import prove
from .reader import Reader


class History(Protocol):
    """What earlier turns of a read have met."""

    def seen(self) -> set[int]: ...

    def repeated_keys(self) -> int: ...


class PagedReading:
    def __init__(self, turn: Stint, source: PagedSource, history: History, *, may_cut: bool) -> None:
        self._turn = turn
        self._source = source
        self._history = history
        self._may_cut = may_cut
        self._requests = Requests(turn, source.quota)
        self._is_numbered = source.paging.style in ("offset", "page")

    def plan(self) -> list[bytes]:
        if isinstance(source := self._source, Parted):
            starts = self._requests.make(lambda: source.parts(self._turn.lanes if self._may_cut else 1))
            return [Place(token=start).encode() for start in starts]
        return [Place(position=source.paging.first, is_last_stretch=not self._may_cut).encode()]

    def steps(self, checkpoint: bytes, rows_a_step: int) -> Generator[Step, None, None]:
        """A step is a page, whatever its size."""
        reader: type[Reader] = LinkReader
        if self._is_numbered:
            reader = CarefulReader if self._turn.restarts else ParallelReader
        return reader(self._turn, self._source, self._requests, Place.decode(checkpoint), self._history.seen()).steps()

    def prove(self, checkpoints: list[bytes]) -> Proven:
        if not isinstance(source := self._source, Parted):
            return self._prove(checkpoints)
        proven = reduce(Proven.also, (self._prove([chain]) for chain in checkpoints))
        last = Place.decode(checkpoints[-1])
        with suppress(SyncError):  # What it holds open expires by itself.
            source.release(last.token or last.previous_token or "")
        return proven

    def _prove(self, checkpoints: list[bytes]) -> Proven:
        key, restarted = self._turn.paging_key, self._turn.restarts > 0
        repeats = self._history.repeated_keys() if key and self._is_numbered else 0
        return prove(self._source, self._fetch, key, checkpoints, repeated_keys=repeats, restarted=restarted)

    def _fetch(self, position: int) -> Page:
        return self._requests.make(lambda: self._source.fetch(position))
