"""Whether a run stores its error text: one decision, pinned in the store, the same on every worker."""

import os
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple

import msgspec
import psycopg
from psycopg import Connection

from ..config.operator import OperatorSettings
from ..records import error_text
from ..records.error_text import CaptureKey, ErrorText
from ..records.errors import Unavailable
from . import database, operator_settings

LOCK_CLASS = 0x524F5745
MAX_CONNECTIONS = 2
_REFRESH_SECONDS = 0.5
_STALE_SECONDS = 2.0
_AGE = "extract(epoch FROM clock_timestamp() - created_at)::float8"


class _Decision(NamedTuple):
    store_error_responses: bool
    created_at: float  # On this process's monotonic clock, worked out from the database's.


class SyncSettingDelegate:
    """The only way by which a destination's reply reaches storage. Any database error raises Unavailable."""

    def __init__(self, database_url: str) -> None:
        self._pool = database.new_pool(database_url, MAX_CONNECTIONS)
        self._closed = threading.Event()
        self._refreshing = threading.Lock()
        try:
            self.refresh()
            with self._connection() as conn:
                found = conn.execute(f"SELECT job_run_id, store_error_responses, {_AGE} FROM sync_settings")
                self._decisions = {run: _Decision(store, time.monotonic() - age) for run, store, age in found}
        except Unavailable:
            self.close()
            raise
        threading.Thread(target=self._keep_fresh, name="settings", daemon=True).start()

    def get_error_response(self, key: CaptureKey, raw: str, *, keeps_end: bool = False) -> ErrorText:
        """The text to store for a refusal. If a gate is shut, it is empty and names the first such gate."""
        if raw in error_text.EMPTY:
            return ErrorText()
        settings = self._current_settings()
        if not settings.capture_error_detail:
            return ErrorText(suppressed_by="capture_error_detail")
        if not (self._decisions.get(key.job_run_id) or self._pin(key)).store_error_responses:
            return ErrorText(suppressed_by="capture_errors")
        if blocklist := settings.blocklist_with(key.connection, key.workspace):
            return ErrorText(suppressed_by=blocklist)
        return error_text.prepare(raw, key.redact, settings.max_error_length, keeps_end=keeps_end)

    def refresh(self) -> None:
        # One at a time, or a slow answer could overwrite a newer one.
        with self._connection() as conn, self._refreshing:
            asked_at = time.monotonic()
            self._settings, self._refreshed_at = operator_settings.read(conn), asked_at

    def close(self) -> None:
        self._closed.set()
        self._pool.close()

    def _current_settings(self) -> OperatorSettings:
        """The operator's settings, read again if the background refresh has not confirmed them lately."""
        if time.monotonic() - self._refreshed_at > _STALE_SECONDS:
            self.refresh()
        return self._settings

    def _pin(self, key: CaptureKey) -> _Decision:
        """Fetch the run's decision, or make it, under a lock so that all workers get the same one."""
        # crc32, since Python's own hash differs from one process to the next.
        run_hash = zlib.crc32(key.job_run_id.encode()) - 2**31
        with self._connection() as conn, conn.transaction():
            conn.execute("SELECT pg_advisory_xact_lock(%s::integer, %s::integer)", [LOCK_CLASS, run_hash])
            query = f"SELECT store_error_responses, {_AGE} FROM sync_settings WHERE job_run_id = %s"
            [(store, age)] = conn.execute(query, [key.job_run_id]).fetchall() or conn.execute(
                f"INSERT INTO sync_settings VALUES (%s, %s) RETURNING store_error_responses, {_AGE}",
                [key.job_run_id, _is_opted_in(conn, key.sync)],
            )
        decision = self._decisions[key.job_run_id] = _Decision(store, time.monotonic() - age)
        return decision

    def _keep_fresh(self) -> None:
        while not self._closed.wait(_REFRESH_SECONDS):
            with suppress(Unavailable):  # The sweep reports a store that is down.
                self.refresh()
            oldest = time.monotonic() - self._settings.decision_lifetime.total_seconds()
            for run, decision in self._decisions.copy().items():
                if decision.created_at < oldest:
                    del self._decisions[run]

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        try:
            with self._pool.connection() as conn:
                yield conn
        except psycopg.Error as error:
            raise Unavailable(f"The store could not say whether to keep error text ({type(error).__name__}).") from None


def _is_opted_in(conn: Connection, sync: str) -> bool:
    """Whether the sync has `capture_errors`. Not read in SQL, whose JSON functions refuse a NUL anywhere in it."""
    found = conn.execute("SELECT definition FROM sync_definitions WHERE name = %s", [sync]).fetchone()
    return found is not None and msgspec.json.decode(found[0]).get("capture_errors") is True


def delegate() -> SyncSettingDelegate:
    """This process's one instance."""
    with _starting:
        return _delegate(os.getpid())


_starting = threading.Lock()


@cache
def _delegate(process_id: int) -> SyncSettingDelegate:
    return SyncSettingDelegate(database.url())
