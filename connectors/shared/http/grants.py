"""Asking a token endpoint for an access token (RFC 6749 and RFC 7523)."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from oauthlib.oauth2.rfc6749.parameters import prepare_token_request
from urllib3 import HTTPHeaderDict

from ....records.errors import PermanentError, SyncError, TransientError
from .transport import pools_for
from .wire import USUAL_HEADERS, Reply, Wire, valid_url

_CODE = re.compile(r"[a-z_]{3,40}|[A-Z_]{3,40}")
_TOKEN = re.compile(r"[!-~][ -~]*")
_RENEW_EARLY_SECONDS = 60
_NOT_WORKED_ON = (408, 429, 503)
_ADVICE = {
    "invalid_client": "The client is unknown or its secret is wrong. Check the credentials in `auth`",
    "invalid_grant": "The refresh token or key is expired, revoked or another client's. Put a new one in `auth`",
    "invalid_scope": "A scope is missing, unknown or not allowed for this client. Check `auth.scopes`",
    "unauthorized_client": "The client may not use this kind of grant. Check its settings at the provider",
    "unsupported_grant_type": "It does not offer this kind of grant. Check whether it needs `auth.refresh_token`",
}
# HubSpot's and Salesforce's names for the same.
_STANDARD_CODES = {
    "BAD_CLIENT_ID": "invalid_client",
    "BAD_CLIENT_SECRET": "invalid_client",
    "BAD_REFRESH_TOKEN": "invalid_grant",
    "invalid_client_id": "invalid_client",
}


class Grant(msgspec.Struct, frozen=True, kw_only=True):
    token: str
    renew_at: float | None  # None where the reply named no lifetime: it is used until it is refused.
    fields: dict[str, str]

    @property
    def is_due(self) -> bool:
        return self.renew_at is not None and time.time() >= self.renew_at


class Refused(PermanentError):
    def __init__(self, where: str, grant_type: str, status: int, code: str | None) -> None:
        self.oauth_code = _STANDARD_CODES.get(code or "", code)
        # Salesforce's code for an app that lacks this flow, a user to run as, or a scope.
        is_about_the_app = (grant_type, self.oauth_code) == ("client_credentials", "invalid_grant")
        cause = "unauthorized_client" if is_about_the_app else self.oauth_code or ""
        advice = _ADVICE.get(cause, "Check `auth`, and the address of its token endpoint")
        super().__init__("auth_failed", f"{where} answered {status}{f' ({code})' if code else ''}. {advice}.")


class TokenEndpoint:
    def __init__(self, url: str, wire: Wire) -> None:
        self.url = valid_url(url, wire.where)
        self.where = wire.where
        self._wire = wire

    def ask(
        self,
        grant_type: str,
        form: Mapping[str, Any],
        headers: Mapping[str, str] = {},
        *,
        if_unused: Callable[[], None] = lambda: None,
    ) -> tuple[dict[str, Any], float]:
        """The reply's fields, and when they were asked for. `if_unused` is called where nothing can have been spent."""
        body = prepare_token_request(grant_type, **form).encode()
        asked_at, has_left = time.time(), False

        def content() -> Iterator[bytes]:
            nonlocal has_left
            has_left = True
            yield body

        sent = HTTPHeaderDict(USUAL_HEADERS | dict(headers))
        sent.update({"Content-Type": "application/x-www-form-urlencoded", "Content-Length": str(len(body))})
        try:
            # On a kept connection that has gone dead, a request that never arrived looks like a lost reply.
            with pools_for(self.url, kept=False) as pools:
                reply = self._wire.send(pools, "POST", self.url._replace(auth=None).url, content(), sent)
        except SyncError:
            if not has_left:
                if_unused()
            raise
        fields = _fields(reply)
        code = next((text for name in ("error", "status") if _CODE.fullmatch(text := str(fields.get(name)))), None)
        if reply.status < 300 and ("access_token" in fields or not code):
            return fields, asked_at
        if reply.status < 500 or reply.status in _NOT_WORKED_ON:
            if_unused()
        self._wire.check_availability(reply)
        raise Refused(self.where, grant_type, reply.status, code)

    def grant(self, fields: Mapping[str, Any], asked_at: float) -> Grant:
        token = fields.get("access_token")
        if not isinstance(token, str) or not _TOKEN.fullmatch(token):
            raise TransientError("bad_reply", f"{self.where} answered with no usable access token. Check its address.")
        renew_at = None
        with suppress(TypeError, ValueError, OverflowError):
            if (lifetime := float(fields.get("expires_in", 0))) > 0:
                renew_at = asked_at + lifetime - min(_RENEW_EARLY_SECONDS, lifetime / 4)
        texts = {name: value for name, value in fields.items() if isinstance(value, str) and not name.endswith("token")}
        return Grant(token=token, renew_at=renew_at, fields=texts)


def _fields(reply: Reply) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(document := reply.json(), dict):
            return document
    return {}
