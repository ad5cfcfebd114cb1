"""Reading dates and times for typed columns. Text is taken only if it has one reading, and a column keeps all of it."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from fractions import Fraction
from zoneinfo import ZoneInfo

from .column_types import MICROSECOND_PLACES, Type
from .misfits import BadValue

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*"
_MOMENT = re.compile(
    rf"""
    (?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ +)?
    (?P<date>(?: \d{{4,}}[-/.]\d\d?[-/.]\d\d? | \d{{8}} | \d{{4}}-W\d\d-\d | \d\d?[-/.]\d\d?[-/.]\d{{4}}
               | \d\d?[-\ ]{_MONTH},?[-\ ]\d{{4}} | {_MONTH}[-\ ]+\d\d?,?[-\ ]\d{{4}} | \d{{4}}-{_MONTH}-\d\d?
             )(?!\d))?
    [\ ,T]{{0,3}}
    (?P<clock>(?: \d\d?:\d\d:|\d{{4}})\d\d(?:[.,](?P<fraction>\d+))? | \d\d?:\d\d | \d{{4}} | (?<=T)\d\d)?
    \ ?(?P<half_day>[ap]m\b)?
    \ ?(?P<zone>(?:gmt|utc)[+-]00?(?::?00)? | [+-]\d[\d:]* | (?!bc|ad\b)[a-z][a-z_]*(?:/[\w+-]+)*)?
    \ ?(?P<era>bc|ad)?
    """,
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
_YEAR_LAST = re.compile(rf"(.*{_MONTH} +\d\d?)( \d\d?:.*)( \d{{4}})", re.IGNORECASE)  # Wed Mar 4 10:00:00 2026
_ISO_DAY = r"\d{4}-\d\d-\d\d"
_ISO_CLOCK = r"(?:[01]\d|2[0-3]):\d\d:[0-5]\d"
_OFFSET = re.compile(r"([+-])(\d\d?):?([0-5]\d)?(?::([0-5]\d))?")
_NO_OFFSET = re.compile(r"(z|utc?|gmt)?([+-]00?(:?00)?)?", re.IGNORECASE)
# RFC 822's abbreviations, then others that have one meaning in the tz database. IST, for one, has three.
_ZONE_HOURS: dict[str, float] = {
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
    **{"hst": -10, "akst": -9, "akdt": -8, "ast": -4, "adt": -3, "nst": -3.5, "ndt": -2.5},
    **{"wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3},
    **{"wat": 1, "cat": 2, "sast": 2, "eat": 3, "idt": 3, "pkt": 5, "hkt": 8, "jst": 9, "kst": 9},
    **{"awst": 8, "acst": 9.5, "acdt": 10.5, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13},
}
_MAX_OFFSET_HOURS = 15
_MAX_LENGTH = 200  # Postgres reads no longer one.
_CYCLE_YEARS, _CYCLE_DAYS = 400, 146_097  # After which the calendar repeats.
_EXAMPLES = {"date": "a date such as 2026-03-04", "time": "a time such as 10:00:00"}


def iso_pattern(column: Type) -> str:
    """A pattern for the ISO text that this column surely keeps whole, if it is in the calendar."""
    clock = _ISO_CLOCK + (rf"(?:\.\d{{1,{min(column.scale, MICROSECOND_PLACES)}}}+)?+" if column.scale else "")
    if column.family in ("date", "time", "timetz"):
        return _ISO_DAY if column.family == "date" else clock
    zone = r"[+-](?:0\d|1[0-5])(?::[0-5]\d)?+" if column.family == "timestamptz" else r"\+00(?::00)?+"
    return rf"{_ISO_DAY}[T ]{clock}(?:Z|{zone})?+"


def read(column: Type, text: str) -> date | time | str:
    """The text as a value of a date, time or timestamp column. A time with no zone is taken as UTC.

    A value that Postgres holds and Python does not, such as `infinity` or a year BC, is returned as the text.
    """
    trimmed = text.strip()
    if column.has_date and trimmed.lower().lstrip("+-") == "infinity":
        return text
    part = _parts(column, trimmed)
    clock = _clock(column, part)
    if not column.has_date:
        if clock == timedelta(days=1):
            return text
        zone = timezone(_offset(part["zone"], None)) if column.family == "timetz" else None
        return (datetime.min + clock).time().replace(tzinfo=zone)
    if column.family == "date" and clock:
        raise BadValue("inexact_value", "its time of day would be dropped")
    year, month, day = _day(part["date"])
    is_beyond = year > date.max.year or part["era"].lower() == "bc"
    if is_beyond:
        year = 2000 + (1 - year if part["era"].lower() == "bc" else year) % _CYCLE_YEARS
    try:
        moment = datetime(year, month, day)
    except ValueError:
        raise BadValue("out_of_range", "the calendar has no such day") from None
    try:
        moment += clock
        if column.family == "timestamptz":
            moment = (moment - _offset(part["zone"], moment)).replace(tzinfo=UTC)
    except OverflowError:
        return text
    return text if is_beyond else moment.date() if column.family == "date" else moment


def rounded(column: Type, text: str) -> str:
    """A time in ISO, with its seconds rounded half-even to the places that the column keeps."""
    whole, fraction = without_fraction(column, text)
    places = min(column.scale or 0, MICROSECOND_PLACES)
    seconds = round(whole.second + fraction, places) - whole.second
    extra = timedelta(microseconds=int(seconds * 10**MICROSECOND_PLACES))
    if isinstance(whole, datetime):
        return (whole + extra).isoformat()
    moment = datetime.combine(date.min, whole) + extra
    return moment.timetz().isoformat() if moment.date() == date.min else f"24{moment.timetz().isoformat()[2:]}"


def without_fraction(column: Type, text: str) -> tuple[datetime | time, Fraction]:
    """A time to the whole second, and the rest of it, however many places that has."""
    digits = _parts(column, text.strip())["fraction"]
    whole = read(column, "".join(re.split(rf"[.,]{digits}(?!.*[.,]\d)", text)) if digits else text)
    if not isinstance(whole, datetime | time):
        raise BadValue("out_of_range", "it is out of the type's range")
    return whole, Fraction(int(digits or 0), 10 ** len(digits))


def respelt(column: Type, text: str) -> str:
    """One spelling for a value that `read` has returned as text."""
    trimmed = text.strip()
    if trimmed.lower().endswith("infinity"):
        return trimmed.lower().lstrip("+")
    part = _parts(column, trimmed)
    if not column.has_date:
        return "24:00:00"
    year, month, day = _day(part["date"])
    cycles, in_cycle = divmod((1 - year if part["era"].lower() == "bc" else year) - 2000, _CYCLE_YEARS)
    moment = datetime(2000 + in_cycle, month, day) + _clock(column, part)
    since = moment - _offset(part["zone"], moment) - datetime(1970, 1, 1) + timedelta(cycles * _CYCLE_DAYS)
    tick = timedelta(days=1) if column.family == "date" else timedelta(microseconds=1)
    return spell_far(since // tick, timedelta(days=1) // tick)


def spell_far(ticks: int, ticks_a_day: int) -> str:
    """A time since 1970 in any year, as Postgres writes it. With one tick a day, it is a date."""
    cycles, rest = divmod(ticks, _CYCLE_DAYS * ticks_a_day)
    days, of_day = divmod(rest, ticks_a_day)
    moment = datetime(1970, 1, 1) + timedelta(days, microseconds=of_day * 86_400_000_000 // ticks_a_day)
    year = moment.year + cycles * _CYCLE_YEARS
    after_year = (moment.date() if ticks_a_day == 1 else moment).isoformat()[4:]
    return f"{year:04}{after_year}" if year > 0 else f"{1 - year:04}{after_year} BC"


def _parts(column: Type, text: str) -> dict[str, str]:
    match = None
    if len(text) <= _MAX_LENGTH:
        match = _MOMENT.fullmatch(text) or _MOMENT.fullmatch(_YEAR_LAST.sub(r"\1\3\2", text))
    part = match.groupdict(default="") if match else {}
    if not (part.get("date") if column.has_date else part.get("clock") and not part["date"]):
        example = _EXAMPLES.get(column.family.removesuffix("tz"), "a time such as 2026-03-04T10:00:00Z")
        raise BadValue("invalid_value", f"needs {example}")
    if not column.family.endswith("tz") and not _NO_OFFSET.fullmatch(part["zone"]):
        raise BadValue("inexact_value", "its time zone would be dropped")
    return part


def _day(text: str) -> tuple[int, int, int]:
    numbers = re.findall(r"\d+", text)
    if name := re.search(_MONTH, text, re.IGNORECASE):
        day, year = map(int, sorted(numbers, key=len))
        return year, _MONTHS.index(name[0][:3].lower()) + 1, day
    if "W" in text.upper():
        return date.fromisocalendar(*map(int, numbers)).timetuple()[:3]
    first, second, third = map(int, numbers if len(numbers) > 1 else (text[:4], text[4:6], text[6:]))
    if len(numbers[0]) > 2:
        return first, second, third
    if first != second and max(first, second) <= len(_MONTHS):
        raise BadValue("inexact_value", "its day and month can be read two ways")
    return third, min(first, second), max(first, second)


def _clock(column: Type, part: dict[str, str]) -> timedelta:
    """The time since midnight."""
    whole = re.split("[.,]", part["clock"])[0]
    hour, minute, second, *_ = [*map(int, whole.split(":") if ":" in whole else re.findall("..", whole)), 0, 0, 0]
    fraction, places = part["fraction"].rstrip("0"), min(column.scale or 0, MICROSECOND_PLACES)
    if second == 60:
        raise BadValue("inexact_value", "its leap second would become the next minute")
    if len(fraction) > places:
        why = f"its seconds have more than {places} decimal places, and would be rounded"
        raise BadValue("inexact_value", "its time of day would be dropped" if column.family == "date" else why)
    is_sound = minute < 60 and second < 60 and not (part["half_day"] and hour > 12)
    if part["half_day"]:
        hour = hour % 12 + 12 * (part["half_day"].lower() == "pm")
    clock = timedelta(hours=hour, minutes=minute, seconds=second, microseconds=int(fraction.ljust(6, "0")))
    if not is_sound or clock > timedelta(days=1):
        raise BadValue("out_of_range", "the day has no such time")
    return clock


def _offset(zone: str, local: datetime | None) -> timedelta:
    if _NO_OFFSET.fullmatch(zone):
        return timedelta()
    if match := _OFFSET.fullmatch(zone):
        hours, minutes, seconds = (int(each or 0) for each in match.groups()[1:])
        if hours > _MAX_OFFSET_HOURS:
            raise BadValue("invalid_value", "no time zone has its offset")
        return int(f"{match[1]}1") * timedelta(hours=hours, minutes=minutes, seconds=seconds)
    if zone.lower() in _ZONE_HOURS:
        return timedelta(hours=_ZONE_HOURS[zone.lower()])
    if local and "/" in zone:
        with suppress(KeyError, ValueError, OSError):
            # Around a change of the clocks, Postgres takes standard time, which is the smaller offset.
            return min(ZoneInfo(zone).utcoffset(local.replace(fold=fold)) or timedelta() for fold in (0, 1))
    raise BadValue("invalid_value", "needs a time zone such as +01:00 or Europe/Paris")
