"""A read that has started over: one page at a time, finding its last row again whenever the rows shift."""

from collections.abc import Iterator, Sequence

from ....records.errors import MaybePastTheEnd
from ....records.identity import identities
from ....records.rows import Row
from ..batches import ReadBatch
from .numbered import NumberedPage, NumberedReader
from .proof import repeated_key, shifted

MIN_TAIL = 200
SEARCH_STEPS = 8
MAX_PAGES_WITH_NOTHING_NEW = 300


class CarefulReader(NumberedReader):
    """Remembers the keys of its last few pages. A page that starts with one of them has skipped nothing."""

    def shifted(self, fetched: NumberedPage) -> ReadBatch:
        if self._starts_in_tail(fetched):
            return self.take(fetched)
        if not self.seams and self.last_page_stands():
            return self.take_unless_repeated(fetched)
        for position in self._positions_to_try(fetched) if self.key else ():
            try:
                found = NumberedPage(self.fetch(position), position, self.key)
            except MaybePastTheEnd:
                continue
            if self._starts_in_tail(found):
                return self.take(found)
        raise shifted(self.source)

    def looks_repeated(self, fetched: NumberedPage) -> bool:
        """After a step back, known pages come again by right; the same one twice running does not."""
        if self._starts_in_tail(fetched) and fetched.last != self.checkpoint.tail[-1:]:
            return False
        return super().looks_repeated(fetched)

    def keep(self, fetched: NumberedPage, rows: Sequence[Row], ids: list[int]) -> ReadBatch:
        if not self.key:
            self._check_echo(rows)
            return super().keep(fetched, rows, ids)
        checkpoint = self.checkpoint
        if len(set(fetched.ids)) < len(fetched.ids):
            raise repeated_key(self.source)
        if checkpoint.empty_pages > MAX_PAGES_WITH_NOTHING_NEW:
            raise shifted(self.source)
        known = checkpoint.tail + checkpoint.passed
        rank = {identity: index for index, identity in enumerate(known)}
        met_again = [rank[identity] for identity in fetched.ids if identity in rank]
        # Rows that come and go move the others but keep their order. With no order, a known row proves nothing.
        if met_again != sorted(met_again):
            raise shifted(self.source)
        new = [index for index, identity in enumerate(ids) if identity not in rank]
        behind, checkpoint.passed = (known[: met_again[0]], known[met_again[-1] + 1 :]) if met_again else (known, [])
        checkpoint.tail = (behind + fetched.ids)[-max(MIN_TAIL, 3 * checkpoint.stride) :]
        return self.batch(
            fetched.page, [rows[index] for index in new], [fetched.fingerprint], [ids[index] for index in new]
        )

    def _check_echo(self, rows: Sequence[Row]) -> None:
        """Equal rows may meet at a join by chance; the proof sees whether they made the count too high."""
        if identities(rows[:1], ()) == self.checkpoint.tail:
            self.checkpoint.echoes += 1

    def _starts_in_tail(self, fetched: NumberedPage) -> bool:
        known = self.checkpoint.tail + self.checkpoint.passed
        tail_holds_everything = fetched.asked == self.paging.first and self.checkpoint.rows <= len(known)
        return bool(fetched.ids) and (fetched.ids[0] in known or tail_holds_everything)

    def _positions_to_try(self, fetched: NumberedPage) -> Iterator[int]:
        """Just behind, then where the change in the total points, then ever further both ways."""
        checkpoint, total = self.checkpoint, self.total_of(fetched.page)
        moved = total - checkpoint.total if total is not None and checkpoint.total is not None else 0
        if self.paging.style == "offset":
            near, far = max(1, min(checkpoint.stride, len(checkpoint.tail)) // 2), max(1, len(checkpoint.tail) - 1)
        else:
            near, far, moved = 1, 1, moved // max(1, checkpoint.stride)
        batches = (direction * far * count for count in range(1, SEARCH_STEPS + 1) for direction in (-1, 1))
        yield from dict.fromkeys(max(self.paging.first, fetched.asked + by) for by in (-near, moved - near, *batches))
