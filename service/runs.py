"""Starting, cancelling and resuming runs. Each is one transaction on the store; no door needs the broker."""

import time
from collections.abc import Mapping, Sequence
from datetime import timedelta

from psycopg import Connection

from ..config.parameters import check_job_run_id
from ..config.sync import Backfill, Sync
from ..engine.runs import lifecycle
from ..engine.runs.orders import Order, check_none_is_in_the_way, place_orders, start
from ..records.errors import Conflict, NotFound
from ..records.receipt import SUCCEEDED
from ..store import change_capture, definitions, following, runs
from ..store.runs import Run
from .stores import apply

_LOOK_EVERY_SECONDS = 0.05
_MAKING_WAY_SECONDS = 30
_PAUSE = timedelta(seconds=2)


def enqueue(conn: Connection, orders: Sequence[Order]) -> list[Run]:
    """Apply the definitions and queue the runs: all of them, or none."""
    for order in orders:
        if order.sync.cdc and not order.follows:
            make_way(conn, order.sync.name)
    with conn.transaction():
        apply(conn, [order.sync for order in orders if not runs.find(conn, order.job_run_id)])
        return [start(conn, order) for order in orders]


def enqueue_applied(
    conn: Connection,
    sync: str,
    parameters: Mapping[str, object],
    job_run_id: str | None,
    *,
    full_refresh: bool = False,
    backfill: Backfill | None = None,
    tables: Sequence[str] = (),
) -> Run:
    """Queue a run of the definition that the store holds, which stays as it is. It starts the syncs that follow it."""
    make_way(conn, sync)
    with conn.transaction():
        definition = in_service(conn, sync, lock=True)
        [order] = place_orders(
            [definition], parameters, job_run_id, full_refresh=full_refresh, backfill=backfill, tables=tables
        )
        return start(conn, order.leading(parameters))


def make_way(conn: Connection, sync: str) -> None:
    """Where the sync is following its source's log, hold up that chain of runs, and wait a while for one to end."""
    deadline = time.monotonic() + _MAKING_WAY_SECONDS
    while sync.isprintable() and (last := runs.last(conn, sync)) and last.snapshot.follows:
        change_capture.pause(conn, sync, _PAUSE)
        if runs.is_idle(conn, sync) or time.monotonic() > deadline:
            return
        time.sleep(_LOOK_EVERY_SECONDS)


def applied(conn: Connection, name: str, *, lock: bool = False) -> Sync:
    if name.isprintable():  # Postgres would refuse even to look for some names.
        if lock:
            definitions.lock(conn, name)
        if (sync := definitions.find(conn, name)) and not sync.table:
            return sync
    raise NotFound(f"The store has no sync named {name!r}: it has never been run or applied.")


def in_service(conn: Connection, name: str, *, lock: bool = False) -> Sync:
    """The applied definition, unless the sync was pruned: then it is kept for its owed rows, but takes no new work."""
    sync = applied(conn, name, lock=lock)
    if definitions.is_pruned(conn, name):
        raise NotFound(f"The sync {name} was pruned. Put it back in the project file, then `rowcall apply`.")
    return sync


def is_live(conn: Connection, job_run_id: str) -> bool:
    return runs.any_live(conn, [job_run_id])


def get(conn: Connection, job_run_id: str) -> Run:
    check_job_run_id(job_run_id)
    if run := runs.find(conn, job_run_id):
        return run
    raise NotFound(f"There is no run {job_run_id}. `rowcall runs` lists them.")


def ask_to_cancel(conn: Connection, run: Run) -> None:
    """Cancel a run, and return at once. It stays live until its requests in flight have been answered."""
    with conn.transaction():
        lifecycle.cancel(conn, run := runs.lock(conn, run.id))
        if run.is_live and run.is_catching_up and (first := runs.last_sync(conn, run.sync)):
            lifecycle.cancel(conn, runs.lock(conn, first.id))  # It was started for this one's sake.


def cancel(conn: Connection, run: Run) -> Run:
    return cancel_all(conn, [run])[0]


def cancel_all(conn: Connection, chosen: Sequence[Run]) -> list[Run]:
    """Cancel these runs, and wait until their requests in flight to a destination have been answered and counted."""
    for run in reversed(chosen):  # A held run first, or it would fail for want of the other.
        ask_to_cancel(conn, run)
    while {run.id for run in chosen}.intersection(runs.stopping(conn)):
        time.sleep(_LOOK_EVERY_SECONDS)
        lifecycle.end_stopped_runs(conn)  # Their workers may have died, and left no sweep.
    return [runs.get(conn, run.id) for run in chosen]


def resume(conn: Connection, run: Run, *, allow_mass_delete: bool = False) -> Run:
    """Queue a failed or cancelled run again, with those that failed for want of it.

    One that is live or has succeeded is returned as it is.
    """
    with conn.transaction():
        locked = sorted({each.sync for each in (run, *kept_from_starting(conn, run))})  # In the order of `apply`.
        for name in locked:
            definitions.lock(conn, name)
        run = runs.lock(conn, run.id)
        if run.is_live or run.status in SUCCEEDED:
            return run
        if later := runs.successor(conn, run):
            raise Conflict(f"{run.job_run_id} cannot be resumed: a later run, {later.job_run_id}, has started.")
        check_none_is_in_the_way(conn, run)
        lifecycle.resume(conn, run, mass_delete=allow_mass_delete)
        for follower in kept_from_starting(conn, run):
            if follower.sync in locked:
                lifecycle.resume(conn, runs.lock(conn, follower.id), mass_delete=False)
        return runs.get(conn, run.id)


def kept_from_starting(conn: Connection, run: Run) -> list[Run]:
    """The runs that failed with `upstream_failed` because this one did not succeed."""
    return [runs.get(conn, run_id) for run_id in following.failed_for_want_of(conn, run)] if run.error_code else []
