"""Fetching one page and making sure that it is sound, which every style of paging shares."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import cached_property, partial
from typing import NamedTuple

from ....connectors.capabilities import Source
from ....records.errors import MaybePastTheEnd, PermanentError, StartOver, TransientError
from ....records.identity import ComputedKey, contents, identities, identity
from ....records.receipt import EndedBy
from ....records.rows import Row
from ....records.sources import Packed, Page
from ...worker.execution import Execution
from .checkpoint import Checkpoint, Numbering, Request

PAST_THE_END = (400, 404, 416)
MAX_STALLS = 40
_UNNUMBERED = Request(0, None, 0)
_SECOND_OPINION_AFTER = timedelta(seconds=1)  # Asking again at once would meet the same hiccup.


class Moved(Exception):
    """A page does not join the last one as it would in a list that stood still."""


class Found(NamedTuple):
    """What one step of a walk adds to the read."""

    page: Page
    rows: Sequence[Row] = ()
    ids: Sequence[int] = ()  # Their keys' identities, where the sync has a key.
    fingerprints: Sequence[int] = ()
    ended_by: EndedBy | None = None


def fingerprint(content: Sequence[object]) -> int:
    """A hash of a page's rows or keys, by which it is known if it comes again."""
    return contents([list(content)], 0)[0] % 2**62


def versions(rows: Sequence[Row]) -> list[int]:
    """A hash of all that each row holds, which changes when the row is edited."""
    return identities(list(rows), ())


def keys_of(rows: Sequence[Row], key: Sequence[str]) -> list[int]:
    """The identity of each row's key. An item that is no row has none to be worked out."""
    if isinstance(key, ComputedKey) and isinstance(rows, list) and any(isinstance(row, Packed) for row in rows):
        return [identity(row, () if isinstance(row, Packed) else key) for row in rows]
    return identities(rows, key)


class Fetched:
    """A page, or the refusal that came in its place, with the way to ask for it again."""

    def __init__(
        self, pager: "Pager", ask: Callable[[], Page], request: Request = _UNNUMBERED, *, may_park: bool = False
    ) -> None:
        self.ask, self.request, self._key = ask, request, pager.key
        self.refusal: MaybePastTheEnd | None = None
        try:
            self.page = pager.requests.make(ask, may_park=may_park)
        except MaybePastTheEnd as refusal:
            self.page, self.refusal = Page(rows=[]), refusal

    def __len__(self) -> int:
        return len(self.page.rows)

    @cached_property
    def ids(self) -> list[int]:
        return keys_of(self.page.rows, self._key) if self._key else []

    @cached_property
    def fingerprint(self) -> int:
        return fingerprint(self.ids or self.page.rows)

    @property
    def last_identity(self) -> int | None:
        return self.identity_at(len(self) - 1)

    def identity_at(self, index: int) -> int | None:
        """The identity of one row: of its key, or else of its content."""
        if not 0 <= index < len(self):
            return None
        return self.ids[index] if self._key else versions(self.page.rows[index : index + 1])[0]


