"""Gets a session token by posting credentials to an API's own login address."""

import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from urllib3 import HTTPHeaderDict

from ....records.errors import PermanentError
from ....records.rows import to_json
from .documents import Path
from .oauth import Account, Grant, TokenEndpoint
from .pools import pools_for
from .settings import Login
from .templates import as_text
from .transport import USUAL_HEADERS, Transport


class Session:
    """The flow of `auth: {type: login}`."""

    def __init__(self, auth: Login, transport: Transport) -> None:
        self._auth, self._transport = auth, transport
        self._endpoint = TokenEndpoint(auth.url, transport)
        self.account: list[Any] = ["login", auth.url, to_json(auth.body)]
        self.terms: list[Any] = [auth.token]

    def obtain(self, account: Account, save: Callable[[], None]) -> Grant:
        auth, url, where, asked_at = self._auth, self._endpoint.url, self._transport.where, time.time()
        kind, body = "application/json", to_json(auth.body)
        if auth.form:
            kind, body = "application/x-www-form-urlencoded", urlencode({n: as_text(v) for n, v in auth.body.items()})
        headers = HTTPHeaderDict(USUAL_HEADERS | {"Content-Type": kind})
        with pools_for(url, kept=False) as pools:
            reply = self._transport.send(pools, "POST", url._replace(auth=None).url, body.encode(), headers)
        self._transport.check_availability(reply)
        if not reply.ok:
            raise PermanentError("auth_failed", f"{where} answered {reply.status}. Check `auth.url` and `auth.body`.")
        document = reply.json_or_none()
        token = Path(auth.token).find(document)
        if not (token and isinstance(token, str)):  # Not tried again, since wrong passwords can lock an account.
            raise PermanentError(
                "auth_failed", f"{where} answered with no text at `auth.token`. Check that path, and `auth.body`."
            )
        lifetime = document.get("expires_in", 0) if isinstance(document, dict) else 0
        return self._endpoint.grant({"access_token": token, "expires_in": lifetime}, asked_at)
