"""What is wrong with a run or a sync, and which actions can work, best first.

The terminal, the pages, the API and notifications all ask `advise`, and only put its answer into their own terms.
"""

from collections.abc import Iterator

from psycopg import Connection

from ....config.sync import Sync
from ....records.advice import Action, Problem
from ....records.receipt import Receipt
from ....store import operator_settings, runs
from ....store.runs import Run
from .. import health
from ..health import SyncSummary
from .offers import Offers, SomeTables
from .owed import for_owed
from .stopped import for_stopped


def advise(
    conn: Connection, summary: SyncSummary, run: Run | None = None, only: SomeTables | None = None
) -> list[Problem]:
    """The problems of one of a sync's runs, or with no run of the sync. The gravest comes first."""
    if run and run.is_live:
        return []
    problems, offered = list(_problems(Offers(conn, summary, only), run)), []
    for problem in problems:
        actions, problem["actions"] = problem["actions"], []
        for action in actions:
            if (deed := {**action, "purpose": ""}) not in offered:
                offered.append(deed)
                problem["actions"].append(action)
    return problems


def with_advice(conn: Connection, run: Run, receipt: Receipt) -> Receipt:
    """Add `advice` to the receipt of an ended run, if anything is wrong."""
    is_well = run.status == "completed" and run.kind.reads_source and not receipt["owed"]
    if not (run.is_live or is_well) and (problems := advise(conn, health.summary(conn, run.sync), run)):
        receipt["advice"] = problems
    return receipt


def _problems(offers: Offers, run: Run | None) -> Iterator[Problem]:
    """A run answers for its own stop, for an earlier one that it leaves unfinished, and for what the sync owes."""
    verdict = offers.summary.verdict
    if run and run.error_code:
        yield for_stopped(offers, run)
    for kind, message, line in offers.summary.troubles:
        if kind == "stopped" and line and (run is None or line.id < run.id):
            yield for_stopped(offers, runs.get(offers.conn, line.id))
        elif kind == "different" and verdict and (run is None or run.job_run_id == verdict.job_run_id):
            yield Problem(kind=kind, message=message, actions=list(_for_differences(offers, verdict.job_run_id)))
        elif kind == "owed" and (run is None or run.failed or not run.kind.compares):
            yield from for_owed(offers, run, message)
        elif kind in ("dropped", "overdue") and (run is None or (line and line.id == run.id)):
            yield Problem(kind=kind, message=message, actions=[])


def _for_differences(offers: Offers, job_run_id: str) -> Iterator[Action]:
    verify = runs.find(offers.conn, job_run_id)
    yield from offers.watching()
    if offers.may_run and not offers.sync.mode.appends:
        parameters = offers.unusual(verify.bound_parameters) if verify else {}
        yield offers.action("verify", "Send or delete the rows that differ", parameters=parameters, repair=True)
    if verify:
        yield offers.action("differences", "See which rows differ", verify)


def steps_to_keep_error_text(conn: Connection, sync: Sync) -> list[str]:
    """All that it takes, as things stand now, for the sync's next failures to have their error text."""
    settings, steps = operator_settings.read(conn), []
    if not settings.capture_error_detail:
        steps.append("Allow it in the store: `rowcall settings set capture_error_detail true`")
    if not sync.capture_errors:
        steps.append("Give the sync `capture_errors: true`, then `rowcall apply`.")
    if sync.connection in settings.blocked_connections:
        steps.append(f"Take {sync.connection} out of the setting `blocked_connections`.")
    if sync.workspace in settings.blocked_workspaces:
        steps.append(f"Take {sync.workspace} out of the setting `blocked_workspaces`.")
    return [*steps, "Start a retry or a new run. Text that was not kept cannot be brought back."]
