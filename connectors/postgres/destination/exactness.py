"""Checks for values that Postgres would change in silence on their way into a column of a given type."""

import re
import struct
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from functools import partial

from ...shared.values import FLOAT_DIGITS
from ..settings import MAX_NAME_BYTES
from .catalog import ColumnType

WHOLE_TYPES = ("int2", "int4", "int8")
_MODIFIER_HEADER = 4
_MICROSECONDS = 6
_RANGES = {"daterange": "date", "tsrange": "timestamp", "tstzrange": "timestamptz"}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_MOMENT = re.compile(
    rf"""
    (?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ +)?
    (?P<date>(?: \d{{4,}}[-/.]\d\d?[-/.]\d\d? | \d{{8}}
               | \d\d?[-\ ]{_MONTH},?[-\ ]\d{{4}} | {_MONTH}[-\ ]+\d\d?,?[-\ ]\d{{4}} | \d{{4}}-{_MONTH}-\d\d?
             )(?!\d))?
    [\ ,T]{{0,3}}
    (?P<clock>(?: \d\d?:\d\d:|\d{{4}})(?P<seconds>\d\d)(?:\.(?P<fraction>\d+))? | \d\d?:\d\d | \d{{4}})?
    \ ?(?P<half_day>[ap]m\b)?
    \ ?(?P<zone>(?:gmt|utc)[+-]00?(?::?00)? | [+-]\d[\d:]* | (?!bc|ad\b)[a-z][a-z_]*(?:/[\w+-]+)*)?
    \ ?(?:bc|ad)?
    """,
    re.IGNORECASE | re.VERBOSE,
)
_YEAR_LAST = re.compile(rf"(.*{_MONTH} +\d\d?)( \d\d?:.*)( \d{{4}})", re.IGNORECASE)  # Wed Mar 4 10:00:00 2026
_NO_OFFSET = re.compile(r"(z|utc|gmt)?([+-]00?(:?00)?)?", re.IGNORECASE)
_MAX_MOMENT_LENGTH = 200  # Postgres reads no longer one.


class Inexact(ValueError):
    """A column would change the value. The message says why, and does not quote the value."""


def checker(column_type: ColumnType) -> Callable[[str], str] | None:
    """A function from a value's text to the text to send, which raises Inexact."""
    name, modifier = column_type.name, column_type.modifier
    if name in WHOLE_TYPES:
        return _whole
    if name == "numeric" and modifier >= 0:
        return partial(_within_scale, _scale(modifier))
    if name == "money":
        return partial(_within_places, 2)
    if name in ("float4", "float8"):
        return partial(_survives_binary, "f" if name == "float4" else "d")
    if name in ("varchar", "bpchar") and modifier >= 0:
        return partial(_within_length, modifier - _MODIFIER_HEADER)
    if name in ("name", "char"):
        return partial(_within_bytes, MAX_NAME_BYTES if name == "name" else 1)
    if name in ("date", "time", "timetz", "timestamp", "timestamptz"):
        return partial(_moment, name, modifier if modifier >= 0 else _MICROSECONDS)
    if name in _RANGES:
        return partial(_range_of_moments, _RANGES[name])
    if name == "interval":
        return partial(_within_places, min(modifier & 0xFFFF, _MICROSECONDS))
    return None


def all_are_plain(column_type: ColumnType, texts: list[str]) -> bool:
    """Whether every value has a form that its check would pass unchanged. One match is far quicker than many checks."""
    form = plain_form(column_type)
    return form is not None and re.fullmatch(f"(?:{form}\0)*+", "\0".join([*texts, ""]), re.ASCII) is not None


def plain_form(column_type: ColumnType) -> str | None:
    name, modifier = column_type.name, column_type.modifier
    if name in WHOLE_TYPES:
        return r"(?:\d++|-[1-9]\d*+)"
    if name == "numeric" and _scale(modifier) >= 0:
        return rf"-?\d++(?:\.\d{{0,{_scale(modifier)}}}+)?+"
    if name in ("float4", "float8"):
        return rf"-?[\d.]{{1,{FLOAT_DIGITS[32 if name == 'float4' else 64]}}}+"
    if name in ("varchar", "bpchar"):
        return rf"[^\0\t\n]{{0,{modifier - _MODIFIER_HEADER}}}+"
    if name == "date":
        return r"\d{4}-\d\d-\d\d"
    if name in ("timestamp", "timestamptz") and modifier != 0:
        zone = r"[+-]\d\d(?::\d\d)?+" if name == "timestamptz" else r"\+00(?::00)?+"
        places = modifier if modifier > 0 else _MICROSECONDS
        return rf"\d{{4}}-\d\d-\d\d[T ]\d\d:\d\d:[0-5]\d(?:\.\d{{1,{places}}}+)?+(?:Z|{zone})?+"
    return None


