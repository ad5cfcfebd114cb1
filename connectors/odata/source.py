"""How to ask an OData service for one page."""

import re
from urllib.parse import unquote

from ...records.errors import TransientError
from ...records.sources import Page, Paging
from ..context import Context
from ..shared.http.client import Reply
from ..shared.http.documents import stray_way_on
from .entities import Entities
from .feeds import Feed, feed_of, version_of
from .service import Service, is_accepted
from .settings import OdataSourceSettings, Skip

_OFFSET = re.compile(r"(?i)[?&]\$?skip(token)?='?\d+'?(&|$)")


class OdataSource:
    def __init__(self, settings: OdataSourceSettings, context: Context) -> None:
        self._service = Service(settings, context)
        self._client = self._service.client
        self._secrets = context.secrets
        self.where = self._client.where
        self.quota = self._client.quota
        self.paging = Paging(
            style="offset" if isinstance(settings.paginate, Skip) else "token",
            total_is_estimate=settings.total_is_estimate,
        )

    def fetch(self, position: int | str | None) -> Page:
        reply = self._reply_at(position)
        document = self._client.document(reply)
        feed = self._feed(reply, document)
        if set(map(type, feed.items)) - {dict}:
            raise TransientError("bad_reply", f"{self.where} answered with values that are not entities. Check `url`.")
        if position is None and feed.items and not feed.link:
            self._check_nothing_follows(feed)
        entities = Entities(self.where, version_of(reply, document), self._follow)
        rows = entities.of(feed)
        # An offset read goes on by the rows received, which covers a link inside a `$top` as well.
        by_offset = isinstance(position, int)
        target = self._client.target(*feed.next_url) if feed.link and not by_offset else None
        is_at_count = isinstance(position, int) and feed.count is not None and position >= feed.count
        return Page(
            rows=rows,
            size=len(reply.body) + entities.further_bytes,
            next=target and self._secrets.conceal(target),
            next_is_position=bool(target and _OFFSET.search(unquote(target))),
            total=feed.count,
            has_more=True if by_offset and feed.link and not rows and not is_at_count else None,
            stray_next=None if feed.link else stray_way_on(document, cursors=False),
            clock=reply.clock,
        )

    def close(self) -> None:
        """Connections stay in the process's pool."""

    def _reply_at(self, position: int | str | None) -> Reply:
        if isinstance(position, str):
            return self._linked(self._secrets.reveal(position))
        reply = self._service.ask({"$skip": position} if position else {})
        if not is_accepted(reply):
            raise self._service.refusal_to_skip(reply) if position else self._service.refusal(reply)
        return reply

    def _linked(self, target: str) -> Reply:
        if not is_accepted(reply := self._service.get(target)):
            raise self._service.refusal_of_link(reply)
        return reply

    def _follow(self, feed: Feed) -> tuple[Feed, int]:
        def request() -> tuple[Feed, int]:
            reply = self._linked(self._client.target(*feed.next_url))
            return self._feed(reply, self._client.document(reply)), len(reply.body)

        return self._service.requests.make(request, may_park=False)

    def _feed(self, reply: Reply, document: object) -> Feed:
        if isinstance(document, dict) and (document.get("error") or document.get("odata.error")):
            raise TransientError("bad_reply", f"{self.where} answered {reply.status} with an error in its body.")
        feed = feed_of(document, reply.url)
        if feed is None:
            raise TransientError(
                "bad_reply",
                f"{self.where} answered with no list at `value` or `d.results`. Check that `url` names an entity set.",
            )
        return feed

    def _check_nothing_follows(self, only: Feed) -> None:
        """A service may cap its one reply, and count no more than it sent. Asking past it shows that."""
        self._service.requests.pace()
        reply = self._service.ask({"$skip": len(only.items), "$top": 1})
        if not is_accepted(reply):
            return
        beyond = self._feed(reply, self._client.document(reply)).items
        # A row that is known shows only that `$skip` is ignored. One that was just added is there at the next attempt.
        if beyond and beyond[0] not in only.items:
            raise TransientError(
                "count_mismatch" if (only.count or 0) > len(only.items) else "unproven_end",
                f"{self.where} stopped after {len(only.items):,} rows with no next link, but has more. "
                "Set `paginate: {type: skip}`.",
            )
