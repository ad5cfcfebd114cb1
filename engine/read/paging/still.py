"""The quick walk through a numbered list: fetch ahead on threads, and cut the rest into slices for other workers.

It raises Moved at the first sign that the rows have not stood still.
"""

import math
from concurrent.futures import Future, ThreadPoolExecutor, wait

from ....records.errors import SyncError
from ....records.outcome import Progress
from ...worker.pacing import Park
from ...worker.requests import LONGEST_SLEEP
from .checkpoint import Checkpoint
from .numbered import NumberedWalk
from .pages import Fetched, Found, Moved, Pager, fingerprint, versions

MIN_SLICE_PAGES = 4
MAX_SLICE_PAGES = 500
PROBED_SLICE_PAGES = 16
AHEAD_BYTES = 8_000_000
_PAGES_A_SENTINEL = 6


class StillWalk(NumberedWalk):
    def __init__(self, pager: Pager) -> None:
        super().__init__(pager)
        self._pacing = pager.execution.pacing
        self._share = 1 if self.numbering.link else self._pacing.share  # Such sources expect one request at a time.
        self._threads = ThreadPoolExecutor(self._share, thread_name_prefix="fetch")
        self._ahead: dict[int, Future[Fetched]] = {}  # By position, rising.
        self._pages_this_turn = 0
        self._page_bytes = 1
        self._last_ids: list[int] = []
        self._may_cut = self.checkpoint.stop is None and not (self.checkpoint.is_last_stretch or self.numbering.link)

    @property
    def is_busy(self) -> bool:  # type: ignore[override]
        return bool(self._ahead)

    def close(self) -> None:
        if not self.checkpoint.is_done:  # The next requests should not add to these.
            wait(self._ahead.values(), LONGEST_SLEEP.total_seconds())
        self._threads.shutdown(wait=False, cancel_futures=True)

    def overlapping(self) -> Found:
        checkpoint, fetched = self.checkpoint, self._next()
        skip = checkpoint.position - fetched.request.start
        if skip:
            if len(fetched) < skip:
                raise Moved
            seam = fetched.identity_at(skip - 1), versions(fetched.page.rows[skip - 1 : skip])[0]
            if not checkpoint.tail:  # The proof compares this with where the slice before ended.
                checkpoint.head, checkpoint.head_version = seam
            elif not self._is_last_row(*seam, fetched):
                if self.pager.key or checkpoint.pages > 1 or not checkpoint.is_volatile:
                    raise Moved
                self.stop_overlapping()  # No row can be known again.
                self._ahead.clear()
                return self.abutting()
        found = self._take(fetched, skip)
        if skip and not (found.rows or found.ended_by or checkpoint.end_seen):
            checkpoint.stalls += 1
        checkpoint.stalls *= not found.rows
        if checkpoint.stalls > 2:
            raise Moved
        return found

    def _is_last_row(self, identity: int | None, version: int, fetched: Fetched) -> bool:
        checkpoint = self.checkpoint
        is_same = identity == checkpoint.tail[-1]
        if is_same and checkpoint.version in (None, version):
            return True
        return (is_same or not self.pager.key) and self.pager.learn_if_volatile(fetched) and is_same

    def abutting(self) -> Found:
        pager, checkpoint, fetched = self.pager, self.checkpoint, self._next()
        if pager.total_changed(fetched.page):
            raise Moved
        if len(fetched) and checkpoint.tail:
            is_last_page = [fetched.identity_at(len(fetched) - 1)] == checkpoint.tail[-1:]
            if pager.has_seen(fetched.fingerprint) and self._last_page_stands():
                return Found(fetched.page, ended_by=pager.end_at_repeat(fetched.page, is_last_page=is_last_page))
            if pager.has_seen(fetched.fingerprint) or fetched.identity_at(0) in {*checkpoint.tail, *self._last_ids}:
                raise Moved
        self._check_sentinels(fetched.request.start, fetched)
        found = self._take(fetched, 0)
        if found.ended_by and self._needs_sentinels:
            self._check_sentinels(math.inf)
            if (not len(fetched) or self._share > 1) and not self._last_page_stands():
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

    # Where pages only abut, a sentinel is a page that is fetched early, and again in its turn. A row that comes or goes
    # anywhere before it in the meantime changes its first row.

    @property
    def _needs_sentinels(self) -> bool:
        """Whether a shift could go unseen. With a key and a total it shows in the count."""
        pager = self.pager
        return not (self.numbering.overlaps or (pager.key and pager.exact_total is not None) or self._is_blind)

    @property
    def _is_blind(self) -> bool:
        return bool(self.checkpoint.is_volatile and not self.pager.key)

    def _post_sentinel(self, position: int) -> None:
        """Before `position` is fetched, see that a sentinel stands beyond it, or on the last page."""
        sentinels = self.checkpoint.sentinels
        if not self._needs_sentinels or not self.checkpoint.pages:
            return
        if sentinels and (sentinels[-1][0] > position or sentinels[-1][1] is None):
            return
        span = 1 if not self.numbering.counts_rows else self.checkpoint.stride
        low, high, pages = 0, _PAGES_A_SENTINEL + 1, _PAGES_A_SENTINEL
        found: list[tuple[int, int | None]] = []
        while pages > low:  # Halve the distance until a page has rows.
            if sentinel := self._look(position + pages * span):
                low, found = pages, [(position + pages * span, sentinel.identity_at(0))]
            else:
                high = pages
            pages = (low + high) // 2
        sentinels += found + [(position + high * span, None)] * (high <= _PAGES_A_SENTINEL)

    def _check_sentinels(self, reached: float, fetched: Fetched | None = None) -> None:
        sentinels = self.checkpoint.sentinels
        while sentinels and sentinels[0][0] <= reached and sentinels[0][1] is not None:
            position, first = sentinels.pop(0)
            again = fetched if fetched is not None and position == reached else self.fetch(position)
            if again.identity_at(0) != first and not self._turns_out_blind(again):
                raise Moved

    def _last_page_stands(self) -> bool:
        """Whether the last page that had rows still begins with them. It may have grown."""
        checkpoint = self.checkpoint
        if checkpoint.asked is None:
            return True
        again = self.fetch(checkpoint.asked)
        rows = (again.ids or again.page.rows)[: checkpoint.last_page_rows]
        return fingerprint(rows) == checkpoint.last_page or self._turns_out_blind(again)

    def _turns_out_blind(self, fetched: Fetched) -> bool:
        return not self.pager.key and self.pager.learn_if_volatile(fetched)

    def _look(self, position: int) -> Fetched | None:
        """Fetch a page that may lie past the end, where a source may answer in any way."""
        try:
            return self.fetch(position, overlap=0)
        except (SyncError, Park):
            return None

    def _next(self) -> Fetched:
        position = self.checkpoint.position
        if position not in self._ahead:  # The start, or the gap that a short page left.
            self._ahead = {position: self._submit(position)} | self._ahead
        if not (self._pacing.time_is_up or self.checkpoint.end_seen):
            self._fetch_ahead()
        return self.vetted(self._ahead.pop(position).result())

    def _submit(self, position: int) -> Future[Fetched]:
        self._post_sentinel(position)
        return self._threads.submit(self.fetch, position, may_park=True)

    def _after_a_page(self, position: int) -> int:
        """Where a full page takes the read from `position`."""
        request = self.numbering.request(position)
        rows = request.size or self.checkpoint.stride
        return max(position + 1, request.start + (rows if self.numbering.counts_rows else 1))

    @property
    def _span(self) -> int:
        """About how far a page moves the position."""
        return max(1, self.checkpoint.stride - self.numbering.overlaps) if self.numbering.counts_rows else 1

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
        limit = checkpoint.stop or (end if end is not None and checkpoint.position < end + 2 * self._span else None)
        if checkpoint.sentinels and checkpoint.sentinels[-1][1] is None:
            limit = checkpoint.sentinels[-1][0]
        window = min(self._share, max(1, AHEAD_BYTES // self._page_bytes))
        if limit is None or self._pacing.failures:
            window = min(window, 1 + self._pages_this_turn)  # Start slowly where requests may be wasted.
        while len(self._ahead) < window:
            position = self._after_a_page(next(reversed(self._ahead)))
            if limit is not None and position >= limit:
                return
            self._ahead[position] = self._submit(position)

    def cut(self, progress: Progress) -> None:
        """Keep the next stretch and offer the rest as slices, but only where rows are known to lie."""
        checkpoint, lanes, span = self.checkpoint, self._pacing.lanes, self._span
        # The second page shows whether pages overlap. Sentinels cannot guard the gap between two slices.
        if not self._may_cut or (checkpoint.is_first and checkpoint.pages < 2) or self._needs_sentinels:
            return
        end = None if self.pager.paging.total_is_estimate else self._expected_end
        if end is None and (checkpoint.pages < MIN_SLICE_PAGES or lanes == 1):
            return
        self._may_cut, is_end_known = False, end is not None
        wait(self._ahead.values())
        start = self._after_a_page(next(reversed(self._ahead))) if self._ahead else checkpoint.position
        if end is None:
            pages = min(MAX_SLICE_PAGES, max(PROBED_SLICE_PAGES, start // span // lanes))
            end = self._probe(start, pages * span, lanes)
        else:
            pages = min(MAX_SLICE_PAGES, max(MIN_SLICE_PAGES, math.ceil((end - start) / span / lanes)))
        if not (cuts := list(range(start + pages * span, end, pages * span)[:lanes])):
            return
        checkpoint.stop = cuts[0]
        concurrency = self.pager.execution.sync.concurrency
        progress.share = self._share = min(self._share, math.ceil(concurrency / min(lanes, len(cuts) + 1)))
        shared = (
            "numbering",
            "stride",
            "longest",
            "total",
            "smallest_total",
            "is_volatile",
            "opening_page",
            "is_in_order",
        )
        progress.new_slices = [
            Checkpoint(
                position=position,
                stop=stop,
                is_first=False,
                is_last_stretch=is_end_known and position + pages * span >= end,
                **{name: getattr(checkpoint, name) for name in shared},
            ).encode()
            for position, stop in zip(cuts, [*cuts[1:], None], strict=True)
        ]

    def _probe(self, start: int, length: int, slices: int) -> int:
        """With no total, look ahead for rows; returns a position that the source is known to reach."""
        while slices:
            position = start + length * slices
            here = self._look(position)
            # Past its end a source may repeat a page, so rows count only if the page after them is another one.
            if here and not self.pager.has_seen(here.fingerprint):
                after = self._look(self._after_a_page(position) + 1 if self.numbering.counts_rows else position + 1)
                if after and after.identity_at(len(after) - 1) != here.identity_at(len(here) - 1):
                    return position + 1
            slices //= 2
        return start
