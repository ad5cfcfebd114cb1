"""Reading a collection out of a reply, in any version's JSON."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any
from urllib.parse import urljoin

from ..shared.http.client import Reply
from ..shared.http.documents import as_count

COUNT_IS_CAPPED = "Microsoft.Dynamics.CRM.totalrecordcountlimitexceeded"
# Version 4.01 leaves out "odata.", and version 3 the "@". A service's own annotations have a namespace, and are kept.
_PROTOCOL = re.compile(r"__metadata|(.*@)?odata\..*|.*@\w+|#.*\..*")
_V2_COLLECTION = {"results", "__next", "__count", "__metadata"}
_V2_DATE = re.compile(r"/Date\((-?\d{1,15})([+-]\d{1,4})?\)/")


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
        """The link and its base. One that is only a query can only mean the request's own path."""
        link = str(self.link.get("uri") if isinstance(self.link, dict) else self.link)
        return link, self.url if link.startswith("?") else self.base


def version_of(reply: Reply, document: Any) -> int:
    """Version 3 counts as 2, whose query syntax it shares."""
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
    count = None if holder.get(f"@{COUNT_IS_CAPPED}") else as_count(holder.get("__count", control(holder, "count")))
    return Feed(items, holder.get("__next") or control(holder, "nextLink"), count, base_in(holder, url), url)


def expanded(entity: dict[str, Any], name: str, base: str, url: str) -> Feed | None:
    value = entity.get(name, [])
    if isinstance(value, list):
        return Feed(value, control(entity, "nextLink", name), as_count(control(entity, "count", name)), base, url)
    if isinstance(value, dict) and value.keys() <= _V2_COLLECTION:
        return feed_of({"d": value}, url)
    return None


def control(holder: dict[str, Any], term: str, of: str = "") -> Any:
    names = (f"{of}@odata.{term}", f"{of}@{term}", f"{of}odata.{term}")
    return next((holder[name] for name in names if holder.get(name) is not None), None)


def base_in(holder: dict[str, Any], outer: str) -> str:
    context = control(holder, "context") or holder.get("odata.metadata")
    with suppress(ValueError):
        return urljoin(outer, context) if isinstance(context, str) else outer
    return outer


def properties(entity: dict[str, Any]) -> list[str]:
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


def from_v2_date(text: str) -> str:
    """The milliseconds are on the local clock, and the offset is in minutes. With none, the time is taken as UTC."""
    if match := _V2_DATE.fullmatch(text):
        with suppress(OverflowError, ValueError):
            start = datetime(1970, 1, 1, tzinfo=timezone(timedelta(minutes=int(match[2] or 0))))
            moment = start + timedelta(milliseconds=int(match[1]))
            return moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds").replace("+00:00", "Z")
    return text
