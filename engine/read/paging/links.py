"""Chains whose links are only page numbers or offsets in disguise, and so shift as those do."""

from dataclasses import replace

from ....records.identity import identities, identity
from ....records.sources import Page
from ..batches import ReadBatch
from .careful import MAX_PAGES_WITH_NOTHING_NEW
from .chain import ChainReader
from .proof import shifted

_PAGES_REMEMBERED = 3


class LinkReader(ChainReader):
    """Reads any chain, and checks each join where the link that led to the page was a position."""

    def take(self, page: Page) -> ReadBatch:
        checkpoint = self.checkpoint
        if not checkpoint.token_is_position:
            return self._remember(page, super().take(page))
        if checkpoint.empty_pages > MAX_PAGES_WITH_NOTHING_NEW and checkpoint.tail and page.rows:
            raise shifted(self.source)
        if self._was_pushed_here(page):
            return self._take_new_rows(page, checkpoint.token)
        if not self.total_changed(page):
            return self._remember(page, super().take(page))
        before = self.fetch(checkpoint.previous_token)
        if self.begins_as_last_page(before.rows):
            return self._remember(page, super().take(page))
        if self._starts_with_a_known_row(before) or (self.key and checkpoint.previous_token is None):
            return self._take_new_rows(before, checkpoint.previous_token)
        raise shifted(self.source)

    @property
    def key(self) -> tuple[str, ...]:
        return self.execution.paging_key

    def _starts_with_a_known_row(self, page: Page) -> bool:
        return bool(self.key and page.rows) and identity(page.rows[0], self.key) in self.checkpoint.tail

    def _was_pushed_here(self, page: Page) -> bool:
        """A key may come again as a later version, so a known one shows an insert only with some other sign."""
        if not self._starts_with_a_known_row(page):
            return False
        if self.total_changed(page) or self.checkpoint.empty_pages:
            return True
        return self.exact_total is None and any(identity(row, ()) == self.checkpoint.head for row in page.rows)

    def _take_new_rows(self, page: Page, token: str | None) -> ReadBatch:
        ids, known = identities(page.rows, self.key), set(self.checkpoint.tail)
        if len(set(ids)) < len(ids):
            raise shifted(self.source)
        self.checkpoint.token = token
        self.note_total(page)
        self.note_page(page.rows)
        new = [row for row, row_id in zip(page.rows, ids, strict=True) if row_id not in known]
        self._note_rows(page)
        return self.move_on(replace(page, rows=new), [])

    def _remember(self, page: Page, batch: ReadBatch) -> ReadBatch:
        if self.checkpoint.token_is_position and page.rows:
            self._note_rows(page)
            batch.progress.checkpoint = self.checkpoint.encode()
        return batch

    def _note_rows(self, page: Page) -> None:
        checkpoint = self.checkpoint
        if self.key and page.rows:
            checkpoint.head = identity(page.rows[-1], ())
            checkpoint.stride = max(checkpoint.stride, len(page.rows))
            tail = list(dict.fromkeys(checkpoint.tail + identities(page.rows, self.key)))
            checkpoint.tail = tail[-_PAGES_REMEMBERED * checkpoint.stride :]
