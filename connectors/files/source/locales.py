"""What the values that have one reading say about those that have two."""

import re
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from enum import IntFlag, auto
from typing import Any

from ...shared.copy_text import CopyCells
from .faults import AmbiguousValue


class Evidence(IntFlag):
    NONE = 0
    DAY_FIRST = auto()
    MONTH_FIRST = auto()
    DECIMAL_POINT = auto()
    DECIMAL_COMMA = auto()
    # Text such as 1,5 in a column with no type. It may be a list, so it raises a doubt and settles none.
    COMMA_IN_TEXT = auto()


_SPACES = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'", "\u2212": "-"})
_GROUP_MARKS = str.maketrans("", "", "., '")
# Groups of two are how India writes its larger numbers.
_WHOLE = r"[1-9]\d{{0,2}}(?P<group>[{}' ])(?:\d{{2,3}}(?P=group))*\d{{3}}|\d*"
_READINGS = {
    decimal: re.compile(
        rf"(?P<sign>[+-]?)(?=[.,]?\d)(?P<whole>{_WHOLE.format(group)})"
        rf"(?:[{decimal}](?P<fraction>\d*))?(?P<exponent>[eE][+-]?\d{{1,5}})?",
        re.ASCII,
    )
    for decimal, group in ((".", ","), (",", "."))
}
_LEDGER_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
BIGINT = r"(?:-?+[1-9][0-9]{0,17}+|0)"
SHORTEST = r"(?!-0(?!\.))-?+(?:[1-9][0-9]{0,99}+|0)(?:\.[0-9]++)?+"
TWO_READINGS = r"-?\d{1,3}\.\d{3}(?!\d)"
_BIGINTS = re.compile(rf"(?:{BIGINT}\0)*+")
_SHORTEST = re.compile(rf"(?:{SHORTEST}\0)*+")
_PADDED = re.compile(r"(?:-?+[0-9]{1,100}+(?:\.[0-9]++)?+\0)*+")
_TWO_READINGS = re.compile(r"\.\d{3}\0(?<!\d{4}\.\d{3}\0)")
_COMMA_IN_TEXT = re.compile(
    r"\0(?:[€$£]\s?)?-?(?:\d+,\d\d?|0,\d+|\d{1,3}(?:\.\d{3})+,\d+)(?:\s?(?:[€$£%]|[A-Za-z]{1,3}))?\0"
)

Number = int | Decimal


def plain_numbers(texts: list[str], mark: str, *, is_trusted: bool) -> list[Any] | None:
    """The quick way, for a column with no mark in it but this one. `is_trusted` where it is known to be decimal."""
    joined = "\0".join(texts) + "\0"
    if joined.count("\0") != len(texts) or (mark != "." and "." in joined):
        return None
    if _BIGINTS.fullmatch(joined):
        return CopyCells.of(texts, "bigint")
    joined = joined.replace(mark, ".")
    if not is_trusted and _TWO_READINGS.search(joined):
        return None
    is_shortest = _SHORTEST.fullmatch(joined)
    if not (is_shortest or _PADDED.fullmatch(joined)):
        return None
    cells = CopyCells.of(texts if mark == "." else joined[:-1].split("\0"), "numeric")
    return cells if is_shortest else cells.decoded()


def number_readings(text: str, thousands: str | None = None) -> dict[str, Number]:
    """The value under each decimal mark that makes a number of the text."""
    text, found = text.translate(_SPACES), dict[str, Number]()
    if negative := _LEDGER_NEGATIVE.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    for decimal, pattern in _READINGS.items():
        if (match := pattern.fullmatch(text)) and (not thousands or match["group"] in (None, thousands)):
            digits = match["sign"] + match["whole"].translate(_GROUP_MARKS)
            rest = (f".{match['fraction']}" if match["fraction"] else "") + (match["exponent"] or "")
            found[decimal] = Decimal(digits + rest) if rest or len(digits) > 100 else int(digits)
    return found


def evidence_in_numbers(texts: set[str]) -> Evidence:
    marks = {tuple(number_readings(text)) for text in texts if not text.isdigit()}
    point, comma = (".",) in marks, (",",) in marks
    return Evidence(Evidence.DECIMAL_POINT * point | Evidence.DECIMAL_COMMA * comma)


def evidence_in_text(texts: list[str]) -> Evidence:
    joined = "\0".join(["", *texts, ""])
    return Evidence.COMMA_IN_TEXT if "," in joined and _COMMA_IN_TEXT.search(joined) else Evidence.NONE


def points_are_decimal(evidence: Evidence, *, is_whole: bool) -> bool:
    """Whether 1.234 is a little over one. It is by default, but a column of whole numbers would not hold that."""
    if Evidence.DECIMAL_COMMA in evidence:
        return False
    return Evidence.DECIMAL_POINT in evidence or not (is_whole or Evidence.COMMA_IN_TEXT in evidence)


def shown_mark(evidence: Evidence) -> str | None:
    """None where the file shows both decimal marks, or neither."""
    point, comma = Evidence.DECIMAL_POINT in evidence, Evidence.DECIMAL_COMMA in evidence
    return None if point == comma else "." if point else ","


def decimal_mark(text: str, evidence: Evidence, *, is_whole: bool) -> str:
    """For a text with two readings, such as 1.234 or 1,234."""
    if "." in text:
        if points_are_decimal(evidence, is_whole=is_whole):
            return "."
    elif mark := shown_mark(evidence):
        return mark
    raise AmbiguousValue(text, 'may hold a decimal mark or a thousands separator. Set `decimal` to "." or ",".')


_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?:(?:T|,? +)(\d\d?:.*))?", re.ASCII)
_DATE_AND_CLOCK = re.compile(r"(.+?)(?:T|(?<! ),? ++)(\d\d?:\d\d.*)", re.ASCII)
_YEAR_FIRST = re.compile(r"(?:\d{4}-[^\0]*+(?<! )\0)*+", re.ASCII)
_ORDERS = Evidence.DAY_FIRST | Evidence.MONTH_FIRST


def all_iso(texts: list[str]) -> bool:
    return bool(_YEAR_FIRST.fullmatch("\0".join(texts) + "\0"))


def date_readings(text: str) -> dict[Evidence, str]:
    """The text as ISO 8601, under each order that makes a date of it."""
    match, found = _YEAR_LAST.fullmatch(text), {}
    if match and len(match[4]) == 4:
        first, second, year = int(match[1]), int(match[3]), int(match[4])
        for order, month, day in ((Evidence.DAY_FIRST, second, first), (Evidence.MONTH_FIRST, first, second)):
            with suppress(ValueError):
                found[order] = f"{date(year, month, day)} {match[5] or ''}".rstrip()
    return found


def evidence_in_dates(texts: set[str]) -> Evidence:
    return Evidence(sum({order for found in map(date_readings, texts) if len(found) == 1 for order in found}))


def check_year(text: str) -> None:
    if (
        (match := _YEAR_LAST.fullmatch(text))
        and len(match[4]) == 2
        and any(date_readings(f"{match[1]}/{match[3]}/2000"))
    ):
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
        return date_readings(text).get(Evidence.DAY_FIRST if order[1] == "d" else Evidence.MONTH_FIRST, text)
    return text
