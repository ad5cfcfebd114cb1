"""Granted tokens, encrypted under ROWCALL_SECRET_KEY.

The lock only makes workers wait for each other. What keeps a stalled holder from doing harm is that each write
names the value that it replaces.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from psycopg.errors import LockNotAvailable

from ..config import environment
from ..records.errors import PermanentError, TransientError, Unavailable
from . import database, sealing

_WRITING_PATIENCE_SECONDS = 120
_WRITING_RETRY_SECONDS = 0.5


class StoredVault:
    def read(self, name: str) -> bytes | None:
        return _Entry(name).value

    @contextmanager
    def hold(self, name: str, longest: timedelta) -> Iterator["_Entry"]:
        lease = environment.lease_duration()
        # A session of its own: a slow token server must tie up neither a transaction nor the small pool.
        with database.connect(database.url()) as conn:
            conn.execute(
                "SELECT set_config('lock_timeout', %s, false), set_config('idle_session_timeout', %s, false)",
                [f"{duration.total_seconds() * 1000:.0f}ms" for duration in (lease, longest + lease)],
            )
            try:
                conn.execute("SELECT pg_advisory_lock(hashtextextended(%s, 0))", [f"sync_vault/{name}"])
            except LockNotAvailable:
                raise _busy() from None
            yield _Entry(name)


class _Entry:
    def __init__(self, name: str) -> None:
        self._name = name
        self._key = sealing.workers_key("granted tokens are")
        with database.connection() as conn:
            found = conn.execute("SELECT sealed, irreplaceable FROM sync_vault WHERE name = %s", [name]).fetchone()
        self._sealed: bytes | None = found[0] if found else None
        self.value = self._open(*found) if found else None

    def write(self, value: bytes, *, irreplaceable: bool) -> None:
        sealed = sealing.seal(self._key, value, self._name)
        deadline = time.monotonic() + _WRITING_PATIENCE_SECONDS
        while True:  # This may be the only copy of a token, so an outage of the store is sat out.
            try:
                return self._swap(sealed, value, irreplaceable)
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_WRITING_RETRY_SECONDS)

    def _swap(self, sealed: bytes, value: bytes, irreplaceable: bool) -> None:
        with database.connection() as conn:
            written = conn.execute(
                """
                INSERT INTO sync_vault AS v (name, sealed, irreplaceable) VALUES (%(name)s, %(new)s, %(irreplaceable)s)
                    ON CONFLICT (name) DO UPDATE SET sealed = excluded.sealed, irreplaceable = excluded.irreplaceable
                 WHERE v.sealed IN (%(old)s, %(new)s)
                """,
                {"name": self._name, "old": self._sealed, "new": sealed, "irreplaceable": irreplaceable},
            ).rowcount
        if not written:
            raise _busy()
        self._sealed, self.value = sealed, value

    def _open(self, sealed: bytes, irreplaceable: bool) -> bytes | None:
        value = sealing.unseal(self._key, sealed, self._name)
        if value is None and irreplaceable:
            raise PermanentError(
                "auth_failed",
                f"The stored refresh token was encrypted under another {environment.SECRET_KEY}. "
                "Give every worker that key, or put a new token in `auth.refresh_token`.",
            )
        return value


def _busy() -> TransientError:
    return TransientError("auth_failed", "Another worker is renewing the same access token.")
