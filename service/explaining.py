"""`retry --explain`: a retry of one owed row for each reason, carried out in this process to see the replies."""

import logging
import time
from dataclasses import replace
from pathlib import Path

import msgspec
from psycopg import Connection

from ..config.sync import Sync
from ..engine.runs import lifecycle
from ..engine.runs.orders import Order
from ..engine.worker import explanations
from ..engine.worker.dispatch import work_on
from ..engine.worker.explanations import Explanation
from ..records.errors import Conflict, UsageError
from ..store import database, operator_settings, slices
from ..store import runs as stored_runs
from . import projects, reports, runs, stores
from .reports import Report

_LOOK_EVERY_SECONDS = 0.05

log = logging.getLogger("rowcall.engine")


def explain(file: Path, order: Order) -> tuple[Report, list[Explanation]]:
    """Carry out the retry, and return its report and the replies. Only a terminal may be shown those."""
    assert order.retry
    snapshot = msgspec.structs.replace(order.retry.snapshot, explains=True)
    projects.require_variables([order.sync])
    with (
        stores.as_a_worker(file),
        database.connect(database.url()) as conn,
        explanations.collecting(conn, order.job_run_id) as found,
    ):
        _check_is_not_blocked(conn, order.sync)
        if stored_runs.find(conn, order.job_run_id):
            raise Conflict(f"There is already a run {order.job_run_id}, and its replies were not kept.")
        [run] = runs.enqueue(conn, [replace(order, retry=replace(order.retry, snapshot=snapshot))])
        try:
            _carry_out(conn, run.id)
        except KeyboardInterrupt:
            runs.ask_to_cancel(conn, run)
            _carry_out(conn, run.id)
        _check_is_not_blocked(conn, order.sync)
        return reports.report(conn, stored_runs.get(conn, run.id)), [found[place] for place in sorted(found)]


def _check_is_not_blocked(conn: Connection, sync: Sync) -> None:
    if switch := operator_settings.read(conn).blocklist_with(sync.connection, sync.workspace):
        raise UsageError(f"The operator has put {sync.name} in the setting `{switch}`, so its replies cannot be shown.")


def _carry_out(conn: Connection, run_id: int) -> None:
    while stored_runs.get(conn, run_id).is_live:
        if due := slices.next_of_run(conn, run_id):
            work_on(due.id, due.token, due.kind)
            if parked := slices.waiting_for(conn, run_id):
                log.warning("slice.parked", extra={"why": parked[0], "seconds": parked[1].total_seconds()})
        else:
            time.sleep(_LOOK_EVERY_SECONDS)
        lifecycle.end_stopped_runs(conn)
