"""Rows that did not arrive: listing them, sending them again, and giving them up."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import repeat
from pathlib import Path

from psycopg import Connection

from ..config.sync import Sync
from ..engine.runs import advice, health
from ..engine.runs.advice.offers import SomeTables
from ..engine.runs.advice.sendable import check_any_can_be_sent
from ..engine.runs.health import SyncSummary
from ..engine.runs.lifecycle import may_have_published
from ..engine.runs.orders import Order, Retry, place_orders, start
from ..engine.runs.receipts import count_owed
from ..records.advice import Problem
from ..records.errors import Conflict, UsageError
from ..records.receipt import FailedRecordReport, FailedStepReport
from ..records.rows import parse_json, restored, source_of
from ..store import definitions, owed_groups, step_outputs, table_runs
from ..store import runs as stored_runs
from ..store.failure_lists import Failure, FailureGroup, FailureList
from ..store.owed_groups import Choice, Extent
from ..store.runs import Run, last
from ..store.step_outputs import StepOutput
from ..store.table_runs import Standing
from . import projects, runs
from .tables import pick

_PAGE_SIZE = 2000
_ALL = Choice()


@dataclass(frozen=True, slots=True)
class Subject:
    """What a command is about: one run's failures, or all that a sync owes. For a sync of many, in some `tables`."""

    sync: str
    run: Run | None
    tables: tuple[str, ...] = ()  # Patterns. With none, it is about all.

    @property
    def run_id(self) -> int | None:
        return self.run.id if self.run else None

    @property
    def arguments(self) -> str:
        """How a command names it."""
        named = [self.run.job_run_id] if self.run else ["--sync", self.sync]
        return shlex.join([*named, *(word for pattern in self.tables for word in ("--table", pattern))])


@dataclass(frozen=True, slots=True)
class Holder:
    """A sync or run under which the store keeps some of a subject's failures: its own, or one of its tables'."""

    sync: str
    run: Run | None
    table: str | None = None

    @property
    def run_id(self) -> int | None:
        return self.run.id if self.run else None

    def failures(self, *, as_added: bool = False) -> FailureList:
        return FailureList.of_run(self.run, as_added=as_added) if self.run else FailureList.of_sync(self.sync)


def subject(conn: Connection, job_run_id: str | None, sync: str | None, tables: Sequence[str] = ()) -> Subject:
    if job_run_id is not None and sync is None:
        run = runs.get(conn, job_run_id)
        about = Subject(run.sync, run, tuple(tables))
    elif sync is None or job_run_id is not None:
        raise UsageError("Name either a run, or a sync with --sync.")
    else:
        about = Subject(runs.applied(conn, sync).name, None, tuple(tables))
    if tables:
        _standings(conn, about)  # Refuses a pattern that picks nothing.
    return about


def _standings(conn: Connection, about: Subject) -> list[Standing]:
    found = table_runs.standings(conn, about.sync, about.run_id)
    picked = pick([table.label for table in found], about.tables, about.run.job_run_id if about.run else about.sync)
    return [table for table in found if table.label in picked]


def holders(conn: Connection, about: Subject, *, in_step: bool = False) -> list[Holder]:
    """Where the subject's failures are, in the order of the tables' names. Tables that have none are left out.

    `in_step` is for following a run. It gives the tables in the order that they were begun and, while the run is live,
    stops at the first whose list may yet change, so that nothing is added behind a reader.
    """
    tables = _standings(conn, about)
    if in_step and about.run:
        tables.sort(key=lambda table: table.run_id or 0)
        unsettled = (nth for nth, table in enumerate(tables, 1) if not table.has_succeeded)
        tables = tables[: next(unsettled, None)] if about.run.is_live else tables
    tables = [table for table in tables if table.has_failures]
    its_runs = stored_runs.by_ids(conn, [table.run_id for table in tables if table.run_id])
    own = [] if about.tables else [Holder(about.sync, about.run)]
    return own + [Holder(table.sync, its_runs.get(table.run_id or 0), table.label) for table in tables]


def has_tables(conn: Connection, about: Subject) -> bool:
    return (about.run.snapshot if about.run else runs.applied(conn, about.sync)).has_tables


def groups(conn: Connection, about: Subject) -> list[tuple[Holder, list[FailureGroup]]]:
    """The failures of each holder that has any, by their cause."""
    return [(holder, found) for holder in holders(conn, about) if (found := holder.failures().groups(conn))]


