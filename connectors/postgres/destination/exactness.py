"""Keeps from Postgres the values that it would change in silence. The type model judges them."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from ....records import dates
from ....records.column_types import MICROSECOND_PLACES, NUMERIC, TEXT, Type, type_named
from ....records.misfits import BadValue
from ....records.values import as_text, fitter, plain_pattern
from ..settings import MAX_NAME_BYTES
from .catalog import ColumnType

WHOLE_TYPES = ("int2", "int4", "int8")
_MODIFIER_HEADER = 4
_RANGES = {"daterange": "date", "tsrange": "timestamp", "tstzrange": "timestamptz"}
# Text that Postgres reads and the type model does not: 0x1F and 1_000, the start of a word, and letters as bytes.
_OTHER_BASES = re.compile(r"(?i)\s*[+-]?(0[xob]|[\d.]+_)")
_ONLY_IN_POSTGRES = {"boolean": re.compile(r"(?i)\s*(tru?|fa|fals?|ye|of)\s*$"), "bytea": re.compile(r"(?!\\x)")}


def model_of(column_type: ColumnType) -> Type | None:
    """The type model's form of a type, or of an array's elements."""
    name, modifier = column_type.name, column_type.modifier
    found = type_named(name)
    if found is None or modifier < 0:
        return found
    size = modifier - _MODIFIER_HEADER
    if found == NUMERIC:
        return Type("numeric", size >> 16, ((size & 0x7FF) ^ 0x400) - 0x400)  # The scale is eleven bits, signed.
    if found == TEXT:
        return Type("text", size)
    return Type(found.family, scale=modifier) if found.scale else found


def checker(column_type: ColumnType) -> Callable[[str], str] | None:
    """A function from a value's text to the text to send, which raises BadValue."""
    name, model = column_type.name, model_of(column_type)
    if name == "money":
        return partial(_within_places, 2)
    if name == "interval":
        return partial(_within_places, min(column_type.modifier & 0xFFFF, MICROSECOND_PLACES))
    if name in ("name", "char"):
        return partial(_within_bytes, MAX_NAME_BYTES if name == "name" else 1)
    if name in _RANGES:
        return partial(_range_of_moments, Type(_RANGES[name], scale=MICROSECOND_PLACES))
    if model and (model.has_date or model.family in ("time", "timetz")):
        return partial(_moment, model, re.compile(dates.iso_pattern(model), re.ASCII).fullmatch)
    if model and (model.size or model.family in _ONLY_IN_POSTGRES):
        return partial(_scalar, model.family, fitter(model))
    return None


def all_are_plain(column_type: ColumnType, texts: list[str]) -> bool:
    """Whether every value has a form that its check would pass unchanged."""
    form = plain_form(column_type)
    return form is not None and re.fullmatch(f"(?:{form}\0)*+", "\0".join([*texts, ""]), re.ASCII) is not None


def plain_form(column_type: ColumnType) -> str | None:
    model = model_of(column_type)
    return plain_pattern(model) if model else None


def _scalar(family: str, fit: Callable[[Any], Any], text: str) -> str:
    """Writes 7.0 as 7 for an integer. What Postgres refuses aloud is left to it, so that its own words are kept."""
    try:
        fitted = fit(text)
    except BadValue as error:
        is_taken = error.reason == "invalid_value" and _ONLY_IN_POSTGRES.get(family, _OTHER_BASES).match(text)
        if is_taken or error.reason == "inexact_value":
            raise
        return text
    return str(fitted) if family == "whole" and not text.isdigit() else text


def _moment(model: Type, is_iso: Callable[[str], object], text: str) -> str:
    """Writes a date or time in ISO, since Postgres guesses at almost any other text."""
    return text if is_iso(text) else as_text(dates.read(model, text))


def _range_of_moments(model: Type, text: str) -> str:
    def bound(match: re.Match[str]) -> str:
        return match[0] if match[0].isspace() else _moment(model, lambda _: False, match[0])

    return text if text.strip().lower() == "empty" else re.sub(r'[^]\[(),"]+', bound, text)


def _within_places(places: int, text: str) -> str:
    """Checks the decimals of numbers that stand among other signs, as in $1,000.50 or 01:02:03.5."""
    if re.search(rf"\.\d{{{places}}}0*[1-9]", text):
        raise BadValue("inexact_value", f"it has more than {places} decimal places, and would be rounded")
    return text


def _within_bytes(length: int, text: str) -> str:
    if len(text.encode()) > length:
        raise BadValue("inexact_value", "it would be cut short")
    return text
