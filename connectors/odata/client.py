"""Requests to one entity set. Finds out which OData version and which query options its service takes."""

import logging
import re
import threading
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

import msgspec

from ...records.errors import MaybePastTheEnd, PermanentError, StartOver, SyncError
from ...records.rows import Scalar
from ..context import Context
from ..shared.http.api import Api
from ..shared.http.client import Reply
from ..shared.http.documents import Path, error_details
from ..shared.http.templates import address, as_text, fill_value, since_parameter, with_query
from ..shared.settings import PLACEHOLDER
from .feeds import COUNT_IS_CAPPED, version_of
from .settings import PROPERTY, OdataSourceSettings, Skip, holds_expression, option_name

Options = dict[str, Any]

_ERROR = Path('error || "odata.error"')
_NOT_IMPLEMENTED = 501
_MODEST_TOP = 100
_DATE_TIME_OR_GUID = re.compile(
    r"\d{4}-\d\d-\d\d(T\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d))?|[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}",
    re.ASCII,
)

log = logging.getLogger(__name__)


class Service(Api):
    def __init__(self, settings: OdataSourceSettings, context: Context) -> None:
        self._settings, self._context = _filled(settings, context.parameters), context
        super().__init__(self._settings, replace(context, parameters={}), "source")
        self.requests = context.requests(self.quota)
        self._target = self.http.own_target
        self._headers = {"Prefer": _preferences(settings)}
        self._agreed: Options | None = None
        self._agreeing = threading.Lock()

    def get(self, target: str) -> Reply:
        """Make a request. Raises for outages and bad credentials, and leaves a refusal for the caller to judge."""
        return self._checked(self.http.request("GET", target, headers=self._headers))

    def ask(self, options: Options) -> Reply:
        """Request the entity set with these options, on top of those that the service is found to take."""
        with self._agreeing:
            if self._agreed is None:
                if reply := self._try_the_best(options):
                    return reply
                self._agreed = self._negotiate()
                self.requests.pace()
        return self.get(with_query(self._target, self._agreed | options))

    def _try_the_best(self, options: Options) -> Reply | None:
        version, best = int(self._settings.version or 4), Options()
        for ways in _features(self._settings, self._context, version).values():
            best |= ways[0]
        reply = self.http.request("GET", with_query(self._target, best | options), headers=self._headers)
        # Some services answer 500 to another version's syntax.
        if reply.status == 500 or not self._checked(reply).ok or self._version(reply) != version:
            return None
        self._agreed = best
        return reply

    def _negotiate(self) -> Options:
        """Find the options that the service takes. Each is tried on the first row, so any worker finds the same."""
        small: Options = {"$top": 1}
        if not (reply := self._probe(small)).ok:
            small = {}
            if not (reply := self._probe(small)).ok:
                raise self.refusal_of_set(reply)
        self.http.document(reply)  # A page of HTML must not be taken for a version.
        agreed: Options = {}
        for name, ways in _features(self._settings, self._context, self._version(reply)).items():
            way = next((way for way in ways if self._probe(small | agreed | way).ok), None)
            if way is None:
                log.warning("odata.option_refused", extra={"sync": self._context.sync.name, "option": name})
            agreed |= way or {}
        return agreed

    def _probe(self, options: Options) -> Reply:
        self.requests.pace()
        return self.get(with_query(self._target, options))

    def _version(self, reply: Reply) -> int:
        return int(self._settings.version or version_of(reply, reply.json_or_none()))

    def _checked(self, reply: Reply) -> Reply:
        if reply.status != _NOT_IMPLEMENTED:
            self.check_scope(reply)
        return reply

    def refusal_of_set(self, reply: Reply) -> MaybePastTheEnd:
        """The error for a refusal of the entity set itself. It carries the status for `for_each.gone_status`."""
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
        error, written = _ERROR.find(reply.json_or_none()), self._context.sync.source.settings
        error = error if isinstance(error, dict) else {}
        own = [str(written.get("url")).rpartition("/")[2], written.get("params")]
        return f"{self.where} answered {reply.status}{error_details([error.get('code')], error.get('message'), own)}"


