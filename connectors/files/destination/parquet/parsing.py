"""A column of COPY's text, parsed by Arrow as a whole, where that gives what `values` would make of each value."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from ....shared.arrow_text import is_in_the_calendar, mended, strings_of
from ....shared.cells import BadValue, as_text
from ....shared.copy_text import CopyCells
from .declared import Declared, by_name

_PLAIN_NUMBER = r"^(0|-?[1-9]\d{0,99}(\.\d{1,100})?|0\.\d{1,100}|-0\.0{0,99}[1-9]\d{0,99})$"


def parsed(texts: Any, form: CopyCells, declared: Declared) -> Any:
    """None where the values must be looked at one by one. Numbers of no fixed width stay text."""
    own = by_name(form.type)
    if own.arrow != declared.arrow:
        return None
    if own.arrow == pa.string():
        return strings_of(texts) if own.parse is declared.parse is as_text else None
    if own.arrow is None:
        # A file that is appended to sets limits, and with them a parser of its own.
        return texts if own.parse is declared.parse and _all(pc.match_substring_regex(texts, _PLAIN_NUMBER)) else None
    try:
        return None if types.is_binary(own.arrow) else _cast(texts, form, own)
    except (ValueError, ArithmeticError, BadValue):
        return None


def _cast(texts: Any, form: CopyCells, declared: Declared) -> Any:
    arrow = declared.arrow
    if types.is_boolean(arrow):
        truths = pc.equal(texts, "t")
        return truths if _all(pc.or_(truths, pc.equal(texts, "f"))) else None
    if types.is_time(arrow):
        return pc.binary_join_element_wise("1970-01-01", texts, " ").cast(pa.timestamp("us")).cast(arrow)
    array = texts.cast(arrow)
    if types.is_floating(arrow) and not _are_short_decimals(texts, arrow):
        # A float that prints as its text is exact. Zero's sign is not kept by every source.
        doubtful = pc.or_(pc.not_equal(array.cast(pa.string()), texts), pc.equal(texts, "-0"))
        return mended(array, doubtful, texts, lambda text: declared.parse(form.like([text]).decoded()[0]))
    return None if types.is_temporal(arrow) and not is_in_the_calendar(array) else array


def _are_short_decimals(texts: Any, arrow: Any) -> bool:
    """With no more digits than such a float always keeps. Printing floats to compare them takes far longer."""
    longest = pc.max(pc.binary_length(texts)).as_py() or 0
    is_short = longest <= (15 if types.is_float64(arrow) else 6 if types.is_float32(arrow) else 0)
    return is_short and _all(pc.equal(pc.ascii_ltrim(texts, "-.0123456789"), "")) and _all(pc.not_equal(texts, "-0"))


def _all(truths: Any) -> bool:
    return not truths.false_count
