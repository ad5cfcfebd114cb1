"""Making, checking and revoking the bearer tokens that the API and the web pages accept."""

import secrets
from hashlib import sha256

from psycopg import Connection

from ..records.errors import NotFound, UsageError
from ..store import tokens
from ..store.tokens import Role, Token

_PREFIX = "rowcall_"  # Lets a secret scanner know one when it sees it.
_MAX_NAME_LENGTH = 200
_INCLUDED: dict[Role, set[Role]] = {
    "read": {"read"},
    "run": {"run", "read"},
    "ingest": {"ingest"},
    "admin": {"admin", "run", "read", "ingest"},
}


def create(conn: Connection, role: Role, name: str = "") -> tuple[Token, str]:
    """The token, and its secret, which cannot be had again."""
    if len(name) > _MAX_NAME_LENGTH or not name.isprintable():
        raise UsageError(f"A token's name is printable text of at most {_MAX_NAME_LENGTH} characters.")
    secret = _PREFIX + secrets.token_urlsafe(32)
    return tokens.add(conn, secrets.token_hex(6), _digest(secret), role, name), secret


def every(conn: Connection) -> list[Token]:
    return tokens.every(conn)


def revoke(conn: Connection, token_id: str) -> Token:
    if token_id.isprintable() and (token := tokens.revoke(conn, token_id)):
        return token
    # What was given is not quoted: it may be the secret itself.
    raise NotFound("No token has that id. `rowcall token list` shows the ids.")


def role_of(conn: Connection, secret: str) -> Role | None:
    """The token's role, or None if it is unknown or revoked. Nothing is cached, so revoking holds at once."""
    token = tokens.find_live(conn, _digest(secret))
    return token.role if token else None


def allows(held: Role, needed: Role) -> bool:
    return needed in _INCLUDED[held]


def _digest(secret: str) -> bytes:
    """The hash under which a token is stored. A secret is 256 random bits, so a slow hash would add nothing."""
    return sha256(secret.encode(errors="replace")).digest()
