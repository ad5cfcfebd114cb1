"""Requests to one entity set, in the version and with the options that its service turns out to take."""

import logging
import re
import threading
from dataclasses import replace

from ...records.errors import MaybePastTheEnd, PermanentError, StartOver, SyncError
from ..context import Context
from ..shared.http.client import HttpClient, Reply
from ..shared.http.complaints import check_access, found_in, particulars
from ..shared.http.documents import Path
from ..shared.http.templates import with_query
from .feeds import COUNT_IS_CAPPED, version_of
from .query import Options, filled, wishes
from .settings import OdataSourceSettings

_ERROR = Path('error || "odata.error"')
_WHOLE = Path("@")
_NOT_IMPLEMENTED = 501

log = logging.getLogger(__name__)


class Service:
    def __init__(self, settings: OdataSourceSettings, context: Context) -> None:
        self._settings, self._context = filled(settings, context.parameters), context
        self.client = HttpClient(self._settings, replace(context, parameters={}), "source")
        self.requests = context.requests(self.client.quota)
        self._target = self.client.target(self.client.url, self.client.url)
        self._headers = {"Prefer": _preferences(settings)}
        self._agreed: Options | None = None
        self._agreeing = threading.Lock()

    def get(self, target: str) -> Reply:
        """Raises for outages and bad credentials. A refusal is the caller's to judge."""
        return self._checked(self.client.request("GET", target, headers=self._headers))

    def ask(self, options: Options) -> Reply:
        """The entity set, with these options over the rest."""
        with self._agreeing:
            if self._agreed is None:
                if reply := self._try_the_best(options):
                    return reply
                self._agreed = self._negotiate()
                self.requests.pace()
        return self.get(with_query(self._target, self._agreed | options))

    def _try_the_best(self, options: Options) -> Reply | None:
        version, best = int(self._settings.version or 4), Options()
        for wish in wishes(self._settings, self._context, version):
            best |= wish.ways[0]
        reply = self.client.request("GET", with_query(self._target, best | options), headers=self._headers)
        # Some services answer 500 to another version's syntax.
        if reply.status == 500 or not is_accepted(self._checked(reply)) or self._version(reply) != version:
            return None
        self._agreed = best
        return reply

    def _negotiate(self) -> Options:
        """Try each wish on the first row, so that the outcome is the same wherever in the read this happens."""
        small: Options = {"$top": 1}
        if not is_accepted(reply := self._probe(small)):
            small = {}
            if not is_accepted(reply := self._probe(small)):
                raise self.refusal(reply)
        self.client.document(reply)  # A page of HTML must not be taken for a version.
        agreed: Options = {}
        for wish in wishes(self._settings, self._context, self._version(reply)):
            way = next((way for way in wish.ways if is_accepted(self._probe(small | agreed | way))), None)
            if way is None:
                log.warning("odata.option_refused", extra={"sync": self._context.sync.name, "option": wish.name})
            agreed |= way or {}
        return agreed

    def _probe(self, options: Options) -> Reply:
        self.requests.pace()
        return self.get(with_query(self._target, options))

    def _version(self, reply: Reply) -> int:
        return int(self._settings.version or version_of(reply, found_in(reply, _WHOLE)))

    def _checked(self, reply: Reply) -> Reply:
        if reply.status != _NOT_IMPLEMENTED:
            check_access(self.client, reply)
        return reply

    def refusal(self, reply: Reply) -> MaybePastTheEnd:
        """Of the entity set itself. It carries the status for `for_each.gone_status`."""
        if reply.status == 404:
            advice = "It has no such entity set or property. Check `url` and `params`; names are case-sensitive"
        else:
            advice = "Check the entity set in `url`, and the fields and syntax in `params`, against its $metadata"
        return MaybePastTheEnd(reply.status, f"{self._answered(reply)}. {advice}.")

    def refusal_to_skip(self, reply: Reply) -> PermanentError:
        advice = "If it limits or lacks `$skip`, use `paginate: {type: next_link}`"
        return PermanentError("source_refused", f"{self._answered(reply)} to a later page. {advice}.")

    def refusal_of_link(self, reply: Reply) -> SyncError:
        if reply.status == 410 or re.search(r"(?i)expire|snapshot|(skip|paging|page) ?(token|cookie)", reply.text()):
            return StartOver(
                "source_shifted",
                f"{self._answered(reply)}: its next link has expired. A larger `page_size` would finish sooner.",
            )
        return PermanentError(
            "source_refused", f"{self._answered(reply)} to its own next link. Try `paginate: {{type: skip}}`."
        )

    def _answered(self, reply: Reply) -> str:
        error, written = found_in(reply, _ERROR), self._context.sync.source.settings
        error = error if isinstance(error, dict) else {}
        own = [str(written.get("url")).rpartition("/")[2], written.get("params")]
        return (
            f"{self.client.where} answered {reply.status}{particulars([error.get('code')], error.get('message'), own)}"
        )


def is_accepted(reply: Reply) -> bool:
    return 200 <= reply.status < 300


def _preferences(settings: OdataSourceSettings) -> str:
    """Only the first mention of a preference counts, so the user's own list of annotations is added to."""
    written = (value for name, value in settings.headers.items() if name.lower() == "prefer")
    own = [re.sub(r'include-annotations="(?!\*")', rf"\g<0>{COUNT_IS_CAPPED},", text) for text in written]
    usual = {"maxpagesize": settings.page_size, "include-annotations": f'"{COUNT_IS_CAPPED}"'}
    return ",".join([*own, *(f"odata.{name}={value}" for name, value in usual.items() if name not in "".join(own))])
