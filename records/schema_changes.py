"""The changes that a run made to its table's columns, as the receipt lists them."""

from collections.abc import Iterable, Sequence
from typing import Literal, TypedDict

from .column_types import holds_all_of, plain_name

_MOST_SHOWN = 10

Change = Literal["added", "widened", "retyped", "gone"]
SchemaChange = TypedDict(
    "SchemaChange", {"table": str, "column": str, "change": Change, "from": str | None, "to": str | None}
)


def added(table: str, column: str, new: str | None) -> SchemaChange:
    return {"table": table, "column": column, "change": "added", "from": None, "to": new and plain_name(new)}


def gone(table: str, column: str, old: str | None) -> SchemaChange:
    return {"table": table, "column": column, "change": "gone", "from": old and plain_name(old), "to": None}


def altered(table: str, column: str, old: str, new: str, *, is_wider: bool = False) -> list[SchemaChange]:
    """The change from one type to another, or none where they are two names of one type."""
    old, new = plain_name(old), plain_name(new)
    change: Change = "widened" if is_wider or holds_all_of(new, old) else "retyped"
    return [] if old == new else [{"table": table, "column": column, "change": change, "from": old, "to": new}]


def combined(changes: Iterable[SchemaChange]) -> list[SchemaChange]:
    """One change for each column, from its first type to its last, so that one told twice counts once."""
    whole: dict[tuple[str, str], list[SchemaChange]] = {}
    for later in changes:
        at = later["table"], later["column"]
        [first] = whole.get(at) or [later]
        if first["change"] == "added":
            whole[at] = [added(*at, later["to"])]
        else:
            is_wider = first["change"] == later["change"] == "widened"
            whole[at] = altered(*at, first["from"] or "", later["to"] or "", is_wider=is_wider)
    return [change for some in whole.values() for change in some]


def sentences(changes: Sequence[SchemaChange]) -> list[str]:
    """The changes in words, for a terminal or a chat. Past the first few, it only counts them."""
    rest = len(changes) - _MOST_SHOWN
    more = [f"The receipt's `schema_changes` lists {rest:,} more."] if rest > 0 else []
    return [*map(_described, changes[:_MOST_SHOWN]), *more]


def _described(change: SchemaChange) -> str:
    column = f"`{change['column']}`"
    if change["change"] == "added":
        return f"Added {column} to {change['table']}" + (f", as {change['to']}." if change["to"] else ".")
    if change["change"] == "gone":
        return f"The rows no longer have {column}, of {change['table']}."
    return f"{change['change'].capitalize()} {column} of {change['table']} from {change['from']} to {change['to']}."
