"""Seeing runs through to their end."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from psycopg import Connection

from ..config import environment
from ..config.sync import Sync
from ..engine.runs.orders import Order
from ..engine.worker import terminals
from ..records.errors import Unavailable
from ..store import notifications
from ..store import runs as stored_runs
from . import reports, runs, stores
from .reports import Report

Watcher = Callable[[list[Report]], None]
_Start = Callable[[Connection], object]

STORE_PATIENCE_SECONDS = 30
_LOOK_EVERY_SECONDS = 0.25
_NOTIFYING_PATIENCE_SECONDS = 15
_LOOK_AT_OUTBOX_EVERY_SECONDS = 0.05


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, raised again once the runs that were being waited for have been cancelled."""

    def __init__(self, reports: list[Report]) -> None:
        super().__init__()
        self.reports = reports


def run(
    file: Path, orders: Sequence[Order], *, wait: bool = True, watch: Watcher | None = None, local: bool = False
) -> list[Report]:
    with stores.store_url(file, [order.sync for order in orders], local=local) as url:
        return _with_what_was_raised(file, url, partial(run_on, url, orders, wait=wait), watch)


def run_on(url: str, orders: Sequence[Order], *, wait: bool = True, watch: Watcher | None = None) -> list[Report]:
    syncs = {order.job_run_id: order.sync for order in orders}
    return _see_through(url, syncs, lambda conn: runs.enqueue(conn, orders), wait=wait, watch=watch)


def resume(
    file: Path, job_run_id: str, *, allow_mass_delete: bool, wait: bool = True, watch: Watcher | None = None
) -> list[Report]:
    with stores.open_store(file) as conn:
        found = runs.get(conn, job_run_id)
        syncs = {run.job_run_id: run.snapshot for run in (found, *runs.kept_from_starting(conn, found))}
        with stores.store_url(file, list(syncs.values())) as url:
            start = partial(runs.resume, run=found, allow_mass_delete=allow_mass_delete)
            return _with_what_was_raised(file, url, partial(_see_through, url, syncs, start, wait=wait), watch)


def _with_what_was_raised(
    file: Path, url: str, see_through: Callable[..., list[Report]], watch: Watcher | None
) -> list[Report]:
    """Where a person watches runs on the local stack, add to their reports what a function raised."""
    if not watch or url == environment.cluster_database_url():
        return see_through(watch=watch)
    from .local.home import Home
    from .local.sockets import SocketFolder

    folder = SocketFolder.recall(Home(environment.home(file).resolve()))
    assert folder
    with terminals.listening(folder.path) as heard:

        def watch_and_listen(reports: list[Report]) -> None:
            heard()  # A socket holds only a few messages.
            watch(reports)

        ended = see_through(watch=watch_and_listen)
        return [replace(it, raised=heard().get(it.receipt["job_run_id"])) for it in ended]


def _see_through(url: str, syncs: dict[str, Sync], start: _Start, *, wait: bool, watch: Watcher | None) -> list[Report]:
    """Start the runs that `syncs` holds by job_run_id, and wait for them. Ctrl-C cancels them."""
    job_run_ids = list(syncs)
    try:
        if not wait:
            with stores.connect(url) as conn:
                start(conn)
                return _reports(conn, job_run_ids)
        ended = _wait(url, job_run_ids, watch, start)
    except KeyboardInterrupt:
        with stores.connect(url) as conn:
            made = [run for job_run_id in job_run_ids if (run := stored_runs.find(conn, job_run_id))]
            runs.cancel_all(conn, made)
        raise Interrupted(_wait(url, [run.job_run_id for run in made], watch)) from None
    _wait_for_notifications(url, [job_run_id for job_run_id, sync in syncs.items() if sync.notify])
    return ended


def _wait(url: str, job_run_ids: list[str], watch: Watcher | None, start: _Start | None = None) -> list[Report]:
    """Wait for the runs to end. Once started, they go on while the store restarts, so a short outage is sat out."""
    last_seen = time.monotonic()
    while True:
        try:
            with stores.connect(url) as conn:
                if start:
                    start(conn)
                    start, last_seen = None, time.monotonic()
                conn.execute(f"LISTEN {stored_runs.ENDED_CHANNEL}")
                while stored_runs.any_live(conn, job_run_ids):
                    last_seen = time.monotonic()
                    if watch:
                        watch([reports.progress(conn, runs.get(conn, job_run_id)) for job_run_id in job_run_ids])
                    list(conn.notifies(timeout=_LOOK_EVERY_SECONDS, stop_after=1))
                return _reports(conn, job_run_ids)
        except Unavailable:
            if start or time.monotonic() - last_seen > STORE_PATIENCE_SECONDS:
                raise
            time.sleep(_LOOK_EVERY_SECONDS)


def _wait_for_notifications(url: str, job_run_ids: list[str]) -> None:
    """On the local stack, wait for the first attempt at each run's notification.

    In a container or a CI job, nothing outlives the command.
    """
    if not job_run_ids or url == environment.cluster_database_url():
        return
    deadline = time.monotonic() + _NOTIFYING_PATIENCE_SECONDS
    with suppress(Unavailable, KeyboardInterrupt), stores.connect(url) as conn:  # The receipts are in hand.
        while notifications.any_untried(conn, job_run_ids) and time.monotonic() < deadline:
            time.sleep(_LOOK_AT_OUTBOX_EVERY_SECONDS)


def _reports(conn: Connection, job_run_ids: list[str]) -> list[Report]:
    return [reports.report(conn, runs.get(conn, job_run_id)) for job_run_id in job_run_ids]
