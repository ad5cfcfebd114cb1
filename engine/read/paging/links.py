"""Chains whose links are only page numbers or offsets in disguise, and so shift as those do."""

from dataclasses import replace

from ....records.identity import identities, identity
from ....records.sources import Page
from ..batches import Step
from .careful import MAX_PAGES_WITH_NOTHING_NEW
from .chain import ChainReader
from .proof import shifted

_PAGES_REMEMBERED = 3


class LinkReader(ChainReader):
    """Reads any chain, and checks each join where the link that led to the page was a position."""

    def take(self, page: Page) -> Step:
        place = self.place
        if not place.token_is_position:
            return self._remember(page, super().take(page))
        if place.empty_pages > MAX_PAGES_WITH_NOTHING_NEW and place.tail and page.rows:
            raise shifted(self.source)
        if self._was_pushed_here(page):
            return self._take_new_rows(page, place.token)
        if not self.total_changed(page):
            return self._remember(page, super().take(page))
        before = self.fetch(place.previous_token)
        if self.begins_as_last_page(before.rows):
            return self._remember(page, super().take(page))
        if self._starts_with_a_known_row(before) or (self.key and place.previous_token is None):
            return self._take_new_rows(before, place.previous_token)
        raise shifted(self.source)

    @property
    def key(self) -> tuple[str, ...]:
        return self.turn.paging_key

    def _starts_with_a_known_row(self, page: Page) -> bool:
        return bool(self.key and page.rows) and identity(page.rows[0], self.key) in self.place.tail

    def _was_pushed_here(self, page: Page) -> bool:
        """A key may come again as a later version, so a known one shows an insert only with some other sign."""
        if not self._starts_with_a_known_row(page):
            return False
        if self.total_changed(page) or self.place.empty_pages:
            return True
        return self.exact_total is None and any(identity(row, ()) == self.place.head for row in page.rows)

    def _take_new_rows(self, page: Page, token: str | None) -> Step:
        ids, known = identities(page.rows, self.key), set(self.place.tail)
        if len(set(ids)) < len(ids):
            raise shifted(self.source)
        self.place.token = token
        self.note_total(page)
        self.note_page(page.rows)
        new = [row for row, row_id in zip(page.rows, ids, strict=True) if row_id not in known]
        self._note_rows(page)
        return self.move_on(replace(page, rows=new), [])

    def _remember(self, page: Page, step: Step) -> Step:
        if self.place.token_is_position and page.rows:
            self._note_rows(page)
            step.progress.checkpoint = self.place.encode()
        return step

    def _note_rows(self, page: Page) -> None:
        place = self.place
        if self.key and page.rows:
            place.head = identity(page.rows[-1], ())
            place.stride = max(place.stride, len(page.rows))
            tail = list(dict.fromkeys(place.tail + identities(page.rows, self.key)))
            place.tail = tail[-_PAGES_REMEMBERED * place.stride :]
