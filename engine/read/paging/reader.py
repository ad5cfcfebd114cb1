"""Reading one slice of a paged source: a walk to its end, and more walks where rows may have dodged the first.

A row that is edited may jump to a part of the list that has been read. Sorted by time, that is its head, so a head pass
reads the head again. Elsewhere the count shows it, and a second pass reads everything again. Both take only the rows
that the run has not read yet.
"""

import re
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any, Protocol

from msgspec.structs import replace

from ....records.errors import PermanentError
from ....records.identity import LOWEST_KEYED, identities
from ....records.outcome import Findings, Progress
from ....records.receipt import EndedBy
from ....records.rows import Row
from ....records.sources import Page
from ..batches import ReadBatch
from ..parents import parameters_for
from .careful import CarefulWalk
from .chain import ChainWalk
from .numbered import NumberedWalk
from .pages import Found, Moved, Pager, fingerprint, versions
from .proof import check_cap
from .still import StillWalk

MAX_EMPTY_PAGES = 10_000
_MAX_HEAD_PASSES = 3
_MAX_REWINDS = 8
_OPENING_ROWS = 5
_ROWS_SHOWING_ORDER = 10
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")
_MORE_THAN_CAN_BE_UNCOMMITTED = 60_000


class History(Protocol):
    """What a read has committed so far."""

    def seen(self) -> Callable[[int], bool]:
        """A test of whether it has met a page or cursor, given the fingerprint."""

    def repeated_keys(self) -> int:
        """How many of its rows had a key that an earlier one had."""

    def have_read(self, identities: Sequence[int]) -> set[int]:
        """Those of these identities that it has read."""


@dataclass(frozen=True, slots=True)
class SaltedHistory:
    """The history of one read among a run's many, whose pages and keys may well be the same as another's."""

    run: History
    salt: int
    is_new: bool

    def seen(self) -> Callable[[int], bool]:
        in_the_run = None if self.is_new else self.run.seen()
        return lambda fingerprint: bool(in_the_run and in_the_run(fingerprint ^ self.salt))

    def repeated_keys(self) -> int:
        return 0  # These are looked for once, in the whole run.

    def have_read(self, identities: Sequence[int]) -> set[int]:
        return {each ^ self.salt for each in self.run.have_read([each ^ self.salt for each in identities])}


