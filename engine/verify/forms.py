"""One text for each value, the same however either end spells it. It works a column at a time, for speed."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any

from ...records import intervals
from ...records.column_types import TEXT, Type
from ...records.columns import types_in
from ...records.rows import to_json
from ...records.values import as_text, canonical

_UNFIT = "\0unfit "  # No value of any type begins so.
_PLAIN_NUMBER = r"-?(?:0|[1-9]\d*+)(?:\.\d++)?+"
_SHORT_FLOAT = rf"(?=[^\n]{{1,15}}\n){_PLAIN_NUMBER}"  # Of so few digits that a 64-bit float prints as it.
_MOMENT = r"[1-8]\d{3}-\d\d-\d\d[T ](?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,6})?"
_ZONE = r"(?:Z|[+-]\d\d(?::[0-5]\d)?)"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_ARRAY_ITEM = re.compile(r'"(?:[^"\\]|\\.)*+"|[^{},]++', re.DOTALL)


def forms_of(column: Type, values: list[Any]) -> list[str | None]:
    """The `form_of` each value. A column whose values are all plainly written takes a short cut."""
    present = [value for value in values if value is not None]
    forms: list[Any] | None = None
    with suppress(ValueError):  # Such as 30 February.
        forms = _plain_forms(column, present)
    if forms is None:
        forms = list(map(partial(form_of, column), present))
    if len(present) == len(values):
        return forms
    take = iter(forms).__next__
    return [None if value is None else take() for value in values]


def form_of(column: Type, value: Any) -> str:
    """The type model's canonical form. A value that does not fit has one of its own, so it equals none that does."""
    try:
        if column.family == "interval":
            return str(intervals.read(as_text(value)))
        if column.family == "padded_text":
            return as_text(value).rstrip(" ")
        if column.element and isinstance(value, list) and not column.element.is_json:
            return to_json(_elements(column.element, value))
        return canonical(_unbounded(column), value) or ""
    except (ValueError, ArithmeticError, RecursionError):
        return _UNFIT + to_json(value)


def lost_in_json(column: Type, literal: str) -> str:
    """What Postgres' text for a float or an array shows and its form does not: bounds, zeros' signs, JSON's nulls."""
    bounds, _, items = literal.partition("=") if literal.startswith("[") else ("", "", literal)
    lost = {"float": "-0", "jsonb": '"null"'}.get((column.element or column).family)
    places = [nth for nth, item in enumerate(_ARRAY_ITEM.findall(items)) if item == lost] if lost else []
    return f" {bounds}{places}" if bounds or places else ""


def _elements(element: Type, items: list[Any]) -> list[Any]:
    return [
        _elements(element, item) if isinstance(item, list) else item if item is None else form_of(element, item)
        for item in items
    ]


@lru_cache(maxsize=1024)
def _unbounded(column: Type) -> Type:
    """The type without its limits. A value that is past them differs from all that the column holds anyway."""
    if column.is_text or column.family == "enum":
        return TEXT
    if column.is_number and column.family != "float":
        return Type("numeric")
    return Type(column.family, scale=9) if column.family in ("timestamp", "timestamptz", "time") else column


def _plain_forms(column: Type, values: list[Any]) -> list[str] | None:
    types, column = types_in(values), _unbounded(column) if column.family != "padded_text" else column
    family = column.family
    if types == {str} and column == TEXT:
        "".join(values).encode()
        return values
    if types == {bool} and family == "boolean":
        return ["true" if value else "false" for value in values]
    if types == {int} and family == "numeric":
        return list(map(str, values))
    if family == "numeric" or column == Type("float", 64):
        texts = list(map(str, values))
        if _all_match(_PLAIN_NUMBER if family == "numeric" else _SHORT_FLOAT, texts):
            trimmed = [text.rstrip("0").rstrip(".") if "." in text else text for text in texts]
            return None if "-0" in trimmed else trimmed
    if types != {str}:
        return None
    if family == "uuid" and _all_match(_UUID, values):
        return values
    if family == "timestamp" and _all_match(_MOMENT, values):
        return [datetime.fromisoformat(value).isoformat() for value in values]
    if family == "timestamptz" and _all_match(_MOMENT + _ZONE, values):
        return [datetime.fromisoformat(value).astimezone(UTC).isoformat() for value in values]
    return None


def _all_match(pattern: str, texts: list[str]) -> bool:
    lines = "\n".join([*texts, ""])
    return lines.count("\n") == len(texts) and re.fullmatch(f"(?:{pattern}\n)*+", lines, re.ASCII) is not None
