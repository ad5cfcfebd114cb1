"""Numbers and dates as people write them: 1.234,5 or 1,234.5, and 14/03/2026 or 03/14/2026.

Some, such as 1.234 and 03/04/2026, have two readings. The file's other values give the hints that choose one.
"""

import re
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from enum import IntFlag, auto
from typing import Any

from ....records.copy_text import CopyCells

_SPACES = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'", "\u2212": "-"})
_NO_SEPARATORS = str.maketrans("", "", "., '")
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
_ACCOUNTING_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
BIGINT = r"(?:-?+[1-9][0-9]{0,17}+|0)"
SHORTEST = r"(?!-0(?!\.))-?+(?:[1-9][0-9]{0,99}+|0)(?:\.[0-9]++)?+"
TWO_READINGS = r"\.\d{3}(?!\d)(?<!\d{4}\.\d{3})"  # The end of a number such as 1.234, from its point on.
_BIGINTS = re.compile(rf"(?:{BIGINT}\0)*+")
_SHORTEST = re.compile(rf"(?:{SHORTEST}\0)*+")
_PADDED = re.compile(r"(?:-?+[0-9]{1,100}+(?:\.[0-9]++)?+\0)*+")
_TWO_READINGS = re.compile(TWO_READINGS)
_COMMA_IN_TEXT = re.compile(
    r"\0(?:[€$£]\s?)?-?(?:\d+,\d\d?|0,\d+|\d{1,3}(?:\.\d{3})+,\d+)(?:\s?(?:[€$£%]|[A-Za-z]{1,3}))?\0"
)
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?:(?:T|,? +)(\d\d?:.*))?", re.ASCII)
_DATE_AND_CLOCK = re.compile(r"(.+?)(?:T|(?<! ),? ++)(\d\d?:\d\d.*)", re.ASCII)
ISO_DATE = r"\d{{4}}-[^{cell_ends}]*+(?<! )"
_ISO_DATES = re.compile("(?:" + ISO_DATE.format(cell_ends=r"\0") + r"\0)*+", re.ASCII)


class AmbiguousValue(Exception):
    """A number or date has two readings. `doubt` ends a sentence about it, and names the setting that decides."""

    def __init__(self, value: str, doubt: str) -> None:
        super().__init__(doubt)
        self.value = value


class Hints(IntFlag):
    """What a file's unambiguous values show about how it writes numbers and dates."""

    NONE = 0
    DAY_FIRST = auto()
    MONTH_FIRST = auto()
    DECIMAL_POINT = auto()
    DECIMAL_COMMA = auto()
    # Text such as 1,5 in a column with no type. It may be a list, so it raises a doubt and settles none.
    COMMA_IN_TEXT = auto()


def plain_numbers(texts: list[str], separator: str, *, is_trusted: bool) -> list[Any] | None:
    """Convert a whole column at once, if `separator` is its only one. `is_trusted` if that is known to be decimal."""
    joined = "\0".join(texts) + "\0"
    if joined.count("\0") != len(texts) or (separator != "." and "." in joined):
        return None
    if _BIGINTS.fullmatch(joined):
        return CopyCells.of(texts, "bigint")
    joined = joined.replace(separator, ".")
    if not is_trusted and _TWO_READINGS.search(joined):
        return None
    is_shortest = _SHORTEST.fullmatch(joined)
    if not (is_shortest or _PADDED.fullmatch(joined)):
        return None
    cells = CopyCells.of(texts if separator == "." else joined[:-1].split("\0"), "numeric")
    return cells if is_shortest else cells.decoded()


def number_readings(text: str, thousands: str | None = None) -> dict[str, int | Decimal]:
    """The value under each decimal separator that makes a number of the text."""
    text, found = text.translate(_SPACES), dict[str, int | Decimal]()
    if negative := _ACCOUNTING_NEGATIVE.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    for decimal, pattern in _READINGS.items():
        if (match := pattern.fullmatch(text)) and (not thousands or match["group"] in (None, thousands)):
            digits = match["sign"] + match["whole"].translate(_NO_SEPARATORS)
            rest = (f".{match['fraction']}" if match["fraction"] else "") + (match["exponent"] or "")
            found[decimal] = Decimal(digits + rest) if rest or len(digits) > 100 else int(digits)
    return found


