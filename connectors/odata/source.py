"""The `odata` source: fetches one page of an entity set."""

import re

from ...records.errors import TransientError
from ...records.sources import Number, Page, Paging
from ..context import Context
from ..shared.http.api import ApiConnector
from ..shared.http.client import Reply
from ..shared.http.documents import stray_next_field
from .client import Service
from .feeds import Entities, Feed, feed_of, version_of
from .settings import OdataSourceSettings, Skip

_OFFSET = re.compile(r"(?i)([?&](?:\$|%24)?skip(?:token)?=(?:'|%27)?)(\d{1,15})(?=(?:'|%27)?(?:&|$))")
_SKIP = re.compile(r"(?i)[?&](\$|%24)?skip(token)?=")


class OdataSource(ApiConnector[Service]):
    def __init__(self, settings: OdataSourceSettings, context: Context) -> None:
        super().__init__(Service(settings, context))
        self._secrets = context.secrets
        self.paging = Paging(
            style="offset" if isinstance(settings.paginate, Skip) else "token",
            total_is_estimate=settings.total_is_estimate,
        )

    def fetch(self, position: int | str | None) -> Page:
        reply = self._reply_at(position)
        document = self._api.http.document(reply)
        feed = self._feed(reply, document)
        if set(map(type, feed.items)) - {dict}:
            raise self._api.bad_reply("answered with values that are not entities. Check `url`")
        if position is None and feed.items and not feed.link:
            self._check_nothing_follows(feed)
        entities = Entities(self._api, version_of(reply, document), self._follow)
        rows = entities.of(feed)
        # An offset read goes on by the rows received, which covers a link inside a `$top` as well.
        by_offset = isinstance(position, int)
        target = self._api.http.target(*feed.next_url) if feed.link and not by_offset else None
        is_at_count = isinstance(position, int) and feed.count is not None and position >= feed.count
        return Page(
            rows=rows,
            size=len(reply.body) + entities.further_bytes,
            next=target and self._secrets.conceal(target),
            next_number=_number_in(target) if target else None,
            total=feed.count,
            has_more=True if by_offset and feed.link and not rows and not is_at_count else None,
            stray_next=None if feed.link else stray_next_field(document, cursors=False),
            clock=reply.clock,
        )

    def seek(self, link: str | None, number: int, size: int | None) -> Page:
        assert link, "`skip` has offsets of its own"
        target = _OFFSET.sub(rf"\g<1>{number}", self._secrets.reveal(link))
        return self.fetch(self._secrets.conceal(target) if number else None)

    def _reply_at(self, position: int | str | None) -> Reply:
        if isinstance(position, str):
            return self._linked(self._secrets.reveal(position))
        reply = self._api.ask({"$skip": position} if position else {})
        if not reply.ok:
            raise self._api.refusal_to_skip(reply) if position else self._api.refusal_of_set(reply)
        return reply

    def _linked(self, target: str) -> Reply:
        if not (reply := self._api.get(target)).ok:
            raise self._api.refusal_of_link(reply)
        return reply

    def _follow(self, feed: Feed) -> tuple[Feed, int]:
        def request() -> tuple[Feed, int]:
            reply = self._linked(self._api.http.target(*feed.next_url))
            return self._feed(reply, self._api.http.document(reply)), len(reply.body)

        return self._api.requests.make(request, may_park=False)

    def _feed(self, reply: Reply, document: object) -> Feed:
        if isinstance(document, dict) and (document.get("error") or document.get("odata.error")):
            raise self._api.bad_reply(f"answered {reply.status} with an error in its body")
        feed = feed_of(document, reply.url)
        if feed is None:
            raise self._api.bad_reply(
                "answered with no list at `value` or `d.results`. Check that `url` names an entity set"
            )
        return feed

    def _check_nothing_follows(self, only: Feed) -> None:
        """Ask for the row after a lone page, since a service may cap its one reply and count only what it sent."""
        self._api.requests.pace()
        reply = self._api.ask({"$skip": len(only.items), "$top": 1})
        if not reply.ok:
            return
        beyond = self._feed(reply, self._api.http.document(reply)).items
        # A row that is known shows only that `$skip` is ignored. One that was just added is there at the next attempt.
        if beyond and beyond[0] not in only.items:
            raise TransientError(
                "count_mismatch" if (only.count or 0) > len(only.items) else "unproven_end",
                f"{self.where} stopped after {len(only.items):,} rows with no next link, but has more. "
                "Set `paginate: {type: skip}`.",
            )


def _number_in(link: str) -> Number | None:
    """The offset in a link, unless it also has another token, which would no longer fit."""
    found = _OFFSET.search(link)
    return Number("offset", int(found[2]), can_overlap=True) if found and len(_SKIP.findall(link)) == 1 else None