class Reader:
    def __init__(self, pager: Pager, history: History, *, can_rewind: bool) -> None:
        self._pager, self._checkpoint, self._history = pager, pager.checkpoint, history
        self._sync = pager.execution.sync
        self._can_rewind = can_rewind
        self._recent: deque[Sequence[int]] = deque()  # Identities that the history may not have yet.
        self._recent_rows = 0

    def batches(self) -> Generator[ReadBatch, None, None]:
        """Yield a batch for each page, until the slice is done or the turn's time is up."""
        checkpoint, pacing = self._checkpoint, self._pager.execution.pacing
        while not (checkpoint.is_done or pacing.time_is_up):
            walk, kind = self._walk(), self._kind_of_walk
            try:
                while kind == self._kind_of_walk and not checkpoint.is_done and (walk.is_busy or not pacing.time_is_up):
                    batch = self._step(walk)
                    pacing.note_checkpoint(quota=self._pager.source.quota.name)
                    yield batch
            finally:
                walk.close()

    @property
    def _kind_of_walk(self) -> object:
        return self._checkpoint.numbering is None, self._checkpoint.is_careful, self._checkpoint.rewinds

    def _walk(self) -> ChainWalk | NumberedWalk:
        if self._checkpoint.numbering is None:
            return ChainWalk(self._pager)
        return CarefulWalk(self._pager) if self._checkpoint.is_careful else StillWalk(self._pager)

    def _step(self, walk: ChainWalk | NumberedWalk) -> ReadBatch:
        pager, checkpoint = self._pager, self._checkpoint
        progress = Progress(checkpoint=b"")
        rows: Sequence[Row] = []
        found = None
        try:
            found = None if checkpoint.head_is_due else walk.advance()
        except Moved:
            if checkpoint.is_careful and (not pager.key or checkpoint.rewinds > _MAX_REWINDS):
                raise pager.shifted() from None
            self._read_carefully()
        if checkpoint.head_is_due:
            has_changed, checkpoint.head_is_due = self._head_has_changed(walk), False
            self._go_back_or_end(needs_head=has_changed)
        elif found:
            progress.fingerprints = pager.remember(found.fingerprints)
            taken = self._take(found, progress)
            rows = taken if found.page.unpack is None else self._unpacked(found.page, taken, progress)
            if checkpoint.head_until:
                self._after_a_head_page(found)
            elif found.ended_by:
                self._after_a_pass(found.ended_by)
            if isinstance(walk, StillWalk) and not (
                checkpoint.pass_ended_by or checkpoint.is_done or checkpoint.is_careful
            ):
                walk.cut(progress)
        progress.checkpoint, progress.read, progress.done = checkpoint.encode(), len(rows), checkpoint.is_done
        progress.expected_rows = checkpoint.total if checkpoint.is_first and not pager.paging.is_nested else None
        page = found.page if found else Page(rows=[])
        return ReadBatch(rows, page.size, progress, clock=page.clock)

    def _take(self, found: Found, progress: Progress) -> Sequence[Row]:
        """Count a step's rows, less any that the run has read already."""
        pager, checkpoint, rows, ids = self._pager, self._checkpoint, found.rows, found.ids
        if pager.at_start and found.page.rows:
            checkpoint.is_in_order = _is_in_order(list(found.page.rows[:_ROWS_SHOWING_ORDER]), pager.key)
            checkpoint.opening = [*versions(found.page.rows[:_OPENING_ROWS]), *ids[:_OPENING_ROWS]]
            checkpoint.opening_page = _opening_of(found.page, ids)
        read: set[int] = set()
        if checkpoint.is_careful and rows:
            ids = ids or versions(rows)
            # A feed may give a key twice by right, and rows with no key may be identical. Only going back repeats them.
            asked = (
                ids if checkpoint.rewinds else [each for each in ids if each >= LOWEST_KEYED and checkpoint.numbering]
            )
            read = self._have_read(asked)
        if not all(is_new := self._are_new(ids, read)):
            rows, ids = list(compress(rows, is_new)), list(compress(ids, is_new))
        self._note_recent(ids)
        if pager.key:
            progress.identities = list(ids)
        elif ids:
            progress.findings = Findings(read=list(ids))
        checkpoint.pages += 1
        checkpoint.rows += len(rows)
        is_dry = not (found.rows or found.ended_by)
        checkpoint.empty_pages = checkpoint.empty_pages + 1 if is_dry else 0
        if checkpoint.empty_pages > MAX_EMPTY_PAGES:
            raise pager.no_progress(f"gave {MAX_EMPTY_PAGES:,} pages in a row with nothing new")
        check_cap(pager.source, pager.rows_before or 0)
        return rows

    def _are_new(self, ids: Sequence[int], read: set[int]) -> list[bool]:
        """Whether each row is yet to be taken. Those that lack the key may look alike, so they are counted as well."""
        checkpoint = self._checkpoint
        if not (self._pager.key and min(ids, default=0) < LOWEST_KEYED):
            return [identity not in read for identity in ids] if read else []
        verdicts = []
        for identity in ids:
            is_keyless = identity < LOWEST_KEYED
            checkpoint.keyless_met += is_keyless
            verdicts.append(identity not in read or (is_keyless and checkpoint.keyless_met > checkpoint.keyless))
            checkpoint.keyless += is_keyless and verdicts[-1]
        return verdicts

    def _unpacked(self, page: Page, items: Sequence[Row], progress: Progress) -> Sequence[Row]:
        """The rows inside a page's items. Paging has counted the items."""
        assert page.unpack
        pager, checkpoint = self._pager, self._checkpoint
        rows, poison = page.unpack(items)
        checkpoint.unpacked += len(rows) + len(poison) - len(items)
        self._check_offsets_count_items()
        progress.poison = [replace(each, position=self._placed(each.position, len(items))) for each in poison]
        if progress.identities:
            progress.findings = Findings(read=progress.identities)
            progress.identities = identities(rows, pager.key)
        return rows

    def _placed(self, position: dict[str, str | int], items: int) -> dict[str, str | int]:
        """Turn a position among the items just taken into one in the whole list, which tells two nulls apart."""
        execution, checkpoint, end = self._pager.execution, self._checkpoint, self._pager.rows_before
        if end is None:  # A later slice of numbered pages.
            end = (checkpoint.position - 1 - self._pager.paging.first) * checkpoint.longest + items
        parent = ", ".join(f"{name}={value}" for name, value in parameters_for(self._sync, execution.scope).items())
        placed = position | {"item": end - items + int(position["item"])}
        return {"parent": parent} | placed if parent else placed

    def _check_offsets_count_items(self) -> None:
        """Fail where each reply wraps its rows in a list of one. Every offset would give most of them again."""
        pager, checkpoint, numbering = self._pager, self._checkpoint, self._checkpoint.numbering
        is_wrapped = checkpoint.longest == 1 and checkpoint.rows > 1 and checkpoint.unpacked > 0
        if is_wrapped and numbering and numbering.style == "offset" and not numbering.link and pager.paging.size != 1:
            raise PermanentError(
                "no_progress",
                f"{pager.source.where} gives one item for each offset, so its offsets seem to count the rows inside "
                "that item. Write `[0]` for the first `[]` in `records`, or else set `paginate.size: 1`.",
            )

    def _have_read(self, ids: Sequence[int]) -> set[int]:
        read = set(ids).intersection(chain.from_iterable(self._recent))
        rest = list(set(ids) - read) if self._recent_rows < self._checkpoint.rows else []
        return read | self._history.have_read(rest) if rest else read

    def _note_recent(self, ids: Sequence[int]) -> None:
        if ids:
            self._recent.append(ids)
            self._recent_rows += len(ids)
            while self._recent_rows - len(self._recent[0]) > _MORE_THAN_CAN_BE_UNCOMMITTED:
                self._recent_rows -= len(self._recent.popleft())

    @property
    def _knows_its_rows(self) -> bool:
        """Whether the journal has an identity for every row so far, so that none would be taken twice."""
        checkpoint = self._checkpoint
        is_journaled = checkpoint.is_careful or bool(self._pager.key and checkpoint.opening)
        return self._can_rewind and checkpoint.is_whole and is_journaled

    def _read_carefully(self) -> None:
        """The list moves. Go through it again for the rows not yet read, or start the run over if they are unknown."""
        if not self._knows_its_rows:
            raise self._pager.shifted()
        self._checkpoint.rewind()

    def _after_a_pass(self, ended_by: EndedBy) -> None:
        checkpoint = self._checkpoint
        checkpoint.pass_ended_by, checkpoint.passes, checkpoint.head_passes = ended_by, checkpoint.passes + 1, 0
        # A row that jumps ahead is met twice, but it also moves the others.
        if self._pager.key and checkpoint.met - checkpoint.rows > 3 * checkpoint.moves + 2:
            raise self._pager.repeated_key()
        has_shifted = checkpoint.is_careful and checkpoint.numbering is not None
        checkpoint.head_is_due = self._head_matters and not has_shifted
        if not checkpoint.head_is_due:
            self._go_back_or_end(needs_head=self._head_matters)

    def _after_a_head_page(self, found: Found) -> None:
        """A head pass ends at the rows that the list began with before."""
        checkpoint = self._checkpoint
        if found.ended_by or not set(checkpoint.head_until).isdisjoint(self._pager.anchors(found.page.rows)):
            checkpoint.head_until = []
            # While a long head was read, more rows may have jumped.
            self._go_back_or_end(needs_head=checkpoint.pages > 1 and checkpoint.head_passes < _MAX_HEAD_PASSES)

    def _go_back_or_end(self, *, needs_head: bool) -> None:
        checkpoint = self._checkpoint
        needs_pass = not needs_head and checkpoint.passes == 1 and self._knows_its_rows and self._may_lack_rows
        if needs_pass and not (self._pager.key or checkpoint.numbering):
            needs_pass = not self._pager.turns_out_blind(self._pager.follow(None))
        if not (needs_head or needs_pass):
            checkpoint.ended_by = checkpoint.pass_ended_by
            return
        if self._was_quick_with_no_seams:
            checkpoint.passes = 0  # Any of its pages may have skipped a row.
        elif needs_head:
            checkpoint.head_until, checkpoint.head_passes = checkpoint.opening, checkpoint.head_passes + 1
        self._read_carefully()

    @property
    def _was_quick_with_no_seams(self) -> bool:
        numbering = self._checkpoint.numbering
        return numbering is not None and not (numbering.overlaps or self._checkpoint.is_careful)

    @property
    def _head_matters(self) -> bool:
        """Whether to look at the head again. An incremental sync finds an edited row in its next run."""
        checkpoint = self._checkpoint
        has_pages = checkpoint.opening_page is not None and (checkpoint.rows > checkpoint.longest or checkpoint.head)
        if not (self._can_rewind and has_pages):
            return False
        if self._was_quick_with_no_seams:
            return True  # Nothing else guards the gap between the first two pages.
        return self._sync.mode.replaces or bool(self._pager.key and not self._sync.incremental)

    def _head_has_changed(self, walk: ChainWalk | NumberedWalk) -> bool:
        pager, first = self._pager, walk.first_page(may_park=True)
        if _opening_of(first.page, first.ids) == self._checkpoint.opening_page:
            return False
        is_volatile = pager.learn_if_volatile(first)
        return bool(pager.key) or not is_volatile

    @property
    def _may_lack_rows(self) -> bool:
        """Whether the count falls short. For `replace` in an order where rows jump anywhere, any doubt counts."""
        checkpoint, total = self._checkpoint, self._pager.exact_total
        if total is None:
            most = checkpoint.rows + max(0, checkpoint.unpacked)
            return checkpoint.hinted_total is not None and most < checkpoint.hinted_total[0]
        if checkpoint.rows < total or checkpoint.is_in_order or not self._sync.mode.replaces:
            return checkpoint.rows < total
        if checkpoint.numbering:
            return checkpoint.is_careful and (checkpoint.rows < checkpoint.rows_ever or not self._pager.key)
        repeats = self._recent_rows > len(set(chain.from_iterable(self._recent))) or self._history.repeated_keys()
        return checkpoint.rows < checkpoint.rows_ever or bool(repeats)


def _opening_of(page: Page, ids: Sequence[int]) -> int:
    """A fingerprint of the first page that changes when a row joins or leaves it."""
    return fingerprint(ids or versions(page.rows[:1]) + versions(page.rows[-1:]))


def _is_in_order(rows: Sequence[Row], key: Sequence[str]) -> bool:
    """Whether these rows are sorted by their key or a time. Too few rows could look sorted by chance."""

    def is_sorted(field: str) -> bool:
        values: list[Any] = [row.get(field) for row in rows]
        is_comparable = set(map(type, values)) in ({int}, {str}) and len(set(values)) > len(values) // 2 + 2
        return is_comparable and values in (sorted(values), sorted(values, reverse=True))

    times = [field for field, value in rows[0].items() if isinstance(value, str) and _ISO_TIME.match(value)]
    return len(rows) == _ROWS_SHOWING_ORDER and any(map(is_sorted, [*key[:1], *times]))
