"""Paging that cannot end early. These rules hold for every paged source.

`reader` drives a walk through the pages: `chain` for cursors, and for `numbered` pages `still` or `careful`. A still
walk is cut into `slices`, and posts `sentinels` where its pages cannot overlap.
"""

from collections.abc import Generator
from contextlib import suppress
from functools import reduce

from ....connectors.capabilities import Source
from ....records.errors import SyncError
from ....records.receipt import Proven
from ...worker.execution import Execution
from ..batches import ReadBatch
from .checkpoint import Checkpoint, Numbering
from .pages import Pager
from .proof import prove
from .reader import History, Reader, SaltedHistory

__all__ = ["History", "PagedReading", "SaltedHistory"]


class PagedReading:
    """Reads a paged source. A batch is one page, whatever its size."""

    def __init__(self, execution: Execution, source: Source, history: History, *, may_cut: bool) -> None:
        assert source.paged
        self._execution, self._source, self._history = execution, source, history
        self._paging, self._quota = source.paged.paging, source.paged.quota
        self._may_cut = may_cut
        self._can_reread = not (source.parted or self._paging.is_snapshot)
        self._requests = execution.requests(self._quota)  # A slow rate limit makes the execution go singly.

    def plan(self) -> list[bytes]:
        if parted := self._source.parted:
            starts = self._requests.make(lambda: parted.parts(self._execution.pacing.lanes if self._may_cut else 1))
            return [Checkpoint(token=start).encode() for start in starts]
        checkpoint = Checkpoint(is_careful=self._execution.restarts > 0, is_last_stretch=not self._may_cut)
        may_overlap = Pager(self._execution, self._source, checkpoint).may_overlap
        if numbering := self._numbering(may_overlap=may_overlap):
            checkpoint.numbering, checkpoint.position = numbering, numbering.start
        return [checkpoint.encode()]

    def batches(self, start: bytes, batch_rows: int) -> Generator[ReadBatch, None, None]:
        pager = Pager(self._execution, self._source, self._decode(start), self._history.seen())
        if pager.checkpoint.passed and not pager.checkpoint.is_careful:
            raise pager.shifted()  # The first format, just after a step back: rows that were read lie ahead.
        return Reader(pager, self._history, can_rewind=self._can_reread).batches()

    def prove(self, checkpoints: list[bytes]) -> Proven:
        slices = list(map(self._decode, checkpoints))
        if not (parted := self._source.parted):
            return self._prove(slices)
        proven = reduce(Proven.also, (self._prove([chain]) for chain in slices))
        with suppress(SyncError):  # What it holds open expires by itself.
            parted.release(slices[-1].token or slices[-1].previous_token or "")
        return proven

    def _prove(self, slices: list[Checkpoint]) -> Proven:
        pager = Pager(self._execution, self._source, slices[-1])
        last = slices[-1]
        # A careful read takes each key once. A feed behind links may give one twice by right, if its seams hold.
        is_exempt = not last.numbering or (last.numbering.overlaps and (last.is_careful or last.numbering.link))
        repeated_keys = self._history.repeated_keys() if pager.key and not is_exempt else 0
        return prove(pager, slices, repeated_keys=repeated_keys, can_reread=self._can_reread)

    def _numbering(self, *, may_overlap: bool) -> Numbering | None:
        paging = self._paging
        if paging.style not in ("offset", "page"):
            return None
        can_overlap = paging.overlap and (paging.style == "offset" or bool(self._source.seeking and paging.size))
        return Numbering(style=paging.style, first=paging.first, overlaps=may_overlap and can_overlap)

    def _decode(self, stored: bytes) -> Checkpoint:
        checkpoint = Checkpoint.decode(stored)
        if checkpoint.numbering is None:  # The first format left it out, and overlapped only offsets with a key.
            has_seams = self._paging.style == "offset" and bool(self._execution.paging_key)
            checkpoint.numbering = self._numbering(may_overlap=has_seams)
            checkpoint.longest = checkpoint.longest or checkpoint.stride
        return checkpoint
