"""Walking a list by offsets or page numbers, or by links that hide them. Rows that come and go move all the others.

Each page is asked to begin before the last one ended. If the row that they share is unchanged, nothing that stood
between them can have been skipped: that is a seam. Offsets overlap by their nature, and numbered pages by varying their
size. Where neither is possible the pages only abut, and fetching some of them twice shows whether the rows moved.

`StillWalk` expects every seam exactly where it should be. `CarefulWalk` takes over once one is not.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from ....records.errors import PermanentError, SyncError
from ....records.receipt import EndedBy
from ....records.rows import Row
from ....records.sources import Page
from ...worker.pacing import Park
from .checkpoint import LastPage, Numbering, Request, sizes_up_to
from .pages import Fetched, Found, Moved, Pager, versions

EMPTY_PAGES_LOOKED_PAST = 10
_SHORT_PAGES_A_PROBE = 3


def number_the_links(pager: Pager, first: Fetched) -> bool:
    """Read a chain by number if its links are numbers in disguise, and one that is rewritten gives the first page."""
    number, rows = first.page.next_number, len(first)
    if not (number and pager.seeking and rows):
        return False
    start = number.value - (1 if number.style == "page" else rows)
    if start not in (0, 1):
        return False
    overlaps = number.can_overlap and pager.may_overlap
    numbering = Numbering(style=number.style, first=start, overlaps=overlaps, link=first.page.next)
    with suppress(PermanentError):  # Such as a signature that no longer fits.
        probe = pager.fetch(numbering, Request(start, None, numbering.start))

        def is_like(page: Fetched) -> bool:
            if number.style == "offset" and start:  # Offsets from 0 look like this too, if a filter took one row.
                return probe.fingerprint == page.fingerprint
            return not set(probe.ids or versions(probe.page.rows)).isdisjoint(page.ids or versions(page.page.rows))

        if is_like(first) or is_like(pager.again(first)):
            pager.checkpoint.numbering, pager.checkpoint.position = numbering, numbering.start
    return pager.checkpoint.numbering is not None


class NumberedWalk(ABC):
    """What both walks share: learning whether pages can overlap, taking a page, and finding the end."""

    def __init__(self, pager: Pager) -> None:
        self.pager, self.checkpoint = pager, pager.checkpoint

    @property
    def numbering(self) -> Numbering:
        assert self.checkpoint.numbering
        return self.checkpoint.numbering

    @property
    def is_busy(self) -> bool:
        """Whether pages have been asked for that are not taken yet."""
        return False

    @property
    def span(self) -> int:
        """About how far a page moves the position."""
        return max(1, self.checkpoint.stride - self.numbering.overlaps) if self.numbering.counts_rows else 1

    def after_a_page(self, position: int) -> int:
        """Where a full page takes the read from `position`."""
        request = self.numbering.request(position)
        rows = request.size or self.checkpoint.stride
        return max(position + 1, request.start + (rows if self.numbering.counts_rows else 1))

    def advance(self) -> Found | None:
        """Take the next page, or return None after a step that took none.

        A step through a still list makes one request, so that a slow rate limit can park the slice between any two.
        """
        checkpoint = self.checkpoint
        if checkpoint.maybe_last:
            return self._look_past(checkpoint.maybe_last)
        if self.numbering.overlaps and checkpoint.is_first and checkpoint.pages == 1 and not self._is_known_to_overlap:
            self._try_a_size()
            return None
        return self.overlapping() if self.numbering.overlaps else self.abutting()

    @abstractmethod
    def overlapping(self) -> Found | None:
        """Take the next page, joined to the last by a seam."""

    @abstractmethod
    def abutting(self) -> Found | None:
        """Take the next page of a source whose pages cannot overlap."""

    def first_page(self, *, may_park: bool = False) -> Fetched:
        return self.fetch(self.numbering.start, may_park=may_park)

    def close(self) -> None:
        """Wait for whatever is being fetched ahead."""
        return

    def fetch(self, position: int, overlap: int = 1, *, may_park: bool = False) -> Fetched:
        return self.pager.fetch(self.numbering, self.numbering.request(position, overlap), may_park=may_park)

    def look(self, position: int) -> Fetched | None:
        """Fetch a page that may lie past the end, where a source may answer in any way."""
        try:
            return self.fetch(position, overlap=0)
        except (SyncError, Park):
            return None

    def vetted(self, fetched: Fetched) -> Fetched:
        is_inside = fetched.request.start < self.checkpoint.position
        after = self.numbering.after(fetched.request, 1)
        return self.pager.vetted(fetched, lambda: is_inside or bool(len(self.pager.fetch(self.numbering, after))))

    def stop_overlapping(self) -> None:
        """Go on from the second page with pages that abut."""
        checkpoint = self.checkpoint
        checkpoint.numbering, checkpoint.end_seen = replace(self.numbering, overlaps=False, size=0), None
        checkpoint.asked = self.numbering.start
        checkpoint.position = checkpoint.position if self.numbering.counts_rows else self.numbering.first + 1

    @property
    def _is_known_to_overlap(self) -> bool:
        has_room = self.checkpoint.position > 1 or self.checkpoint.end_seen
        return bool(self.numbering.size or (self.numbering.style == "offset" and has_room))

    def _try_a_size(self) -> None:
        """Stop overlapping, unless the pages are numbered and the source turns out to honour another size."""
        numbering, rows = self.numbering, self.checkpoint.position
        # It may take only round sizes, or none below some least one, so the trial is of a small odd size.
        trial = min((size for size in sizes_up_to(rows)[1:] if math.gcd(size, 10) == 1), default=rows - 1)
        request = Request(numbering.first, trial, 0)
        with suppress(PermanentError):
            if rows > 2 and len(self.pager.fetch(numbering, request, may_park=True)) == trial:
                self.checkpoint.numbering = replace(numbering, size=rows)
                return
        self.stop_overlapping()

    def second_page_never_joins(self) -> bool:
        """Whether the first seam fails though both pages hold still, as where offsets must be multiples of the size."""
        checkpoint = self.checkpoint
        if not (checkpoint.is_first and checkpoint.pages == 1):
            return False
        first, second = self.first_page(), self.fetch(checkpoint.position)
        is_rounded_down = second.fingerprint == first.fingerprint and len(first) > 2
        joins = first.last_identity in (second.ids or versions(second.page.rows)) and not is_rounded_down
        return not joins and first.fingerprint == checkpoint.last_page and self.both_stand(first, second)

    def take(self, fetched: Fetched, rows: Sequence[Row], ids: Sequence[int], count: int) -> Found:
        """Move past the first `count` rows of a page that has joined, of which `rows` are new."""
        pager, checkpoint, page = self.pager, self.checkpoint, fetched.page
        is_short = len(fetched) < (fetched.request.size or checkpoint.longest)
        pager.note(page)
        checkpoint.position = fetched.request.start + (count if self.numbering.counts_rows else 1)
        if page.rows:
            checkpoint.asked, checkpoint.last_page = fetched.request.start, fetched.fingerprint
            checkpoint.last_page_rows = len(fetched)
        ended_by = self._end_of(fetched, is_short=is_short, new=len(rows)) if count == len(fetched) else None
        if ended_by and checkpoint.stop is not None:
            raise Moved
        return Found(page, rows, ids, [fetched.fingerprint] if page.rows else [], ended_by)

    def _end_of(self, fetched: Fetched, *, is_short: bool, new: int) -> EndedBy | None:
        page = fetched.page
        if page.has_more is False:
            return "has_more"
        if self.numbering.link and (page.rows or page.next):
            return self._end_of_links(fetched, is_short=is_short or (len(fetched) <= 1 and not new))
        if not page.rows:
            return self._end_at_nothing(fetched)
        ended_by = self._end_at_a_seam(fetched, is_short=is_short, new=new) if self.numbering.overlaps else None
        return ended_by or ("live_total" if is_short and not page.has_more and self._has_caught_up(new) else None)

    def _end_of_links(self, fetched: Fetched, *, is_short: bool) -> EndedBy | None:
        """A short page that links on is the last, unless the source filters its pages after it has cut them."""
        checkpoint, page = self.checkpoint, fetched.page
        if page.next is None:
            if page.has_more:
                raise self.pager.no_way_on()
            return "no_next"
        # A key looks just like an offset, until the keys have a gap.
        following, expected = page.next_number, fetched.request.number + len(fetched)
        is_key = following is not None and following.style == "offset" and following.value != expected
        if is_key or (is_short and self.numbering.counts_rows):
            after = self.pager.vetted(self.pager.follow(page.next))
            if not (len(after) or after.page.next or after.page.has_more):
                return self.pager.end_at_refusal(after.refusal) if after.refusal else "no_next"
            # Rows cannot be counted in such pages, so only the links lead on.
            checkpoint.numbering, checkpoint.token, checkpoint.had_positions = None, page.next, True
            checkpoint.tail = self.pager.anchors(page.rows)
        return None

    def _end_at_a_seam(self, fetched: Fetched, *, is_short: bool, new: int) -> EndedBy | None:
        """The end is a short page, then nothing after it, then a short page that joins again.

        A short page alone may be a hiccup. An empty one alone may follow a delete that moved the last rows up.
        """
        pager, checkpoint = self.pager, self.checkpoint
        seen, checkpoint.end_seen = checkpoint.end_seen, None
        if seen and (is_short or len(fetched) == 1):
            return seen
        is_at_total = pager.exact_total is not None and checkpoint.position == fetched.page.total
        may_be_all = pager.at_start and (is_at_total or len(fetched) < (pager.paging.size or 2))
        if checkpoint.stop is None and (may_be_all or (is_short and (not new or checkpoint.short_pages == 1))):
            checkpoint.maybe_last = LastPage(fetched.request, len(fetched), fetched.last_identity, is_at_total)
        return None

    def _look_past(self, last: LastPage) -> Found | None:
        """Ask what follows a short page. If nothing does and it reached the total, that is the end."""
        checkpoint = self.checkpoint
        checkpoint.end_seen = self._what_follows(last) if checkpoint.stop is None else None
        checkpoint.maybe_last = None
        return Found(Page(rows=[]), ended_by=checkpoint.end_seen) if checkpoint.end_seen and last.is_at_total else None

    def _what_follows(self, last: LastPage) -> EndedBy | None:
        """How the list ends after this page, or None if more rows follow."""
        after = self.vetted(
            self.pager.fetch(self.numbering, self.numbering.after(last.request, last.rows), may_park=True)
        )
        if not len(after):
            return self._end_at_nothing(after)
        if after.last_identity != last.last_identity:
            return None
        again = self.pager.fetch(self.numbering, last.request)
        if again.fingerprint != self.checkpoint.last_page or not self.both_stand(after, again):
            return "live_total"  # Rows that were added further up have pushed the last ones on.
        if self.numbering.style == "offset" and self.pager.key and not self.pager.may_be_at_total:
            return None  # A filter may have taken the rows after it, and the key shows which rows are new.
        return self.pager.end_at_repeat(after.page, is_last_page=True)

    def both_stand(self, *pages: Fetched) -> bool:
        """Whether these pages come the same twice more, so that no shift can explain them."""
        return all(self.pager.again(page).fingerprint == page.fingerprint for page in pages * 2)

    def _end_at_nothing(self, fetched: Fetched) -> EndedBy | None:
        pager, page = self.pager, fetched.page
        if fetched.refusal:
            return "no_next" if self.numbering.link and pager.exact_total else pager.end_at_refusal(fetched.refusal)
        if page.has_more is False:
            return "has_more"
        if self.numbering.style == "offset":
            if page.has_more:
                raise pager.no_way_on()
            return "empty_page"
        # A filter can empty a page that has a successor. But some sources link on from every page, so not for long.
        looks_further = self.checkpoint.empty_pages < EMPTY_PAGES_LOOKED_PAST and not pager.may_be_at_total
        return None if page.has_more or page.next or (page.stray_next and looks_further) else "empty_page"

    def _has_caught_up(self, new: int) -> bool:
        """Whether the read has passed an offset that was empty a moment ago, so that it only meets added rows."""
        checkpoint = self.checkpoint
        if checkpoint.empty_at is not None and checkpoint.position > checkpoint.empty_at:
            return True
        is_due = checkpoint.short_pages % _SHORT_PAGES_A_PROBE == 0 and checkpoint.empty_at is None
        if is_due and self.numbering.style == "offset" and checkpoint.stop is None:
            ahead = checkpoint.position + 2 * new + 2
            probe = self.fetch(ahead, overlap=0)
            checkpoint.empty_at = None if len(probe) or probe.page.list_is_null else ahead
        return False
