"""The three ways to an access token: client credentials, a refresh token, and a service account's key."""

import time
from collections.abc import Callable
from pathlib import Path
from string import punctuation
from typing import Any, Protocol
from urllib.parse import quote

import msgspec

from ....records.errors import PermanentError
from .grants import Grant, Refused, TokenEndpoint
from .settings import ClientAuth, OAuth2
from .transport import basic_credentials
from .wire import origin_of

# Where a provider takes the client's secret, and whether its refresh tokens may work only once.
_HABITS: dict[str, tuple[ClientAuth, bool]] = {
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


class Account(msgspec.Struct, kw_only=True):
    """What the vault keeps for one set of credentials."""

    grants: dict[str, Grant] = {}
    rotated_token: str | None = None
    token_is_reusable: bool = False
    # Set while the refresh token must not be sent again: why not.
    spent: str | None = None


class Flow(Protocol):
    @property
    def account(self) -> list[Any]:
        """Syncs that agree on this share one entry of the vault."""

    @property
    def terms(self) -> list[Any]:
        """Those that also agree on this share an access token."""

    def obtain(self, account: Account, save: Callable[[], None]) -> Grant:
        """Called by one worker at a time. `save` makes the changes to `account` durable."""


def habits_of(host: str, auth: OAuth2) -> tuple[ClientAuth | None, bool]:
    way, single_use = _HABITS.get(".".join(host.split(".")[-2:]), (None, True))
    return (
        (auth.client_auth or way) if auth.client_secret else "body",
        single_use if auth.single_use is None else auth.single_use,
    )


class _ClientFlow:
    def __init__(self, auth: OAuth2, scopes: tuple[str, ...], endpoint: TokenEndpoint) -> None:
        self._auth = auth
        self._scopes = list(scopes)
        self._endpoint = endpoint
        self._way, self._single_use = habits_of(endpoint.url.host or "", auth)
        self.terms: list[Any] = [auth.token_url, auth.client_secret, sorted(scopes)]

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
        """Not the secret, scopes or path: when those change, the token that was rotated in is still the one to use."""
        return ["refresh_token", origin_of(self._endpoint.url), self._auth.client_id, self._auth.refresh_token]

    def obtain(self, account: Account, save: Callable[[], None]) -> Grant:
        if account.spent and self._single_use:
            raise PermanentError("auth_failed", account.spent)
        token = account.rotated_token or self._auth.refresh_token or ""

        def mark(spent: str | None) -> None:
            if self._single_use and not account.token_is_reusable:
                account.spent = spent
                save()

        mark(
            f"The refresh token was sent to {self._endpoint.where}, and no new one came back. It may work only once, "
            "so it is not sent again. Put a new token in `auth.refresh_token`, or set `single_use: false` in `auth` "
            "if this provider lets one be used again."
        )
        try:
            # No other way is tried, since some servers spend a token even where they refuse the client.
            fields, asked_at = self._endpoint.ask(
                "refresh_token", *self._signed(self._way or "basic", refresh_token=token), if_unused=lambda: mark(None)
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
    raise PermanentError("bad_configuration", f"`auth.file` ({written}) {what}.")


class SignedAssertion:
    def __init__(self, key: ServiceKey, scopes: tuple[str, ...], endpoint: TokenEndpoint) -> None:
        if not scopes:
            raise PermanentError("bad_configuration", "A service account needs `auth.scopes` for this API.")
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
            raise PermanentError("bad_configuration", "`auth.file` holds no RSA private key. Make a new key.") from None
        answer = self._endpoint.ask("urn:ietf:params:oauth:grant-type:jwt-bearer", {"assertion": assertion})
        return self._endpoint.grant(*answer)
