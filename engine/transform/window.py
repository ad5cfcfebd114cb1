"""An incremental read's window: which rows are new, and where the next read must begin.

The next read begins at the greatest value read, or at a ceiling below which nothing can still change. It will meet
some rows again, so those are remembered.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from operator import methodcaller
from typing import Any

from ...connectors.context import Context
from ...connectors.registry import is_staged
from ...records.contents import contents
from ...records.errors import PermanentError
from ...records.expressions import Expression
from ...records.moments import MICROSECONDS, from_epoch, from_number, likely_unit, moment_of, to_number
from ...records.rows import Row
from ...records.sifting import Reach, Seen, Sifted
from ...records.sources import Bounded, Moment
from ...store import bookmarks, database, marks, seen_rows
from ..worker.execution import Stint
from .shaping import shape_of

# How long after its timestamp a row may become visible, in a source that cannot show its open transactions.
SETTLING = timedelta(minutes=5)
_DAY_SECONDS = 86_400


@cache
def cursor_expression(field: str) -> Expression | None:
    """None where the field can only be a name as it stands, such as `Last modified` or `@timestamp`."""
    try:
        return Expression(field)
    except ValueError:
        return None


class Window:
    def __init__(self, stint: Stint, part: int = 0, label: str = "") -> None:
        assert stint.sync.incremental
        self._stint, self._memory, self._part, self._label = stint, stint.memory, part, label
        self._settings = stint.sync.incremental
        self._is_staged = is_staged(stint.sync.destination)
        self._shape = shape_of(stint.sync)
        with database.connection() as conn:
            self._cursor = cursor = marks.find(conn, self._memory, part)
            # What a failed run has sent to a direct destination has arrived. What it only staged has not.
            last = cursor.generation or 0
            self._generations = range(last, last + 1 if self._is_staged else self._memory.generation)
            self._has_seen = seen_rows.any_since(conn, self._memory, part, self._generations)
        self._mark = cursor.mark
        self.is_first = cursor.mark is None
        self.since = self._since()
        self._is_time = None if self.since is None else isinstance(self.since, datetime)
        self._copies_left: dict[int, int] = {}

    def context(self) -> Context:
        return replace(self._stint.context, since=self.since, bookmarks=self._bookmarks)

    def fix_ceiling(self, source: object) -> None:
        """Before anything is read."""
        if self._settings.field and isinstance(source, Bounded) and not self._memory.is_preview:
            ceiling = source.ceiling()
            with database.connection() as conn:
                marks.fix_ceiling(conn, self._memory, self._part, None if ceiling is None else to_number(ceiling))
                self._cursor = marks.find(conn, self._memory, self._part)

    def moments(self, rows: Sequence[Row], clock: datetime | None) -> list[Moment | None]:
        """Each row's cursor. Moves the mark."""
        field, written_as = self._settings.field, self._settings.format
        if not (field and rows):
            return [None] * len(rows)
        try:
            moments = [moment_of(value, written_as) for value in map(_getter(field, rows), rows)]
        except ValueError:
            expected = f"in the format `{written_as}`" if written_as else "an ISO time or a number"
            raise self._bad_field(f"a value that is not {expected}. Check it, and `incremental.format`") from None
        if present := [moment for moment in moments if moment is not None]:
            self._check_kinds(set(map(type, present)))
            self._move_mark(max(present), clock)
        return moments

    def are_new(
        self,
        rows: Sequence[Row],
        as_read: Sequence[Row],
        moments: Sequence[Moment | None],
        identities: Sequence[int],
        sifted: Sifted,
    ) -> list[bool]:
        """Of rows inside the window. Notes those that the next read will meet again.

        A row is known as it is sent. One that is appended is also known as it was read, for when `columns` change.
        """
        if not self._settings.field:
            return [True] * len(rows)
        floor = None if self._mark is None else self._looking_back(self._mark)
        remembers_all = floor is None or not self._is_staged
        to_remember = [
            index
            for index, moment in enumerate(moments)
            if remembers_all or moment is None or moment >= floor  # type: ignore[operator]
        ]
        wanted = range(len(rows)) if self._has_seen else to_remember
        numbers = {index: None if (moment := moments[index]) is None else to_number(moment) for index in wanted}

        def noted(form: Sequence[Row], shape: int) -> list[int]:
            fingerprints = dict(zip(wanted, contents([(form[i], numbers[i]) for i in wanted], shape), strict=True))
            sifted.seen += [Seen(self._part, fingerprints[i], identities[i], numbers[i]) for i in to_remember]
            return list(fingerprints.values())

        known_as = noted(rows, self._shape)
        if self._shape and not self._stint.sync.mode.upserts:
            unshaped = noted(as_read, 0)
            known_as = known_as if self._cursor.shape == self._shape else unshaped
        return self._not_seen(known_as) if self._has_seen else [True] * len(rows)

    def note(self, sifted: Sifted, new_bookmarks: Sequence[tuple[str, str | None]]) -> None:
        sifted.bookmarks += [(self._part, name, value) for name, value in new_bookmarks]
        if self._mark is not None or sifted.seen or sifted.bookmarks or self._has_seen:
            sifted.reaches.append(Reach(self._part, self._label, self._mark, self._is_time is not False))

    def _since(self) -> Moment | None:
        cursor, settings = self._cursor, self._settings
        start = settings.moment(settings.start, "`start`") if settings.start else None
        if cursor.mark is None:
            return start
        self._is_time = cursor.is_time
        since = self._looking_back(cursor.mark)
        if (
            cursor.floor is not None and not self._stint.sync.mode.upserts
        ):  # A longer `lookback` must not append rows twice.
            since = max(since, from_number(cursor.floor, is_time=cursor.is_time))
        is_by_hand = cursor.generation is None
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

    def _move_mark(self, greatest: Moment, clock: datetime | None) -> None:
        ceiling = self._cursor.ceiling if self._cursor.is_bounded else self._ceiling_by_clock(greatest, clock)
        if ceiling is None:
            return
        if isinstance(greatest, datetime):  # A late row's value is cut to the second, or the day, as the others are.
            step = _DAY_SECONDS if greatest.time() == time() else 1
            ceiling = Decimal(math.floor(ceiling / step) * step)
        candidate = min(to_number(greatest), ceiling)
        self._mark = candidate if self._mark is None else max(self._mark, candidate)

    def _ceiling_by_clock(self, greatest: Moment, clock: datetime | None) -> Decimal:
        began_at = self._stint.began_at
        settled = to_number((clock - (datetime.now(UTC) - began_at) if clock else began_at) - SETTLING)
        if isinstance(greatest, datetime):
            return settled
        # A number that could be the present time is bounded as one, whether or not `format` says so.
        unit = likely_unit(greatest)
        if unit and abs(to_number(from_epoch(greatest, unit)) - settled) < _DAY_SECONDS:
            return Decimal(math.floor(settled) * 10**6 // MICROSECONDS[unit])
        return greatest

    def _not_seen(self, fingerprints: list[int]) -> list[bool]:
        """Rows with no key can be identical, so each of those that were seen accounts for just one."""
        with database.connection() as conn:
            found = seen_rows.copies_left(conn, self._memory, self._part, self._generations, fingerprints)
        if self._stint.sync.key:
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
            return bookmarks.read(conn, self._memory.state, self._part)

    def _bad_field(self, holds: str) -> PermanentError:
        return PermanentError("bad_configuration", f"`incremental.field` (`{self._settings.field}`) holds {holds}.")


def _getter(field: str, rows: Sequence[Row]) -> Callable[[Row], Any]:
    expression = cursor_expression(field)
    return methodcaller("get", field) if expression is None or any(field in row for row in rows) else expression.value
