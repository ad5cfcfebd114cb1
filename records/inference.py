"""The types that `infer_types` finds in text.

Text counts as a number, a boolean, a date or a time only in the one way that programs write it. Any other spelling,
such as `007`, `+49` or `1e5`, may say more than its value does.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from types import NoneType
from typing import Any

from .column_types import kind_of, type_named
from .columns import types_in
from .misfits import BadValue
from .values import fitter

# What a column's values show: the name of the type of each, and _SPELT if any was text. Batches join by union.
Evidence = Mapping[str, Collection[str]]

NO_TYPE = "text"
_SPELT = "spelt"
_TRUTHS = {spell(word): word == "true" for word in ("true", "false") for spell in (str.lower, str.title, str.upper)}
_SHORT_WHOLE = r"0|-?[1-9]\d{0,17}"
_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"(?:[01]\d|2[0-3]):\d\d:\d\d(?:\.\d{1,9})?"
_NUMBER = re.compile(r"(?!-0(?:\.0+)?$)-?(?=.{1,38}$)(?:0|[1-9]\d*)(?:\.\d+)?", re.ASCII)
_ALL_SHORT_WHOLES = re.compile(rf"(?:(?:{_SHORT_WHOLE})\0)*+", re.ASCII)
_MOMENT = re.compile(
    rf"(?P<date>{_DAY})|(?P<time>{_CLOCK})|(?P<timestamp>{_DAY}[T ]{_CLOCK})"
    rf"|(?P<timestamptz>{_DAY}[T ]{_CLOCK}(?:Z|[+-]\d\d(?::?\d\d)?))",
    re.ASCII,
)
MOMENTS = tuple(_MOMENT.groupindex)  # The types of dates and times that are inferred.


def evidence_in(values: Sequence[Any]) -> set[str]:
    """What one column's values show. It stops at the first that only text can hold."""
    texts = [value for value in values if type(value) is str]
    others = [value for value in values if not (value is None or type(value) is str)]
    found = {_kind_of(others)} if others else set()
    if texts and _are_short_wholes(texts):
        return found | {_SPELT, "bigint"}
    for text in dict.fromkeys(texts):
        found |= {_SPELT, _type_spelt(text)}
        if NO_TYPE in found:
            return {NO_TYPE}
    return found


def inferred_types(evidence: Evidence) -> dict[str, str]:
    """The type of each column that has text, all of whose values have that type."""
    shown = {field: set(names) - {_SPELT} for field, names in evidence.items() if _SPELT in names}
    types = {field: {"numeric"} if names == {"bigint", "numeric"} else names for field, names in shown.items()}
    return {field: min(names) for field, names in types.items() if len(names) == 1 and names != {NO_TYPE}}


def value_as(kind: str, value: Any) -> Any:
    """A value as the number or the boolean that it is, or that it spells. Raises BadValue for any other."""
    if value is None:
        return None
    if kind == "boolean":
        if (truth := _TRUTHS.get(value) if type(value) is str else value) is None or type(truth) is not bool:
            raise BadValue("invalid_value", "needs true or false")
        return truth
    if type(value) is str and _NUMBER.fullmatch(value):
        return Decimal(value) if "." in value else int(value)
    if _kind_of([value]) not in ("bigint", "numeric"):
        raise BadValue("invalid_value", "needs a plain number, with no leading zero, plus sign or separator")
    return value


def values_as(kind: str, values: list[Any]) -> list[Any]:
    """`value_as` for a column. One of whole numbers, the commonest, is checked all at once."""
    types = types_in(values) - {NoneType}
    if types <= {bool if kind == "boolean" else int}:
        return values
    if kind != "boolean" and types == {str} and _are_short_wholes([text for text in values if text is not None]):
        return [None if text is None else int(text) for text in values]
    return [value_as(kind, value) for value in values]


def _are_short_wholes(texts: list[str]) -> bool:
    joined = "\0".join([*texts, ""])
    return joined.count("\0") == len(texts) and _ALL_SHORT_WHOLES.fullmatch(joined) is not None


def _kind_of(values: Sequence[Any]) -> str:
    kind = kind_of(values, set(map(type, values)))
    is_finite = kind != "numeric" or all(Decimal(value).is_finite() for value in values)
    return kind if kind in ("boolean", "bigint", "numeric") and is_finite else NO_TYPE


def _type_spelt(text: str) -> str:
    if text in _TRUTHS:
        return "boolean"
    if _NUMBER.fullmatch(text):
        return "bigint" if "." not in text and -(2**63) <= int(text) < 2**63 else "numeric"
    match = _MOMENT.fullmatch(text)
    if not (match and (name := match.lastgroup) and (column := type_named(name))):
        return NO_TYPE
    try:
        return NO_TYPE if isinstance(fitter(column)(text), str) else name  # Text is a time that only Postgres holds.
    except BadValue:
        return NO_TYPE
