"""Reading by offset or page number, where rows that come and go move all the others.

With a key, each offset page starts one row early, and that row must be the last one read: a seam. Without seams, a
total that changes is the only sign of a shift.
"""

from collections.abc import Sequence
from functools import cached_property

from ....records.errors import MaybePastTheEnd, StartOver
from ....records.identity import identities, identity
from ....records.rows import Row
from ....records.sources import Page
from ..batches import ReadBatch
from .checkpoint import fingerprint
from .proof import has_seams, shifted
from .reader import PAST_THE_END, Reader

EMPTY_PAGES_LOOKED_PAST = 10


class NumberedPage:
    """A page, with where it was asked for and who its rows are."""

    def __init__(self, page: Page, asked: int, key: tuple[str, ...]) -> None:
        self.page = page
        self.asked = asked
        self.ids = identities(page.rows, key) if key else []
        self.last = self.ids[-1:] or [identity(row, key) for row in page.rows[-1:]]
        self.content: Sequence[object] = self.ids or page.rows
        self.fingerprint = fingerprint(self.content)


class NumberedReader(Reader):
    @cached_property
    def key(self) -> tuple[str, ...]:
        return self.execution.paging_key

    @cached_property
    def seams(self) -> bool:
        return has_seams(self.paging, self.key)

    def where_to_ask(self, position: int) -> int:
        return position - 1 if self.seams and position > self.paging.first else position

    def next_page(self) -> Page:
        return self.fetch(self.where_to_ask(self.checkpoint.position), may_park=True)

    def shifted(self, fetched: NumberedPage) -> ReadBatch:
        """The page does not join the last one."""
        raise shifted(self.source)

    def boundary(self) -> int | None:
        """The position at which this page's rows stop being this batch's to take."""
        return self.checkpoint.stop

    def numbered_page_at(self, asked: int, page: Page | None = None) -> NumberedPage:
        return NumberedPage(self.vetted(page or self.fetch(asked), asked), asked, self.key)

    def advance(self) -> ReadBatch:
        checkpoint = self.checkpoint
        fetched = self.numbered_page_at(self.where_to_ask(checkpoint.position), self.next_page())
        if fetched.asked < checkpoint.position:
            return self._join_at_seam(fetched)
        if not self.seams and self.total_changed(fetched.page):
            return self.shifted(fetched)
        return self.take_unless_repeated(fetched)

    def _join_at_seam(self, fetched: NumberedPage) -> ReadBatch:
        checkpoint = self.checkpoint
        if not checkpoint.tail and fetched.ids:
            checkpoint.head, checkpoint.tail = fetched.ids[0], fetched.ids[:1]
        if not self._joins(fetched):
            # Inserts can push a known page to this very offset, which is a shift and no loop.
            if (
                fetched.ids
                and not self.total_changed(fetched.page)
                and self.looks_repeated(fetched)
                and self.last_page_stands()
            ):
                return self.repeated(fetched.page, is_last_page=fetched.last == checkpoint.tail[-1:])
            return self.shifted(fetched)
        if len(fetched.ids) > 1 or fetched.page.has_more is False:
            return self.take(fetched, skip=1)
        return self._past_lone_overlap()

    def _past_lone_overlap(self) -> ReadBatch:
        """A page of only the overlap row may be the end or just short, so ask without overlap, then check the seam."""
        position = self.checkpoint.position
        plain: NumberedPage | MaybePastTheEnd
        try:
            plain = self.numbered_page_at(position)
        except MaybePastTheEnd as refusal:
            plain = refusal
        again = self.numbered_page_at(position - 1)
        if not self._joins(again):
            return self.shifted(again)
        if len(again.ids) > 1:
            return self.take(again, skip=1)
        if isinstance(plain, MaybePastTheEnd):
            return super().refused(plain) if self.checkpoint.stop is None else self.refused(plain)
        return self.take_unless_repeated(plain)

    def _joins(self, fetched: NumberedPage) -> bool:
        return bool(fetched.ids) and fetched.ids[:1] == self.checkpoint.tail[-1:]

    def last_page_stands(self) -> bool:
        """If so, any rows that came or went lie ahead, and nothing has moved."""
        asked = self.checkpoint.asked
        try:
            return asked is not None and self.begins_as_last_page(
                NumberedPage(self.fetch(asked), asked, self.key).content
            )
        except MaybePastTheEnd:
            return False

    def looks_repeated(self, fetched: NumberedPage) -> bool:
        """A source that clamps an offset past its end sends its last rows again, though not as the same page."""
        total, rows = self.exact_total, self.rows_before
        at_total = total is not None and rows is not None and rows >= total
        return fetched.fingerprint in self.seen or (at_total and fetched.last == self.checkpoint.tail[-1:])

    def take_unless_repeated(self, fetched: NumberedPage) -> ReadBatch:
        if fetched.page.rows and self.looks_repeated(fetched):
            return self.repeated(fetched.page, is_last_page=fetched.last == self.checkpoint.tail[-1:])
        return self.take(fetched)

    def take(self, fetched: NumberedPage, skip: int = 0) -> ReadBatch:
        checkpoint, page = self.checkpoint, fetched.page
        by_offset = self.paging.style == "offset"
        boundary = self.boundary()
        count = min(len(page.rows), boundary - fetched.asked) if by_offset and boundary else len(page.rows)
        rows, ids = page.rows[skip:count], fetched.ids[skip:count]
        self.note_total(page)
        if page.has_more is False and count == len(page.rows):
            checkpoint.ended_by = "has_more"
        elif not page.rows and page.has_more and by_offset:
            raise self.no_way_on()
        elif not page.rows and not page.has_more and not self._links_on(page):
            checkpoint.ended_by = "empty_page"
        elif count == len(page.rows) and checkpoint.stop is None and self._has_caught_up(fetched):
            checkpoint.ended_by = "live_total"
        if checkpoint.ended_by and checkpoint.stop is not None:
            raise shifted(self.source)
        checkpoint.position = fetched.asked + (count if by_offset else 1)
        checkpoint.stride = max(
            len(page.rows),
            checkpoint.stride * 3 // 4 if page.rows and checkpoint.caught_up_at is None else checkpoint.stride,
        )
        if not page.rows:
            return self.batch(page, [], [])
        checkpoint.asked, checkpoint.last_page, checkpoint.last_page_rows = (
            fetched.asked,
            fetched.fingerprint,
            len(page.rows),
        )
        return self.keep(fetched, rows, ids)

    def _links_on(self, page: Page) -> bool:
        """A filter can empty a page that has a successor. But some sources link on from every page, so not for long."""
        total, rows = self.exact_total, self.rows_before
        at_total = total is not None and rows is not None and rows >= total
        looks_further = self.paging.style == "page" and self.checkpoint.empty_pages < EMPTY_PAGES_LOOKED_PAST
        return bool(page.stray_next) and looks_further and not at_total

    def _has_caught_up(self, fetched: NumberedPage) -> bool:
        """A source that grows between any two requests never gives an empty page.

        Short pages that twice end just at the total, and a larger one the second time, show that the total is live
        and that the read has reached it. Rows that come later still are not part of this read.
        """
        checkpoint, page, total = self.checkpoint, fetched.page, self.exact_total
        if total is None or total <= checkpoint.stride or page.has_more or not 0 < len(page.rows) < checkpoint.stride:
            return False
        if self.paging.style != "offset" or fetched.asked + len(page.rows) != page.total:
            return False
        earlier, checkpoint.caught_up_at = checkpoint.caught_up_at, page.total
        return earlier is not None and earlier < page.total

    def keep(self, fetched: NumberedPage, rows: Sequence[Row], ids: list[int]) -> ReadBatch:
        self.checkpoint.tail = ids[-1:] or fetched.last
        return self.batch(fetched.page, rows, [fetched.fingerprint], ids)

    def refused(self, refusal: MaybePastTheEnd) -> ReadBatch:
        """Rows were known to lie here if another slice follows, or if the overlap row itself is refused."""
        named = refusal.status in self.paging.end_status
        may_be_the_end = not self.at_start and (named or refusal.status in PAST_THE_END)
        if may_be_the_end and (self.checkpoint.stop is not None or (self.seams and named)):
            raise StartOver("source_shifted", refusal.message)
        return super().refused(refusal)

    def rows_follow(self, page: Page, position: int | str | None) -> bool:
        assert isinstance(position, int)
        if position < self.checkpoint.position or super().rows_follow(page, position):
            return True
        if page.has_more is False:
            return False
        try:
            return bool(self.fetch(position + 1).rows)
        except MaybePastTheEnd:
            return False
