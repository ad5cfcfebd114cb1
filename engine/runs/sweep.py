"""The sweep: the one place where messages come from.

It also ends stopping runs, and starts those that `after` or pushed rows call for.

Every worker runs it. A commit that makes a slice due also notifies the sweeps, so work starts at once; and they
look again every second, so nothing depends on a notification or a message arriving.
"""

import logging
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Literal
from uuid import uuid4

from psycopg import Connection

from ...config.environment import lease_duration
from ...records.errors import Unavailable
from ...store import database, notifications, runs, slices, workers, written_secrets
from ...store.slices import Kind
from . import lifecycle
from .followers import start_followers
from .triggers import Intake

Errand = Kind | Literal["notify"]

INTERVAL_SECONDS = 1.0
_SHORTEST_WAIT_SECONDS = 0.02
_SLICES_A_SWEEP = 500

log = logging.getLogger(__name__)


class Sweeper:
    """A worker's thread that sends a message for each slice and notification that is due."""

    def __init__(
        self, database_url: str, processes: int, send: Callable[..., None], idle_processes: Callable[[], int]
    ) -> None:
        """`send` raises Unavailable where the broker cannot be reached."""
        self._idle_processes = idle_processes
        self._database_url = database_url
        self._processes = processes
        self._send = send
        self._intake = Intake()
        self._id = uuid4()
        self._repeated_at = time.monotonic()
        self._stopping = threading.Event()
        self._has_reported = threading.Event()
        self._thread = threading.Thread(target=self._sweep_until_stopped, name="sweep", daemon=True)

    def start(self) -> None:
        """Returns once this worker counts toward how runs are sliced, or the store has had its chance."""
        self._thread.start()
        self._has_reported.wait(5 * INTERVAL_SECONDS)

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(2 * INTERVAL_SECONDS)

    def _sweep_until_stopped(self) -> None:
        while not self._stopping.is_set():
            try:
                with database.connect(self._database_url) as conn:
                    self._sweep_on(conn)
            except Exception as error:  # Whatever went wrong, a worker must not go on without its sweep.
                detail = str(error) if isinstance(error, Unavailable) else type(error).__name__
                log.warning("sweep.interrupted", extra={"detail": detail})
                self._stopping.wait(INTERVAL_SECONDS)

    def _sweep_on(self, conn: Connection) -> None:
        conn.execute("SET synchronous_commit = off")  # All that the sweep writes can be worked out again.
        conn.execute(f"LISTEN {slices.WORK_CHANNEL}")
        conn.execute(f"LISTEN {runs.ENDED_CHANNEL}")  # An end may bring a notification, or make way for the next run.
        reported_at = float("-inf")
        while not self._stopping.is_set():
            if time.monotonic() - reported_at > lease_duration().total_seconds() / 4:
                workers.report(conn, self._id, self._processes, lease_duration() * 1.5)
                reported_at = time.monotonic()
                self._has_reported.set()
                written_secrets.tidy(conn)  # A command may have had no key to seal them with.
            lifecycle.end_stopped_runs(conn)
            start_followers(conn)
            next_start = self._intake.start_runs(conn)
            self._announce(conn)
            waits = [due.total_seconds() for due in (next_start, slices.next_due_in(conn)) if due is not None]
            wait = min([INTERVAL_SECONDS, *waits])
            list(conn.notifies(timeout=max(wait, _SHORTEST_WAIT_SECONDS), stop_after=1))
        workers.leave(conn, self._id)

    def _announce(self, conn: Connection) -> None:
        due = slices.announce_due(conn, again_after=lease_duration() / 2, limit=_SLICES_A_SWEEP)
        if time.monotonic() - self._repeated_at >= INTERVAL_SECONDS:
            # An idle process would have taken a waiting message by now. So it is lost, or a frozen worker has it.
            self._repeated_at = time.monotonic()
            idle = max(0, self._idle_processes())
            due += slices.announce_due(conn, again_after=timedelta(seconds=INTERVAL_SECONDS), limit=idle)
        for index, (slice_id, kind, token) in enumerate(due):
            try:
                self._send(kind, slice_id, token)
            except Unavailable:
                slices.unannounce(conn, [unsent for unsent, *_ in due[index:]])
                raise
        for notification_id in notifications.announce_due(conn, again_after=lease_duration() / 2):
            self._send("notify", notification_id)
