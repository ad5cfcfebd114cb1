"""A token endpoint, strict in the ways that real ones are."""

import json
import secrets
from base64 import b64decode
from functools import cache
from urllib.parse import parse_qsl, unquote_plus

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from rowcall.connectors.testing import LoopbackServer, Reply


class Provider(LoopbackServer):
    """Takes the client's secret in one way only. Each refresh token works once, unless `rotates` is false."""

    def __init__(self):
        super().__init__(self._hooked)
        self.client_id, self.client_secret = f"client-{secrets.token_hex(4)}", "s3cret+/="
        self.takes = "basic"
        self.rotates = True
        self.extras = {"expires_in": 3600}
        self.public_key = None
        self.audience = f"{self.url}/token"
        self.scopes = {"read", "write"}
        self.issued, self.valid = [], set()
        self.refresh_tokens, self.unspent, self.presented = [], set(), []
        self.intercept = lambda request: None  # A reply, sent before anything is spent.
        self.alter = lambda reply: reply  # Changes a reply that grants a token.

    def auth(self, **keys):
        client = {"client_id": self.client_id, "client_secret": self.client_secret}
        return {"type": "oauth2", "token_url": f"{self.url}/token", **client, **keys}

    def consent(self):
        """A new refresh token."""
        self.refresh_tokens.append(token := f"refresh/{secrets.token_hex(12)}")
        self.unspent.add(token)
        return token

    def write_key(self, path):
        """A service account's key."""
        self.public_key = _private_key().public_key()
        pem = _private_key().private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
        key = {"client_email": "sync@example.com", "private_key": pem, "token_uri": f"{self.url}/token"}
        path.write_text(json.dumps(key))
        return path

    def guard(self, request):
        if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self.valid:
            return Reply(status=401, headers=[("WWW-Authenticate", 'Bearer error="invalid_token"')])
        return None

    def _hooked(self, request):
        return self.intercept(request) or self._answer_form(request, dict(parse_qsl(request.body.decode())))

    def _answer_form(self, request, form):
        assert request.headers["Content-Type"] == "application/x-www-form-urlencoded"
        scope, token = form.get("scope", ""), form.get("refresh_token")
        if form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer":
            try:
                scope = jwt.decode(form["assertion"], self.public_key, ["RS256"], audience=self.audience)["scope"]
            except jwt.PyJWTError:
                return _refusal("invalid_grant", form)
        elif not self._knows_client(request, form):
            return _refusal("invalid_client", form, 401)
        if not set(scope.split()) <= self.scopes:
            return _refusal("invalid_scope", form)
        fields = {"token_type": "Bearer", "scope": scope} | self.extras
        if form["grant_type"] == "refresh_token":
            self.presented.append(token)
            if token not in self.unspent:
                return _refusal("invalid_grant", form)
            if self.rotates:
                self.unspent.remove(token)
                fields["refresh_token"] = self.consent()
        self.issued.append(access := f"access/{secrets.token_hex(12)}")
        self.valid.add(access)
        return self.alter(Reply(fields | {"access_token": access}))

    def _knows_client(self, request, form):
        header = request.headers.get("Authorization")
        if self.takes == "body":
            return not header and (form["client_id"], form.get("client_secret")) == (self.client_id, self.client_secret)
        # RFC 6749, section 2.3.1: each part is form-encoded.
        parts = b64decode((header or "").removeprefix("Basic ")).decode().split(":", 1)
        return list(map(unquote_plus, parts)) == [self.client_id, self.client_secret] and "client_secret" not in form


@cache
def _private_key():
    return rsa.generate_private_key(65537, 2048)


def _refusal(code, form, status=400):
    return Reply({"error": code, "error_description": f"You sent {form}"}, status=status)
