"""The careful walk through a numbered list that moves: one page at a time, finding its last rows again each time.

It remembers the anchors of its last few pages. Rows that are not edited keep their order, so a page that begins with
a known anchor has skipped nothing, wherever it now lies.
"""

from collections.abc import Iterator
from itertools import compress

from msgspec.structs import replace

from ....records.errors import PermanentError
from ....records.identity import LOWEST_KEYED
from .numbered import NumberedWalk
from .pages import MAX_STALLS, Fetched, Found, Moved

MIN_ANCHORS = 200
_STALLS_BEFORE_ABUTTING = 12
_SEARCH_STEPS = 4


class CarefulWalk(NumberedWalk):
    _held: Fetched | None = None  # A page that could not be joined yet, and may once the one before it has been.
    _latest: Fetched | None = None  # The next page, where the last request was for it.

    def advance(self) -> Found | None:
        pager, checkpoint = self.pager, self.checkpoint
        if pager.at_start:
            first = self.vetted(self.fetch(self.numbering.start, may_park=True))
            if not pager.learn_if_volatile(first) or pager.key:
                return self._join(first)
            # No row can be known again, so only the total can show a shift, and the quick walk watches that.
            checkpoint.numbering, checkpoint.is_careful = replace(self.numbering, overlaps=False), False
            checkpoint.position = self.numbering.start
            return None
        if checkpoint.stalls > MAX_STALLS:
            has_moved = checkpoint.rows_ever != (checkpoint.smallest_total or 0)
            raise pager.shifted() if has_moved else pager.no_progress("keeps sending rows that it had sent")
        if checkpoint.stalls > _STALLS_BEFORE_ABUTTING and self.numbering.overlaps:
            checkpoint.numbering = replace(self.numbering, overlaps=False, size=0)  # It may filter pages once cut.
            raise Moved
        checkpoint.stalls += 1
        return super().advance()

    def overlapping(self) -> Found | None:
        checkpoint = self.checkpoint
        if not (self.pager.key or checkpoint.rewinds) and self.second_page_never_joins():
            self.stop_overlapping()
            return self.abutting()
        overlap = max(1, min(checkpoint.longest // 4, 2 + checkpoint.longest // 20, len(checkpoint.tail)))
        fetched = self.vetted(self.fetch(checkpoint.position, overlap, may_park=True))
        for position in self._places_to_look(fetched):
            if self._joins(fetched):
                return self._join(fetched)
            fetched = self.vetted(self.fetch(position, overlap))
        if self._joins(fetched):
            return self._join(fetched)
        raise Moved

    def _places_to_look(self, missed: Fetched) -> Iterator[int]:
        """Just behind, then where the change in the total points, then ever further both ways."""
        checkpoint, total = self.checkpoint, self.pager.total_of(missed.page)
        moved = total - checkpoint.total if total is not None and checkpoint.total is not None else 0
        near, far = max(1, min(checkpoint.longest, len(checkpoint.tail)) // 4), max(1, len(checkpoint.tail) - 1)
        steps = (way * far * count for count in range(1, _SEARCH_STEPS + 1) for way in (-1, 1))
        shifts = (-near, moved - near, -2 * near, -4 * near, -far // 2, *steps)
        yield from dict.fromkeys(max(0, checkpoint.position + shift) for shift in shifts)

    def abutting(self) -> Found | None:
        """A shift may make two pages overlap by chance. Otherwise both are fetched until they have held still."""
        pager, checkpoint = self.pager, self.checkpoint
        held, self._held = self._held, None
        if held is not None and self._joins(held) and held.request.start == checkpoint.position:
            return self._join(held)
        ahead, self._latest = self._latest or self.vetted(self.fetch(checkpoint.position, may_park=True)), None
        if checkpoint.passes and not checkpoint.head_until:  # A second pass only looks for rows that dodged.
            return self._join(ahead)
        if checkpoint.asked is None or self._overlaps_by_chance(ahead):
            return self._join(ahead)
        behind = self.vetted(self.fetch(checkpoint.asked))
        if pager.anchors(behind.page.rows[-1:]) != checkpoint.tail[-1:]:
            if len(ahead) or len(behind) >= checkpoint.longest or not self._joins(behind):
                self._held = ahead
                return self._step_back(behind)
            found = self._join(behind)  # The last page has grown, and the read does not chase what is added.
            return found._replace(ended_by=found.ended_by or self.take(ahead, [], [], 0).ended_by)
        # A row may have gone and another come in between. A steady total nearly rules that out, as does one more look.
        if pager.exact_total is None or pager.total_changed(ahead.page) or pager.total_changed(behind.page):
            again = self.vetted(self.fetch(checkpoint.position))
            total = pager.total_of(behind.page)
            swings = pager.exact_total is not None and total not in (
                pager.total_of(ahead.page),
                pager.total_of(again.page),
            )
            if swings or again.identity_at(0) != ahead.identity_at(0):
                self._latest = again
                return None
            ahead = again
        return self._abut(behind, ahead)

    def _overlaps_by_chance(self, ahead: Fetched) -> bool:
        """With no key, a row that looks known may be another just like it, so that shows nothing."""
        return bool(self.pager.key) and self._joins(ahead) and ahead.fingerprint != self.checkpoint.last_page

    def _step_back(self, behind: Fetched) -> Found:
        """The last page has changed. Go on from it, or from the nearest before it that joins."""
        step = self.checkpoint.longest if self.numbering.counts_rows else 1
        for _ in range(2 + len(self.checkpoint.tail) // max(1, self.checkpoint.longest)):
            if self._joins(behind):
                return self._join(behind)
            behind = self.vetted(self.fetch(max(self.numbering.start, behind.request.start - step)))
        raise Moved

    def _abut(self, behind: Fetched, ahead: Fetched) -> Found:
        """Take a page that follows the last one directly."""
        pager, checkpoint = self.pager, self.checkpoint
        is_last_page = pager.anchors(ahead.page.rows[-1:]) == checkpoint.tail[-1:]
        is_repeat = ahead.fingerprint == checkpoint.last_page or not checkpoint.moves
        if len(ahead) and pager.has_seen(ahead.fingerprint) and is_repeat and self.both_stand(ahead):
            return Found(ahead.page, ended_by=pager.end_at_repeat(ahead.page, is_last_page=is_last_page))
        # In a list that has not moved, a row that looks known is another just like it.
        is_alike = not (pager.key or checkpoint.moves) and (not self._joins(ahead) or self.both_stand(behind, ahead))
        if is_alike and self._joins(ahead):
            self._check_offsets_count_from_first(behind)
            checkpoint.echoes += 1
        return self._join(ahead, all_are_new=is_alike)

    def _check_offsets_count_from_first(self, behind: Fetched) -> None:
        """A source that counts from 1, and takes 0 for 1, gives the last row of its first page twice."""
        numbering = self.numbering
        is_opening = numbering.style == "offset" and not (numbering.first or numbering.link or behind.request.start)
        has_other_rows = behind.identity_at(0) != behind.identity_at(len(behind) - 1)
        if is_opening and has_other_rows and self.fetch(1).fingerprint == behind.fingerprint:
            raise PermanentError(
                "no_progress",
                f"{self.pager.source.where} gives the same page for the offsets 0 and 1, so it seems to count from 1. "
                f"{self.pager.advice('Set `paginate.first: 1`')}.",
            )

    def _joins(self, fetched: Fetched) -> bool:
        """Whether the page begins with a known anchor, or begins the list and all that was read can be told apart."""
        checkpoint, known = self.checkpoint, self.checkpoint.tail + self.checkpoint.passed
        if fetched.request.start == self.numbering.start and not fetched.refusal:
            return bool(self.pager.key) or checkpoint.met <= len(known) or not checkpoint.was_trimmed
        # Items that lack the key, such as nulls, may all look alike.
        first = next((index for index, identity in enumerate(fetched.ids) if identity >= LOWEST_KEYED), 0)
        return bool(len(fetched)) and self.pager.anchors(fetched.page.rows[first : first + 1])[0] in known

    def _join(self, fetched: Fetched, *, all_are_new: bool = False) -> Found:
        """Take the rows of a page that are not known, and put its anchors in their place among the known ones."""
        pager, checkpoint, rows = self.pager, self.checkpoint, list(fetched.page.rows)
        keyed = [identity for identity in fetched.ids if identity >= LOWEST_KEYED]
        if len(set(keyed)) < len(keyed):
            raise pager.repeated_key()
        anchors, expected = pager.anchors(rows), checkpoint.position
        shared = max(0, expected - fetched.request.start) if self.numbering.overlaps else 0
        if all_are_new or pager.at_start or (shared and anchors[:shared] == checkpoint.tail[-shared:]):
            is_new = [index >= shared for index in range(len(rows))]
            if checkpoint.passed:
                passed = set(checkpoint.passed)
                is_new = [new and anchor not in passed for new, anchor in zip(is_new, anchors, strict=True)]
                checkpoint.passed = [anchor for anchor in checkpoint.passed if anchor not in set(anchors)]
            behind = checkpoint.tail[: len(checkpoint.tail) - shared]
        else:
            behind, is_new = self._splice(anchors, fetched.ids, fetched.request.start)
        room = max(MIN_ANCHORS, 3 * checkpoint.longest)
        checkpoint.was_trimmed |= len(behind) + len(anchors) > room
        checkpoint.tail = (behind + anchors)[-room:]
        checkpoint.moves += pager.total_changed(fetched.page)
        checkpoint.met += sum(is_new)
        if any(is_new) or not rows:
            checkpoint.stalls = 0
        found = self.take(fetched, list(compress(rows, is_new)), list(compress(fetched.ids, is_new)), len(rows))
        is_behind = checkpoint.passed and not any(is_new) and not checkpoint.short_pages
        if is_behind and checkpoint.numbering and self.numbering.overlaps and checkpoint.stalls % 2:
            # Rows were added further up. Skip those that are known, and as many again, for those still being added.
            checkpoint.position += len(checkpoint.passed) * (1 if checkpoint.stalls == 1 else 2)
        return found

    def _splice(self, anchors: list[int], ids: list[int], start: int) -> tuple[list[int], list[bool]]:
        """Place a page among the known anchors. Returns those before it, and whether each of its own is new."""
        checkpoint = self.checkpoint
        known = checkpoint.tail + checkpoint.passed
        keyless = {anchor for anchor, identity in zip(anchors, ids, strict=False) if identity < LOWEST_KEYED}
        alike = keyless if len(keyless) < len(set(anchors)) else set()
        rank = {anchor: index for index, anchor in enumerate(known) if anchor not in alike}
        met_again = [rank[anchor] for anchor in anchors if anchor in rank]
        # Rows that come and go move the others but keep their order. With no order, a known row proves nothing.
        if met_again != sorted(set(met_again)):
            raise self.pager.shifted()
        if not met_again:
            checkpoint.moves += self.numbering.overlaps
            return checkpoint.tail, [True] * len(anchors)
        rows_back = (checkpoint.position - start) * (1 if self.numbering.counts_rows else checkpoint.longest)
        checkpoint.moves += max(1, abs(len(checkpoint.tail) - met_again[0] - rows_back))
        checkpoint.passed = known[met_again[-1] + 1 :]
        # An item that may look like others is known only by its place: before the last row that is.
        last = anchors.index(known[met_again[-1]])
        is_new = [anchor not in rank and (anchor not in alike or anchor not in known) for anchor in anchors]
        for index in range(last + 1, len(anchors)):
            if anchors[index] in alike:
                is_new[index] = anchors[index : index + 1] != checkpoint.passed[index - last - 1 : index - last]
        return known[: met_again[0]], is_new
