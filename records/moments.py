"""Times as sources write them, and the values that `incremental` follows."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any, Literal

from .sources import Moment

Format = Literal["iso", "epoch", "epoch_ms", "number"]

MICROSECONDS = {"epoch": 10**6, "epoch_ms": 10**3, "epoch_us": 1}  # In each unit.
DAY_SECONDS = 86_400
# How long after its timestamp a row may become visible, beyond what a source can show of its open transactions.
SETTLING = timedelta(minutes=5)
# A time with no zone may be in any, and none is further behind UTC than this, whatever summer time does.
FURTHEST_ZONE = timedelta(hours=12)
FURTHEST_ZONE_AHEAD = timedelta(hours=14)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NUMBER = re.compile(r"-?\d{1,40}(\.\d{1,40})?", re.ASCII)
_ZERO_DATES = (
    "0000-00-00",
    "0000-00-00T00:00:00",
    *(f"0000-00-00 00:00:00.{'0' * n}".removesuffix(".") for n in range(7)),
)
_NO_MOMENT = ("", "infinity", "-infinity", *_ZERO_DATES)


def as_number(value: Any) -> int | Decimal | None:
    """The value as a number, or None. Text counts, since that is how numbers come from CSV files."""
    if type(value) is int or (type(value) is Decimal and value.is_finite() and abs(value.adjusted()) < 40):
        return value
    return Decimal(value) if type(value) is str and _NUMBER.fullmatch(value) else None


def moment_of(value: Any, written_as: Format | None, zone: tzinfo | None = None) -> Moment | None:
    """The time or number that a value stands for, or None if it is blank. Raises ValueError for another format.

    A time with no zone is in `zone`, or else UTC. Of the two that it can be when clocks go back, it is the later.
    """
    if value is None or value in _NO_MOMENT:
        return None
    number = None if written_as == "iso" else as_number(value)
    try:
        if number is not None:
            return from_epoch(number, written_as) if written_as in MICROSECONDS else Decimal(number)
        if written_as in (None, "iso"):
            time = datetime.fromisoformat(value.removesuffix(" UTC"))
            if time.year == 1:  # How .NET and Go write a time that was never set.
                return None
            if time.tzinfo or not zone or value.endswith(" UTC"):
                return time if time.tzinfo else time.replace(tzinfo=UTC)
            return max(time.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    except (AttributeError, OverflowError):
        pass
    raise ValueError


def moments_of(values: list[Any], written_as: Format | None, zone: tzinfo | None = None) -> Sequence[Moment | None]:
    """The `moment_of` each value, with short cuts for whole numbers and for times that have zones."""
    if written_as in (None, "number") and set(map(type, values)) == {int}:
        return list(map(Decimal, values))
    if written_as in (None, "iso"):
        with suppress(ValueError, TypeError):
            times = list(map(datetime.fromisoformat, values))
            if (earliest := min(times)).tzinfo and earliest.year > 2:  # Times with zones compare with no others.
                return times
    return [moment_of(value, written_as, zone) for value in values]


def lacks_zone(value: Any, written_as: Format | None) -> bool:
    """Whether a value that `moment_of` takes for a time is a date, or a time with no zone."""
    if written_as in MICROSECONDS or value.endswith(" UTC"):
        return False
    return datetime.fromisoformat(value).tzinfo is None


def from_epoch(number: int | Decimal, unit: str) -> datetime:
    return _EPOCH + _MICROSECOND * (number * MICROSECONDS[unit]).__floor__()


def to_epoch(time: datetime, unit: str) -> int:
    """The time in whole units since 1970, rounded down."""
    return (time - _EPOCH) // (_MICROSECOND * MICROSECONDS[unit])


def likely_unit(number: int | Decimal) -> str | None:
    """The unit in which the number is a time from 1973 to 2286: seconds, milliseconds or neither."""
    return "epoch" if 10**8 <= number < 10**10 else "epoch_ms" if 10**11 <= number < 10**13 else None


def as_present_time(number: Decimal, clock: datetime) -> Decimal | None:
    """The clock in the unit of `number`, if that looks like an epoch time within a day of it. Otherwise None.

    Such a number is bounded as a time, whether or not `format` says that it is one.
    """
    unit = likely_unit(number)
    if unit and abs(from_epoch(number, unit) - clock).total_seconds() < DAY_SECONDS:
        return Decimal(to_epoch(clock, unit))
    return None


def to_number(moment: Moment) -> Decimal:
    """A moment as a number, so that the store can compare either kind. Times become epoch seconds."""
    return Decimal(to_epoch(moment, "epoch_us")).scaleb(-6) if isinstance(moment, datetime) else moment


def from_number(number: Decimal, *, is_time: bool) -> Moment:
    return from_epoch(number, "epoch") if is_time else number


def iso(time: datetime) -> str:
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z")
