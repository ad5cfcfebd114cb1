"""The guards that every style of paging shares."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from datetime import timedelta

from ....records.errors import MaybePastTheEnd, PermanentError, TransientError
from ....records.outcome import Progress
from ....records.receipt import EndedBy
from ....records.rows import Row
from ....records.sources import Page, PagedSource
from ...worker.execution import Execution
from ...worker.requests import Requests
from ..batches import ReadBatch
from .checkpoint import Checkpoint, fingerprint
from .proof import check_cap, has_seams, short_of_total

MAX_EMPTY_PAGES = 10_000
PAST_THE_END = (400, 404, 416)
_SECOND_OPINION_AFTER = timedelta(seconds=1)  # Asking again at once would meet the same hiccup.


class Reader(ABC):
    def __init__(
        self, execution: Execution, source: PagedSource, requests: Requests, checkpoint: Checkpoint, seen: set[int]
    ) -> None:
        self.execution = execution
        self.source = source
        self.paging = source.paging
        self.requests = requests
        self.checkpoint = checkpoint
        self.seen = seen

    def batches(self) -> Generator[ReadBatch, None, None]:
        """Read until the slice is done or the turn's time is up."""
        while not self.checkpoint.is_done and self.should_go_on():
            try:
                batch = self.advance()
            except MaybePastTheEnd as refusal:
                batch = self.refused(refusal)
            self.execution.pacing.note_checkpoint(quota=self.source.quota.name)
            yield batch

    def should_go_on(self) -> bool:
        return not self.execution.pacing.time_is_up

    @abstractmethod
    def advance(self) -> ReadBatch:
        """Read one page, and move the checkpoint past it."""

    @property
    def at_start(self) -> bool:
        return self.checkpoint.is_first and not self.checkpoint.pages

    @property
    def rows_before(self) -> int | None:
        """How many of the source's rows lie before the checkpoint, where this slice can know."""
        if self.checkpoint.is_first:
            return self.checkpoint.rows
        return self.checkpoint.position if self.paging.style == "offset" else None

    @property
    def exact_total(self) -> int | None:
        return None if self.paging.total_is_estimate else self.checkpoint.smallest_total

    def fetch(self, position: int | str | None, *, may_park: bool = False) -> Page:
        return self.requests.make(lambda: self.source.fetch(position), may_park=may_park)

    def vetted(self, page: Page, position: int | str | None) -> Page:
        """Ask again for a page that has a null list or lacks its total, until it is sound or attempts run out."""
        if not (page.list_is_null or self._lacks_total(page) or self._breaks_promise(page)):
            return page
        if page.list_is_null and page.has_more is None and self.exact_total is None:
            self.execution.pacing.sleep(min(_SECOND_OPINION_AFTER, self.execution.sync.retry.max_wait))

        def ask_again() -> Page:
            page = self.source.fetch(position)
            if self._lacks_total(page):
                fault = f"with no total. {self.advice('Check `total` or `total_header`')}"
            elif page.list_is_null and self.rows_follow(page, position):
                fault = "with null for its rows before the last page. Check `records`, and the source's health"
            elif self._breaks_promise(page):
                fault = "with no rows and no `has_more`, after saying that it had more. Check the source's health"
            else:
                return page
            raise TransientError("bad_reply", f"{self.source.where} answered {fault}.")

        return self.requests.make(ask_again, may_park=False)

    def _lacks_total(self, page: Page) -> bool:
        return self.paging.has_total and self.at_start and bool(page.rows) and page.total is None

    def _breaks_promise(self, page: Page) -> bool:
        says_nothing = not page.rows and page.has_more is None and page.next is None
        return says_nothing and self.checkpoint.was_promised_more and self.exact_total is None

    def rows_follow(self, page: Page, position: int | str | None) -> bool:
        """Whether anything shows that this page is not the last."""
        if page.has_more is not None:
            return page.has_more
        total = self.exact_total if page.total is None or self.paging.total_is_estimate else page.total
        return page.next is not None or (
            total is not None and self.rows_before is not None and self.rows_before < total
        )

    def total_of(self, page: Page) -> int | None:
        # Sources that count with a window function say 0 on any page past the end.
        return None if page.total == 0 and not page.rows and not self.at_start else page.total

    def total_changed(self, page: Page) -> bool:
        totals = {self.checkpoint.total, self.total_of(page)}
        return not self.paging.total_is_estimate and len(totals - {None}) > 1

    def note_page(self, content: Sequence[object]) -> int:
        """Remember a page by its rows or their keys, and return its fingerprint."""
        self.checkpoint.last_page, self.checkpoint.last_page_rows = fingerprint(content), len(content)
        return self.checkpoint.last_page

    def begins_as_last_page(self, content: Sequence[object]) -> bool:
        """A short last page may have grown since."""
        return fingerprint(content[: self.checkpoint.last_page_rows]) == self.checkpoint.last_page

    def note_total(self, page: Page) -> None:
        if (total := self.total_of(page)) is not None:
            smallest = self.checkpoint.smallest_total
            self.checkpoint.total, self.checkpoint.smallest_total = (
                total,
                total if smallest is None else min(total, smallest),
            )

    def batch(
        self, page: Page, rows: Sequence[Row], fingerprints: list[int], identities: Sequence[int] = ()
    ) -> ReadBatch:
        checkpoint = self.checkpoint
        checkpoint.pages += 1
        checkpoint.was_promised_more = bool(page.has_more)
        checkpoint.rows += len(rows)
        checkpoint.empty_pages = 0 if rows or checkpoint.is_done else checkpoint.empty_pages + 1
        if checkpoint.empty_pages > MAX_EMPTY_PAGES:
            raise self.no_progress(f"gave {MAX_EMPTY_PAGES:,} pages in a row with nothing new")
        check_cap(self.source, self.rows_before or 0)
        self.seen.update(fingerprints)
        progress = Progress(
            checkpoint=checkpoint.encode(),
            read=len(rows),
            done=checkpoint.is_done,
            fingerprints=fingerprints,
            identities=list(identities),
            expected_rows=checkpoint.total if checkpoint.is_first else None,
        )
        return ReadBatch(rows, page.size, progress, clock=page.clock)

    def end(self, ended_by: EndedBy) -> ReadBatch:
        self.checkpoint.ended_by = ended_by
        return self.batch(Page(rows=[]), [], [])

    def refused(self, refusal: MaybePastTheEnd) -> ReadBatch:
        """A refused page ends the read only on the user's word or the total's."""
        named = refusal.status in self.paging.end_status
        if self.at_start or not (named or refusal.status in PAST_THE_END):
            raise refusal
        total, rows = self.exact_total, self.rows_before
        if total is None and not named:
            advice = f"Set `total` to prove it, or `paginate.end_status: {refusal.status}` if that is how it ends"
            raise PermanentError(
                "unproven_end",
                f"{self.source.where} answered {refusal.status} to a later page, which may or may not be its end. "
                f"{self.advice(advice)}.",
            )
        if total is not None and rows is not None and rows < total:
            raise PermanentError(
                "count_mismatch", short_of_total(self.source, rows, total, f"answered {refusal.status} after")
            )
        return self.end("end_status")

    def repeated(self, page: Page, *, is_last_page: bool) -> ReadBatch:
        """The last page again is the end only once the total is reached, which the proof checks as well."""
        total, rows = self.exact_total, self.rows_before
        if is_last_page and not page.has_more and total is not None and (rows is None or rows >= total):
            return self.end("repeated_page")
        raise self.no_progress("sent a page that it had sent before")

    def no_progress(self, what_happened: str) -> PermanentError:
        advice = (
            "Check that `paginate` names the parameters that it reads; "
            "if this is how it ends, set `total` or `paginate.has_more`"
        )
        if has_seams(self.paging, self.execution.paging_key):
            advice += ". If it takes only offsets that are multiples of its size, set `paginate.overlap: false`"
        return PermanentError("no_progress", f"{self.source.where} {what_happened}. {self.advice(advice)}.")

    def no_way_on(self) -> PermanentError:
        advice = self.advice("Check `paginate`")
        return PermanentError(
            "unproven_end", f"{self.source.where} says that it has more rows, but gave no way to reach them. {advice}."
        )

    def advice(self, for_http: str) -> str:
        """Other sources have none of the keys that tell `http` how to page."""
        if self.paging.is_configured:
            return for_http
        kind = self.execution.sync.source.type
        return f"Check that it pages as the `{kind}` source's documentation describes, with no proxy or cache between"
