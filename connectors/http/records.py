"""`records`: finding a reply's list of items, which the API pages by, and the rows inside those items.

The two differ where the path filters or flattens. `data[].lines[]` is split into `data`, which gives the items, and
`[].lines[]`, which gives their rows.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...records.poison import Poison, Unreadable, row_from_json, row_from_value, value_from_json
from ...records.rows import Row, to_json
from ...records.sources import Packed
from ..shared.http.documents import Path

Node = dict[str, Any]  # Of JMESPath's syntax tree.

_ITSELF: Node = {"type": "identity", "children": []}
_PROJECTIONS = ("projection", "filter_projection", "flatten")
_LIST_ARGUMENT = {"map": 1, "reverse": 0, "sort_by": 0}
_AN_ITEM = b"item"  # A dead letter's `reading`, where its body is an item and not the row inside one.
NOT_ROWS = re.compile(
    r"(?i)_*(links?|errors?|warnings?|messages?|notices?|meta(data)?|included|facets|aggregations|filters?|sorts?"
    r"|columns|fields|schema)"
)
_NAME = re.compile(r"[A-Za-z_]\w{0,29}", re.ASCII)
_SEARCH_DEPTH = 3


class Unread(Packed):
    """Stands among a page's items for a line of CSV or JSON Lines that is no row."""

    poison: Poison

    @classmethod
    def holding(cls, poison: Poison) -> "Unread":
        item = cls.of(poison.body.decode(errors="replace"))
        item.poison = poison
        return item


class _Halves(NamedTuple):
    items: Node  # Applied to the reply.
    rows: Node  # Applied to a list of items.


class _CannotSplit(Exception):
    """Which rows the path gives for one item depends on the others, or on which page it came in."""


class Records:
    """A `records` path. One that cannot be split takes its own result for the items."""

    def __init__(self, expression: str | None, *, of_scalars: bool = False) -> None:
        """With `of_scalars`, each value that it leads to becomes a row with the one field `value`."""
        self.path = Path(expression or "@")
        try:
            items, rows = _split(self.path.tree)
            self.is_split = True
        except _CannotSplit:
            items, rows, self.is_split = self.path.tree, _ITSELF, False
        self.items, self._rows = Path(self.path.expression, items), Path(self.path.expression, rows)
        self.is_nested = not _keeps_count(rows)
        self._items_are_rows = rows is _ITSELF
        self._filters_by_value = _tests_the_item(rows)
        if of_scalars:
            wrapping = {"type": "pipe", "children": [rows, Path("map(&{value: @}, @)").tree]}
            self._rows, self._items_are_rows = Path(self.path.expression, wrapping), False
        has_fallback = items["type"] == "or_expression" and _is_empty_list(items["children"][1])
        self._before_fallback = Path(self.path.expression, items["children"][0]) if has_fallback else None

    def for_paging(self, items: list[Any]) -> list[Row]:
        """One dict for each item: its row where it has just one, so that the sync's key applies, or else itself."""
        found = items if self.is_nested or self._items_are_rows else list(map(self._only_row, items))
        if set(map(type, found)) <= {dict}:
            return found
        return [row if isinstance(row, dict) else Packed.of(item) for row, item in zip(found, items, strict=True)]

    def unpack(self, paged: Sequence[Row]) -> tuple[Sequence[Row], Sequence[Poison]]:
        """The rows and the poison in some of what `for_paging` gave."""
        if self.is_nested and set(map(type, paged)) <= {dict}:
            all_rows = self._rows.find(list(paged))
            if isinstance(all_rows, list) and set(map(type, all_rows)) <= {dict}:
                return all_rows, ()
        rows: list[Row] = []
        poison: list[Poison] = []
        for number, each in enumerate(paged, 1):
            if isinstance(each, Unread):
                poison.append(replace(each.poison, position={"item": number}))
                continue
            if not (self.is_nested or isinstance(each, Packed)):
                rows.append(each)
                continue
            item = each.item if isinstance(each, Packed) else each
            try:
                values = self._values_in(item)
            except Unreadable as fault:
                poison.append(fault.at({"item": number}, to_json(item).encode(), _AN_ITEM))
                continue
            for place, value in enumerate(values, 1):
                try:
                    rows.append(row_from_value(value))
                except Unreadable as fault:
                    poison.append(fault.at({"item": number, "row": place}, to_json(value).encode()))
        return rows, poison

    def reread(self, body: bytes, reading: bytes) -> Row:
        if reading != _AN_ITEM:
            return row_from_json(body)
        values = self._values_in(value_from_json(body))
        if len(values) != 1:
            raise Unreadable("malformed", f"`records` finds {len(values)} rows in it, and a correction must give one.")
        return row_from_value(values[0])

    def finds_only_scalars(self, items: list[Any]) -> bool:
        """Whether the path leads to text, numbers or booleans in these items, and to no object or list."""
        found = items if self._items_are_rows else self._rows.find(items)
        kinds = set(map(type, found)) - {type(None)} if isinstance(found, list) else set()
        return bool(kinds) and not any(issubclass(kind, dict | list) for kind in kinds)

    def has_no_object(self, paged: Sequence[Row]) -> bool:
        """Whether these items hold something, but no row."""
        rows, poison = self.unpack(paged)
        return bool(poison) and not rows

    def fell_back(self, document: Any) -> bool:
        """Whether the path ends in an empty list as its fallback, and this reply lacks the list before that."""
        path = self._before_fallback
        return path is not None and path.find(document) is None and not path.finds_explicit_null(document)

    def _only_row(self, item: Any) -> Any:
        found = self._rows.find([item])
        return found[0] if found and len(found) == 1 else None

    def _values_in(self, item: Any) -> list[Any]:
        """What the path finds in one item. Raises Unreadable where it cannot hold rows, or lacks the one it should."""
        found = self._rows.find([item])
        may_hold_many = isinstance(item, dict | list) or self._filters_by_value if self.is_nested else False
        if isinstance(found, list) and (may_hold_many or item == [] or any(type(row) is dict for row in found)):
            return found
        row_from_value(item)
        raise Unreadable("malformed", "It has no object at the path in `records`.")


