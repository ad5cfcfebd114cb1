"""The losses that `on_inexact` allows: a value that its type refuses is rounded, or becomes null."""

from collections.abc import Mapping
from decimal import MAX_PREC, ROUND_HALF_EVEN, Context, Decimal
from typing import Any, Literal

from . import dates
from .column_types import Type
from .values import as_text, fitter, nearest_float, number, out_of_range

Rule = Literal["fail", "round", "null"]
_MISFITS = (ValueError, ArithmeticError, TypeError, RecursionError)
_HALF_EVEN = Context(prec=MAX_PREC, rounding=ROUND_HALF_EVEN)
_MOST_DIGITS = 1000  # That a column with a limit can have.


def rule_for(name: str, rules: Mapping[str, Rule]) -> Rule:
    return rules.get(name) or rules.get("*", "fail")


def changes_a_loss(before: Mapping[str, Rule], now: Mapping[str, Rule]) -> bool:
    """Whether a value that arrived under the earlier rules could differ now. Under `fail`, it arrived exactly."""
    return any(rule_for(name, before) not in ("fail", rule_for(name, now)) for name in {*before, *now})


def with_loss(column: Type, rule: Rule, value: Any) -> Any:
    """The value that a column of this type is given under this rule.

    It is the very same object if it fits, and also if the rule cannot make it fit, so that its row still fails.
    In an array, the rule applies to each element.
    """
    if value is None or not may_change(column, rule) or fits(column, value):
        return value
    if column.element and not column.element.is_json and isinstance(value, list):
        items = [with_loss(column if isinstance(item, list) else column.element, rule, item) for item in value]
        return items if fits(column, items) else value
    if rule == "null" or column.element:
        return None if rule == "null" else value
    try:
        near = _rounded(column, value)
    except _MISFITS:
        return value
    return near if fits(column, near) else value


def may_change(column: Type, rule: Rule) -> bool:
    """Whether the rule does anything to values of this type. Only numbers and times of day are rounded."""
    if rule != "round":
        return rule == "null"
    column = column.element or column
    return column.scale is not None or (column.is_number and column.size is not None)


def count_losses(exact: Any, changed: Any) -> int:
    """How many values differ between a value, or a list of them, and what `with_loss` made of it."""
    if exact is changed:
        return 0
    return sum(map(count_losses, exact, changed)) if isinstance(changed, list) else 1


def fits(column: Type, value: Any) -> bool:
    try:
        fitter(column)(value)
    except _MISFITS:
        return False
    return True


def _rounded(column: Type, value: Any) -> int | Decimal | str:
    if not column.is_number:
        return dates.rounded(column, as_text(value))
    exact = number(value)
    if column.family == "float":
        return Decimal(nearest_float(exact, column.size or 64)[1])
    if exact.adjusted() > _MOST_DIGITS:
        raise out_of_range()
    near = exact.quantize(Decimal(1).scaleb(-(column.scale or 0)), context=_HALF_EVEN)
    return (near or near.copy_abs()) if column.family == "numeric" else int(near)
