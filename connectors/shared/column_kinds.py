"""The types that Rowcall gives to columns of its own, and how they widen without loss."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

KINDS = ("boolean", "bigint", "numeric", "text", "jsonb")
_OF_TYPE = {bool: "boolean", int: "bigint", float: "numeric", Decimal: "numeric", dict: "jsonb", list: "jsonb"}


def widest(first: str | None, second: str | None) -> str | None:
    """The narrowest kind that holds both, in either order. None is a column that has held only nulls."""
    if first is None or second is None or first == second:
        return first or second
    kinds = {first, second}
    return "jsonb" if "jsonb" in kinds else "numeric" if kinds == {"bigint", "numeric"} else "text"


def kind_of(values: Sequence[Any], types: set[type]) -> str | None:
    """The narrowest kind that holds `values`, which have these `types` and no null among them."""
    kind = None
    for value_type in types:
        kind = widest(kind, _OF_TYPE.get(value_type, "text"))
    return "numeric" if kind == "bigint" and not -(2**63) <= min(values) <= max(values) < 2**63 else kind


def converted(column: str, old: str | None, new: str) -> str:
    """SQL for a column's value as a wider kind."""
    if old is None:
        return f"NULL::{new}"
    return f"to_jsonb({column})" if new == "jsonb" else f"{column}::{new}"
