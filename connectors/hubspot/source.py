"""The `hubspot` source: one page of CRM records, from the list or, for what changed, from search."""

from datetime import UTC, datetime, timedelta
from functools import cached_property

from ...config.units import parse_rate
from ...records.errors import StartOver
from ...records.moments import to_epoch
from ...records.rows import Row, parse_json, to_json
from ...records.sources import Moment, Page, Paging, Quota
from ..context import Context
from ..shared.http.api import ApiConnector
from ..shared.http.client import Reply
from ..shared.http.documents import Path, as_count, error_fields
from ..shared.http.templates import with_query
from .client import BATCH_LIMIT, RECORD_ID, Hubspot, missing_ids, properties_of
from .settings import HubspotSourceSettings

# Search sees a write only some time after it, so no mark may come closer to the present than this.
INDEX_LAG = timedelta(minutes=10)

_OWN_FIELDS = ("id", "createdAt", "updatedAt", "archived")
_CONTACTS = ("contacts", "contact", "0-1")
_MAX_LIST_CHARACTERS = 4000  # Of the names in a URL; servers refuse from about twice that.
_MAX_SEARCH_CHARACTERS = 2000  # Of the names in a search, whose whole body may have 3,000.
_SEARCH_LIMIT = 200
_AFTER = Path("paging.next.after")


