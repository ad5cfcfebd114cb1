"""Signs of more rows that no setting names: a header that looks like a next token, and what looks like a total.

A false sign fails a healthy sync, so only names that hardly mean anything else count.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from ..shared.http.documents import as_count

_NEXT_HEADER = re.compile(
    r"(?i)(x-)?((ms|api|page|paging|pagination)-)?"
    r"(next[_-]?(page)?[_-]?(token|cursor|marker|key|offset|url|uri|link)?|continuation[_-]?(token)?)|sforce-locator"
)
_NO_TOKEN = ("", "null", "none", "false", "0", "-1")
_ROWS = r"count|(results?|items?|records?|rows?)(count)?|elements|entries|hits"
_TOTAL_HEADER = re.compile(rf"x?(wp|paging|pagination)?total({_ROWS})?")
_TOTAL_FIELD = re.compile(rf"total({_ROWS}|filtered)|filtered(count|total)|recordsfiltered|numfound|odatacount")
_ABOUT_THE_LIST = re.compile(r"(response)?meta(data)?|pag(e|es|ing|ination)|(page|result)?info|cursor")
# Beside one of these, `total` is more likely a sum of money, as in an invoice with its lines.
_NOT_A_LIST = re.compile(r"id|.*(currency|subtotal|tax|amount|price|balance|discount|unit).*")
_RANGE_OF_ROWS = re.compile(r"(?i)(?!bytes)(?:\w+[ =])?\d+-\d+/(\d+)")
_SEARCH_DEPTH = 3


def token_in(value: str | None) -> str | None:
    """A header's value, unless it is one of the ways to say that no page follows."""
    token = (value or "").strip()
    return None if token.lower() in _NO_TOKEN else token


def next_header(headers: Mapping[str, str]) -> str | None:
    """The name of a header that looks like a next token."""
    return next((name for name, value in headers.items() if _NEXT_HEADER.fullmatch(name) and token_in(value)), None)


def likely_total(
    document: Any, headers: Mapping[str, str], path: Sequence[str], asked: Collection[str]
) -> tuple[int, str] | None:
    """The smallest number that looks like the total of the list at `path`, and where it stands.

    `asked` has the values of the request's parameters, which a reply may echo.
    """
    fields = list(_counts_in(document, path, _SEARCH_DEPTH + len(path)))
    found = [(count, f"the field `{name}`") for count, name, is_sure in fields if is_sure]
    for name, value in headers.items():
        in_range = _RANGE_OF_ROWS.fullmatch(value) if name.lower() == "content-range" else None
        count = as_count(in_range[1]) if in_range else as_count(value) if _TOTAL_HEADER.fullmatch(_bare(name)) else None
        if count is not None:
            found.append((count, f"the header `{name}`"))
    doubtful = [(count, f"the field `{name}`") for count, name, _ in fields if str(count) not in asked]
    return min(found or doubtful, default=None)


def _counts_in(holder: Any, path: Sequence[str], depth: int) -> Iterator[tuple[int, str, bool]]:
    """Each total beside the list or in its metadata, with its path, and whether its name leaves no doubt."""
    if not (isinstance(holder, dict) and depth):
        return
    names = {name: _bare(name) for name in holder}
    for name, bare in names.items():
        value = holder[name]
        if bare == "total" and isinstance(value, dict):  # As Elasticsearch has it.
            value = value.get("value") if "relation" in value else None
        if type(value) in (int, str) and str(value).isdecimal() and (count := as_count(value)) is not None:
            if _TOTAL_FIELD.fullmatch(bare) or (
                bare == "total" and not any(map(_NOT_A_LIST.fullmatch, names.values()))
            ):
                yield count, name, True
            elif bare == "count" and {"next", "previous"} <= holder.keys():  # As Django REST Framework has it.
                yield count, name, False
        elif name in path[:1] or _ABOUT_THE_LIST.fullmatch(bare):
            for count, inner, is_sure in _counts_in(value, path[1:] if name in path[:1] else (), depth - 1):
                yield count, f"{name}.{inner}", is_sure


def _bare(name: str) -> str:
    return re.sub(r"[_@.-]", "", name).lower()
