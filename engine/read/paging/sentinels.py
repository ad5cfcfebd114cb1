"""Seeing a shift where pages cannot overlap, without fetching each of them twice.

A sentinel is a page that is fetched early, and again in its turn. A row that comes or goes anywhere before it in the
meantime changes its first row.
"""

from .numbered import NumberedWalk
from .pages import Fetched, Moved, fingerprint

_PAGES_APART = 6


class Sentinels:
    def __init__(self, walk: NumberedWalk) -> None:
        self._walk, self._pager, self._checkpoint = walk, walk.pager, walk.checkpoint

    @property
    def are_needed(self) -> bool:
        """Whether a shift could go unseen, and these could see it. With a key and a total it shows in the count."""
        if self._walk.numbering.overlaps:
            return False
        return self._pager.exact_total is None if self._pager.key else not self._checkpoint.is_volatile

    def post_beyond(self, position: int) -> None:
        """Before `position` is fetched, see that a sentinel stands beyond it, or on the last page."""
        posted = self._checkpoint.sentinels
        if not (self.are_needed and self._checkpoint.pages):
            return
        if posted and (posted[-1][0] > position or posted[-1][1] is None):
            return
        low, high, pages = 0, _PAGES_APART + 1, _PAGES_APART
        span, furthest = self._walk.span, None
        while pages > low:  # Halve the distance until a page has rows.
            if page := self._walk.look(position + pages * span):
                low, furthest = pages, page
            else:
                high = pages
            pages = (low + high) // 2
        if furthest:
            posted.append((position + low * span, furthest.identity_at(0)))
        if high <= _PAGES_APART:
            posted.append((position + high * span, None))

    def check(self, reached: Fetched | None = None) -> None:
        """Raise Moved if a sentinel has changed. This checks those up to the page reached, or else all."""
        posted = self._checkpoint.sentinels
        while posted and posted[0][1] is not None and (reached is None or posted[0][0] <= reached.request.start):
            position, first = posted.pop(0)
            again = reached if reached is not None and position == reached.request.start else self._walk.fetch(position)
            if again.identity_at(0) != first and not self._pager.turns_out_blind(again):
                raise Moved

    def last_page_stands(self) -> bool:
        """Whether the last page that had rows still begins with them. It may have grown."""
        checkpoint = self._checkpoint
        if checkpoint.asked is None:
            return True
        again = self._walk.fetch(checkpoint.asked)
        rows = (again.ids or again.page.rows)[: checkpoint.last_page_rows]
        return fingerprint(rows) == checkpoint.last_page or self._pager.turns_out_blind(again)
