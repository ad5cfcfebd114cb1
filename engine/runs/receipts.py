"""A run's receipt."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from psycopg import Connection

from ...records.moments import iso
from ...records.receipt import SUCCEEDED, Counts, Receipt, RunError, TableReceipt
from ...records.timing import Timesheet
from ...records.wording import listing
from ...store import change_capture, following, owed, slices, table_runs, timesheets, workers
from ...store.runs import Run
from ..verify.results import verification

_LONG_WAIT = timedelta(minutes=2)
_USUAL_DELAY = timedelta(seconds=1)  # Between a slice becoming due and its claim.


def receipt(conn: Connection, run: Run) -> Receipt:
    return full_receipt(conn, run, count_owed(conn, run.sync))


def full_receipt(conn: Connection, run: Run, rows_owed: int) -> Receipt:
    made = with_tables(conn, run, with_waiting(conn, run, receipt_owing(run, rows_owed, timesheet(conn, run))))
    if run.kind.compares:
        made["verification"] = verification(conn, run)
    return made


def receipts(conn: Connection, runs: Sequence[Run]) -> list[Receipt]:
    """The receipts of several runs, in few queries. They do not say what a run waits for."""
    owed_by = owed.count_with_letters(conn, [run.sync for run in runs])
    live = timesheets.all_as_of_now(conn, [run for run in runs if run.is_live])
    return [receipt_owing(run, owed_by[run.sync], live.get(run.id) or timesheet(conn, run)) for run in runs]


def timesheet(conn: Connection, run: Run) -> Timesheet | None:
    """The run's timesheet up to now, or to its end. None where it ended under a release that kept none."""
    if run.is_live:
        return timesheets.as_of_now(conn, run)
    is_timed = run.timesheet.elapsed.keys() - {"untimed"}
    return run.timesheet.worked(run.duration.total_seconds(), run.stage, {}) if is_timed else None


def receipt_owing(run: Run, rows_owed: int, sheet: Timesheet | None = None) -> Receipt:
    return Receipt(
        job_run_id=run.job_run_id,
        sync=run.sync,
        status=run.status,
        counts=Counts(
            read=run.read,
            delivered=run.delivered,
            unchanged=run.unchanged,
            filtered=run.filtered,
            failed=run.failed,
            dead_lettered=run.dead_lettered,
            dropped=run.dropped,
            deleted=run.deleted,
        ),
        poison=run.poison,
        owed=rows_owed,
        proof=run.proof if run.status in SUCCEEDED else None,
        notices=list(run.notices.values()),
        schema_changes=run.schema_changes,
        error={"code": run.error_code, "message": run.error_message or ""} if run.error_code else None,
        started_at=iso(run.created_at),
        ended_at=iso(run.ended_at) if run.ended_at else None,
        timing=sheet.timing(run.effort_of_tables) if sheet else None,
    )


def with_tables(conn: Connection, run: Run, made: Receipt) -> Receipt:
    """Add to the receipt of a whole how each of its tables stands, and what their runs have to say."""
    if not run.snapshot.has_tables:
        return made
    made["tables"], noticed = {}, defaultdict[str, list[str]](list)
    for table in table_runs.of_whole(conn, run.id):
        error = RunError(code=table.error_code, message=table.error_message or "") if table.error_code else None
        made["tables"][table.label] = TableReceipt(status=table.status, counts=table.named_counts, error=error)
        made["schema_changes"] = [*made["schema_changes"], *table.schema_changes]
        for notice in table.notices.values():
            noticed[notice].append(table.label)
    if run.snapshot.cdc and (lag := change_capture.lags(conn, run.sync).get(run.sync)):
        made["lag"] = lag
    made["notices"] += [f"{listing(labels)}: {notice}" for notice, labels in noticed.items()]
    return made


def with_waiting(conn: Connection, run: Run, made: Receipt) -> Receipt:
    """Add to a receipt what its run waits for, if anything."""
    if run.is_live and (waiting := _waiting(conn, run)):
        made["waiting"] = waiting
    return made


def _waiting(conn: Connection, run: Run) -> str | None:
    """What keeps a live run from going on, in words that follow "waiting"."""
    if not (processes := workers.live_processes(conn)):
        return "for a worker"
    if run.held_for:
        return f"for {', '.join(following.unmet(conn, run) or run.held_for)} to succeed"
    if run.stopping and run.has_steps_left:
        return "for its step to stop"
    if run.stopping:
        return "for the answers to its last requests, before it stops"
    if parked := slices.waiting_for(conn, run.id):
        why, wait = parked
        if wait > _LONG_WAIT:
            return f"until {(datetime.now(UTC) + wait).astimezone():%Y-%m-%d %H:%M %Z}: {why}"
        return f"{wait.total_seconds():.0f}s: {why}"
    if (slices.unclaimed_for(conn, run.id) or timedelta()) < _USUAL_DELAY:
        return None
    if (busy := slices.count_leased(conn)) < processes:
        return "for a worker to take it up"
    return f"for a free worker process ({busy:,} busy; if this lasts, add a worker or raise ROWCALL_SPARE_PROCESSES)"


def count_owed(conn: Connection, sync: str) -> int:
    return owed.count_with_letters(conn, [sync])[sync]