def where_rows_seem_to_be(document: Any) -> str | None:
    """The path to a reply's longest list that may hold rows, with `@` for the reply itself."""
    return max(_lists_in(document, _SEARCH_DEPTH), default=(0, None), key=lambda found: found[0])[1]


def _lists_in(value: Any, depth: int) -> Iterator[tuple[int, str]]:
    if isinstance(value, list) and (objects := sum(isinstance(item, dict) for item in value)) >= bool(value):
        yield objects, "@"
    for name, member in value.items() if isinstance(value, dict) and depth else ():
        if _NAME.fullmatch(name) and not NOT_ROWS.fullmatch(name):
            for objects, path in _lists_in(member, depth - 1):
                yield objects, name if path == "@" else f"{name}.{path}"


def _split(node: Node) -> _Halves:
    kind, children = node["type"], node["children"]
    if not _reshapes(node):
        return _Halves(node, _ITSELF)
    if kind == "value_projection" and children[1] == _ITSELF and not _reshapes(children[0]):
        return _Halves(node, _ITSELF)
    if kind == "flatten" and children[0]["type"] == "multi_select_list":
        if len(children[0]["children"]) > 1 or _reshapes(children[0]):
            raise _CannotSplit
        return _Halves(node, _ITSELF)  # `[data][]` takes one object or a list of them.
    if kind in _PROJECTIONS or (kind == "function_expression" and node["value"] in _LIST_ARGUMENT):
        at = _LIST_ARGUMENT.get(node.get("value", ""), 0)
        items, rows = _split(children[at])
        return _Halves(items, node | {"children": [*children[:at], rows, *children[at + 1 :]]})
    if kind in ("subexpression", "pipe"):
        return _split_steps(children)
    if kind == "or_expression" and _is_empty_list(children[1]):
        items, rows = _split(children[0])
        return _Halves(node | {"children": [items, children[1]]}, rows)
    raise _CannotSplit


def _split_steps(steps: list[Node]) -> _Halves:
    """Split `a | b | c` inside the first step that reshapes a list. Each later one must go item by item as well."""
    at = next(index for index, step in enumerate(steps) if _reshapes(step))
    items, rows = _split(steps[at])
    for later in map(_split, steps[at + 1 :]):
        if not _is_itself(later.items):
            raise _CannotSplit
        rows = {"type": "pipe", "children": [rows, later.rows]}
    leading = [*steps[:at], *([] if at and _is_itself(items) else [items])]
    return _Halves({"type": "subexpression", "children": leading}, rows)


def _nodes(node: Any) -> Iterator[Node]:
    if isinstance(node, dict):  # A slice's children are numbers.
        yield node
        for child in node["children"]:
            yield from _nodes(child)


def _reshapes(node: Node) -> bool:
    """Whether this may drop, add or reorder the items of a list."""
    return any(
        each["type"] in (*_PROJECTIONS, "value_projection", "slice")
        or (each["type"] == "function_expression" and each["value"] in _LIST_ARGUMENT)
        for each in _nodes(node)
    )


def _keeps_count(rows: Node) -> bool:
    """Whether each item gives one row, in its place."""
    kind, children = rows["type"], rows["children"]
    if kind == "function_expression":
        return rows["value"] == "map" and _keeps_count(children[1])
    if kind == "pipe":
        return _keeps_count(children[0]) and children[1] is _ITSELF
    if kind == "flatten":
        return children[0] is _ITSELF
    return rows is _ITSELF or (kind == "projection" and _keeps_count(children[0]))


def _tests_the_item(rows: Node) -> bool:
    """Whether a filter looks at the item itself, as `[?@]` does to leave out nulls."""
    tests = (node["children"][2] for node in _nodes(rows) if node["type"] == "filter_projection")
    return any(node["type"] == "current" for test in tests for node in _nodes(test))


def _is_itself(node: Node) -> bool:
    return node["type"] in ("identity", "current")


def _is_empty_list(node: Node) -> bool:
    return bool(node["type"] == "literal" and node["value"] == [])
