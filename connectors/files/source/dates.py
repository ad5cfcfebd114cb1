"""Dates written with the day or the month first, as ISO 8601."""

import re
from contextlib import suppress
from datetime import date, datetime

from .evidence import Evidence
from .faults import AmbiguousValue

_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?:(?:T|,? +)(\d\d?:.*))?", re.ASCII)
_DATE_AND_CLOCK = re.compile(r"(.+?)(?:T|(?<! ),? ++)(\d\d?:\d\d.*)", re.ASCII)
_YEAR_FIRST = re.compile(r"(?:\d{4}-[^\0]*+(?<! )\0)*+", re.ASCII)
_ORDERS = Evidence.DAY_FIRST | Evidence.MONTH_FIRST


def all_iso(texts: list[str]) -> bool:
    return bool(_YEAR_FIRST.fullmatch("\0".join(texts) + "\0"))


def readings(text: str) -> dict[Evidence, str]:
    """The text as ISO 8601, under each order that makes a date of it."""
    match, found = _YEAR_LAST.fullmatch(text), {}
    if match and len(match[4]) == 4:
        first, second, year = int(match[1]), int(match[3]), int(match[4])
        for order, month, day in ((Evidence.DAY_FIRST, second, first), (Evidence.MONTH_FIRST, first, second)):
            with suppress(ValueError):
                found[order] = f"{date(year, month, day)} {match[5] or ''}".rstrip()
    return found


def evidence_in_dates(texts: set[str]) -> Evidence:
    return Evidence(sum({order for found in map(readings, texts) if len(found) == 1 for order in found}))


def check_year(text: str) -> None:
    if (match := _YEAR_LAST.fullmatch(text)) and len(match[4]) == 2 and any(readings(f"{match[1]}/{match[3]}/2000")):
        raise AmbiguousValue(
            text, 'has a year of two digits, which may come first or last. Set `date_format`, as in "%d/%m/%y".'
        )


def order_of(text: str, evidence: Evidence) -> Evidence:
    """For a text with two readings, such as 03/04/2026."""
    if evidence & _ORDERS in (Evidence.DAY_FIRST, Evidence.MONTH_FIRST):
        return evidence & _ORDERS
    others = "The file has dates of both kinds." if evidence & _ORDERS else "No other date in the file shows which."
    raise AmbiguousValue(
        text, f'may have its day or its month first. {others} Set `date_format` to "%d/%m/%Y" or "%m/%d/%Y".'
    )


def by_format(text: str, pattern: str) -> str:
    """One format serves a file's dates and its timestamps, so a time of day may be added to it or left out."""
    with suppress(ValueError):
        moment = datetime.strptime(text, pattern)
        has_clock = re.search("%[HIXc]", pattern)
        return moment.isoformat(" ") if has_clock else moment.date().isoformat()
    day, clock = match.groups() if (match := _DATE_AND_CLOCK.fullmatch(text)) else (text, "")
    with suppress(ValueError):
        return f"{datetime.strptime(day, re.split('(?:T|,? +)%[HIX]', pattern)[0]).date()} {clock}".rstrip()
    if order := re.match(r"%([dm])\W+%[dm]", pattern):
        return readings(text).get(Evidence.DAY_FIRST if order[1] == "d" else Evidence.MONTH_FIRST, text)
    return text
