"""Encrypting what the store must not hold in the clear, with AES-256-GCM under ROWCALL_SECRET_KEY."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING

from ..config import environment
from ..records.errors import PermanentError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES = 12
_local_key: ContextVar[Callable[[], str] | None] = ContextVar("local_key", default=None)


@contextmanager
def with_key(read: Callable[[], str]) -> Iterator[None]:
    """Seal under the local stack's key for the length of the block. Its worker ignores the variable."""
    earlier = _local_key.get()
    _local_key.set(read)
    try:
        yield
    finally:
        _local_key.set(earlier)


def key_if_any() -> str:
    """The workers' key, or an empty text where this process lacks it."""
    if read := _local_key.get():
        return read()
    return os.environ.get(environment.SECRET_KEY, "").strip() if os.environ.get(environment.DATABASE_URL) else ""


def workers_key(subject: str) -> str:
    """The key, for a worker that cannot do without. `subject` says what is stored under it, as in "tokens are"."""
    if key := os.environ.get(environment.SECRET_KEY, "").strip():
        return key
    raise PermanentError(
        "missing_variable",
        f"{environment.SECRET_KEY} is not set where the worker runs, and {subject} stored under it. "
        "Give every worker the same one, then resume the run. `openssl rand -hex 32` makes a new key.",
    )


def seal(key: str, value: bytes, name: str) -> bytes:
    """Encrypt a value, so that it opens only under the same name."""
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + _cipher(key).encrypt(nonce, value, name.encode())


def unseal(key: str, sealed: bytes, name: str) -> bytes | None:
    """The value, or None if it was sealed under another key."""
    from cryptography.exceptions import InvalidTag

    try:
        return _cipher(key).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], name.encode())
    except InvalidTag:
        return None


@cache
def _cipher(key: str) -> "AESGCM":
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    # Stretched, since the key may be a phrase that someone chose.
    return AESGCM(hashlib.scrypt(os.fsencode(key), salt=b"rowcall vault", n=2**14, r=8, p=1, dklen=32))