def _preferences(settings: OdataSourceSettings) -> str:
    """The Prefer header. Only the first mention of a preference counts, so the user's own annotations are added to."""
    written = (value for name, value in settings.headers.items() if name.lower() == "prefer")
    own = [re.sub(r'include-annotations="(?!\*")', rf"\g<0>{COUNT_IS_CAPPED},", text) for text in written]
    usual = {"maxpagesize": settings.page_size, "include-annotations": f'"{COUNT_IS_CAPPED}"'}
    return ",".join([*own, *(f"odata.{name}={value}" for name, value in usual.items() if name not in "".join(own))])


def _filled(settings: OdataSourceSettings, parameters: Mapping[str, Scalar]) -> OdataSourceSettings:
    """The settings with the run's parameters in place, and every option under `params`."""
    options = {
        name: _fill_expression(str(value), parameters) if holds_expression(name) else fill_value(value, parameters)
        for name, value in settings.options().items()
    }
    # A quote in a path, as in Customers('{id}'), counts as one even when it is percent-encoded.
    escaped = {name: as_text(value).replace("'", "''") for name, value in parameters.items()}
    url = address(msgspec.structs.replace(settings, url=settings.url.partition("?")[0], params={}), escaped)
    return msgspec.structs.replace(settings, url=url, params=options)


def _fill_expression(template: str, parameters: Mapping[str, Scalar]) -> str:
    def fill(match: re.Match[str]) -> str:
        value, is_between_quotes = parameters[match[1]], template.count("'", 0, match.start()) % 2
        return as_text(value).replace("'", "''") if is_between_quotes else _literal(value)

    return PLACEHOLDER.sub(lambda match: fill(match) if match[1] in parameters else match[0], template)


def _literal(value: Scalar) -> str:
    if isinstance(value, str) and not _DATE_TIME_OR_GUID.fullmatch(value):
        return "'" + value.replace("'", "''") + "'"
    if isinstance(value, float):
        return f"{Decimal(str(value)):f}"
    return "null" if value is None else as_text(value)


def _features(settings: OdataSourceSettings, context: Context, version: int) -> dict[str, list[Options]]:
    """What a read is better with, such as a count, by name. Each has the options that ask for it, best first."""
    sync, since = context.sync, since_parameter(context)
    written = {option_name(name): name for name in settings.params}
    found: dict[str, list[Options]] = {}
    if settings.count:
        found["count"] = [{"$inlinecount": "allpages"} if version == 2 else {"$count": "true"}]
    if since is not None and sync.incremental and sync.incremental.field:
        field, name = sync.incremental.field.replace(".", "/"), written.get("filter", "$filter")
        own = f"({settings.params[name]}) and " if settings.params.get(name) else ""
        tests = [f"{own}({field} ge {bound} or {field} eq null)" for bound in _mark_literals(since, version)]
        found["incremental"] = [{name: test} for test in tests]
    if isinstance(settings.paginate, Skip):
        # With shaping, the key names what is sent, and not what the service has.
        if sync.key and not sync.makes_rows and "orderby" not in written and all(map(PROPERTY.fullmatch, sync.key)):
            found["order"] = [{"$orderby": ",".join(sync.key)}]
        sizes = dict.fromkeys([settings.page_size, min(settings.page_size, _MODEST_TOP)])
        found["page_size"] = [{"$top": size} for size in sizes]
    return found


def _mark_literals(since: str | int, version: int) -> list[str]:
    """The ways to write the mark. A literal must have its property's type, which is not known here."""
    if isinstance(since, int):
        return [str(since), f"{since}L", f"{since}M"] if version == 2 else [str(since)]
    if version == 2:
        return [f"datetime'{since.removesuffix('Z')}'", f"datetimeoffset'{since}'"]
    return [since, since.partition("T")[0]]
