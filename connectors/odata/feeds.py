"""Turns a reply, in any OData version's JSON, into plain rows, with each expanded collection read to its end."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import Any
from urllib.parse import urljoin

from ...records.limits import MAX_REPLY_BYTES
from ..shared.http.api import Api
from ..shared.http.client import Reply
from ..shared.http.documents import as_count

COUNT_IS_CAPPED = "Microsoft.Dynamics.CRM.totalrecordcountlimitexceeded"
# Version 4.01 leaves out "odata.", and version 3 the "@". A service's own annotations have a namespace, and are kept.
_PROTOCOL = re.compile(r"__metadata|(.*@)?odata\..*|.*@\w+|#.*\..*")
_V2_COLLECTION = {"results", "__next", "__count", "__metadata"}
_V2_DATE = re.compile(r"/Date\((-?\d{1,15})([+-]\d{1,4})?\)/")
_MAX_FURTHER_PAGES = 10_000
_APART = "Take the collection out of `$expand`, and read it with a sync of its own"


@dataclass(frozen=True, slots=True)
class Feed:
    """One page of a collection: a reply's own, or one expanded inside a row."""

    items: list[Any]
    link: Any
    count: int | None
    base: str  # What a relative link starts from.
    url: str  # The request's.

    @property
    def next_url(self) -> tuple[str, str]:
        """The next link, and the URL that it is relative to. A link that is only a query keeps the request's path."""
        link = str(self.link.get("uri") if isinstance(self.link, dict) else self.link)
        return link, self.url if link.startswith("?") else self.base


def version_of(reply: Reply, document: Any) -> int:
    """The OData version of a reply: 2 or 4. Version 3 counts as 2, whose query syntax it shares."""
    says_so = "dataserviceversion" in reply.headers and "odata-version" not in reply.headers
    return 2 if says_so or (isinstance(document, dict) and document.keys() & {"d", "odata.metadata"}) else 4


def feed_of(document: Any, url: str) -> Feed | None:
    if not isinstance(document, dict):
        return None
    holder = document.get("d", document)
    if isinstance(holder, list):
        return Feed(holder, document.get("__next"), as_count(document.get("__count")), url, url)
    if not isinstance(holder, dict):
        return None
    items = holder.get("results" if "d" in document else "value")
    if not isinstance(items, list):
        return None
    count = None if holder.get(f"@{COUNT_IS_CAPPED}") else as_count(holder.get("__count", _control(holder, "count")))
    return Feed(items, holder.get("__next") or _control(holder, "nextLink"), count, _base_in(holder, url), url)


def _expanded(entity: dict[str, Any], name: str, base: str, url: str) -> Feed | None:
    value = entity.get(name, [])
    if isinstance(value, list):
        return Feed(value, _control(entity, "nextLink", name), as_count(_control(entity, "count", name)), base, url)
    if isinstance(value, dict) and value.keys() <= _V2_COLLECTION:
        return feed_of({"d": value}, url)
    return None


def _control(holder: dict[str, Any], term: str, of: str = "") -> Any:
    names = (f"{of}@odata.{term}", f"{of}@{term}", f"{of}odata.{term}")
    return next((holder[name] for name in names if holder.get(name) is not None), None)


def _base_in(holder: dict[str, Any], outer: str) -> str:
    context = _control(holder, "context") or holder.get("odata.metadata")
    with suppress(ValueError):
        return urljoin(outer, context) if isinstance(context, str) else outer
    return outer


def _properties(entity: dict[str, Any]) -> list[str]:
    """The names that hold data. An expanded collection may have come as no more than its next link."""
    if entity.keys() & {"@odata.id", "@id"} and all(name.startswith("@") for name in entity):
        return [name for name in entity if name in ("@odata.id", "@id")]  # As `$expand=Maker/$ref` gives.
    names = []
    for name, value in entity.items():
        if name.endswith(("@odata.nextLink", "@nextLink")) and value:
            names.append(name.partition("@")[0])
        elif name.endswith(("@odata.count", "@count")) and name.partition("@")[0] not in entity:
            names.append(name)  # As `$expand=Lines/$count` gives.
        elif not _PROTOCOL.fullmatch(name) and not (isinstance(value, dict) and "__deferred" in value):
            names.append(name)
    return list(dict.fromkeys(names))


@lru_cache(maxsize=64)
def _plain_names(names: tuple[str, ...]) -> list[str]:
    """Those that hold data, or none where some name may stand for an expanded collection."""
    has_links = any("@" in name and name.endswith(("nextLink", "count")) for name in names)
    return [] if has_links else [name for name in names if not _PROTOCOL.fullmatch(name)]


def _from_v2_date(text: str) -> str:
    """Turn `/Date(ms+minutes)/` into ISO 8601. The milliseconds are local time, or UTC where there is no offset."""
    if match := _V2_DATE.fullmatch(text):
        with suppress(OverflowError, ValueError):
            start = datetime(1970, 1, 1, tzinfo=timezone(timedelta(minutes=int(match[2] or 0))))
            moment = start + timedelta(milliseconds=int(match[1]))
            return moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds").replace("+00:00", "Z")
    return text


class Entities:
    """Makes the rows of one page. `follow` fetches the page that a feed links to, and gives its size in bytes."""

    def __init__(self, api: Api, version: int, follow: Callable[[Feed], tuple[Feed, int]]) -> None:
        self._api = api
        self._version = version
        self._follow = follow
        self.further_bytes = 0

    def of(self, feed: Feed) -> list[Any]:
        return [self._plain(item, feed.base, feed.url) for item in feed.items]

    def _plain(self, value: Any, base: str, url: str) -> Any:
        if not isinstance(value, dict):
            return _from_v2_date(value) if self._version == 2 and isinstance(value, str) else value
        row = {name: value[name] for name in _plain_names(tuple(value))} if self._version == 4 else {}
        if row and {dict, list}.isdisjoint(map(type, row.values())):
            return row  # As most are, with nothing to follow or convert.
        base, row = _base_in(value, base), {}
        for name in _properties(value):
            # A version 4 object may have a list named `results` of its own.
            may_be_feed = isinstance(value.get(name, []), list if self._version == 4 else list | dict)
            feed = _expanded(value, name, base, url) if may_be_feed else None
            row[name] = self._whole(feed) if feed else self._plain(value[name], base, url)
        return row

    def _whole(self, feed: Feed) -> list[Any]:
        items, count, followed = self.of(feed), feed.count, set[tuple[str, str]]()
        while feed.link:
            if feed.next_url in followed or len(followed) >= _MAX_FURTHER_PAGES:
                raise self._api.permanent("no_progress", f"links on for ever inside an expanded collection. {_APART}")
            followed.add(feed.next_url)
            feed, size = self._follow(feed)
            self.further_bytes += size
            if self.further_bytes > MAX_REPLY_BYTES:
                raise self._api.permanent(
                    "limit_exceeded",
                    f"has over {MAX_REPLY_BYTES // 2**20} MB of expanded collections in one page. "
                    f"Lower `page_size`. {_APART}",
                )
            items += self.of(feed)
        if count is not None and len(items) < count:
            raise self._api.transient(
                "count_mismatch", f"gave {len(items):,} of the {count:,} rows of an expanded collection. {_APART}"
            )
        return items
