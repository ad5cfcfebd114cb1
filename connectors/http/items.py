"""Finding a reply's items in whatever shape they come: a list, one object, an object keyed by id, or XML elements."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from ...records.errors import SyncError
from ..shared.http.api import Api
from ..shared.http.documents import Path
from .records import NOT_ROWS, Records, where_rows_seem_to_be
from .settings import HttpSourceSettings, OneReply


def is_keyed(value: Any) -> bool:
    """Whether an object looks like rows under their ids or dates, and not like one row."""
    if not isinstance(value, dict) or len(value) < 2:
        return False
    return all(isinstance(member, dict) for member in value.values()) or all(name[:1].isdigit() for name in value)


class ItemFinder:
    def __init__(self, api: Api, settings: HttpSourceSettings, records: Records, key: Sequence[str]) -> None:
        self._api, self._settings, self._records = api, settings, records
        self._key = set(key or ["id"])

    def find(self, document: Any, *, is_first: bool, is_xml: bool, counts_none: Callable[[], bool]) -> list[Any] | None:
        """The items, or None for a list that is null. `counts_none` says whether the reply gives a total of 0."""
        found = self._records.items.find(document)
        if is_xml:
            return self._elements(document, found, is_first=is_first, counts_none=counts_none)
        if found is None and self._records.items.finds_explicit_null(document):
            return None
        if self._settings.key_as and (found or isinstance(found, dict)):
            return self._under_their_keys(found, self._settings.key_as)
        if isinstance(found, dict) and self._is_one_row(found):
            return [found]
        if not isinstance(found, list):
            raise self._no_list(document, is_first=is_first, counts_none=counts_none)
        if is_first and not found and self._records.fell_back(document) and not counts_none():
            elsewhere = where_rows_seem_to_be(document)
            if elsewhere and Path(elsewhere).find(document):
                raise self._no_list(document, is_first=is_first, counts_none=counts_none)
        return found

    def _is_one_row(self, found: dict[str, Any]) -> bool:
        """Whether an object is a row, and neither a wrapper of rows nor a message in place of a page."""
        is_single = isinstance(self._settings.paginate, OneReply)
        if found.keys() >= self._key and (self._settings.records or is_single):
            return True
        return is_single and bool(found) and not (where_rows_seem_to_be(found) or is_keyed(found) or _wraps(found))

    def _under_their_keys(self, found: Any, name: str) -> list[Any]:
        if not isinstance(found, dict):
            raise self._api.permanent("bad_reply", "answered with no object at `records`, which `key_as` needs")
        rows = [{name: key} | (it if isinstance(it, dict) else {"value": it}) for key, it in found.items()]
        if any(str(row[name]) != key for key, row in zip(found, rows, strict=True)):
            raise self._api.permanent("bad_reply", f"has rows with another `{name}` already. Change `key_as`")
        return rows

    def _elements(
        self, document: Any, found: Any, *, is_first: bool, counts_none: Callable[[], bool]
    ) -> list[Any] | None:
        """XML has no lists: one row is a lone element, and no rows leave only their parent."""
        if self._settings.records and (found is not None or self._records.items.finds_explicit_null(document)):
            return found if isinstance(found, list) else [found]
        names, parent = self._records.items.names, document
        for name in names[:-1]:
            parent = parent.get(name, ...) if isinstance(parent, dict) else ...
        if names[:-1] and parent is not ...:
            inside = {name: it for name, it in parent.items() if name[0] != "@"} if isinstance(parent, dict) else {}
            if not inside or counts_none():
                return []
            if not is_first:
                return None  # It may be a message in place of a page, so it is asked for again.
            if not any(isinstance(it, dict | list) and not NOT_ROWS.fullmatch(name) for name, it in inside.items()):
                return []
        elsewhere = where_elements_seem_to_be(document)
        advice = f"If `{elsewhere}` has the rows, set `records` to that" if elsewhere else "It starts at the root"
        error = self._api.permanent if is_first and elsewhere else self._api.transient
        raise error("bad_reply", f"answered with XML that has no element at `records`. {advice}")

    def _no_list(self, document: Any, *, is_first: bool, counts_none: Callable[[], bool]) -> SyncError:
        settings, found = self._settings, self._records.items.find(document)
        written, elsewhere = settings.records, where_rows_seem_to_be(document)
        as_one_row = f"If it is one row, set `records` to `[{written or '@'}]`"
        if elsewhere == "@":
            advice = "The reply is itself a list, so remove `records`, or start it with `[]`"
        elif elsewhere:
            advice = (
                f"The reply is an object with a list at `{elsewhere}`. If those are the rows, set `records` to that"
            )
            advice += f". {as_one_row}" * isinstance(found, dict)
        elif is_keyed(found):
            advice = f"It has an object there. If that holds each row under its id, set `key_as`. {as_one_row}"
        else:
            shape = (
                "an object with no list of objects" if isinstance(document, dict) else "no object or list of objects"
            )
            advice = f"The reply is {shape}. Check `path` and `records`"
            # A fallback takes any reply for an empty list, so it is advised only where something shows that it is one.
            has_total = (settings.total or settings.total_header) and not settings.total_is_estimate
            if (
                written
                and found is None
                and "||" not in written
                and (has_total or _is_hollow(document) or counts_none())
            ):
                advice += f". If the API leaves out an empty list, set `records` to ``{written} || `[]` ``"
            advice += f". {as_one_row}" * bool(found and isinstance(found, dict))
        # A first reply that has its rows elsewhere will have them there every time.
        has_rows = is_keyed(found) or (elsewhere and Path(elsewhere).find(document))
        error = self._api.permanent if is_first and has_rows else self._api.transient
        return error("bad_reply", f"answered with no list {'at `records`' if written else 'of rows'}. {advice}")


def where_elements_seem_to_be(document: Any, depth: int = 6) -> str | None:
    """The path to the element of an XML document that repeats most."""

    def repeated(value: Any, path: list[str]) -> list[tuple[int, str]]:
        if isinstance(value, list):
            return [(len(value), ".".join(f'"{name}"' if re.search(r"\W", name, re.ASCII) else name for name in path))]
        members = value.items() if isinstance(value, dict) and len(path) < depth else ()
        return [found for name, it in members if len(name) < 60 for found in repeated(it, [*path, name])]

    return max(repeated(document, []), default=(0, None))[1]


def _wraps(value: dict[str, Any]) -> bool:
    """Whether an object holds rows under their keys, or is only a wrapper around one other object."""
    return any(map(is_keyed, value.values())) or [type(member) for member in value.values()] == [dict]


def _is_hollow(value: Any) -> bool:
    """Whether this holds nothing but zeros, nulls and other empty values."""
    return all(map(_is_hollow, value.values())) if isinstance(value, dict) else not value