def _scale(modifier: int) -> int:
    return (((modifier - _MODIFIER_HEADER) & 0x7FF) ^ 0x400) - 0x400  # Eleven bits, signed.


def _number(text: str) -> Decimal | None:
    """The text as a finite number. None leaves Postgres to judge it."""
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def _decimals(number: Decimal) -> int:
    """How many places after the point matter; negative for a number that ends in zeros."""
    _, digits, exponent = number.as_tuple()
    zeros = len(digits) - len(bytes(digits).rstrip(b"\0"))
    return -int(exponent) - zeros if number else -(10**6)


def _whole(text: str) -> str:
    """Writes 7.0 as 7. Postgres would refuse it for an integer, though nothing is lost."""
    number = None if text.isdigit() else _number(text)
    return str(int(number)) if number is not None and number.adjusted() < 20 and _decimals(number) <= 0 else text


def _within_scale(scale: int, text: str) -> str:
    number = _number(text)
    if number is not None and _decimals(number) > scale:
        raise Inexact(f"it has more than {scale} decimal places, and would be rounded")
    return text


def _within_places(places: int, text: str) -> str:
    """Checks the decimals of numbers that stand among other signs, as in $1,000.50 or 01:02:03.5."""
    if re.search(rf"\.\d{{{places}}}0*[1-9]", text):
        raise Inexact(f"it has more than {places} decimal places, and would be rounded")
    return text


def _survives_binary(code: str, text: str) -> str:
    """Checks that the nearest float gives the same digits back, to as many places as were written."""
    number = _number(text)
    if number:
        try:
            [nearest] = struct.unpack(code, struct.pack(code, float(number)))
        except OverflowError:
            return text
        places = min(max(number.adjusted() + _decimals(number), 0), 800)
        if number not in (Decimal(f"{nearest:.{places}e}"), Decimal(repr(nearest))):
            raise Inexact("it has more digits than a floating-point column keeps")
    return text


def _within_length(length: int, text: str) -> str:
    if len(text) > length and not text[length:].strip(" "):
        raise Inexact("its trailing spaces would be cut off")
    return text


def _within_bytes(length: int, text: str) -> str:
    if len(text.encode()) > length:
        raise Inexact("it would be cut short")
    return text


def _moment(type_name: str, precision: int, text: str) -> str:
    """Checks that a date or time has only one reading and loses nothing. Postgres guesses at almost any text."""
    trimmed = text.strip()
    if trimmed.lower().lstrip("+-") == "infinity":
        return text
    if len(trimmed) > _MAX_MOMENT_LENGTH:
        raise Inexact("it is too long for a date or time")
    match = _MOMENT.fullmatch(trimmed) or _MOMENT.fullmatch(_YEAR_LAST.sub(r"\1\3\2", trimmed))
    part = match.groupdict(default="") if match else {}
    if type_name in ("time", "timetz"):
        if not part.get("clock") or part["date"]:
            raise Inexact("it is not just a time of day")
    elif not part.get("date"):
        raise Inexact("it is not a date that can be read only one way, such as 2026-03-04")
    if part["seconds"] == "60":
        raise Inexact("its leap second would become the next minute")
    if len(part["fraction"].rstrip("0")) > precision:
        raise Inexact(f"its seconds have more than {precision} decimal places, and would be rounded")
    if not type_name.endswith("tz") and not _NO_OFFSET.fullmatch(part["zone"]):
        raise Inexact("its time zone would be dropped")
    if type_name == "date" and (part["half_day"] or part["clock"].strip("0:.")):
        raise Inexact("its time of day would be dropped")
    return text


def _range_of_moments(type_name: str, text: str) -> str:
    for bound in text.split(",") if text.strip().lower() != "empty" else ():
        if moment := bound.strip('[]()" '):
            _moment(type_name, _MICROSECONDS, moment)
    return text