class HubspotSource(ApiConnector[Hubspot]):
    paging = Paging(style="token")

    def __init__(self, settings: HubspotSourceSettings, context: Context) -> None:
        super().__init__(Hubspot(settings, context, "source"))
        self._asked = settings.properties
        self._size = min(settings.page_size, BATCH_LIMIT)
        self._search_size = min(settings.page_size, _SEARCH_LIMIT)
        self._since = context.since
        self._cursor_field = context.sync.incremental and context.sync.incremental.field
        if self._since is not None:
            rate = parse_rate(settings.search_rate_limit)
            self.quota = Quota(name=f"{self.quota.name}/search", per_second=min(rate, self.quota.per_second or rate))
        self._pace = context.requests(self.quota).pace

    def fetch(self, position: int | str | None) -> Page:
        token = None if position is None else str(position)
        return self._list(token) if self._since is None else self._search(self._since, token)

    @cached_property
    def _properties(self) -> list[str]:
        """The properties to read. Each is checked, since HubSpot ignores a name that it does not know."""
        if self._since is not None:
            self._api.pace()
        known = self._api.property_names
        self._pace()  # That request took the page's turn.
        followed = [self._cursor_field] if self._cursor_field else []
        names = [name for name in [*(self._asked or known), *followed] if name in known or name not in _OWN_FIELDS]
        for name in names:
            if name not in known:
                setting = "properties" if name in self._asked else "incremental.field"
                raise self._api.unknown_property(name, f"`{setting}` takes internal names, not labels.")
        return list(dict.fromkeys(names))

    def _inline(self, max_characters: int) -> list[str] | None:
        """The names to ask for with the page, or None where they are too many and need a request of their own."""
        return self._properties if sum(len(name) + 3 for name in self._properties) <= max_characters else None

    def _list(self, after: str | None) -> Page:
        inline = self._inline(_MAX_LIST_CHARACTERS)
        params = {"limit": self._size, "after": after, "properties": ",".join(inline or [RECORD_ID])}
        reply = self._api.request(with_query(self._api.objects, params))
        if after is not None and reply.status in (400, 410):
            raise StartOver("source_shifted", f"{self.where} answered {reply.status}: its paging cursor has expired.")
        document = self._document(reply)
        return self._page(reply, document, _after(document), is_whole=inline is not None)

    def _search(self, since: Moment, position: str | None) -> Page:
        """Search for the ids above the last one read. A new query for each page cannot shift, or hit the 10,000 cap."""
        last_id, after = parse_json(position) if position else (None, None)
        inline = self._inline(_MAX_SEARCH_CHARACTERS)
        onward = [] if last_id is None else [{"propertyName": RECORD_ID, "operator": "GT", "value": str(last_id)}]
        body = {
            "limit": self._search_size if inline else self._size,  # The ids must then fit one batch read.
            "properties": inline or [RECORD_ID],
            "sorts": [{"propertyName": RECORD_ID, "direction": "ASCENDING"}],
            "filterGroups": [{"filters": [changed, *onward]} for changed in self._changed_since(since)],
        }
        reply = self._api.request(f"{self._api.objects}/search", body | ({"after": after} if after else {}))
        if reply.status == 400:
            self._api.check(reply)
            raise self._api.refusal(
                "answered 400 to a search. Check that `incremental.field` holds times or numbers; "
                "for an object that cannot be searched, use `changes_only: true`"
            )
        document = self._document(reply)
        ids = [as_count(record["id"]) or 0 for record in document["results"]]
        if ids != sorted(set(ids)) or (ids and ids[0] <= (last_id or 0)):
            raise self._api.bad_reply("answered a search out of the order of its ids")
        total, token = as_count(document.get("total")), _after(document)
        has_more = token is not None or (total or 0) > (as_count(after) or 0) + len(ids)
        if total is None or (has_more and not ids and token is None):
            raise self._api.bad_reply("answered a search without its total, or without the records that it counts")
        following = to_json([ids[-1], None] if ids else [last_id, token]) if has_more else None
        return self._page(reply, document, following, is_whole=inline is not None)

    def _changed_since(self, since: Moment) -> list[Row]:
        """Filters, of which a record must pass one."""
        modified = "lastmodifieddate" if self._api.object.lower() in _CONTACTS else "hs_lastmodifieddate"
        created = "createdate" if "createdate" in self._api.property_names else "hs_createdate"
        field = self._cursor_field or "updatedAt"
        name = {"updatedAt": modified, "createdAt": created}.get(field, field)
        bound = str(to_epoch(since, "epoch_ms")) if isinstance(since, datetime) else f"{since:f}"
        blank = [] if name in (modified, created) else [{"propertyName": name, "operator": "NOT_HAS_PROPERTY"}]
        return [{"propertyName": name, "operator": "GTE", "value": bound}, *blank]

    def _document(self, reply: Reply) -> Row:
        document = self._api.document(reply)
        if reply.status != 200 or error_fields(document):
            raise self._api.bad_reply(f"answered {reply.status} with an error or only part of a page")
        if not all(record.get("id") and isinstance(record.get("properties"), dict) for record in document["results"]):
            raise self._api.bad_reply("answered with a record that lacks its id or its properties")
        return document

    def _page(self, reply: Reply, document: Row, following: str | None, *, is_whole: bool) -> Page:
        records, size = document["results"], len(reply.body)
        if records and not is_whole:
            records, size = self._read_in_full([str(record["id"]) for record in records])
        clock = (reply.clock or datetime.now(UTC)) - INDEX_LAG
        return Page(rows=[self._row(record) for record in records], size=size, next=following, clock=clock)

    def _read_in_full(self, ids: list[str]) -> tuple[list[Row], int]:
        self._api.pace()
        reply = self._api.read_batch(ids, self._properties)
        document = self._api.document(reply)
        found = {str(record.get("id")): record for record in document["results"] if properties_of(record)}
        if set(ids) - found.keys() - missing_ids(document):
            raise self._api.bad_reply("left records out of a batch read without saying that they were deleted")
        return [found[id] for id in ids if id in found], len(reply.body)

    def _row(self, record: Row) -> Row:
        row, values = {name: record.get(name) for name in _OWN_FIELDS}, properties_of(record)
        # An empty text is how HubSpot shows a value that was cleared.
        return row | {
            f"properties.{name}" if name in row else name: None if values.get(name) == "" else values.get(name)
            for name in self._properties
        }


def _after(document: Row) -> str | None:
    after = _AFTER.find(document)
    return None if after in (None, "") else str(after)