def hints_in_numbers(texts: set[str]) -> Hints:
    separators = {tuple(number_readings(text)) for text in texts if not text.isdigit()}
    point, comma = (".",) in separators, (",",) in separators
    return Hints(Hints.DECIMAL_POINT * point | Hints.DECIMAL_COMMA * comma)


def hints_in_text(texts: list[str]) -> Hints:
    joined = "\0".join(["", *texts, ""])
    return Hints.COMMA_IN_TEXT if "," in joined and _COMMA_IN_TEXT.search(joined) else Hints.NONE


def points_are_decimal(hints: Hints, *, is_whole: bool) -> bool:
    """Whether 1.234 is a little over one. It is by default, but a column of whole numbers would not hold that."""
    if Hints.DECIMAL_COMMA in hints:
        return False
    return Hints.DECIMAL_POINT in hints or not (is_whole or Hints.COMMA_IN_TEXT in hints)


def shown_separator(hints: Hints) -> str | None:
    """The decimal separator that the file shows, or None if it shows both or neither."""
    point, comma = Hints.DECIMAL_POINT in hints, Hints.DECIMAL_COMMA in hints
    return None if point == comma else "." if point else ","


def decimal_separator(text: str, hints: Hints, *, is_whole: bool) -> str:
    """Choose the decimal separator for a text such as 1.234 or 1,234. Raises AmbiguousValue."""
    if "." in text:
        if points_are_decimal(hints, is_whole=is_whole):
            return "."
    elif separator := shown_separator(hints):
        return separator
    raise AmbiguousValue(text, 'may hold a decimal mark or a thousands separator. Set `decimal` to "." or ",".')


def all_iso(texts: list[str]) -> bool:
    return bool(_ISO_DATES.fullmatch("\0".join(texts) + "\0"))


def date_readings(text: str) -> dict[Hints, str]:
    """The text as ISO 8601, under each order that makes a date of it."""
    match, found = _YEAR_LAST.fullmatch(text), {}
    if match and len(match[4]) == 4:
        first, second, year = int(match[1]), int(match[3]), int(match[4])
        for order, month, day in ((Hints.DAY_FIRST, second, first), (Hints.MONTH_FIRST, first, second)):
            with suppress(ValueError):
                found[order] = f"{date(year, month, day)} {match[5] or ''}".rstrip()
    return found


def hints_in_dates(texts: set[str]) -> Hints:
    return Hints(sum({order for found in map(date_readings, texts) if len(found) == 1 for order in found}))


def check_year(text: str) -> None:
    if (
        (match := _YEAR_LAST.fullmatch(text))
        and len(match[4]) == 2
        and any(date_readings(f"{match[1]}/{match[3]}/2000"))
    ):
        raise AmbiguousValue(
            text, 'has a year of two digits, which may come first or last. Set `date_format`, as in "%d/%m/%y".'
        )


def order_of(text: str, hints: Hints) -> Hints:
    """Choose the day or the month as first, for a text such as 03/04/2026. Raises AmbiguousValue."""
    shown = hints & (Hints.DAY_FIRST | Hints.MONTH_FIRST)
    if shown in (Hints.DAY_FIRST, Hints.MONTH_FIRST):
        return shown
    others = "The file has dates of both kinds." if shown else "No other date in the file shows which."
    raise AmbiguousValue(
        text, f'may have its day or its month first. {others} Set `date_format` to "%d/%m/%Y" or "%m/%d/%Y".'
    )


def by_format(text: str, pattern: str) -> str:
    """Convert a text to ISO 8601 by `date_format`. A time of day is optional, so one format serves a whole file."""
    with suppress(ValueError):
        moment = datetime.strptime(text, pattern)
        has_clock = re.search("%[HIXc]", pattern)
        return moment.isoformat(" ") if has_clock else moment.date().isoformat()
    day, clock = match.groups() if (match := _DATE_AND_CLOCK.fullmatch(text)) else (text, "")
    with suppress(ValueError):
        return f"{datetime.strptime(day, re.split('(?:T|,? +)%[HIX]', pattern)[0]).date()} {clock}".rstrip()
    if order := re.match(r"%([dm])\W+%[dm]", pattern):
        return date_readings(text).get(Hints.DAY_FIRST if order[1] == "d" else Hints.MONTH_FIRST, text)
    return text
