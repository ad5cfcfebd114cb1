"""Reading a chain, in which each page names the next."""

from ....records.errors import PermanentError
from ....records.identity import digest, identities
from ....records.receipt import EndedBy
from ....records.sources import Page
from ..batches import ReadBatch
from .reader import Reader

MAX_PAGES_WITH_THE_SAME_KEYS = 100


class ChainReader(Reader):
    def advance(self) -> ReadBatch:
        return self.take(self.vetted(self.fetch(self.checkpoint.token, may_park=True), self.checkpoint.token))

    def take(self, page: Page) -> ReadBatch:
        checkpoint, last_page = self.checkpoint, self.checkpoint.last_page
        self.note_total(page)
        fingerprints = [self.note_page(page.label or page.rows)] if page.rows else []
        if fingerprints and fingerprints[0] in self.seen:
            return self.repeated(page, is_last_page=fingerprints[0] == last_page)
        self._check_keys_change(page)
        if page.next is not None and page.has_more is not False:
            if digest(page.next) in self.seen:
                if not self._is_stuck_at_the_total(page):
                    raise self.no_progress("gave a cursor that it had given before")
                if not page.rows:
                    return self.end("repeated_page")
                checkpoint.is_stuck = True
            fingerprints.append(digest(page.next))
        return self.move_on(page, fingerprints)

    def move_on(self, page: Page, fingerprints: list[int]) -> ReadBatch:
        checkpoint = self.checkpoint
        checkpoint.ended_by = self._end_of(page)
        checkpoint.previous_token, checkpoint.token, checkpoint.token_is_position = (
            checkpoint.token,
            page.next,
            page.next_is_position,
        )
        checkpoint.had_positions |= page.next_is_position
        return self.batch(page, page.rows, fingerprints)

    def _is_stuck_at_the_total(self, page: Page) -> bool:
        """Some sources end by giving their last cursor for ever, but then it brings nothing new."""
        total = self.exact_total
        stuck = (
            page.next == self.checkpoint.token and not page.has_more and not (self.checkpoint.is_stuck and page.rows)
        )
        return stuck and total is not None and self.checkpoint.rows + len(page.rows) >= total

    def _check_keys_change(self, page: Page) -> None:
        """A field such as a signed URL makes each copy of a page look new. A feed may repeat keys, but not for ever."""
        checkpoint, key = self.checkpoint, self.execution.paging_key
        if key and page.rows:
            ends = identities([page.rows[0], page.rows[-1]], key)
            checkpoint.end_keys, checkpoint.same_keys = (
                ends,
                checkpoint.same_keys + 1 if ends == checkpoint.end_keys else 0,
            )
            if checkpoint.same_keys > MAX_PAGES_WITH_THE_SAME_KEYS:
                raise self.no_progress("keeps sending the same keys")

    def _end_of(self, page: Page) -> EndedBy | None:
        if page.has_more is False:
            return "has_more"
        if page.next is not None:
            return None
        if page.has_more:
            raise self.no_way_on()
        if self.paging.style == "keyset":
            return "empty_page"
        # A misspelt `next` looks just like a last page, except that it never finds a token at all.
        if self.at_start and page.stray_next:
            advice = self.advice("Check `paginate.type` and `paginate.next`, or set `paginate.has_more`")
            raise PermanentError(
                "unproven_end",
                f"{self.source.where} seems to have more pages: its reply has {page.stray_next}, which is not "
                f"followed. {advice}.",
            )
        return "single_reply" if self.paging.style == "single" else "no_next"
