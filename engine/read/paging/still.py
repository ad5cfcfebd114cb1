"""The quick walk through a numbered list, which fetches ahead on threads.

It raises Moved at the first sign that the rows have not stood still.
"""

import math
from concurrent.futures import Future, ThreadPoolExecutor, wait

from ....records.outcome import Progress
from ...worker.requests import LONGEST_SLEEP
from . import slices
from .numbered import NumberedWalk
from .pages import Fetched, Found, Moved, Pager, versions
from .sentinels import Sentinels

AHEAD_BYTES = 8_000_000


class StillWalk(NumberedWalk):
    def __init__(self, pager: Pager) -> None:
        super().__init__(pager)
        self._pacing = pager.execution.pacing
        self._share = 1 if self.numbering.link else self._pacing.share  # Such sources expect one request at a time.
        self._threads = ThreadPoolExecutor(self._share, thread_name_prefix="fetch")
        self._ahead: dict[int, Future[Fetched]] = {}  # By position, rising.
        self._sentinels = Sentinels(self)
        self._pages_this_turn = 0
        self._page_bytes = 1
        self._last_ids: list[int] = []
        self._may_cut = self.checkpoint.stop is None and not (self.checkpoint.is_last_stretch or self.numbering.link)

    @property
    def is_busy(self) -> bool:
        return bool(self._ahead)

    def close(self) -> None:
        if not self.checkpoint.is_done:  # The next requests should not add to these.
            wait(self._ahead.values(), LONGEST_SLEEP.total_seconds())
        self._threads.shutdown(wait=False, cancel_futures=True)

    def overlapping(self) -> Found:
        checkpoint, fetched = self.checkpoint, self._next()
        skip = checkpoint.position - fetched.request.start
        if skip and not self._joins(fetched, skip):
            is_blind = not self.pager.key and checkpoint.is_volatile and checkpoint.is_first and checkpoint.pages == 1
            if not (is_blind or self.second_page_never_joins()):
                raise Moved
            self.stop_overlapping()
            self._ahead.clear()
            return self.abutting()
        found = self._take(fetched, skip)
        if found.rows:
            checkpoint.stalls = 0
        elif skip and not (found.ended_by or checkpoint.end_seen):
            checkpoint.stalls += 1
        if checkpoint.stalls > 2:
            raise Moved
        return found

    def _joins(self, fetched: Fetched, skip: int) -> bool:
        """Whether the last of the `skip` rows that this page should share is the last row read."""
        if len(fetched) < skip:
            return False
        checkpoint = self.checkpoint
        identity, [version] = fetched.identity_at(skip - 1), versions(fetched.page.rows[skip - 1 : skip])
        if not checkpoint.tail:  # The proof compares this with where the slice before ended.
            checkpoint.head, checkpoint.head_version = identity, version
            return True
        is_same = identity == checkpoint.tail[-1]
        if is_same and checkpoint.version in (None, version):
            return True
        return (is_same or not self.pager.key) and self.pager.learn_if_volatile(fetched) and is_same

    def abutting(self) -> Found:
        pager, checkpoint, fetched = self.pager, self.checkpoint, self._next()
        if pager.total_changed(fetched.page):
            raise Moved
        if len(fetched) and checkpoint.tail:
            is_last_page = [fetched.last_identity] == checkpoint.tail[-1:]
            if pager.has_seen(fetched.fingerprint) and self._sentinels.last_page_stands():
                return Found(fetched.page, ended_by=pager.end_at_repeat(fetched.page, is_last_page=is_last_page))
            if pager.has_seen(fetched.fingerprint) or fetched.identity_at(0) in {*checkpoint.tail, *self._last_ids}:
                raise Moved
        self._sentinels.check(fetched)
        found = self._take(fetched, 0)
        if found.ended_by and self._sentinels.are_needed:
            self._sentinels.check()
            if (not len(fetched) or self._share > 1) and not self._sentinels.last_page_stands():
                raise Moved
        return found

    def _take(self, fetched: Fetched, skip: int) -> Found:
        checkpoint, boundary = self.checkpoint, next(iter(self._ahead), self.checkpoint.stop)
        count = len(fetched)
        if self.numbering.counts_rows and boundary:
            count = min(count, boundary - fetched.request.start)
        if count:
            checkpoint.version = versions(fetched.page.rows[count - 1 : count])[0]
            checkpoint.tail = fetched.ids[count - 1 : count] or [checkpoint.version]
        self._pages_this_turn, self._last_ids = self._pages_this_turn + 1, fetched.ids
        self._page_bytes = max(self._page_bytes, fetched.page.size)
        return self.take(fetched, fetched.page.rows[skip:count], fetched.ids[skip:count], count)

    def _next(self) -> Fetched:
        position = self.checkpoint.position
        if position not in self._ahead:  # The start, or the gap that a short page left.
            self._ahead = {position: self._submit(position)} | self._ahead
        if not (self._pacing.time_is_up or self.checkpoint.end_seen):
            self._fetch_ahead()
        return self.vetted(self._ahead.pop(position).result())

    def _submit(self, position: int) -> Future[Fetched]:
        self._sentinels.post_beyond(position)
        return self._threads.submit(self.fetch, position, may_park=True)

    @property
    def _expected_end(self) -> int | None:
        total = self.checkpoint.total
        if total is None or self.numbering.counts_rows:
            return total
        return self.numbering.first + math.ceil(total / max(1, self.checkpoint.stride))

    def _fetch_ahead(self) -> None:
        checkpoint, end = self.checkpoint, self._expected_end
        if not checkpoint.stride:
            return
        limit = checkpoint.stop or (end if end is not None and checkpoint.position < end + 2 * self.span else None)
        if checkpoint.sentinels and checkpoint.sentinels[-1][1] is None:
            limit = checkpoint.sentinels[-1][0]
        window = min(self._share, max(1, AHEAD_BYTES // self._page_bytes))
        if limit is None or self._pacing.failures:
            window = min(window, 1 + self._pages_this_turn)  # Start slowly where requests may be wasted.
        while len(self._ahead) < window:
            position = self.after_a_page(next(reversed(self._ahead)))
            if limit is not None and position >= limit:
                return
            self._ahead[position] = self._submit(position)

    def cut(self, progress: Progress) -> None:
        """Once it is known how far the rows reach, keep the next stretch and offer the rest as slices."""
        checkpoint, lanes = self.checkpoint, self._pacing.lanes
        # The second page shows whether pages overlap. Sentinels cannot guard the gap between two slices.
        if not self._may_cut or (checkpoint.is_first and checkpoint.pages < 2) or self._sentinels.are_needed:
            return
        end = None if self.pager.paging.total_is_estimate else self._expected_end
        if end is None and (checkpoint.pages < slices.MIN_SLICE_PAGES or lanes == 1):
            return
        self._may_cut = False
        wait(self._ahead.values())
        start = self.after_a_page(next(reversed(self._ahead))) if self._ahead else checkpoint.position
        if rest := slices.cut(self, start, end, lanes):
            checkpoint.stop, progress.new_slices = rest[0].position, [each.encode() for each in rest]
            concurrency = self.pager.execution.sync.concurrency
            progress.share = self._share = min(self._share, math.ceil(concurrency / min(lanes, len(rest) + 1)))
