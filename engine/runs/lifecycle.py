"""A run's changes of state. Each function takes a run that the caller's transaction has locked."""

from typing import cast

import msgspec
from psycopg import Connection

from ...config.masking import masked
from ...config.sync import Sync
from ...records.errors import ErrorCode, PermanentError
from ...store import (
    change_capture,
    comparisons,
    dead_letters,
    definitions,
    failed_records,
    frames,
    journal,
    metrics,
    notifications,
    owed_ends,
    runs,
    slices,
    table_runs,
    taken_rows,
    timesheets,
    written_secrets,
)
from ...store.runs import Run
from . import upstream
from .receipts import receipt

CANCELLED = "The run was cancelled."

_ENDED_IN_DOUBT = "The run ended while this table was published, so resume it to learn whether the rows arrived."
_OUT_OF_TOUCH = ("destination_unavailable", "worker_lost", "auth_failed", "missing_variable", "store_unavailable")
_OUTCOMES = ("delivered", "unchanged", "filtered", "failed", "dead_lettered", "dropped", "deleted")


def succeed(conn: Connection, run: Run) -> None:
    """End the run as completed. The caller has locked the sync's definition too."""
    slices.remove_all(conn, run.id)
    if run.whole_id:
        slices.admit(conn, run.whole_id)
    if not run.staged:  # Only a direct destination takes rows.
        taken_rows.remove_all(conn, run.id)
    if run.kind.reads_source:
        definitions.note_success(conn, run.sync)
        if run.snapshot.reads_frame:
            frames.remove(conn, run.sync)
    _end(conn, run, None)


def fail(conn: Connection, run: Run, code: ErrorCode, message: str) -> None:
    """End the run as failed or cancelled, keeping its slices for `resume`.

    While any of them is sending, the run is only marked as stopping, so that the answers are counted first.
    """
    if run.whole_id or (run.snapshot.has_tables and run.phase != "published"):
        _fail_with_no_slices(conn, run, code, message)  # `resume` needs a new snapshot.
        return
    timesheets.catch_up(conn, run)
    is_sending = slices.any_sending(conn, run.id)
    slices.pause_all(conn, run.id, but_sending=is_sending)
    if is_sending:
        runs.note_stopping(conn, run.id, code, message)
    else:
        _end(conn, run, cast(tuple[ErrorCode, str], run.stopping or (code, message)))


def _fail_with_no_slices(conn: Connection, run: Run, code: ErrorCode, message: str) -> None:
    """End a run, and those of its tables if it has any."""
    timesheets.catch_up(conn, run)
    for table in table_runs.of_whole(conn, run.id, lock=True) if run.snapshot.has_tables else ():
        if table.is_live and table.phase == "publishing":
            fail(conn, runs.get(conn, table.id), "worker_lost", _ENDED_IN_DOUBT)
        elif table.is_live:
            fail(conn, runs.get(conn, table.id), "cancelled", "The run ended before this table was done.")
    slices.remove_all(conn, run.id)
    _end(conn, run, (code, message))


def end_stopped_runs(conn: Connection) -> None:
    """End the stopping runs that no longer send. Unlike the other functions here, it locks each run itself."""
    for run_id in runs.stopping(conn):
        with conn.transaction():
            conn.execute("SET LOCAL synchronous_commit = DEFAULT")
            if not slices.any_sending(conn, run_id) and (run := runs.lock(conn, run_id)).stopping:
                fail(conn, run, *cast(tuple[ErrorCode, str], run.stopping))


def fail_for_good(conn: Connection, run: Run, code: ErrorCode, message: str) -> None:
    """End the run as failed, dropping its slices: what it read cannot be trusted, so `resume` begins again."""
    if run.whole_id:
        table_runs.set_phase(conn, [run.id], "reading")
    _fail_with_no_slices(conn, run, code, message)


def _end(conn: Connection, run: Run, error: tuple[ErrorCode, str] | None) -> None:
    """Set the final status, add to the metrics and queue the notification. Every run ends here."""
    if run.snapshot.has_tables:
        table_runs.add_up(conn, run.id)
    if error:
        runs.count_taken(conn, run.id, taken_rows.uncounted(conn, run))
        runs.fail(conn, run.id, *error)
    elif run.kind.compares:
        runs.succeed(conn, run.id, has_differences=comparisons.note_verdict(conn, run))
    else:
        runs.succeed(conn, run.id)
    if run.may_owe and (run := runs.get(conn, run.id)).delivered:
        owed_ends.note_overtaken(conn, run)
    if run.whole_id:  # The rest is done once for all tables.
        return
    run = runs.get(conn, run.id)
    if run.snapshot.cdc:
        change_capture.remove_changes(conn, run.id)
        for previous in runs.latest(conn, sync=run.sync, limit=1, before=run.id):
            if _found_nothing(conn, previous):
                runs.remove(conn, previous.id)
    metrics.increase(conn, "rowcall_runs_total", {"sync": run.sync, "status": run.status}, 1)
    # A resumed run ends more than once, and may have begun again in between: only what is above its best is new.
    metered = {outcome: max(getattr(run, outcome), run.metered.get(outcome, 0)) for outcome in _OUTCOMES}
    for outcome, rows in metered.items():
        labels = {"sync": run.sync, "outcome": outcome}
        metrics.increase(conn, "rowcall_rows_total", labels, rows - run.metered.get(outcome, 0))
    runs.note_end(conn, run.id, metered)
    run = upstream.note_end(conn, run)
    if run.snapshot.notify and run.status in run.snapshot.notify.statuses and not _found_nothing(conn, run):
        notifications.add(conn, run, msgspec.json.encode(receipt(conn, run)).decode())
    written_secrets.remove_unneeded(conn, run.sync)


