"""Starting the runs that `after` makes wait: those that are held, and those that are cued. The sweep does both."""

import logging

import msgspec
from psycopg import Connection

from ...store import definitions, following, runs
from ...store.runs import Run
from . import lifecycle, orders, triggers, upstream

log = logging.getLogger(__name__)


def start_followers(conn: Connection) -> None:
    """Any number of sweeps may call this at once. Each looks again once it has the sync's lock."""
    for run_id, name in following.settled_holds(conn):
        with conn.transaction():
            conn.execute("SET LOCAL synchronous_commit = DEFAULT")
            if definitions.try_lock(conn, name) and (run := runs.lock(conn, run_id)).is_live and run.held_for:
                _settle(conn, run)
    for name in following.cued_syncs(conn):
        with conn.transaction():
            conn.execute("SET LOCAL synchronous_commit = DEFAULT")
            if definitions.try_lock(conn, name) and following.cued_syncs(conn, only=name):
                _start_cued(conn, name)


def _settle(conn: Connection, run: Run) -> None:
    unmet = following.unmet(conn, run)
    if failed := [name for name, has_stopped in unmet.items() if has_stopped]:
        lifecycle.fail(conn, run, "upstream_failed", _why_not(conn, run, failed[0]))
    elif not unmet:
        following.release(conn, run.id)
        orders.begin(conn, run.id, run.kind, run.snapshot, run.bound_parameters)


def _why_not(conn: Connection, run: Run, failed: str) -> str:
    how, last = "did not succeed", (runs.last_sync if run.is_catching_up else runs.last)(conn, failed)
    if last and last.error_code:
        how = "was cancelled" if last.status == "cancelled" else f"failed with `{last.error_code}`"
    if run.is_catching_up:
        return f"{run.sync} must catch up with its log before it is verified, and that run {how}."
    return f"{run.sync} did not run, since it is after {failed}, which {how}."


def _start_cued(conn: Connection, name: str) -> None:
    try:
        sync = definitions.find(conn, name)
    except msgspec.MsgspecError:  # It must not stop the sweep.
        log.error("run.not_started", extra={"sync": name, "cause": "after", "why": "Its definition is unusable."})
        following.remove_cues(conn, [cue.id for cue in following.cues(conn, name)])
        return
    assert sync
    is_in_doubt = any(lifecycle.must_be_resumed(conn, last, sync) for last in runs.in_play(conn, name)[:1])
    if is_in_doubt and triggers.wait_left(conn, name):  # That run is resumed first, and may fail again and again.
        return
    parameters = upstream.next_parameters(conn, sync)
    if parameters is not None and not triggers.start(conn, name, cause="after", parameters=parameters):
        upstream.drop_cues(conn, sync, sync.parameters | parameters)
