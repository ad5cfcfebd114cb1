"""Rows that did not arrive: listing them, sending them again, and giving them up."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path

from psycopg import Connection

from ..config.sync import Sync
from ..engine.runs.lifecycle import may_have_published
from ..engine.runs.orders import Order, Retry, place_orders, start
from ..engine.runs.receipts import count_owed
from ..records.errors import Conflict, UsageError
from ..records.receipt import FailedRecordReport, FailedStepReport
from ..records.rows import parse_json, restored, source_of
from ..store import dead_letters, definitions, owed, step_outputs
from ..store.failure_lists import Failure, FailureList
from ..store.runs import Run, last, latest
from ..store.step_outputs import StepOutput
from . import projects, runs

_PAGE_SIZE = 2000


@dataclass(frozen=True, slots=True)
class Subject:
    """What a command is about: one run's failures, or all that a sync owes."""

    sync: str
    run: Run | None

    @property
    def run_id(self) -> int | None:
        return self.run.id if self.run else None

    @property
    def failures(self) -> FailureList:
        return FailureList.of_run(self.run) if self.run else FailureList.of_sync(self.sync)


def subject(conn: Connection, job_run_id: str | None, sync: str | None) -> Subject:
    if job_run_id is not None and sync is None:
        run = runs.get(conn, job_run_id)
        return Subject(run.sync, run)
    if sync is None or job_run_id is not None:
        raise UsageError("Name either a run, or a sync with --sync.")
    return Subject(runs.applied(conn, sync).name, None)


def records(conn: Connection, about: Subject, *, with_rows: bool) -> Iterator[FailedRecordReport]:
    after = None
    while page := about.failures.page(conn, after=after, limit=_PAGE_SIZE, with_rows=with_rows):
        for failure in page:
            yield from repeat(report(failure), failure.copies)
        after = page[-1].scope, page[-1].ordinal


def report(failure: Failure) -> FailedRecordReport:
    entry = FailedRecordReport(record=parse_json(failure.record), code=failure.code, reason=failure.reason)
    if failure.field is not None and failure.detail:
        entry["field"], entry["detail"] = failure.field, failure.detail
    if failure.error:
        entry["error"] = failure.error
    if failure.row is not None:
        entry["row"] = source_of(restored(parse_json(failure.row)))
    return entry


def step_output(conn: Connection, about: Subject) -> StepOutput | None:
    """What the step that failed the run said, or which gate withheld that."""
    return step_outputs.find(conn, about.run.id) if about.run and about.run.error_code == "step_failed" else None


def step_report(output: StepOutput) -> FailedStepReport:
    entry = FailedStepReport(step=output.step, code="step_failed")
    if output.text:
        entry["error"] = output.text
    return entry


def _in_file(conn: Connection, file: Path | None, about: Subject) -> Sync | None:
    """The file's sync of this name, if it has one. Refused if the name belongs to another workspace."""
    sync = projects.load(file).usable.get(about.sync) if file and file.exists() else None
    if sync:
        definitions.check_workspace(conn, sync)
    return sync


def discard(conn: Connection, about: Subject, file: Path | None = None) -> tuple[int, int]:
    """How many rows and dead letters were given up, and how many the sync still owes."""
    _in_file(conn, file, about)
    with conn.transaction():
        discarded = sum(kept.discard(conn, about.sync, of_run=about.run_id) for kept in (owed, dead_letters))
        return discarded, count_owed(conn, about.sync)


def order_retry(
    conn: Connection,
    file: Path | None,
    about: Subject,
    parameters: Mapping[str, object],
    job_run_id: str | None,
    *,
    to_new_destination: bool = False,
) -> Order:
    """Order a retry under today's definition: the file's where it has one, else the one applied last."""
    sync = _in_file(conn, file, about) or runs.applied(conn, about.sync)
    _check_nothing_is_in_doubt(conn, about.sync)
    inherited = about.run.bound_parameters if about.run else {}
    given = {name: value for name, value in inherited.items() if name in sync.parameters} | dict(parameters)
    [order] = place_orders([sync], given, job_run_id)
    return replace(
        order, retry=Retry(snapshot=sync.for_retry(), of_run=about.run_id, to_new_destination=to_new_destination)
    )


def retry_applied(
    conn: Connection,
    about: Subject,
    parameters: Mapping[str, object],
    job_run_id: str | None,
    *,
    to_new_destination: bool = False,
) -> Run:
    """Queue a retry under the definition that the store holds, which stays as it is."""
    with conn.transaction():
        definitions.lock(conn, about.sync)
        return start(
            conn, order_retry(conn, None, about, parameters, job_run_id, to_new_destination=to_new_destination)
        )


def retry_to_new_destination(conn: Connection, run: Run) -> Run:
    """Queue a retry of what this run's receipt says is owed between other ends, under the same parameters."""
    origin = run.retry_of and next(iter(latest(conn, sync=run.sync, limit=1, before=run.retry_of + 1)), None)
    if run.retry_of and not (origin and origin.id == run.retry_of):
        raise Conflict(f"The run that {run.job_run_id} retried is gone. Retry the whole sync.")
    return retry_applied(conn, Subject(run.sync, origin or None), run.bound_parameters, None, to_new_destination=True)


def _check_nothing_is_in_doubt(conn: Connection, sync: str) -> None:
    """Refuse a retry after a run that stopped while publishing.

    That run may have delivered newer versions of rows that are still listed as owed.
    """
    if (run := last(conn, sync)) and may_have_published(conn, run):
        raise Conflict(
            f"{run.job_run_id} stopped while publishing, so a retry could undo rows that it delivered. "
            f"Use `rowcall resume {run.job_run_id}`, or run the sync again."
        )


def left_out_of(conn: Connection, retry: Run) -> owed.Unsendable:
    """The owed rows that a retry cannot send, by why not."""
    return owed.count_unsendable(conn, retry)
