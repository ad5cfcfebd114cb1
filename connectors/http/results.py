"""Reads the `results` setting: what a 2xx reply to a batch says about each of its rows."""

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


class ResultReader:
    def __init__(self, results: Results, key: Sequence[str]) -> None:
        self._sync_key = key
        self._lists_failures = results.lists == "failures"
        self._path = Path(results.path or "@")
        self._ok, self._error, self._key = (Path(e) if e else None for e in (results.ok, results.error, results.key))

    def faults(self, rows: Sequence[Row], reply: Reply) -> dict[int, Fault]:
        """The faults of the rows that the reply refuses or fails to confirm, by index."""
        faults: dict[int, Fault] = {}
        unconfirmed = None
        listed = self._path.find(reply.json_or_none())
        items = listed if isinstance(listed, list) else [] if listed is None else [listed]
        found = self._item_for_each(rows, items)
        # A list of failures speaks for the other rows only if it is there, and all of it is understood.
        clears_the_rest = self._lists_failures and isinstance(listed, list) and self._all_match(rows, items)
        for index, item in enumerate(found):
            verdict = (clears_the_rest or None) if item is None else self._confirms(item, rows[index])
            if verdict is False:
                error = (self._error.find(item) if self._error else None) or item
                faults[index] = Fault(reply.status, "refused", error if isinstance(error, str) else to_json(error))
            elif verdict is None:
                unconfirmed = unconfirmed or Fault(reply.status, "unconfirmed", reply.text(), _UNCONFIRMED)
                faults[index] = unconfirmed
        return faults

    def _identity_of(self, item: Any) -> int:
        value = self._key.find(item) if self._key else None
        parts = value if len(self._sync_key) > 1 and isinstance(value, list) else [value]
        return identity(dict(zip(self._sync_key, parts, strict=False)), self._sync_key)

    def _all_match(self, rows: Sequence[Row], items: list[Any]) -> bool:
        return set(map(self._identity_of, items)) <= set(identities(rows, self._sync_key))

    def _item_for_each(self, rows: Sequence[Row], items: list[Any]) -> list[Any]:
        if self._key is None:
            # By order, which means nothing unless there are as many items as rows.
            return items if len(items) == len(rows) else [None] * len(rows)
        by_key: dict[int, deque[Any]] = defaultdict(deque)
        for item in items:
            by_key[self._identity_of(item)].append(item)
        ids = identities(rows, self._sync_key)
        found = [by_key[row].popleft() if by_key[row] else None for row in ids]
        # A row that is listed once as taken and again as refused has not been confirmed.
        objections = {row: item for row, rest in by_key.items() for item in rest if self._confirms(item, {}) is False}
        return [objections.get(row, item) for row, item in zip(ids, found, strict=True)]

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
