"""Walking a chain, in which each page names the next.

Rows that come and go do not move the others, unless the links are numbers that Rowcall cannot write for itself.
"""

from itertools import compress

from ....records.errors import PermanentError
from ....records.identity import digest
from ....records.receipt import EndedBy
from ....records.sources import Page
from .numbered import number_the_links
from .pages import MAX_STALLS, Fetched, Found, Moved, Pager, fingerprint

MAX_PAGES_WITH_THE_SAME_KEYS = 100
_MOST_SHORT_PAGES = 10
_PAGES_REMEMBERED = 3


class ChainWalk:
    """Follows cursors, links or keysets to their end, and refuses to go round in circles."""

    is_busy = False

    def __init__(self, pager: Pager) -> None:
        self._pager, self._checkpoint = pager, pager.checkpoint

    def advance(self) -> Found | None:
        pager, checkpoint = self._pager, self._checkpoint
        fetched = pager.vetted(pager.follow(checkpoint.token, may_park=True))
        page, last_page = fetched.page, checkpoint.last_page
        if fetched.refusal:
            return Found(page, ended_by=pager.end_at_refusal(fetched.refusal))
        if pager.at_start:
            if number_the_links(pager, fetched):
                return None  # A numbered walk begins again, and joins the pages.
            checkpoint.had_positions = page.next_number is not None
        elif checkpoint.had_positions and (behind := self._page_that_moved(fetched)):
            pager.note(behind.page)
            return self._new_rows(Found(behind.page, behind.page.rows, behind.ids))
        pager.note(page)
        fingerprints = []
        if page.rows:
            checkpoint.last_page = fingerprint(page.label or page.rows)
            if pager.has_seen(checkpoint.last_page):
                return Found(page, ended_by=pager.end_at_repeat(page, is_last_page=checkpoint.last_page == last_page))
            fingerprints.append(checkpoint.last_page)
        self._check_keys_change(fetched)
        if page.next is not None and page.has_more is not False:
            if pager.has_seen(digest(page.next)):
                if not self._is_stuck_at_the_total(page):
                    raise pager.no_progress("gave a cursor that it had given before")
                if not page.rows:
                    return Found(page, ended_by="repeated_page")
                checkpoint.is_stuck = True
            fingerprints.append(digest(page.next))
        ended_by = self._end_of(page)
        checkpoint.previous_token, checkpoint.token = checkpoint.token, page.next
        found = Found(page, page.rows, fetched.ids, fingerprints, ended_by)
        return self._new_rows(found) if checkpoint.had_positions else found

    def first_page(self, *, may_park: bool = False) -> Fetched:
        return self._pager.follow(None, may_park=may_park)

    def close(self) -> None:
        """Nothing is fetched ahead."""

    def _page_that_moved(self, ahead: Fetched) -> Fetched | None:
        """The last page again, if rows may have moved up into it since it was read."""
        pager, checkpoint = self._pager, self._checkpoint
        if pager.key and set(pager.anchors(ahead.page.rows[:1])) & set(checkpoint.tail):
            checkpoint.moves += 1
            return None
        if not (checkpoint.moves or pager.total_changed(ahead.page)):
            return None
        checkpoint.moves += 1
        behind = pager.follow(checkpoint.previous_token)
        anchors = pager.anchors(behind.page.rows)
        # A row that came after `ahead` was fetched may hide one that went before, but not from the total.
        if anchors[-1:] == checkpoint.tail[-1:] and (behind.page.total == ahead.page.total or not pager.key):
            return None
        checkpoint.stalls += 1
        joins = checkpoint.pages == 1 or set(anchors[:1]) & set(checkpoint.tail)
        if not (pager.key and anchors and joins) or checkpoint.stalls > MAX_STALLS:
            raise Moved
        return behind

    def _new_rows(self, found: Found) -> Found:
        """Leave out the rows that a shift has brought again. With no key, they may be others just like them."""
        checkpoint, anchors = self._checkpoint, self._pager.anchors(found.rows)
        known = set(checkpoint.tail) if self._pager.key else set()
        is_new, here = [anchor not in known for anchor in anchors], set(anchors)
        behind = [anchor for anchor in checkpoint.tail if anchor not in here]
        checkpoint.tail = (behind + anchors)[-_PAGES_REMEMBERED * checkpoint.longest :]
        if any(is_new):
            checkpoint.stalls = 0
        return found._replace(rows=list(compress(found.rows, is_new)), ids=list(compress(found.ids, is_new)))

    def _is_stuck_at_the_total(self, page: Page) -> bool:
        """Whether this is a source that ends by giving its last cursor for ever, with nothing new."""
        checkpoint, total = self._checkpoint, self._pager.exact_total
        stuck = page.next == checkpoint.token and not page.has_more and not (checkpoint.is_stuck and page.rows)
        return stuck and total is not None and checkpoint.rows + len(page.rows) >= total

    def _check_keys_change(self, fetched: Fetched) -> None:
        """Fail a loop that a field such as a signed URL disguises. A feed may repeat keys, but not for ever."""
        checkpoint = self._checkpoint
        if ends := fetched.ids[:1] + fetched.ids[-1:]:
            checkpoint.same_keys = checkpoint.same_keys + 1 if ends == checkpoint.end_keys else 0
            checkpoint.end_keys = ends
            if checkpoint.same_keys > MAX_PAGES_WITH_THE_SAME_KEYS:
                raise self._pager.no_progress("keeps sending the same keys")

    def _end_of(self, page: Page) -> EndedBy | None:
        pager, is_keyset = self._pager, self._pager.paging.style == "keyset"
        if page.has_more is False:
            return "has_more"
        if page.next is not None:
            return "live_total" if is_keyset and not page.has_more and self._has_caught_up(page) else None
        if page.has_more:
            raise pager.no_way_on()
        if is_keyset:
            return "empty_page"
        # A misspelt `next` looks just like a last page, except that it never finds a token at all.
        if pager.at_start and page.stray_next:
            advice = pager.advice(page.stray_advice or "Check `paginate`")
            raise PermanentError(
                "unproven_end",
                f"{pager.source.where} seems to have more pages: its reply has {page.stray_next}, which is not "
                f"followed. {advice}.",
            )
        return "single_reply" if pager.paging.style == "single" else "no_next"

    def _has_caught_up(self, page: Page) -> bool:
        """Whether a keyset only finds rows as they are added, and so would never give an empty page.

        That shows when many short pages, asked for again, come as one: they were short because the list ended.
        """
        checkpoint = self._checkpoint
        if checkpoint.token is None or len(page.rows) > max(1, checkpoint.longest // 2):
            checkpoint.short_since, checkpoint.short_pages = None, 0
            return False
        token, rows = checkpoint.short_since or (checkpoint.token, 0)
        checkpoint.short_since = token, (rows := rows + len(page.rows))
        if checkpoint.short_pages < min(_MOST_SHORT_PAGES, max(4, checkpoint.longest)):
            return False
        checkpoint.short_since, checkpoint.short_pages = None, 0
        return rows <= len(self._pager.follow(token)) <= rows + 2 * len(page.rows)
