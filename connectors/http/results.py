"""Reads the `results` setting: what a 2xx reply to a batch says about each of its rows."""

import re
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from ...records.identity import identities, identity
from ...records.outcome import Fault
from ...records.rows import Row, to_json
from ..shared.http.client import Reply
from ..shared.http.documents import Path, as_flag, error_fields
from .settings import Results

_UNCONFIRMED = "The reply did not confirm this row."
_NAME_OF_AN_INDEX = re.compile(r"(?i)(index|idx|position|offset)$|^(i|n|pos|(row|line)_?(no|num|number)?)$")


class ResultReader:
    def __init__(self, results: Results, key: Sequence[str]) -> None:
        self._sync_key = key
        self._lists_failures = results.lists == "failures"
        self._path = Path(results.path or "@")
        self._ok, self._error, self._key = (Path(e) if e else None for e in (results.ok, results.error, results.key))
        self._index, self._first = Path(results.index) if results.index else None, results.first
        field = (results.key or "").rpartition(".")[2].strip('"')
        self._key_may_be_an_index = field not in key and bool(_NAME_OF_AN_INDEX.search(field))

    def faults(self, rows: Sequence[Row], reply: Reply) -> dict[int, Fault]:
        """The faults of the rows that the reply refuses or fails to confirm, by index."""
        faults: dict[int, Fault] = {}
        unconfirmed = None
        listed = self._path.find(reply.json_or_none())
        items = listed if isinstance(listed, list) else [] if listed is None else [listed]
        found, all_match = self._item_for_each(rows, items)
        # A list of failures speaks for the other rows only if it is there, and all of it is understood.
        clears_the_rest = self._lists_failures and isinstance(listed, list) and all_match
        for index, item in enumerate(found):
            verdict = (clears_the_rest or None) if item is None else self._confirms(item, rows[index])
            if verdict is False:
                error = (self._error.find(item) if self._error else None) or item
                faults[index] = Fault(reply.status, "refused", error if isinstance(error, str) else to_json(error))
            elif verdict is None:
                unconfirmed = unconfirmed or Fault(reply.status, "unconfirmed", reply.text(), _UNCONFIRMED)
                faults[index] = unconfirmed
        return faults

    def _names(self, rows: Sequence[Row], items: list[Any]) -> tuple[list[int], list[int | None]]:
        """What each row is known by, an index or its key's identity, and which of those each item names."""
        if self._index:
            return list(range(self._first, self._first + len(rows))), [_as_index(self._index.find(i)) for i in items]
        assert self._key
        ids = identities(rows, self._sync_key)
        values = list(map(self._key.find, items))
        named: list[int | None] = list(map(self._identity_of, values))
        for at, index in enumerate(map(_as_index, values)) if self._key_may_be_an_index else ():
            # Counting from 0 or from 1, it could be the place of a row that has another key.
            places = [] if index is None else ids[max(index - 1, 0) : index + 1]
            if any(row != named[at] for row in places):
                return ids, [None] * len(items)
        return ids, named

    def _identity_of(self, value: Any) -> int:
        parts = value if len(self._sync_key) > 1 and isinstance(value, list) else [value]
        return identity(dict(zip(self._sync_key, parts, strict=False)), self._sync_key)

    def _item_for_each(self, rows: Sequence[Row], items: list[Any]) -> tuple[list[Any], bool]:
        """Each row's item or None, and whether every item names a row."""
        if not (self._key or self._index):
            # By order, which means nothing unless there are as many items as rows.
            return (items, True) if len(items) == len(rows) else ([None] * len(rows), False)
        ids, named = self._names(rows, items)
        by_row: dict[int | None, deque[Any]] = defaultdict(deque)
        for row, item in zip(named, items, strict=True):
            by_row[row].append(item)
        found = [by_row[row].popleft() if by_row[row] else None for row in ids]
        # A row that is listed once as taken and again as refused has not been confirmed.
        objections = {row: item for row, rest in by_row.items() for item in rest if self._confirms(item, {}) is False}
        return [objections.get(row, item) for row, item in zip(ids, found, strict=True)], set(named) <= set(ids)

    def _confirms(self, item: Any, row: Row) -> bool | None:
        """Whether the item says that its row arrived. None where it says neither yes nor no."""
        if self._lists_failures:
            return False
        said = self._ok.test(item) if self._ok else None
        if isinstance(said, bool):
            return said
        # Any other value, such as an id or the word "failed", does not outweigh an error beside it.
        if (self._error and self._error.find(item)) or _reports_failure(item, [row]):
            return False
        return as_flag(said) if self._ok else True


def _as_index(value: Any) -> int | None:
    text = str(value) if type(value) in (int, str) else ""
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else None


def hints_at_failures(document: Any, rows: Sequence[Row]) -> bool:
    """Whether a reply reports an error at its top, or in an item of one of its lists."""
    parts = [document, *document.values()] if isinstance(document, dict) else [document]
    items = (item for part in parts if isinstance(part, list) for item in part)
    return _reports_failure(document, rows) or any(_reports_failure(item, rows) for item in items)


def _reports_failure(item: Any, rows: Sequence[Row]) -> bool:
    """Whether an item has an error field. One that only echoes what was sent is data, and does not count."""
    if not isinstance(item, dict):
        return item is False
    return any(not any(row.get(name) == item[name] for row in rows) for name in error_fields(item))
