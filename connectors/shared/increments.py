"""`incremental` for the `postgres` and `sql` sources: the bound to read from, and a ceiling for the mark.

A value becomes the ceiling once every transaction that was open when it was seen has ended. If that takes too long,
the value is saved as a candidate for a later run, so that the mark moves even if the database is never idle.
"""

import math
import time
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec

from ...config.reader import suggest
from ...records.errors import bad_configuration
from ...records.moments import MICROSECONDS, from_number, moment_of, to_number
from ...records.sources import Moment
from ..context import Context

PATIENCE_SECONDS = 1.0

# For Postgres: each column that draws from a sequence with a cache, as a serial or identity or by its default, in the
# tables that this transaction has read. Its locks show which those are, even behind a view.
CACHED_COLUMNS = """
    SELECT attrelid, attname FROM pg_attribute a, pg_sequence
     WHERE attrelid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()) AND attnum > 0
       AND seqcache > 1 AND seqrelid IN (
               SELECT objid FROM pg_depend
                WHERE classid = 'pg_class'::regclass AND refobjid = attrelid AND refobjsubid = attnum
                UNION ALL
               SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
                WHERE adrelid = attrelid AND adnum = attnum)
"""

_POLL_SECONDS = 0.15  # InnoDB renews its list of transactions only after a tenth of a second without a reader.
_BOOKMARK = "unsettled"


class Candidate(msgspec.Struct, frozen=True):
    value: Decimal
    is_time: bool
    open: list[str]  # In the database's own terms, the transactions that may yet commit a lower value.

    @classmethod
    def of(cls, moment: Moment, transactions: list[str]) -> "Candidate":
        return cls(to_number(moment), isinstance(moment, datetime), transactions)


class Increment:
    def __init__(self, context: Context) -> None:
        settings = context.sync.incremental
        assert settings
        assert settings.field
        self.field, self.param, self.since = settings.field, settings.param, context.since
        self._format, self._bookmarks = settings.format, context.bookmarks
        self.is_epoch = settings.format in MICROSECONDS
        self.unsettled: str | None = None  # Set by `settle`. It travels in a checkpoint to the read's last chunk.

    @classmethod
    def of(cls, context: Context) -> "Increment | None":
        return cls(context) if context.sync.incremental else None

    @property
    def bound(self) -> Moment | None:
        """`since` as the column holds it: a number for an epoch time, and otherwise in UTC."""
        if not isinstance(self.since, datetime):
            return self.since
        if self._format in MICROSECONDS:
            return to_number(self.since) * 10**6 / MICROSECONDS[self._format]
        return self.since.astimezone(UTC)

    def check_is_among(self, columns: Collection[str]) -> None:
        if self.field not in columns:
            raise bad_configuration(
                f"`incremental.field` names `{self.field}`, which is no column of the source. "
                f"{suggest(self.field, list(columns))}"
            )

    def moment(self, value: Any) -> Moment | None:
        """The value as a time or a number, or None. The engine reports a bad one when it meets its row."""
        try:
            return moment_of(value, self._format)
        except ValueError:
            return None

    def settle(
        self, latest: Candidate, still_open: Callable[[list[str]], list[str]], patience: float = PATIENCE_SECONDS
    ) -> Moment | None:
        """Returns the latest candidate if its transactions end in time, else an earlier run's, else None."""
        deadline, waiting = time.monotonic() + patience, latest.open
        while waiting and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            waiting = still_open(waiting)
        if not waiting:
            return from_number(latest.value, is_time=latest.is_time)
        ceiling, unsettled = None, msgspec.structs.replace(latest, open=waiting)
        saved = self._bookmarks().get(_BOOKMARK)
        if saved and (earlier := msgspec.json.decode(saved, type=Candidate)).is_time == latest.is_time:
            if waiting := still_open(earlier.open):  # The older is kept, or long transactions could overlap for ever.
                unsettled = msgspec.structs.replace(earlier, open=waiting)
            else:
                ceiling = from_number(earlier.value, is_time=earlier.is_time)
        self.unsettled = msgspec.json.encode(unsettled).decode()
        return ceiling


def bookmarks_for(unsettled: str | None) -> dict[str, str]:
    return {_BOOKMARK: unsettled} if unsettled else {}


def whole_below(number: Decimal) -> int | Decimal:
    """Rounds down where that fits 64 bits, since only then can an integer column's index be used."""
    return math.floor(number) if abs(number) < 2**63 - 1 else number
