"""The base classes of the built-in connectors over HTTP: one for a provider's client, one for its two ends."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from difflib import get_close_matches
from typing import Any, Generic, TypeVar

import msgspec

from ....records.errors import REFUSED, ErrorCode, PermanentError, Side, SyncError, TransientError
from ....records.rows import encoder
from ...context import Context
from .client import HttpClient, Reply
from .settings import ClientSettings

Shape = TypeVar("Shape")

# Any other redirect turns a write into a read, whose 200 would prove nothing.
SAME_METHOD_REDIRECTS = (307, 308)
LACKS_SCOPE = "The credentials in `auth` lack a scope or role that this read needs"


class Api:
    """An HttpClient, and errors that name its API. A provider's subclass may set its own `where` and `quota`."""

    def __init__(self, settings: ClientSettings, context: Context, side: Side) -> None:
        self.http = HttpClient(settings, context, side)
        self.where = self.http.where
        self.quota = self.http.quota
        self.side = side

    def send_json(self, method: str, target: str, body: Any = None, headers: Mapping[str, str] = {}) -> Reply:
        data = None if body is None else encoder.encode(body)
        return self.http.request(method, target, data, headers, follow=SAME_METHOD_REDIRECTS)

    def convert(self, document: Any, shape: type[Shape], otherwise: str) -> Shape:
        """A reply's JSON as a `shape`. Raises `bad_reply(otherwise)` where it does not fit."""
        try:
            return msgspec.convert(document, shape)
        except msgspec.ValidationError:
            raise self.bad_reply(otherwise) from None

    def check_scope(self, reply: Reply) -> None:
        """Like `HttpClient.check_status`, but blames a 403 on too few rights, and not on wrong credentials."""
        try:
            self.http.check_status(reply)
        except PermanentError:
            if reply.status != 403:
                raise
            raise self.permanent("auth_failed", f"answered 403. {LACKS_SCOPE}") from None

    def permanent(self, code: ErrorCode, what_happened: str) -> PermanentError:
        return PermanentError(code, f"{self.where} {what_happened}.")

    def transient(self, code: ErrorCode, what_happened: str, wait: timedelta | None = None) -> TransientError:
        return TransientError(code, f"{self.where} {what_happened}.", retry_after=wait)

    def refusal(self, what_happened: str) -> PermanentError:
        return self.permanent(REFUSED[self.side], what_happened)

    def bad_reply(self, what_happened: str) -> TransientError:
        return self.transient("bad_reply", what_happened)


SomeApi = TypeVar("SomeApi", bound=Api)


class ApiConnector(Generic[SomeApi]):
    """A source or destination that talks to one API."""

    def __init__(self, api: SomeApi) -> None:
        self._api = api
        self.where = api.where
        self.quota = api.quota

    def close(self) -> None:
        """Do nothing: connections stay in the process's pool."""


def did_you_mean(name: str, fetch_names: Callable[[], Iterable[str]]) -> str:
    """A sentence that suggests the nearest name. It is empty where none is near, or they cannot be fetched."""
    with suppress(SyncError):
        if nearest := get_close_matches(name, fetch_names(), n=1):
            return f" Did you mean `{nearest[0]}`?"
    return ""
