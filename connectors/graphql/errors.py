"""What the `errors` of a reply mean. The specification gives them no codes, so these are the common servers'."""

import re
from datetime import timedelta
from decimal import Decimal
from typing import Any

from ...config.references import strings_in
from ...records.errors import PermanentError, StartOver, SyncError, TransientError
from ..shared.http.api import LACKS_SCOPE
from ..shared.http.client import Reply
from ..shared.http.documents import Path, error_details

_CODES = Path("[].[type, code, extensions.code][]")
_MESSAGES = Path("[].message")
_OF_THE_QUERY = Path("[?locations && !path]")
_COST = Path("extensions.cost.[requestedQueryCost, throttleStatus.currentlyAvailable, throttleStatus.restoreRate]")
_DATA = Path("data")

_THROTTLED = re.compile(r"(?i)throttled|rate[ _-]?limit|too[ _]many[ _]requests")
_TOO_LARGE = re.compile(
    r"(?i)EXCESSIVE_PAGINATION|MAX_(COST|NODE_LIMIT)_EXCEEDED|RESOURCE_LIMITS_EXCEEDED|too complex|max\w* complexity"
    r"|\b(first|page size)\b.{0,60}\b(exceed|higher|greater|larger|less|between|limit|max)|exceed.{0,40}\bfirst\b"
)
_BAD_CURSOR = re.compile(
    r"(?i)(valid|expired|unknown|stale)[ _]cursor|(cursor|\bafter\b).{0,40}(invalid|expired|not found|non-exist)"
)
_UNAUTHENTICATED = re.compile(r"(?i)unauthenticated|unauthori[sz]ed|not authenticated|invalid[ _-](token|jwt)")
_FORBIDDEN = re.compile(r"(?i)forbidden|insufficient_scope|access[ _-]denied|not authori[sz]ed|permission")
_INVALID = re.compile(r"GRAPHQL_(VALIDATION|PARSE)_FAILED|BAD_USER_INPUT|undefinedField|validation-failed|NOT_FOUND")
_SECONDARY_LIMIT_WAIT = timedelta(minutes=1)  # What GitHub asks for where it sends no header.
_LONGEST_REFILL_SECONDS = 3600


class Errors:
    """Sorts the `errors` of one reply into Rowcall's own."""

    def __init__(self, reply: Reply, errors: Any, where: str, written: Any) -> None:
        self._reply = reply
        self._codes = list(strings_in(_CODES.find(errors)))
        messages = _MESSAGES.find(errors) or errors
        self._text = "\n".join(text[:1000] for text in [*self._codes, *strings_in(messages)])
        # A server quotes the names of fields, and `permission` or `rateLimit` may well be one.
        self._unquoted = re.sub(r"""(['"])\w+\1""", "", self._text)
        self.say_throttled = bool(_THROTTLED.search(self._unquoted))
        self.say_too_large = bool(_TOO_LARGE.search(self._text))
        self._are_of_the_query = bool(_OF_THE_QUERY.find(errors))
        how = " with errors" if reply.status < 300 else ""
        self._answered = f"{where} answered {reply.status}{how}{error_details(self._codes, messages, written)}"

    def throttling(self) -> TransientError:
        wait = self._reply.retry_after or self._refill_time()
        if wait is None and "secondary rate limit" in self._text:
            wait = _SECONDARY_LIMIT_WAIT
        message = f"{self._answered}: too many requests. A `rate_limit` keeps Rowcall under its limit."
        return TransientError("rate_limited", message, retry_after=wait)

    def _refill_time(self) -> timedelta | None:
        """How long Shopify's bucket takes to hold the query's cost again."""
        figures = _COST.find(self._reply.json_or_none())
        if not figures or not all(isinstance(figure, int | Decimal) for figure in figures):
            return None
        cost, available, rate = map(float, figures)
        if not (rate > 0 and cost > available):
            return None
        return timedelta(seconds=min(_LONGEST_REFILL_SECONDS, (cost - available) / rate))

    def failure(self, *, sent_cursor: bool) -> SyncError:
        answered = self._answered
        # What went wrong while the query ran may pass. What kept it from running will not.
        kind = TransientError if _DATA.find(self._reply.json_or_none()) else PermanentError
        if sent_cursor and (self._reply.status == 410 or _BAD_CURSOR.search(self._text)):
            return StartOver("source_shifted", f"{answered}: its cursor has expired or is no longer known.")
        if self.say_too_large:
            return kind(
                "limit_exceeded",
                f"{answered}: the query asks for too much. Lower `page_size`, or the `first` of nested connections.",
            )
        if _UNAUTHENTICATED.search(self._unquoted):
            return kind("auth_failed", f"{answered}: it does not accept the credentials. Check `auth`.")
        if _FORBIDDEN.search(self._unquoted):
            return kind("auth_failed", f"{answered}. {LACKS_SCOPE}.")
        if self._reply.status in (404, 405):
            return PermanentError("source_refused", f"{answered}. Check that `url` is its GraphQL endpoint.")
        if self._reply.status in (402, 423):
            return PermanentError("source_refused", f"{answered}. Check that the account is paid for and not locked.")
        if self._are_of_the_query or self._reply.status >= 300 or any(map(_INVALID.fullmatch, self._codes)):
            return kind(
                "source_refused",
                f"{answered}: the query is not valid, or has an unknown field or object. Check `query`.",
            )
        return TransientError(
            "bad_reply",
            f"{answered}, so none of that page was used. Run `query` by hand to read them, or lower `page_size`.",
        )
