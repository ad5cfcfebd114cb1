"""How an API wants a time written in a request: `incremental.send_as` and `incremental.timezone`."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from .moments import MICROSECONDS, iso, to_epoch

DATE = "%Y-%m-%d"
HOLDS_DATES = "cursor.holds_dates"  # The bookmark that says that the cursor field has dates with no time.
SECOND = timedelta(seconds=1)
_CODES = re.compile("%(.?)")
_UNITS = {"S": SECOND, "M": timedelta(minutes=1), "H": timedelta(hours=1), "I": timedelta(hours=1)}
_DAY = timedelta(days=1)
_AROUND_A_CHANGE = timedelta(hours=3)


def check_send_as(pattern: str) -> None:
    if pattern in ("iso", "epoch", "epoch_ms"):
        return
    time = datetime(2026, 11, 23, 17, 45, 59, tzinfo=UTC)
    try:
        read_back = datetime.strptime(time.strftime(pattern), pattern).replace(tzinfo=UTC)
    except Exception:  # A repeated code raises a different error in each version of Python.
        read_back = None
    if read_back != Notation(pattern).floor(time):
        raise ValueError('must be iso, epoch, epoch_ms, or strftime\'s codes for a date or a time, such as "%Y-%m-%d"')


@dataclass(frozen=True, slots=True)
class Notation:
    form: str  # `iso`, `epoch`, `epoch_ms` or a pattern for strftime.
    zone: tzinfo | None = None

    @property
    def unit(self) -> timedelta:
        """The shortest time that it can tell apart."""
        if "%" not in self.form:
            return SECOND
        return min((_UNITS.get(code, _DAY) for code in _CODES.findall(self.form)), default=_DAY)

    @property
    def is_vague(self) -> bool:
        """Whether the API may take it to be in any zone."""
        return "%" in self.form and not (self.zone or re.search("%z|Z", self.form))

    def write(self, time: datetime) -> str | int:
        """The time, rounded down."""
        time = self.floor(time)
        if self.form in MICROSECONDS:
            return to_epoch(time, self.form)
        if self.form == "iso":
            return time.astimezone(self.zone).isoformat() if self.zone else iso(time)
        return time.astimezone(self._written_in).strftime(self.form)

    def floor(self, time: datetime) -> datetime:
        local = time.astimezone(self._written_in)
        since_midnight = timedelta(hours=local.hour, minutes=local.minute, seconds=local.second)
        floored = local.replace(microsecond=0) - since_midnight % self.unit
        return floored.replace(fold=local.fold if self.unit < _DAY else 0).astimezone(UTC)

    def ceil(self, time: datetime) -> datetime:
        floored = self.floor(time)
        return floored if floored == time else self.floor(floored + self.unit * 1.5)  # A day may have 25 hours.

    def doubt(self, time: datetime) -> timedelta:
        """How far the zone's clocks move near this time, which is how far off a time with no zone may be."""
        if not self.zone:
            return timedelta()
        before, after = ((time + way * _AROUND_A_CHANGE).astimezone(self.zone).utcoffset() for way in (-1, 1))
        return abs((before or timedelta()) - (after or timedelta()))

    @property
    def _written_in(self) -> tzinfo:
        """A pattern with a literal Z says UTC, whatever the zone of the rows' times."""
        return UTC if "Z" in _CODES.sub("", self.form) else self.zone or UTC