def records(conn: Connection, about: Subject, *, with_rows: bool) -> Iterator[FailedRecordReport]:
    for holder in holders(conn, about):
        after = None
        while page := holder.failures().page(conn, after=after, limit=_PAGE_SIZE, with_rows=with_rows):
            for failure in page:
                yield from repeat(report(failure, holder.table), failure.copies)
            after = page[-1].scope, page[-1].ordinal


def report(failure: Failure, table: str | None) -> FailedRecordReport:
    entry = FailedRecordReport(record=parse_json(failure.record), code=failure.code, reason=failure.reason)
    if table:
        entry["table"] = table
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
    project = projects.load_what_is_valid(file) if file and file.exists() else None
    if not project or about.sync not in project.usable | project.unusable:
        return None
    [sync] = project.select([about.sync])
    definitions.check_workspace(conn, sync)
    return sync


def advise(conn: Connection, about: Subject, summary: SyncSummary | None = None) -> list[Problem]:
    """What is wrong with the subject, and what can be done."""
    only = SomeTables(about.tables, {table.sync for table in _standings(conn, about)}) if about.tables else None
    return advice.advise(conn, summary or health.summary(conn, about.sync), about.run, only)


def steps_to_keep_error_text(conn: Connection, about: Subject) -> list[str]:
    return advice.steps_to_keep_error_text(conn, runs.applied(conn, about.sync))


def extent(conn: Connection, about: Subject, choice: Choice) -> Extent:
    """What a discard of this choice would delete."""
    parts = (owed_groups.extent(conn, holder.sync, holder.run_id, choice) for holder in holders(conn, about))
    return reduce(Extent.plus, parts, Extent())


def discard(
    conn: Connection, about: Subject, file: Path | None = None, *, choice: Choice = _ALL, shown: str | None = None
) -> tuple[int, int]:
    """How many rows and dead letters were given up, and how many the sync still owes.

    `shown` is the digest of the extent that a person confirmed. If anything else would be deleted, nothing is.
    """
    _in_file(conn, file, about)
    with conn.transaction():
        definitions.lock(conn, about.sync)  # So that no retry starts meanwhile.
        if (live := last(conn, about.sync)) and live.is_live and live.reads_owed:
            raise Conflict(f"Nothing was discarded, because {live.job_run_id} is sending owed rows. Let it end first.")
        gone = Extent()
        for holder in holders(conn, about):
            gone = gone.plus(owed_groups.discard(conn, holder.sync, holder.run_id, choice))
            if shown is None and choice == _ALL:
                owed_groups.forget_unpublished(conn, holder.sync, holder.run_id)
        if shown is not None and shown != str(gone.digest):
            raise Conflict("Nothing was discarded, because what is owed has changed since it was shown.")
        return gone.total, count_owed(conn, about.sync)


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
    # After a run with `--table`, the last run of another table is not part of the sync's last.
    places = holders(conn, about)
    for name in dict.fromkeys([about.sync, *(holder.sync for holder in places)]):
        _check_nothing_is_in_doubt(conn, name)
    inherited = about.run.bound_parameters if about.run else {}
    [order] = place_orders([sync], parameters, job_run_id, tables=about.tables, inherited=inherited)
    if not stored_runs.find(conn, order.job_run_id):
        asked_for = [group for holder in places for group in owed_groups.of(conn, holder.sync, holder.run_id)]
        check_any_can_be_sent(asked_for, sync, order.parameters, about.run.job_run_id if about.run else about.sync)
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
    runs.make_way(conn, about.sync)
    with conn.transaction():
        definitions.lock(conn, about.sync)
        return start(
            conn, order_retry(conn, None, about, parameters, job_run_id, to_new_destination=to_new_destination)
        )


def _check_nothing_is_in_doubt(conn: Connection, sync: str) -> None:
    """Refuse a retry after a run that stopped while publishing.

    That run may have delivered newer versions of rows that are still listed as owed.
    """
    if (run := last(conn, sync)) and may_have_published(conn, run):
        raise Conflict(
            f"{run.job_run_id} stopped while publishing, so a retry could undo rows that it delivered. "
            f"Use `rowcall resume {run.job_run_id}`, or run the sync again."
        )