def _found_nothing(conn: Connection, run: Run) -> bool:
    """Whether it followed a quiet log. Only the last such run is kept, and nobody is notified of it."""
    return run.snapshot.follows and run.status == "completed" and not table_runs.of_whole(conn, run.id)


def may_have_published(conn: Connection, run: Run) -> bool:
    """Whether it failed while publishing, for a reason that leaves open whether the destination committed."""
    return bool(_in_doubt(conn, run))


def _in_doubt(conn: Connection, run: Run) -> list[Run]:
    """The run if it may have published, or for a whole those of its tables that may."""
    failed = runs.of_tables(conn, run.id, only_failed=True) if run.snapshot.has_tables else [run]
    return [each for each in failed if each.phase == "publishing" and each.error_code in _OUT_OF_TOUCH]


def must_be_resumed(conn: Connection, run: Run, sync: Sync) -> bool:
    """Whether a new run of `sync` would publish twice this one's messages, pushed rows, or appended changes.

    Under `cdc`, it would not know where in the log the tables stand.
    """
    holds_messages = run.reads_inbox or (run.kind.sends_owed and sync.is_pushed_to)
    would_double = (
        holds_messages or sync.cdc or (appends_changes(each.snapshot if each.whole_id else sync) and each.staged > 0)
        for each in _in_doubt(conn, run)
    )
    return any(would_double) and masked(run.snapshot)[0].destination == masked(sync)[0].destination


def appends_changes(sync: Sync) -> bool:
    return sync.mode.appends and bool(sync.incremental or sync.changes_only)


def cancel(conn: Connection, run: Run) -> None:
    if not run.is_live:
        return
    if run.phase == "reading" or run.has_steps_left:
        fail(conn, run, "cancelled", CANCELLED)
    else:
        # Only the publisher can tell whether its commit has happened, so it decides.
        runs.request_cancel(conn, run.id)


def check_is_not_cancelled(run: Run) -> None:
    """Raise if a cancel has been asked for. Call this where the work can still stop."""
    if run.cancel_requested:
        raise PermanentError("cancelled", CANCELLED)


def resume(conn: Connection, run: Run, *, mass_delete: bool) -> None:
    """Reopen a failed or cancelled run, from its checkpoints if it has any."""
    runs.reopen(conn, run.id, mass_delete=mass_delete)
    runs.count_taken(conn, run.id, -taken_rows.uncounted(conn, run))  # Each is counted again when it is read.
    failed_records.remove_sample(conn, run.id)
    slices.resume_all(conn, run.id)
    open_slices, _ = slices.load(conn, run.id)
    if not (open_slices or run.held_for):
        begin_again(conn, run, restarts=0)


def begin_again(conn: Connection, run: Run, *, restarts: int, was_interrupted: bool = False) -> None:
    """Discard what the run has read, and plan it afresh under a new generation.

    A read that was only interrupted need not send again the rows that a direct destination has taken. Nor must
    an `append` that knows them by what they hold: its new plan decides whether the destination is still that one.

    One table of many stays in the snapshot of the others. If they have been read, it waits for the next round.
    """
    if not (was_interrupted or taken_rows.outlast_the_read(run)):
        taken_rows.remove_all(conn, run.id)
    slices.remove_all(conn, run.id)
    discard_read(conn, run, restarts=restarts)
    if not run.whole_id:
        slices.add(conn, run.id, "plan")
    elif run.phase == "reading":
        table_runs.keep_snapshot(conn, run)
        slices.add(conn, run.id, "plan")


def discard_read(conn: Connection, run: Run, *, restarts: int) -> None:
    """Forget all that a run with no slices has read, and give it a new generation."""
    journal.remove_all(conn, run.id)
    failed_records.remove_all(conn, run.id)
    if not run.reads_inbox:  # Its poison has left the inbox, and stays in its counts.
        dead_letters.unlink(conn, run.id)
    runs.begin_again(conn, run.id, restarts=restarts)
