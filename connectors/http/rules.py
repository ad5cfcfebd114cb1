"""What a reply means before its status is looked at: by `on_reply`, or because it is a 403 that asks for a wait."""

import re
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from ..shared.http.api import Api
from ..shared.http.client import Reply
from ..shared.http.documents import Path, as_flag
from .settings import Rule

# Google, Salesforce and GitHub throttle with a 403, and may say so only in its body. None leaves the usual backoff.
_WAITS = (
    (re.compile(rb"\b(user)?[rR]ateLimitExceeded\b|ConcurrentPerOrgLongTxn"), None),
    (re.compile(rb"(?i)secondary rate limit"), timedelta(minutes=1)),
    (re.compile(rb"\b(quotaExceeded|dailyLimitExceeded|REQUEST_LIMIT_EXCEEDED)\b"), timedelta(minutes=15)),
)


class Rules:
    def __init__(self, api: Api, rules: Sequence[Rule], parse: Callable[[Reply], Any] = Reply.json_or_none) -> None:
        """`parse` gives what `when` is tested on, or None where that is to be the reply's text."""
        self._api, self._parse = api, parse
        self._rules = [(rule, Path(rule.when) if rule.when else None) for rule in rules]

    def apply(self, reply: Reply) -> bool:
        """Raise for `retry`, `wait` and `fail`. Returns True for the action that only one side has.

        That is `end` for a source, and `fail_row` for a destination.
        """
        for number, (rule, when) in enumerate(self._rules, 1):
            if reply.status in (rule.status or [reply.status]) and (not when or as_flag(when.test(self._body(reply)))):
                happened = f"answered {reply.status}, which rule {number} of `on_reply` takes for"
                wait = reply.retry_after or rule.wait
                if rule.do == "retry":
                    raise self._api.transient(self._api.http.unavailable, f"{happened} a passing fault", wait)
                if rule.do == "wait":
                    raise self._api.transient("rate_limited", f"{happened} too many requests", wait)
                if rule.do == "fail":
                    raise self._api.refusal(f"{happened} a failure")
                return True
        for words, wait in _WAITS if reply.status == 403 else ():
            if words.search(reply.body):
                raise self._api.transient("rate_limited", "answered 403: a quota is used up", reply.retry_after or wait)
        return False

    def _body(self, reply: Reply) -> Any:
        document = self._parse(reply)
        return reply.text() if document is None else document
