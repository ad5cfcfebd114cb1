"""Starting the runs that nobody asks for: on a schedule's tick, for pushed rows, and after other syncs."""

import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta

from psycopg import Connection, OperationalError

from ...config.schedules import CONTINUOUS, next_tick
from ...records.errors import RowcallError
from ...records.rows import Scalar
from ...store import change_capture, definitions, inbox, runs, schedules
from . import lifecycle, orders

_SCHEDULES = (schedules.VERIFIES, schedules.RUNS)
_WAIT_AFTER_A_BAD_SCHEDULE = timedelta(minutes=1)

log = logging.getLogger(__name__)


def start_due_runs(conn: Connection) -> None:
    """Start a run for each schedule that is due. Any number of beats may call this at once.

    A tick stays due while a run is live, and the next is counted from now, so a backlog of ticks is one run. A tick
    of `verify` starts a run too, and the verify follows once that has succeeded.
    """
    for sync in schedules.awaiting_verify(conn):
        with conn.transaction():
            if definitions.try_lock(conn, sync) and runs.is_idle(conn, sync) and schedules.take_verify(conn, sync):
                start(conn, sync, cause="verify")
    for schedule in _SCHEDULES:
        for sync in schedules.due(conn, schedule):
            _take_tick(conn, sync, schedule)


def start_if_due(conn: Connection, sync: str) -> None:
    """As `start_due_runs`, for the ticks of one sync."""
    for schedule in _SCHEDULES:
        _take_tick(conn, sync, schedule)


def _take_tick(conn: Connection, sync: str, schedule: schedules.Schedule) -> None:
    with conn.transaction():
        tick = schedules.lock_if_due(conn, sync, schedule)
        if tick and schedule == schedules.RUNS and sync in schedules.awaiting_verify(conn):
            return  # Its run has only just ended, and the verify comes first.
        if tick is None or not runs.is_idle(conn, sync) or (tick.schedule == CONTINUOUS and _must_rest(conn, sync)):
            return
        try:
            following = next_tick(tick.schedule, tick.timezone, tick.now)
        except Exception as error:  # Such as a zone that this machine does not know.
            log.error("schedule.unreadable", extra={"sync": sync, "error": type(error).__name__})
            following = tick.now + _WAIT_AFTER_A_BAD_SCHEDULE
        else:
            has_started = start(conn, sync, cause="schedule")
            if has_started and schedule == schedules.VERIFIES:
                schedules.verify_after_the_live_run(conn, sync)
            if tick.schedule == CONTINUOUS and not has_started:
                following += _WAIT_AFTER_A_BAD_SCHEDULE
        schedules.move(conn, sync, following, schedule)


def _must_rest(conn: Connection, sync: str) -> bool:
    """Whether a continuous sync's next run must wait: soon after a failure, or while another kind takes its turn."""
    past = runs.recent_past(conn, sync)
    return change_capture.is_paused(conn, sync) or bool(past and past.since_end < wait_after(past.failures))


_BETWEEN_STARTS = timedelta(seconds=1)
_LONGEST_WAIT = timedelta(minutes=5)
_SECONDS_AFTER_A_FALSE_START = 60


def wait_after(failures: int) -> timedelta:
    """How long after a run's end the next may start, given the failed and cancelled ends in a row."""
    return min(_LONGEST_WAIT, timedelta(seconds=2 ** min(failures, 20))) if failures else timedelta()


class Intake:
    """Starts a run for each `ingest` sync that has rows waiting. Every worker's sweep has one."""

    def __init__(self) -> None:
        self._false_starts: dict[str, float] = {}  # These leave no run behind to wait from.

    def start_runs(self, conn: Connection) -> timedelta | None:
        """Start those that may start now, and return how soon the next of the others may."""
        waits = [self._start_or_wait(conn, sync) for sync in inbox.unattended_syncs(conn)]
        return min(filter(None, waits), default=None)

    def _start_or_wait(self, conn: Connection, sync: str) -> timedelta | None:
        if time.monotonic() < self._false_starts.get(sync, 0):
            return None
        if wait := wait_left(conn, sync):
            return wait
        with conn.transaction():
            # Asked again under the lock, since another worker's sweep may have come first.
            is_ours = definitions.try_lock(conn, sync) and sync in inbox.unattended_syncs(conn, only=sync)
            if is_ours and not wait_left(conn, sync) and not start(conn, sync, cause="ingest"):
                self._false_starts[sync] = time.monotonic() + _SECONDS_AFTER_A_FALSE_START
        return None


def wait_left(conn: Connection, sync: str) -> timedelta:
    """How long until the sync may be started unasked again."""
    past = runs.recent_past(conn, sync)
    if past is None:
        return timedelta()
    return max(timedelta(), _BETWEEN_STARTS - past.since_start, wait_after(past.failures) - past.since_end)


def start(conn: Connection, name: str, *, cause: str, parameters: Mapping[str, Scalar] | None = None) -> bool:
    """Start or resume a run from the definition that the caller has locked. False, and logged, if it fails."""
    try:
        with conn.transaction():
            job_run_id = _start_verify(conn, name) if cause == "verify" else _start(conn, name, parameters or {})
    except OperationalError:
        raise  # The store's trouble and not the sync's, so the caller comes back to it.
    except Exception as error:
        why = str(error) if isinstance(error, RowcallError) else f"Its definition is unusable ({type(error).__name__})."
        log.error("run.not_started", extra={"sync": name, "cause": cause, "why": why})
        return False
    log.info("run.started", extra={"job_run_id": job_run_id, "sync": name, "cause": cause})
    return True


def _start(conn: Connection, name: str, parameters: Mapping[str, Scalar]) -> str:
    sync = definitions.find(conn, name)
    assert sync
    if (last := runs.last(conn, name)) and lifecycle.must_be_resumed(conn, last, sync):
        lifecycle.resume(conn, runs.lock(conn, last.id), mass_delete=False)
        return last.job_run_id
    [order] = orders.place_orders([sync], parameters, None, follows=sync.schedule == CONTINUOUS)
    return orders.start(conn, order.leading(parameters)).job_run_id


def _start_verify(conn: Connection, name: str) -> str:
    sync = definitions.find(conn, name)
    assert sync and sync.verify
    order = orders.order_verify(sync, {}, None, repair=sync.verify.repair)
    return orders.start(conn, replace(order, held_for=())).job_run_id  # Its run has just ended.
