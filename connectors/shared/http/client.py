"""`HttpClient`: sends signed requests to one origin, and raises the errors that any API can give."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urljoin

from msgspec.structs import replace
from urllib3 import HTTPHeaderDict
from urllib3.util import Url, parse_url

from ....config.units import parse_rate
from ....records.errors import UNAVAILABLE, PermanentError, Side, TransientError, bad_configuration
from ....records.identity import digest
from ....records.sources import Quota
from ...context import Context
from .pools import basic_credentials, credentials_in, pools_for
from .settings import ApiKey, Basic, Bearer, ClientSettings, Login, OAuth2, ServiceAccount
from .templates import address, with_query
from .transport import USUAL_HEADERS, Reply, Transport, describe, origin_of, valid_url

if TYPE_CHECKING:
    from .oauth import Grant
    from .tokens import Tokens

__all__ = ["HttpClient", "Reply", "bearer_error"]

MAX_REDIRECTS = 5
_OF_A_BODY = {"content-type": ("Content-Type", "application/json")}
_BEARER_ERROR = re.compile(r'\berror="?(invalid_token|insufficient_scope)\b')


class HttpClient:
    """The client of one source or destination. It makes no retries, which are the engine's."""

    def __init__(self, settings: ClientSettings, context: Context, side: Side) -> None:
        endpoint = context.sync.source if side == "source" else context.sync.destination
        self.unavailable = UNAVAILABLE[side]
        self._settings = settings
        self._context = context
        self.where = describe({"url": settings.url} | endpoint.settings)  # Unwritten, it is a provider's default.
        self._transport = Transport(self.where, self.unavailable, settings.timeout.total_seconds())
        self._headers = _by_lower_name(_headers(settings, self._point_at(settings)))
        self.quota = Quota(
            # A block that is pointed at another server must not sit out the old one's pause.
            name=f"{context.sync.workspace}/{side}/{endpoint.id}/{digest(self._origin):x}",
            per_second=parse_rate(settings.rate_limit) if settings.rate_limit else None,
        )
        auth = settings.auth
        self._auth_params = {auth.param: auth.key} if isinstance(auth, ApiKey) and auth.param else {}
        self._tokens: Tokens | None = None
        if isinstance(auth, OAuth2 | ServiceAccount | Login):
            from . import tokens

            self._tokens = tokens.Tokens(settings, endpoint.settings.get("auth", {}), context, self._transport)

    def granted(self, name: str) -> str | None:
        """A text field of the token endpoint's reply, other than a token. It may make a request to find out."""
        return self._tokens.current().fields.get(name) if self._tokens else None

    def move_to(self, url: str) -> None:
        """Send later requests to `url`, in place of the settings' own. The quota stays the same."""
        parts = valid_url(url, f"The address that {self.where} moved to")
        if self._origin.startswith("https:") and parts.scheme != "https":
            raise PermanentError(
                "foreign_origin", f"{self.where} moved to an address without TLS, which was sent nothing."
            )
        self._point_at(replace(self._settings, url=url))
        self.where = describe({"url": url})
        self._transport = dataclasses.replace(self._transport, where=self.where)

    def _point_at(self, settings: ClientSettings) -> Url:
        try:
            self.url = address(settings, self._context.parameters)
        except ValueError:
            self.url = ""
        parts = valid_url(self.url, self.where)
        self._origin = origin_of(parts)
        self._pools = pools_for(parts)
        return parts

    @property
    def own_target(self) -> str:
        """The path and query of the address in the settings."""
        return self.target(self.url, self.url)

    def target(self, url: str, base: str) -> str:
        """The path and query of a URL that the server named. Any other origin is refused."""
        try:
            parts = parse_url(urljoin(base, url))
        except ValueError:
            raise TransientError("bad_reply", f"{self.where} pointed to something that is not a URL.") from None
        if origin_of(parts) != self._origin:
            raise PermanentError(
                "foreign_origin",
                f"{self.where} pointed to another origin, {origin_of(parts)}, which was sent nothing. "
                "If that is the right address, put it in `url`.",
            )
        return with_query(parts.request_uri, dict.fromkeys(self._auth_params))

    def request(
        self,
        method: str,
        target: str,
        body: bytes | None = None,
        headers: Mapping[str, str] = {},
        *,
        follow: Collection[int] = (301, 302, 303, 307, 308),
    ) -> Reply:
        for _ in range(MAX_REDIRECTS + 1):
            reply = self._send(method, self._origin + with_query(target, self._auth_params), body, headers)
            if reply.status not in follow or "location" not in reply.headers:
                return reply
            target = self.target(reply.headers["location"], reply.url)
            if reply.status == 303:
                method, body = "GET", None
        raise PermanentError("bad_reply", f"{self.where} redirected more than {MAX_REDIRECTS} times. Check `url`.")

    def _send(self, method: str, url: str, body: bytes | None, extra_headers: Mapping[str, str]) -> Reply:
        headers = (_OF_A_BODY if body is not None else {}) | self._headers | _by_lower_name(extra_headers)
        if not (tokens := self._tokens):
            return self._transport.send(self._pools, method, url, body, dict(headers.values()))

        def send_with(grant: "Grant") -> Reply:
            auth, token = self._settings.auth, grant.token
            signature = auth.header_with(token) if isinstance(auth, Login) else {"Authorization": f"Bearer {token}"}
            headers.update(_by_lower_name(signature))
            signed_url = url.replace(tokens.stand_in, quote(grant.token, safe=""))
            return self._transport.send(self._pools, method, signed_url, body, dict(headers.values()))

        reply = send_with(grant := tokens.current())
        if reply.status == 401:
            self._context.requests(self.quota).pace()
            reply = send_with(grant := tokens.current(other_than=grant))
            if reply.status == 401 and tokens.is_outdated(grant):
                raise TransientError(
                    "auth_failed", f"{self.where} answered 401 to a token that had just been replaced."
                )
        return reply

    def document(self, reply: Reply) -> Any:
        """Parse the JSON of a reply. Raises where it has none."""
        try:
            return reply.json()
        except RecursionError:
            raise PermanentError("limit_exceeded", f"{self.where} sent JSON that is nested too deeply.") from None
        except ValueError:
            what = "HTML or XML" if reply.body.lstrip()[:1] == b"<" else "something that is not whole JSON"
            raise TransientError(
                "bad_reply", f"{self.where} answered {reply.status} with {what}. Check `url`, `path` and `auth`."
            ) from None

    def check_status(self, reply: Reply) -> None:
        """Raises for outages, throttling and bad credentials. Any other status is the caller's to judge."""
        status = reply.status
        if status < 400:
            return
        self._transport.check_availability(reply)
        if status in (401, 403, 407):
            check = "the proxy's credentials" if status == 407 else "`auth`, and what its credentials may access"
            code = f" ({named})" if (named := bearer_error(reply)) else ""
            raise PermanentError("auth_failed", f"{self.where} answered {status}{code}. Check {check}.")


def bearer_error(reply: Reply) -> str | None:
    """The code by which a reply blames the token itself, as RFC 6750 has it."""
    named = _BEARER_ERROR.search(reply.headers.get("www-authenticate", ""))
    return named[1] if named else None


def _by_lower_name(headers: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """Headers in a form that merges several times quicker than urllib3's own."""
    return {name.lower(): (name, value) for name, value in headers.items()}


def _headers(settings: ClientSettings, url: Url) -> HTTPHeaderDict:
    headers = HTTPHeaderDict(USUAL_HEADERS)
    if credentials := credentials_in(url):
        headers["Authorization"] = credentials
    headers.update(settings.headers)
    match settings.auth:
        case Bearer(token=token):
            headers["Authorization"] = f"Bearer {token}"
        case Basic(username=username, password=password):
            headers["Authorization"] = basic_credentials(username, password)
        case ApiKey(header=str(name), key=key):
            headers[name] = key
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not re.fullmatch(r"[\t -~\xa0-\xff]*", value):
            raise bad_configuration(f"The header {name!r} holds a line break or a character that HTTP cannot carry.")
    return headers
