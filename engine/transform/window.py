"""An incremental read's window: which rows are new, and where the next read must begin.

The next read begins at the greatest value read, or at a ceiling below which nothing can still change. It will meet
some rows again, so those are remembered.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, time
from decimal import Decimal
from functools import cache, cached_property
from heapq import nlargest
from typing import Any

from ...connectors.capabilities import Source
from ...connectors.registry import settings_of
from ...records.batches import dicts_at, has_field, values_of
from ...records.errors import PermanentError, bad_configuration
from ...records.expressions import Expression
from ...records.identity import contents
from ...records.moments import (
    FURTHEST_ZONE,
    SETTLING,
    as_present_time,
    from_epoch,
    from_number,
    lacks_zone,
    moments_of,
    to_number,
)
from ...records.notations import DATE, HOLDS_DATES, Notation
from ...records.outcome import Findings, Reach, Seen
from ...records.rows import Row
from ...records.sources import Bounded, Moment
from ...store import database, marks, seen_rows
from ..worker.execution import Execution
from .shaping import shape_of

_WITNESSES = 3  # For each batch.
_AS_A_WITNESS = 1  # A salt that no shaping has, so that such a row is not taken for one that was delivered.


@cache
def cursor_expression(field: str) -> Expression | None:
    """`incremental.field` as an expression, or None where it can only be a plain name, such as `@timestamp`."""
    try:
        return Expression(field)
    except ValueError:
        return None


class Window:
    """The incremental read of one source, or of one `for_each` parent: its `part`."""

    def __init__(self, execution: Execution, part: int = 0, label: str = "") -> None:
        assert execution.sync.incremental
        self._execution, self._memory, self._part, self._label = execution, execution.memory, part, label
        self._settings = execution.sync.incremental
        self._is_staged = execution.delivery.is_staged
        self._shape = shape_of(execution.sync)
        # A direct upsert remembers every row that it sends, so a second form of each would cost too much.
        self.knows_rows_as_read = execution.shaper.changes_rows and (self._is_staged or execution.sync.mode.appends)
        self._zone, self._backfill = self._settings.zone, execution.sync.backfill
        self._holds_dates = False
        with database.connection() as conn:
            self._stored = stored = marks.StoredMark() if self._backfill else marks.find(conn, self._memory, part)
            # What a failed run has sent to a direct destination has arrived. What it only staged has not.
            last = stored.generation or 0
            self._generations = range(last, last + 1 if self._is_staged else self._memory.generation)
            self._has_seen = not self._backfill and seen_rows.any_since(conn, self._memory, part, self._generations)
        self._mark = stored.mark
        self.is_first = stored.mark is None
        self.since, self._until = self._backfill.bounds(self._settings) if self._backfill else (self._since(), None)
        bound = self._until if self.since is None else self.since
        self._is_time = None if bound is None else isinstance(bound, datetime)
        self._copies_left: dict[int, int] = {}
        self._bounded: Bounded | None = None
        self.new_ceilings: list[tuple[int, Decimal | None]] = []  # Asked for, and not yet stored.

    def under(self, execution: Execution) -> "Window":
        """The window of the same part, as another execution's memory has it."""
        return Window(execution, self._part, self._label)

    def open_source(self) -> Source:
        """Open the source, told where this read begins."""
        source = Source(
            replace(self._execution.context, since=self.since, until=self._until, bookmarks=self._bookmarks)
        )
        self._bounded = None if self._backfill else source.bounded
        return source

    def ask_for_ceiling(self) -> None:
        """Ask the source how far its rows are settled. Call this before anything is read."""
        if self._settings.field and self._bounded and not (self._memory.is_preview or self._stored.is_bounded):
            moment = self._bounded.ceiling()
            self._stored = replace(self._stored, is_bounded=True, ceiling=None if moment is None else to_number(moment))
            self.new_ceilings = [(self._part, self._stored.ceiling)]

    def moments(self, rows: Sequence[Row], clock: datetime | None) -> list[Moment | None]:
        """Each row's value of the cursor field. Also moves this read's mark up to the greatest."""
        field, written_as = self._settings.field, self._settings.format
        if not (field and rows):
            return [None] * len(rows)
        try:
            values = cursor_values(field, rows)
            moments = list(moments_of(values, written_as, self._zone))
        except ValueError:
            expected = f"in the format `{written_as}`" if written_as else "an ISO time or a number"
            raise self._bad_field(f"a value that is not {expected}. Check it, and `incremental.format`") from None
        if present := [moment for moment in moments if moment is not None]:
            self._check_kinds(set(map(type, present)))
            greatest = max(present)
            is_local = isinstance(greatest, datetime) and lacks_zone(values[moments.index(greatest)], written_as)
            self._move_mark(greatest, clock, is_local=is_local)
            self._holds_dates = is_local and all(len(value or "") <= len("2026-01-31") for value in values)
        return moments

    def are_in_the_backfill(self, rows: Sequence[Row]) -> list[bool]:
        since, until = self.since, self._until
        return [
            moment is not None and (since is None or moment >= since) and (until is None or moment < until)  # type: ignore[operator]
            for moment in self.moments(rows, None)
        ]

    def are_new(
        self,
        rows: Sequence[Row],
        as_read: Sequence[Row],
        moments: Sequence[Moment | None],
        identities: Sequence[int],
        findings: Findings,
    ) -> list[bool]:
        """Whether each row is new, or was delivered by the last read. Notes those that the next read will meet again.

        A row is known by its content as it is sent. It is also known as it was read, in case the shaping changes under
        `append`.
        """
        if self._backfill or not self._settings.field:
            return [True] * len(rows)
        floor = None if self._mark is None else self._looking_back(self._mark)
        remembers_all = floor is None or not self._is_staged
        to_remember = [
            index
            for index, moment in enumerate(moments)
            if remembers_all or moment is None or moment >= floor  # type: ignore[operator]
        ]
        maybe_seen = self._maybe_seen(moments)
        wanted = sorted({*to_remember, *maybe_seen})
        numbers = {index: None if (moment := moments[index]) is None else to_number(moment) for index in wanted}

        def fingerprints(form: Sequence[Row], shape: int) -> dict[int, int]:
            return dict(zip(wanted, contents(list(zip(form, numbers.values(), strict=True)), shape), strict=True))

        sent = fingerprints(self._execution.shaper.comparable(dicts_at(rows, wanted)), self._shape)
        read = fingerprints(dicts_at(as_read, wanted), 0) if self.knows_rows_as_read else sent
        for i in to_remember:
            findings.seen.append(Seen(self._part, sent[i], identities[i], numbers[i]))
            if read[i] != sent[i]:
                findings.seen.append(Seen(self._part, read[i], identities[i], numbers[i], is_as_read=True))
        verdicts = [True] * len(rows)
        unseen = self._not_seen([sent[i] for i in maybe_seen], [read[i] for i in maybe_seen]) if maybe_seen else []
        for i, is_new in zip(maybe_seen, unseen, strict=True):
            verdicts[i] = is_new
        if self._memory.is_preview:
            findings.met_again += [sent[i] for i in maybe_seen if not verdicts[i] and numbers[i] is not None]
        return verdicts

    def _maybe_seen(self, moments: Sequence[Moment | None]) -> list[int]:
        """The indexes of the rows that are no later than the latest seen row. Its time is part of a fingerprint."""
        if not self._has_seen:
            return []
        latest = None if self._latest_seen is None else from_number(self._latest_seen, is_time=bool(self._is_time))
        return [
            index
            for index, moment in enumerate(moments)
            if moment is None or latest is None or moment <= latest  # type: ignore[operator]
        ]

    @cached_property
    def _latest_seen(self) -> Decimal | None:
        """None where it is not known. A direct destination's failed run leaves too many rows to look through."""
        if not self._is_staged:
            return None
        with database.connection() as conn:
            return seen_rows.latest(conn, self._memory, self._part, self._generations)

    def note_witnesses(
        self, rows: Sequence[Row], moments: Sequence[Moment | None], wanted: Sequence[bool], findings: Findings
    ) -> None:
        """Remember the latest rows that were filtered out, or in a preview note those that have come back.

        They may be the only rows at the mark, and so the only sign that a new credential opens the same account. Only
        `append` needs one, since it cannot send everything again.
        """
        if self._backfill or not self._execution.sync.mode.appends:
            return
        is_preview = self._memory.is_preview
        picked = range(len(rows) * self._has_seen) if is_preview else (i for i, it in enumerate(wanted) if not it)
        dated = [(moment, i) for i in picked if (moment := moments[i]) is not None]
        forms = [(rows[i], to_number(moment)) for moment, i in (dated if is_preview else nlargest(_WITNESSES, dated))]
        if not forms:
            return
        fingerprints = contents(forms, _AS_A_WITNESS)
        if is_preview:
            with database.connection() as conn:
                findings.met_again += seen_rows.copies_left(
                    conn, self._memory, self._part, self._generations, fingerprints
                )
        else:
            findings.seen += [Seen(self._part, it, 0, at) for it, (_, at) in zip(fingerprints, forms, strict=True)]

    def note(self, findings: Findings, new_bookmarks: Sequence[tuple[str, str | None]]) -> None:
        """Add this read's mark, ceiling and bookmarks to a batch's findings. A backfill leaves none."""
        if self._backfill:
            return
        sync = self._execution.sync
        if self._holds_dates and self._settings.param and settings_of("source", sync.source).takes_notation:
            new_bookmarks = [*new_bookmarks, (HOLDS_DATES, "yes")]
        findings.ceilings, self.new_ceilings = self.new_ceilings, []
        findings.bookmarks += [(self._part, name, value) for name, value in new_bookmarks]
        if self._mark is not None or findings.seen or findings.bookmarks or self._has_seen:
            findings.reaches.append(Reach(self._part, self._label, self._mark, self._is_time is not False))

    def _since(self) -> Moment | None:
        """Where this read begins: the mark less `lookback`, or `start`."""
        stored, settings = self._stored, self._settings
        start = settings.moment(settings.start, "`start`") if settings.start else None
        if stored.mark is None:
            return start
        self._is_time = stored.is_time
        since = self._looking_back(stored.mark)
        # A longer `lookback` must not append rows twice.
        if stored.floor is not None and not self._execution.sync.mode.upserts:
            since = max(since, from_number(stored.floor, is_time=stored.is_time))
        is_by_hand = stored.generation is None
        return since if is_by_hand or start is None or type(start) is not type(since) else max(since, start)

    def _looking_back(self, mark: Decimal) -> Moment:
        return from_epoch(mark, "epoch") - self._settings.lookback if self._is_time else mark

    def _check_kinds(self, kinds: set[type]) -> None:
        is_time = datetime in kinds
        if len(kinds) > 1 or self._is_time not in (None, is_time):
            raise self._bad_field(
                "both times and numbers, counting its mark and `start`. Set `incremental.format` to `epoch` or "
                "`epoch_ms` if the numbers are times, and use `rowcall state reset` if the field has changed its type"
            )
        if self._settings.lookback and not is_time:
            raise self._bad_field("numbers, so `lookback` needs `incremental.format`: `epoch` or `epoch_ms`")
        self._is_time = is_time

    def _move_mark(self, greatest: Moment, clock: datetime | None, *, is_local: bool) -> None:
        stored = self._stored
        ceiling = stored.ceiling if stored.is_bounded else self._ceiling_by_clock(greatest, clock, is_local=is_local)
        if ceiling is None:
            return
        if isinstance(greatest, datetime):  # A late row's value is cut to the second, or the day, as the others are.
            zone = self._zone if is_local else None
            is_day = (greatest.astimezone(zone) if zone else greatest).time() == time()
            ceiling = to_number(Notation(DATE if is_day else "iso", zone).floor(from_epoch(ceiling, "epoch")))
        candidate = min(to_number(greatest), ceiling)
        self._mark = candidate if self._mark is None else max(self._mark, candidate)

    def _ceiling_by_clock(self, greatest: Moment, clock: datetime | None, *, is_local: bool) -> Decimal:
        """How far rows are taken to be settled, for a source that cannot say: a while before the run.

        `is_local` means that the source's times name no zone, so they may be hours behind UTC, unless `timezone`
        says which. So may the API's reading of a mark that is sent with none.
        """
        began_at = self._execution.began_at
        settled = (clock - (datetime.now(UTC) - began_at) if clock else began_at) - SETTLING
        if isinstance(greatest, datetime):
            is_vague = (is_local and not self._zone) or self._settings.notation().is_vague
            return to_number(settled - FURTHEST_ZONE if is_vague else settled)
        return as_present_time(greatest, settled.replace(microsecond=0)) or greatest

    def _not_seen(self, sent: list[int], read: list[int]) -> list[bool]:
        """Whether each row is new. Rows with no key can be identical, so each seen copy accounts for just one."""
        with database.connection() as conn:
            found = seen_rows.copies_left(conn, self._memory, self._part, self._generations, list({*sent, *read}))
        fingerprints = [one if one in found else other for one, other in zip(sent, read, strict=True)]
        if self._execution.sync.key:
            return [fingerprint not in found for fingerprint in fingerprints]
        verdicts = []
        for fingerprint in fingerprints:
            if fingerprint in found:
                known, met = found[fingerprint]
                self._copies_left[fingerprint] = self._copies_left.get(fingerprint, known - met) - 1
            verdicts.append(self._copies_left.get(fingerprint, -1) < 0)
        return verdicts

    def _bookmarks(self) -> dict[str, str]:
        with database.connection() as conn:
            return marks.bookmarks(conn, self._memory.state, self._part)

    def _bad_field(self, holds: str) -> PermanentError:
        return bad_configuration(f"`incremental.field` (`{self._settings.field}`) holds {holds}.")


def cursor_values(field: str, rows: Sequence[Row]) -> list[Any]:
    expression = cursor_expression(field)
    return values_of(rows, field) if expression is None or has_field(rows, field) else expression.values(rows)
