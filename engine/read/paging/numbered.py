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
from ..batches import Step
from .place import fingerprint
from .proof import has_seams, shifted
from .reader import PAST_THE_END, Reader

EMPTY_PAGES_LOOKED_PAST = 10


class Sheet:
    """A page, with where it was asked for and who its rows are."""

    def __init__(self, page: Page, asked: int, key: tuple[str, ...]) -> None:
        self.page = page
        self.asked = asked
        self.ids = identities(page.rows, key) if key else []
        self.last = self.ids[-1:] or [identity(row, key) for row in page.rows[-1:]]
        self.content: Sequence[object] = self.ids or page.rows
        self.mark = fingerprint(self.content)


class NumberedReader(Reader):
    @cached_property
    def key(self) -> tuple[str, ...]:
        return self.turn.paging_key

    @cached_property
    def seams(self) -> bool:
        return has_seams(self.paging, self.key)

    def where_to_ask(self, position: int) -> int:
        return position - 1 if self.seams and position > self.paging.first else position

    def next_page(self) -> Page:
        return self.fetch(self.where_to_ask(self.place.position), may_park=True)

    def shifted(self, sheet: Sheet) -> Step:
        """The page does not join the last one."""
        raise shifted(self.source)

    def boundary(self) -> int | None:
        """The position at which this page's rows stop being this step's to take."""
        return self.place.stop

    def sheet_at(self, asked: int, page: Page | None = None) -> Sheet:
        return Sheet(self.vetted(page or self.fetch(asked), asked), asked, self.key)

    def advance(self) -> Step:
        place = self.place
        sheet = self.sheet_at(self.where_to_ask(place.position), self.next_page())
        if sheet.asked < place.position:
            return self._join_at_seam(sheet)
        if not self.seams and self.total_changed(sheet.page):
            return self.shifted(sheet)
        return self.take_unless_repeated(sheet)

    def _join_at_seam(self, sheet: Sheet) -> Step:
        place = self.place
        if not place.tail and sheet.ids:
            place.head, place.tail = sheet.ids[0], sheet.ids[:1]
        if not self._joins(sheet):
            # Inserts can push a known page to this very offset, which is a shift and no loop.
            if (
                sheet.ids
                and not self.total_changed(sheet.page)
                and self.looks_repeated(sheet)
                and self.last_page_stands()
            ):
                return self.repeated(sheet.page, is_last_page=sheet.last == place.tail[-1:])
            return self.shifted(sheet)
        if len(sheet.ids) > 1 or sheet.page.has_more is False:
            return self.take(sheet, skip=1)
        return self._past_lone_overlap()

    def _past_lone_overlap(self) -> Step:
        """A page of only the overlap row may be the end or just short, so ask without overlap, then check the seam."""
        position = self.place.position
        plain: Sheet | MaybePastTheEnd
        try:
            plain = self.sheet_at(position)
        except MaybePastTheEnd as refusal:
            plain = refusal
        again = self.sheet_at(position - 1)
        if not self._joins(again):
            return self.shifted(again)
        if len(again.ids) > 1:
            return self.take(again, skip=1)
        if isinstance(plain, MaybePastTheEnd):
            return super().refused(plain) if self.place.stop is None else self.refused(plain)
        return self.take_unless_repeated(plain)

    def _joins(self, sheet: Sheet) -> bool:
        return bool(sheet.ids) and sheet.ids[:1] == self.place.tail[-1:]

    def last_page_stands(self) -> bool:
        """If so, any rows that came or went lie ahead, and nothing has moved."""
        asked = self.place.asked
        try:
            return asked is not None and self.begins_as_last_page(Sheet(self.fetch(asked), asked, self.key).content)
        except MaybePastTheEnd:
            return False

    def looks_repeated(self, sheet: Sheet) -> bool:
        """A source that clamps an offset past its end sends its last rows again, though not as the same page."""
        total, rows = self.exact_total, self.rows_before
        at_total = total is not None and rows is not None and rows >= total
        return sheet.mark in self.seen or (at_total and sheet.last == self.place.tail[-1:])

    def take_unless_repeated(self, sheet: Sheet) -> Step:
        if sheet.page.rows and self.looks_repeated(sheet):
            return self.repeated(sheet.page, is_last_page=sheet.last == self.place.tail[-1:])
        return self.take(sheet)

    def take(self, sheet: Sheet, skip: int = 0) -> Step:
        place, page = self.place, sheet.page
        by_offset = self.paging.style == "offset"
        boundary = self.boundary()
        count = min(len(page.rows), boundary - sheet.asked) if by_offset and boundary else len(page.rows)
        rows, ids = page.rows[skip:count], sheet.ids[skip:count]
        self.note_total(page)
        if page.has_more is False and count == len(page.rows):
            place.ended_by = "has_more"
        elif not page.rows and page.has_more and by_offset:
            raise self.no_way_on()
        elif not page.rows and not page.has_more and not self._links_on(page):
            place.ended_by = "empty_page"
        elif count == len(page.rows) and place.stop is None and self._has_caught_up(sheet):
            place.ended_by = "live_total"
        if place.ended_by and place.stop is not None:
            raise shifted(self.source)
        place.position = sheet.asked + (count if by_offset else 1)
        place.stride = max(
            len(page.rows), place.stride * 3 // 4 if page.rows and place.caught_up_at is None else place.stride
        )
        if not page.rows:
            return self.step(page, [], [])
        place.asked, place.last_page, place.last_page_rows = sheet.asked, sheet.mark, len(page.rows)
        return self.keep(sheet, rows, ids)

    def _links_on(self, page: Page) -> bool:
        """A filter can empty a page that has a successor. But some sources link on from every page, so not for long."""
        total, rows = self.exact_total, self.rows_before
        at_total = total is not None and rows is not None and rows >= total
        looks_further = self.paging.style == "page" and self.place.empty_pages < EMPTY_PAGES_LOOKED_PAST
        return bool(page.stray_next) and looks_further and not at_total

    def _has_caught_up(self, sheet: Sheet) -> bool:
        """A source that grows between any two requests never gives an empty page.

        Short pages that twice end just at the total, and a larger one the second time, show that the total is live
        and that the read has reached it. Rows that come later still are not part of this read.
        """
        place, page, total = self.place, sheet.page, self.exact_total
        if total is None or total <= place.stride or page.has_more or not 0 < len(page.rows) < place.stride:
            return False
        if self.paging.style != "offset" or sheet.asked + len(page.rows) != page.total:
            return False
        earlier, place.caught_up_at = place.caught_up_at, page.total
        return earlier is not None and earlier < page.total

    def keep(self, sheet: Sheet, rows: Sequence[Row], ids: list[int]) -> Step:
        self.place.tail = ids[-1:] or sheet.last
        return self.step(sheet.page, rows, [sheet.mark], ids)

    def refused(self, refusal: MaybePastTheEnd) -> Step:
        """Rows were known to lie here if another slice follows, or if the overlap row itself is refused."""
        named = refusal.status in self.paging.end_status
        may_be_the_end = not self.at_start and (named or refusal.status in PAST_THE_END)
        if may_be_the_end and (self.place.stop is not None or (self.seams and named)):
            raise StartOver("source_shifted", refusal.message)
        return super().refused(refusal)

    def rows_follow(self, page: Page, position: int | str | None) -> bool:
        assert isinstance(position, int)
        if position < self.place.position or super().rows_follow(page, position):
            return True
        if page.has_more is False:
            return False
        try:
            return bool(self.fetch(position + 1).rows)
        except MaybePastTheEnd:
            return False
