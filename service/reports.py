"""What the store can tell about runs."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from psycopg import Connection

from ..engine.runs.receipts import receipt, receipt_owing, receipts, with_waiting
from ..records.receipt import Receipt
from ..store import runs
from ..store.runs import Run


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """A receipt, with what a person watching would also like to know."""

    receipt: Receipt
    started_at: datetime
    duration: timedelta
    expected_rows: int | None
    doing: str | None  # What a live run is at, where that is not simply reading.


def report(conn: Connection, run: Run, *, owed: int | None = None) -> Report:
    """The run's report. Counting what the sync owes is slow, so a caller that has the number gives it as `owed`."""
    return _report(run, receipt(conn, run) if owed is None else with_waiting(conn, run, receipt_owing(run, owed)))


def _report(run: Run, its_receipt: Receipt) -> Report:
    return Report(
        receipt=its_receipt,
        started_at=run.created_at,
        duration=(run.ended_at or datetime.now(UTC)) - run.created_at,
        expected_rows=run.expected_rows,
        doing=_doing(run, its_receipt) if run.is_live else None,
    )


def _doing(run: Run, its_receipt: Receipt) -> str | None:
    if waiting := its_receipt.get("waiting"):
        return f"waiting {waiting}"
    if run.has_steps_left:
        return f"taking step {run.steps_done + 1} of {len(run.snapshot.then)}"
    if run.phase != "reading":
        return "publishing"
    if run.looks:
        return "looking again for missing keys"
    return "reading again from the start" if run.restarts else None


def latest(conn: Connection, *, sync: str | None, limit: int) -> list[Report]:
    found = runs.latest(conn, sync=sync, limit=limit)
    return [_report(run, with_waiting(conn, run, made)) for run, made in zip(found, receipts(conn, found), strict=True)]
