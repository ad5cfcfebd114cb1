"""Reading an interval's text as months, days and microseconds, which is how Postgres and DuckDB both store one."""

import re
from fractions import Fraction

from .misfits import BadValue

_SECOND = 10**6
_NUMBER = r"[+-]?\d{1,19}(?:\.\d{1,19})?"
_ISO = re.compile(
    rf"P(?=.)(?:(?P<year>{_NUMBER})Y)?(?:(?P<mon>{_NUMBER})M)?(?:(?P<week>{_NUMBER})W)?(?:(?P<day>{_NUMBER})D)?"
    rf"(?:T(?=.)(?:(?P<hour>{_NUMBER})H)?(?:(?P<min>{_NUMBER})M)?(?:(?P<sec>{_NUMBER})S)?)?",
    re.ASCII,
)
_AMOUNT = rf"(?ai:({_NUMBER}) ?(year|mon|week|day|hour|min|sec)(?:(?<=mon)th|(?<=min)ute|(?<=sec)ond)?s? ?)"
_CLOCK = r"([+-]?)(\d{1,10}):([0-5]\d):([0-5]\d(?:\.\d{1,19})?)"
_IN_WORDS = re.compile(rf"(?=.)({_AMOUNT}*)(?:{_CLOCK})?", re.ASCII)
# For each unit: which of the three parts it counts in, and how many of that part it makes.
_UNITS = {"year": (0, 12), "mon": (0, 1), "week": (1, 7), "day": (1, 1)}
_UNITS |= {"hour": (2, 3600 * _SECOND), "min": (2, 60 * _SECOND), "sec": (2, _SECOND)}


def read(text: str) -> tuple[int, int, int]:
    """Takes ISO's `P1Y2DT3.5S`, or `1 year 2 days 00:00:03.5`. Raises BadValue."""
    parts = [Fraction()] * 3
    for amount, unit in _amounts(text.strip()):
        index, size = _UNITS[unit.lower()]
        parts[index] += Fraction(amount) * size
    months, days, microseconds = parts
    microseconds += (days - int(days)) * 86_400 * _SECOND
    if months.denominator > 1 or microseconds.denominator > 1:
        raise BadValue("inexact_value", "it has part of a month or of a microsecond, and would be rounded")
    if max(abs(months), abs(days)) >= 2**31 or abs(microseconds) >= 2**63:
        raise BadValue("out_of_range", "it is out of the type's range")
    return int(months), int(days), int(microseconds)


def _amounts(text: str) -> list[tuple[str, str]]:
    if iso := _ISO.fullmatch(text):
        return [(amount, unit) for unit, amount in iso.groupdict().items() if amount]
    if not (found := _IN_WORDS.fullmatch(text)):
        raise BadValue("invalid_value", "needs an interval such as P1DT2H or 1 day 02:00:00")
    *_, sign, hours, minutes, seconds = found.groups()
    clock = [(sign + hours, "hour"), (sign + minutes, "min"), (sign + seconds, "sec")] if hours else []
    return [*re.findall(_AMOUNT, found[1]), *clock]
