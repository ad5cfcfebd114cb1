"""A client's access token: shared through the vault, and renewed by one worker at a time."""

import json
import threading
from collections.abc import Mapping
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from ....records.errors import PermanentError
from ...context import Context
from .login import Session
from .oauth import Account, ClientCredentials, Flow, Grant, RefreshToken, SignedAssertion, TokenEndpoint, read_key
from .settings import ClientSettings, Login, OAuth2, ServiceAccount
from .transport import Transport, describe

_GRANTS_KEPT = 16


class Tokens:
    """Gives the threads of one turn a valid access token."""

    def __init__(
        self, settings: ClientSettings, written: dict[str, Any], context: Context, transport: Transport
    ) -> None:
        self._flow = _flow(settings, written, context, transport)
        self._name, self._terms = _hash(self._flow.account), _hash(self._flow.terms)
        self._vault = context.vault
        self._secrets = context.secrets
        self._timeout = settings.timeout
        self._lock = threading.Lock()
        self._grant: Grant | None = None
        self._refusal: PermanentError | None = None
        self.stand_in = f"granted-{context.staging_id}"  # For the token, in a next link that is stored.

    def current(self, *, other_than: Grant | None = None) -> Grant:
        def serves(grant: Grant) -> bool:
            return grant != other_than and not grant.is_due

        with self._lock:
            if self._refusal:
                raise self._refusal
            if self._grant and serves(self._grant):
                return self._grant
            if (stored := self._stored()) and serves(stored):
                self._grant = stored
                return stored
            try:
                self._grant = self._renew(seen=stored)
            except PermanentError as refusal:
                self._refusal = refusal  # Or each waiting thread would try the same credentials.
                raise
            return self._grant

    def is_outdated(self, grant: Grant) -> bool:
        return grant.is_due or self._stored() != grant

    def _stored(self) -> Grant | None:
        return self._decode(self._vault.read(self._name)).grants.get(self._terms)

    def _renew(self, seen: Grant | None) -> Grant:
        with self._vault.hold(self._name, self._timeout) as entry:
            account = self._decode(entry.value)
            if (grant := account.grants.get(self._terms)) and grant != seen:
                return grant  # From the worker that this one waited for.

            def save() -> None:
                self._keep_secret(account)
                entry.write(msgspec.json.encode(account), irreplaceable=bool(account.rotated_token or account.spent))

            grant = self._flow.obtain(account, save)
            account.grants = dict(list(account.grants.items())[-_GRANTS_KEPT:]) | {self._terms: grant}
            save()
            return grant

    def _decode(self, value: bytes | None) -> Account:
        account = msgspec.json.decode(value, type=Account) if value else Account()
        self._keep_secret(account)
        return account

    def _keep_secret(self, account: Account) -> None:
        for grant in account.grants.values():
            self._secrets.learn(grant.token, stand_in=self.stand_in)
        if account.rotated_token:
            self._secrets.learn(account.rotated_token)


def _flow(settings: ClientSettings, written: dict[str, Any], context: Context, transport: Transport) -> Flow:
    def endpoint(url: str, shown: str, params: Mapping[str, str] = {}) -> TokenEndpoint:
        return TokenEndpoint(url, replace(transport, where=f"The token endpoint {describe({'url': shown})}"), params)

    auth = settings.auth
    if isinstance(auth, Login):
        return Session(auth, replace(transport, where=f"The login at {describe(written)}"))
    assert isinstance(auth, OAuth2 | ServiceAccount)
    scopes = auth.scopes or settings.default_scopes()
    if isinstance(auth, ServiceAccount):
        key = read_key(Path(context.sync.directory, Path(auth.file).expanduser()), written.get("file", auth.file))
        return SignedAssertion(key, scopes, endpoint(key.token_uri, key.token_uri))
    token_endpoint = endpoint(auth.token_url, written.get("token_url", auth.token_url), auth.params)
    if auth.refresh_token:  # It carries the scopes that it was granted, and asking for others is an error.
        return RefreshToken(auth, auth.scopes, token_endpoint)
    return ClientCredentials(auth, scopes, token_endpoint)


def _hash(values: list[Any]) -> str:
    return sha256(json.dumps(values).encode()).hexdigest()
