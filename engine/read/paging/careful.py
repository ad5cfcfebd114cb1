"""A read that has started over: one page at a time, finding its last row again whenever the rows shift."""

from collections.abc import Iterator, Sequence

from ....records.errors import MaybePastTheEnd
from ....records.identity import identities
from ....records.rows import Row
from ..batches import Step
from .numbered import NumberedReader, Sheet
from .proof import repeated_key, shifted

MIN_TAIL = 200
SEARCH_STEPS = 8
MAX_PAGES_WITH_NOTHING_NEW = 300


class CarefulReader(NumberedReader):
    """Remembers the keys of its last few pages. A page that starts with one of them has skipped nothing."""

    def shifted(self, sheet: Sheet) -> Step:
        if self._starts_in_tail(sheet):
            return self.take(sheet)
        if not self.seams and self.last_page_stands():
            return self.take_unless_repeated(sheet)
        for position in self._places_to_look(sheet) if self.key else ():
            try:
                found = Sheet(self.fetch(position), position, self.key)
            except MaybePastTheEnd:
                continue
            if self._starts_in_tail(found):
                return self.take(found)
        raise shifted(self.source)

    def looks_repeated(self, sheet: Sheet) -> bool:
        """After a step back, known pages come again by right; the same one twice running does not."""
        if self._starts_in_tail(sheet) and sheet.last != self.place.tail[-1:]:
            return False
        return super().looks_repeated(sheet)

    def keep(self, sheet: Sheet, rows: Sequence[Row], ids: list[int]) -> Step:
        if not self.key:
            self._check_echo(rows)
            return super().keep(sheet, rows, ids)
        place = self.place
        if len(set(sheet.ids)) < len(sheet.ids):
            raise repeated_key(self.source)
        if place.empty_pages > MAX_PAGES_WITH_NOTHING_NEW:
            raise shifted(self.source)
        known = place.tail + place.passed
        rank = {identity: index for index, identity in enumerate(known)}
        met_again = [rank[identity] for identity in sheet.ids if identity in rank]
        # Rows that come and go move the others but keep their order. With no order, a known row proves nothing.
        if met_again != sorted(met_again):
            raise shifted(self.source)
        new = [index for index, identity in enumerate(ids) if identity not in rank]
        behind, place.passed = (known[: met_again[0]], known[met_again[-1] + 1 :]) if met_again else (known, [])
        place.tail = (behind + sheet.ids)[-max(MIN_TAIL, 3 * place.stride) :]
        return self.step(sheet.page, [rows[index] for index in new], [sheet.mark], [ids[index] for index in new])

    def _check_echo(self, rows: Sequence[Row]) -> None:
        """Equal rows may meet at a join by chance; the proof sees whether they made the count too high."""
        if identities(rows[:1], ()) == self.place.tail:
            self.place.echoes += 1

    def _starts_in_tail(self, sheet: Sheet) -> bool:
        known = self.place.tail + self.place.passed
        tail_holds_everything = sheet.asked == self.paging.first and self.place.rows <= len(known)
        return bool(sheet.ids) and (sheet.ids[0] in known or tail_holds_everything)

    def _places_to_look(self, sheet: Sheet) -> Iterator[int]:
        """Just behind, then where the change in the total points, then ever further both ways."""
        place, total = self.place, self.total_of(sheet.page)
        moved = total - place.total if total is not None and place.total is not None else 0
        if self.paging.style == "offset":
            near, far = max(1, min(place.stride, len(place.tail)) // 2), max(1, len(place.tail) - 1)
        else:
            near, far, moved = 1, 1, moved // max(1, place.stride)
        steps = (direction * far * count for count in range(1, SEARCH_STEPS + 1) for direction in (-1, 1))
        yield from dict.fromkeys(max(self.paging.first, sheet.asked + by) for by in (-near, moved - near, *steps))
