"""Gets an OAuth access token: by client credentials, a refresh token or a service account (RFC 6749 and 7523)."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from string import punctuation
from typing import Any, Protocol
from urllib.parse import parse_qsl, quote, urlencode

import msgspec
from oauthlib.oauth2.rfc6749.parameters import prepare_token_request
from urllib3 import HTTPHeaderDict

from ....records.errors import PermanentError, SyncError, TransientError, bad_configuration
from .pools import basic_credentials, pools_for
from .settings import ClientAuth, OAuth2
from .transport import USUAL_HEADERS, Transport, origin_of, valid_url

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
# Where a provider takes the client's secret, and whether its refresh tokens may work only once.
_PROVIDER_DEFAULTS: dict[str, tuple[ClientAuth, bool]] = {
    "airtable.com": ("basic", True),
    "force.com": ("body", True),
    "google.com": ("body", False),
    "googleapis.com": ("body", False),
    "hubapi.com": ("body", False),
    "hubspot.com": ("body", False),
    "microsoftonline.com": ("body", False),
    "salesforce.com": ("body", True),
}
# RFC 6749 has a Basic header's parts form-encoded. Many servers do not decode them, so the least is changed.
_SURVIVES_DECODING = " " + punctuation.replace("%", "").replace("+", "")
_ASSERTION_SECONDS = 3000  # Google allows an hour, by its own clock.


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
    def __init__(self, url: str, transport: Transport, params: Mapping[str, str] = {}) -> None:
        """`params` are sent with every request, and may name another `grant_type`."""
        self._params = params
        self.url = valid_url(url, transport.where)
        self.where = transport.where
        self._transport = transport

    def ask(
        self,
        grant_type: str,
        form: Mapping[str, Any],
        headers: Mapping[str, str] = {},
        *,
        if_unused: Callable[[], None] = lambda: None,
    ) -> tuple[dict[str, Any], float]:
        """Return the reply's fields and the time of asking. Calls `if_unused` if no token can have been spent."""
        usual = dict(parse_qsl(prepare_token_request(grant_type, **form), keep_blank_values=True))
        body = urlencode(usual | dict(self._params)).encode()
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
                reply = self._transport.send(pools, "POST", self.url._replace(auth=None).url, content(), sent)
        except SyncError:
            if not has_left:
                if_unused()
            raise
        fields = document if isinstance(document := reply.json_or_none(), dict) else {}
        code = next((text for name in ("error", "status") if _CODE.fullmatch(text := str(fields.get(name)))), None)
        if reply.status < 300 and ("access_token" in fields or not code):
            return fields, asked_at
        if reply.status < 500 or reply.status in _NOT_WORKED_ON:
            if_unused()
        self._transport.check_availability(reply)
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


class Account(msgspec.Struct, kw_only=True):
    """What the vault keeps for one set of credentials."""

    grants: dict[str, Grant] = {}
    rotated_token: str | None = None
    token_is_reusable: bool = False
    # Set while the refresh token must not be sent again: why not.
    spent: str | None = None


class Flow(Protocol):
    """One way to get an access token."""

    terms: list[Any]  # Syncs that agree on this, as well as on `account`, share an access token.

    @property
    def account(self) -> list[Any]:
        """What identifies the credentials. Syncs that agree on it share one entry of the vault."""

    def obtain(self, account: Account, save: Callable[[], None]) -> Grant:
        """Get a new token. One worker at a time calls this, and `save` stores its changes to `account`."""


def provider_defaults(host: str, auth: OAuth2) -> tuple[ClientAuth | None, bool]:
    """Where the client's secret goes, if known, and whether a refresh token may work only once."""
    way, single_use = _PROVIDER_DEFAULTS.get(".".join(host.split(".")[-2:]), (None, True))
    return (
        (auth.client_auth or way) if auth.client_secret else "body",
        single_use if auth.single_use is None else auth.single_use,
    )


class _ClientFlow:
    def __init__(self, auth: OAuth2, scopes: tuple[str, ...], endpoint: TokenEndpoint) -> None:
        self._auth = auth
        self._scopes = list(scopes)
        self._endpoint = endpoint
        self._way, self._single_use = provider_defaults(endpoint.url.host or "", auth)
        self.terms: list[Any] = [auth.token_url, auth.client_secret, sorted(scopes), *sorted(auth.params.items())]

    def _signed(self, way: ClientAuth, **form: str) -> tuple[dict[str, Any], dict[str, str]]:
        """A request's form and headers."""
        client_id, secret = self._auth.client_id, self._auth.client_secret
        fields: dict[str, Any] = {"scope": self._scopes or None, **form}
        if way == "basic":
            user = quote(client_id, _SURVIVES_DECODING.replace(":", ""))
            return fields, {"Authorization": basic_credentials(user, quote(secret or "", _SURVIVES_DECODING))}
        return fields | {"client_id": client_id, "client_secret": secret}, {}