class Pager:
    """One slice's source and checkpoint. Its walks fetch pages through it, and it words their failures."""

    def __init__(
        self,
        execution: Execution,
        source: Source,
        checkpoint: Checkpoint,
        seen: Callable[[int], bool] = lambda _: False,
    ) -> None:
        assert source.paged
        self.execution, self.checkpoint = execution, checkpoint
        self.source, self.seeking, self.paging = source.paged, source.seeking, source.paged.paging
        self.requests = execution.requests(self.source.quota)
        self.key = () if self.paging.is_nested else execution.paging_key
        self._seen_before = seen
        self._seen: set[int] = set()

    @property
    def at_start(self) -> bool:
        return self.checkpoint.is_first and not self.checkpoint.pages

    @property
    def may_overlap(self) -> bool:
        """With no key, pages that will not overlap can be read another way only by starting over once more."""
        return self.execution.restarts < 2 or bool(self.key)

    @property
    def exact_total(self) -> int | None:
        return None if self.paging.total_is_estimate else self.checkpoint.smallest_total

    @property
    def rows_before(self) -> int | None:
        """How many of the source's rows lie before the checkpoint, where this slice can know."""
        checkpoint = self.checkpoint
        if checkpoint.numbering and checkpoint.numbering.counts_rows:
            return checkpoint.position
        return checkpoint.rows if checkpoint.is_first else None

    @property
    def may_be_at_total(self) -> bool:
        total, rows = self.exact_total, self.rows_before
        return total is not None and (rows is None or rows >= total)

    def follow(self, token: str | None, *, may_park: bool = False) -> Fetched:
        """Fetch a page of a chain."""
        return Fetched(self, partial(self.source.fetch, token), may_park=may_park)

    def fetch(self, numbering: Numbering, request: Request, *, may_park: bool = False) -> Fetched:
        """Fetch a numbered page."""
        ask = partial(self.source.fetch, request.number)
        if self.seeking and (numbering.link or request.size):
            ask = partial(self.seeking.seek, numbering.link, request.number, request.size)
        if request.is_bridged:
            assert self.seeking
            ask = partial(
                self._bridge, partial(self.seeking.seek, numbering.link, request.number - 1, request.size), ask
            )
        return Fetched(self, ask, request, may_park=may_park)

    def _bridge(self, ask_behind: Callable[[], Page], ask: Callable[[], Page]) -> Page:
        """A page with the row before it in front, if that row is the same before and after the page is fetched."""
        behind, page = ask_behind(), Page(rows=[])
        self.requests.pace()
        with suppress(MaybePastTheEnd):
            page = ask()
        self.requests.pace()
        seam, again = behind.rows[-1:], ask_behind()
        has_changed = behind.total != again.total and not self.paging.total_is_estimate
        if keys_of(seam, self.key) != keys_of(again.rows[-1:], self.key) or has_changed:
            return page
        is_repeat = keys_of(seam, self.key) == keys_of(page.rows[-1:], self.key)  # As some answer past their end.
        return replace(page, rows=[*seam, *(() if is_repeat else page.rows)], unpack=page.unpack or behind.unpack)

    def again(self, fetched: Fetched) -> Fetched:
        return Fetched(self, fetched.ask, fetched.request)

    def vetted(self, fetched: Fetched, rows_follow: Callable[[], bool] = lambda: False) -> Fetched:
        """Ask again for a page that has a null list or lacks its total, until it is sound or attempts run out."""
        page, is_first_page = fetched.page, self.at_start and self.checkpoint.last_page is None
        if fetched.refusal and (
            is_first_page or fetched.refusal.status not in (*PAST_THE_END, *self.paging.end_status)
        ):
            raise fetched.refusal
        if fetched.refusal or not (page.list_is_null or self._lacks_total(page) or self._breaks_promise(page)):
            return fetched
        if page.list_is_null and page.has_more is None and self.exact_total is None:
            self.execution.pacing.sleep(min(_SECOND_OPINION_AFTER, self.execution.sync.retry.max_wait))

        def ask_again() -> Page:
            page = fetched.ask()
            if self._lacks_total(page):
                fault = f"with no total. {self.advice('Check `total` or `total_header`')}"
            elif page.list_is_null and (self._says_rows_follow(page) or (page.has_more is None and rows_follow())):
                fault = "with null for its rows before the last page. Check `records`, and the source's health"
            elif self._breaks_promise(page):
                fault = "with no rows and no `has_more`, after saying that it had more. Check the source's health"
            else:
                return page
            raise TransientError("bad_reply", f"{self.source.where} answered {fault}.")

        sound = Fetched(self, ask_again, fetched.request)
        sound.ask = fetched.ask
        return sound

    def _lacks_total(self, page: Page) -> bool:
        return self.paging.has_total and self.checkpoint.total is None and bool(page.rows) and page.total is None

    def _breaks_promise(self, page: Page) -> bool:
        says_nothing = not page.rows and page.has_more is None and page.next is None
        return says_nothing and self.checkpoint.was_promised_more and self.exact_total is None

    def _says_rows_follow(self, page: Page) -> bool:
        if page.has_more is not None:
            return page.has_more
        total = self.exact_total if page.total is None or self.paging.total_is_estimate else page.total
        rows = self.rows_before
        return page.next is not None or (total is not None and rows is not None and rows < total)

    def total_of(self, page: Page) -> int | None:
        # Sources that count with a window function say 0 on any page past the end.
        return None if page.total == 0 and not page.rows and not self.at_start else page.total

    def total_changed(self, page: Page) -> bool:
        totals = {self.checkpoint.total, self.total_of(page)}
        return not self.paging.total_is_estimate and len(totals - {None}) > 1

    def note(self, page: Page) -> None:
        """Record what a page says of the whole list, and how long it is."""
        checkpoint = self.checkpoint
        if (total := self.total_of(page)) is not None:
            checkpoint.rows_ever += max(0, total - (checkpoint.total or 0))
            smallest = total if checkpoint.smallest_total is None else min(total, checkpoint.smallest_total)
            checkpoint.total, checkpoint.smallest_total = total, smallest
        if page.hinted_total and page.rows:
            checkpoint.hinted_total = min(page.hinted_total, checkpoint.hinted_total or page.hinted_total)
        checkpoint.short_pages = checkpoint.short_pages + 1 if len(page.rows) < checkpoint.longest else 0
        checkpoint.longest = max(checkpoint.longest, len(page.rows))
        checkpoint.stride = max(len(page.rows), checkpoint.stride * 3 // 4 if page.rows else checkpoint.stride)
        checkpoint.was_promised_more = bool(page.has_more)

    def anchors(self, rows: Sequence[Row]) -> list[int]:
        """What shows that each row is still where it was in the order: its version, or its key if that cannot."""
        return keys_of(rows, self.key) if self.checkpoint.is_volatile and self.key else versions(rows)

    def learn_if_volatile(self, fetched: Fetched) -> bool:
        """Whether the rows differ in every reply, in a few of their fields. Asks for the page again to see, once."""
        checkpoint = self.checkpoint
        if checkpoint.is_volatile is None and set(checkpoint.opening) & set(versions(fetched.page.rows[:1])):
            checkpoint.is_volatile = False
        if checkpoint.is_volatile is None and len(fetched):
            again = self.again(fetched)
            before, after = list(fetched.page.rows), list(again.page.rows)
            first, second = before[0], after[0] if after else {}
            is_alike = 2 * sum(second.get(name, ...) == value for name, value in first.items()) >= len(first)
            is_same_page = fetched.ids == again.ids if self.key else is_alike and len(before) == len(after)
            checkpoint.is_volatile = is_same_page and set(versions(before)).isdisjoint(versions(after))
        return bool(checkpoint.is_volatile)

    def turns_out_blind(self, fetched: Fetched) -> bool:
        """Whether no row can be known again: there is no key, and each differs in every reply."""
        return not self.key and self.learn_if_volatile(fetched)

    def has_seen(self, fingerprint: int) -> bool:
        """Whether this pass has met the page or cursor."""
        salted = fingerprint ^ self.checkpoint.rewinds
        return salted in self._seen or self._seen_before(salted)

    def remember(self, fingerprints: Sequence[int]) -> list[int]:
        """Note these as met by this pass, and return them as the journal is to keep them."""
        salted = [fingerprint ^ self.checkpoint.rewinds for fingerprint in fingerprints]
        self._seen.update(salted)
        return salted

    def end_at_refusal(self, refusal: MaybePastTheEnd) -> EndedBy:
        """A refused page ends the pass only on the user's word, or where a total can show whether that is early."""
        if self.exact_total is None and refusal.status not in self.paging.end_status:
            advice = "Set " if self.paging.total_is_estimate else "Set `total` to prove it, or "
            advice += f"`paginate.end_status: {refusal.status}` if that is how it ends"
            raise PermanentError(
                "unproven_end",
                f"{self.source.where} answered {refusal.status} to a later page, which may or may not be its end. "
                f"{self.advice(advice)}.",
            )
        return "end_status"

    def end_at_repeat(self, page: Page, *, is_last_page: bool) -> EndedBy:
        """The last page again is the end only once the total is reached, which the proof checks as well."""
        if is_last_page and not page.has_more and self.may_be_at_total:
            return "repeated_page"
        raise self.no_progress("sent a page that it had sent before")

    def no_progress(self, what_happened: str) -> PermanentError:
        advice = "Check that `paginate` names the parameters that it reads"
        paging = self.paging
        unset = ["`total`"] * (not (paging.has_total or paging.total_is_estimate))
        unset += ["`paginate.has_more`"] * (not paging.has_more_test)
        if self.exact_total is None and unset:
            advice += f"; if this is how it ends, set {' or '.join(unset)}"
        return PermanentError("no_progress", f"{self.source.where} {what_happened}. {self.advice(advice)}.")

    def no_way_on(self) -> PermanentError:
        advice = self.advice("Check `paginate`")
        return PermanentError(
            "unproven_end", f"{self.source.where} says that it has more rows, but gave no way to reach them. {advice}."
        )

    def shifted(self) -> StartOver:
        key = "" if self.execution.sync.key else "give the sync a `key`, "
        return StartOver(
            "source_shifted",
            f"The rows of {self.source.where} kept changing places while they were read. Have it sort by a unique "
            f"field that never changes, {key}or page by cursor or keyset where it offers that.",
        )

    def repeated_key(self) -> StartOver:
        return StartOver(
            "source_shifted",
            f"{self.source.where} gave the same key more than once, so its rows move between pages or `key` is not "
            "unique. Have it sort by a unique field, and check `key`.",
        )

    def advice(self, if_configured: str) -> str:
        """The advice, unless the source has none of the keys that it names."""
        if self.paging.is_configured:
            return if_configured
        kind = self.execution.sync.source.type
        return f"Check that it pages as the `{kind}` source's documentation describes, with no proxy or cache between"
