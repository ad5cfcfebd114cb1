"""The first try at an offset or page read: fetch ahead on threads, and cut the rest into slices for other workers.

Anything that does not fit starts the read over, as one careful chain.
"""

import math
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor, wait

from ....records.errors import SyncError
from ....records.identity import identity
from ....records.sources import Page, PagedSource
from ...worker.execution import Execution
from ...worker.pacing import Park
from ...worker.requests import LONGEST_SLEEP, Requests
from ..batches import ReadBatch
from .checkpoint import Checkpoint
from .numbered import NumberedPage, NumberedReader

MIN_SLICE_PAGES = 4
MAX_SLICE_PAGES = 500
PROBED_SLICE_PAGES = 16
AHEAD_BYTES = 8_000_000


class ParallelReader(NumberedReader):
    def __init__(
        self, execution: Execution, source: PagedSource, requests: Requests, checkpoint: Checkpoint, seen: set[int]
    ) -> None:
        super().__init__(execution, source, requests, checkpoint, seen)
        self._share = execution.pacing.share
        self._threads = ThreadPoolExecutor(self._share, thread_name_prefix="fetch")
        self._ahead: dict[int, Future[Page]] = {}  # By position, rising.
        self._pages_this_turn = 0
        self._page_bytes = 1
        self._may_cut = checkpoint.stop is None and not checkpoint.is_last_stretch

    def batches(self) -> Generator[ReadBatch, None, None]:
        try:
            yield from super().batches()
        finally:
            if not self.checkpoint.is_done:
                # The next holder's requests should not add to these.
                wait(self._ahead.values(), LONGEST_SLEEP.total_seconds())
            self._threads.shutdown(wait=False, cancel_futures=True)

    def should_go_on(self) -> bool:
        return bool(self._ahead) or super().should_go_on()

    def advance(self) -> ReadBatch:
        batch = super().advance()
        self._pages_this_turn += 1
        self._page_bytes = max(self._page_bytes, batch.size)
        if self._may_cut and not self.checkpoint.is_done:
            self._cut(batch)
        return batch

    def next_page(self) -> Page:
        position = self.checkpoint.position
        if position not in self._ahead:  # The start, or the gap that a short page left.
            self._ahead = {position: self._submit(position)} | self._ahead
        if super().should_go_on():
            self._fetch_ahead()
        return self._ahead.pop(position).result()

    def take(self, fetched: NumberedPage, skip: int = 0) -> ReadBatch:
        # With no key, the last row coming again is the only sign of an insert or of offsets that count from 1. If
        # the source really holds that row twice, the careful read takes both.
        if not self.key and fetched.page.rows and [identity(fetched.page.rows[0], ())] == self.checkpoint.tail:
            return self.shifted(fetched)
        return super().take(fetched, skip)

    def boundary(self) -> int | None:
        return next(iter(self._ahead), self.checkpoint.stop)

    def _submit(self, position: int) -> Future[Page]:
        return self._threads.submit(self.fetch, self.where_to_ask(position), may_park=True)

    @property
    def _page_span(self) -> int:
        """How far a full page moves the position."""
        return max(1, self.checkpoint.stride - self.seams) if self.paging.style == "offset" else 1

    @property
    def _expected_end(self) -> int | None:
        total = self.checkpoint.total
        if total is None or self.paging.style == "offset":
            return total
        return self.paging.first + math.ceil(total / max(1, self.checkpoint.stride))

    def _fetch_ahead(self) -> None:
        checkpoint, end = self.checkpoint, self._expected_end
        if not checkpoint.stride:
            return
        limit = checkpoint.stop or (
            end if end is not None and checkpoint.position < end + 2 * self._page_span else None
        )
        window = min(self._share, max(1, AHEAD_BYTES // self._page_bytes))
        if limit is None or self.execution.pacing.failures:
            window = min(window, 1 + self._pages_this_turn)  # Start slowly where requests may be wasted.
        while len(self._ahead) < window:
            position = next(reversed(self._ahead)) + self._page_span
            if limit is not None and position >= limit:
                return
            self._ahead[position] = self._submit(position)

    def _cut(self, batch: ReadBatch) -> None:
        """Keep the next stretch and offer the rest as slices, but only where rows are known to lie."""
        checkpoint, lanes, span = self.checkpoint, self.execution.pacing.lanes, self._page_span
        end = None if self.paging.total_is_estimate else self._expected_end
        if end is None and (checkpoint.pages < MIN_SLICE_PAGES or lanes == 1):
            return
        self._may_cut, is_end_known = False, end is not None
        wait(self._ahead.values())
        start = next(reversed(self._ahead), checkpoint.position - span) + span
        if end is None:
            pages = min(MAX_SLICE_PAGES, max(PROBED_SLICE_PAGES, start // span // lanes))
            end = self._probe(start, pages * span, lanes)
        else:
            pages = min(MAX_SLICE_PAGES, max(MIN_SLICE_PAGES, math.ceil((end - start) / span / lanes)))
        cuts = list(range(start + pages * span, end, pages * span)[:lanes])
        if not cuts:
            return
        checkpoint.stop = cuts[0]
        self._share = min(self._share, math.ceil(self.execution.sync.concurrency / min(lanes, len(cuts) + 1)))
        batch.progress.checkpoint, batch.progress.share = checkpoint.encode(), self._share
        batch.progress.new_slices = [
            Checkpoint(
                position=position,
                stop=stop,
                is_first=False,
                is_last_stretch=is_end_known and position + pages * span >= end,
                stride=checkpoint.stride,
                total=checkpoint.total,
                smallest_total=checkpoint.smallest_total,
            ).encode()
            for position, stop in zip(cuts, [*cuts[1:], None], strict=True)
        ]

    def _probe(self, start: int, length: int, slices: int) -> int:
        """With no total, look ahead for rows; returns a position that the source is known to reach."""
        while slices:
            position = start + length * slices
            if self._has_own_rows(position):
                return position + 1
            slices //= 2
        return start

    def _has_own_rows(self, position: int) -> bool:
        """Past its end a source may repeat a page, so rows count only if the page after them is another one."""
        try:
            here = NumberedPage(self.fetch(position, may_park=True), position, self.key)
            if not here.page.rows or here.fingerprint in self.seen:
                return False
            after = position + self._page_span
            return NumberedPage(self.fetch(after, may_park=True), after, self.key).fingerprint != here.fingerprint
        except (SyncError, Park):
            return False