class ClientCredentials(_ClientFlow):
    @property
    def account(self) -> list[Any]:
        return ["client_credentials", self._auth.token_url, self._auth.client_id, sorted(self._scopes)]

    def obtain(self, account: Account, save: Callable[[], None]) -> Grant:
        refusals = []
        ways: list[ClientAuth] = [self._way] if self._way else ["basic", "body"]
        for way in ways:
            try:
                return self._endpoint.grant(*self._endpoint.ask("client_credentials", *self._signed(way)))
            except Refused as refusal:
                refusals.append(refusal)
        # The way that the server does not take is refused for its form, or as an unknown client.
        raise min(refusals, key=lambda r: {None: 3, "invalid_request": 2, "invalid_client": 1}.get(r.oauth_code, 0))


class RefreshToken(_ClientFlow):
    @property
    def account(self) -> list[Any]:
        """Leaves out the secret, scopes and path: when those change, the rotated token is still the one to use."""
        return ["refresh_token", origin_of(self._endpoint.url), self._auth.client_id, self._auth.refresh_token]

    def obtain(self, account: Account, save: Callable[[], None]) -> Grant:
        if account.spent and self._single_use:
            raise PermanentError("auth_failed", account.spent)
        token = account.rotated_token or self._auth.refresh_token or ""

        def set_spent(spent: str | None) -> None:
            if self._single_use and not account.token_is_reusable:
                account.spent = spent
                save()

        set_spent(
            f"The refresh token was sent to {self._endpoint.where}, and no new one came back. It may work only once, "
            "so it is not sent again. Put a new token in `auth.refresh_token`, or set `single_use: false` in `auth` "
            "if this provider lets one be used again."
        )
        try:
            # No other way is tried, since some servers spend a token even where they refuse the client.
            fields, asked_at = self._endpoint.ask(
                "refresh_token",
                *self._signed(self._way or "basic", refresh_token=token),
                if_unused=lambda: set_spent(None),
            )
        except Refused as refusal:
            if self._way or refusal.oauth_code in ("invalid_grant", "invalid_scope"):
                raise
            advice = "If the provider takes the secret in the form, set `client_auth: body` in `auth`."
            raise PermanentError("auth_failed", f"{refusal.message} {advice}") from None
        successor = fields.get("refresh_token")
        if isinstance(successor, str) and successor not in ("", token):
            account.rotated_token, account.token_is_reusable, account.spent = successor, False, None
            save()  # Whatever else is wrong with the reply.
        else:
            account.token_is_reusable = True
        grant = self._endpoint.grant(fields, asked_at)
        account.spent = None
        return grant


class ServiceKey(msgspec.Struct, frozen=True):
    client_email: str
    private_key: str
    token_uri: str
    private_key_id: str | None = None


def read_key(path: Path, written: str) -> ServiceKey:
    try:
        return msgspec.json.decode(path.read_bytes(), type=ServiceKey)
    except OSError as error:
        what = f"cannot be read where the worker runs: {error.strerror}"
    except (ValueError, msgspec.DecodeError):
        what = "is not a service account's JSON key, with `client_email`, `private_key` and `token_uri`"
    raise bad_configuration(f"`auth.file` ({written}) {what}.")


class SignedAssertion:
    def __init__(self, key: ServiceKey, scopes: tuple[str, ...], endpoint: TokenEndpoint) -> None:
        if not scopes:
            raise bad_configuration("A service account needs `auth.scopes` for this API.")
        self._key = key
        self._scopes = scopes
        self._endpoint = endpoint
        self.account: list[Any] = ["service_account", key.token_uri, key.client_email, sorted(scopes)]
        self.terms: list[Any] = [key.private_key]

    def obtain(self, account: Account, save: Callable[[], None]) -> Grant:
        import jwt

        key, now = self._key, int(time.time())
        claims = {"iss": key.client_email, "aud": key.token_uri, "scope": " ".join(self._scopes)}
        try:
            assertion = jwt.encode(
                claims | {"iat": now, "exp": now + _ASSERTION_SECONDS},
                key.private_key,
                "RS256",
                {"kid": key.private_key_id} if key.private_key_id else None,
            )
        except (jwt.PyJWTError, ValueError, TypeError, AttributeError):
            raise bad_configuration("`auth.file` holds no RSA private key. Make a new key.") from None
        answer = self._endpoint.ask("urn:ietf:params:oauth:grant-type:jwt-bearer", {"assertion": assertion})
        return self._endpoint.grant(*answer)
