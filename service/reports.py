"""What the store can tell about runs."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from psycopg import Connection

from ..engine.runs.advice import with_advice
from ..engine.runs.bottlenecks import bottleneck
from ..engine.runs.receipts import count_owed, full_receipt, receipt_owing, receipts, timesheet, with_waiting
from ..records.receipt import LIVE, Receipt, TableReceipt
from ..records.wording import counted
from ..store import runs, table_runs
from ..store.runs import Run
from ..store.table_runs import Tally

# What there may be to say of a table, in the order that it deserves attention.
_NEWS = ("failed", "held back", "with failed rows", "cancelled", "running", "queued", "changed", "unchanged")


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """A receipt, with what a person watching would also like to know."""

    receipt: Receipt
    started_at: datetime
    duration: timedelta  # Less any time for which it stood stopped.
    expected_rows: int | None
    doing: str | None  # What a live run is at, where that is not simply reading.
    tally: Tally | None  # For a live run of many tables, once it has chosen them.
    raised: str | None = None  # What a user's function raised on the local stack. Only a terminal may show it.
    bottleneck: str | None = None  # A sentence on what held it back.


def receipt(conn: Connection, run: Run) -> Receipt:
    """The run's whole receipt, with its advice."""
    return with_advice(conn, run, full_receipt(conn, run, count_owed(conn, run.sync)))


def report(conn: Connection, run: Run, *, owed: int | None = None) -> Report:
    """The run's report. A caller that already has its advice, and what the sync owes, gives the latter as `owed`."""
    made = _report(conn, run, receipt(conn, run) if owed is None else full_receipt(conn, run, owed))
    return replace(made, bottleneck=bottleneck(run, sheet)) if (sheet := timesheet(conn, run)) else made


def progress(conn: Connection, run: Run) -> Report:
    """A report cheap enough to ask for many times a second, with no `tables` or `timing`, and 0 as `owed`."""
    return _report(conn, run, with_waiting(conn, run, receipt_owing(run, 0)))


def _report(conn: Connection, run: Run, its_receipt: Receipt) -> Report:
    tally = table_runs.tally(conn, run.id) if run.is_live and run.snapshot.has_tables else None
    tally = tally if tally and tally.total else None
    return Report(
        receipt=its_receipt,
        started_at=run.created_at,
        duration=run.duration,
        expected_rows=run.expected_rows,
        doing=_doing(run, its_receipt, tally) if run.is_live else None,
        tally=tally,
    )


def _doing(run: Run, its_receipt: Receipt, tally: Tally | None) -> str | None:
    if waiting := its_receipt.get("waiting"):
        return f"waiting {waiting}"
    if run.kind.compares:
        return f"comparing tables: {tally.ended:,} of {tally.total:,} done" if tally else "comparing"
    if run.has_steps_left:
        return f"taking step {run.steps_done + 1} of {len(run.snapshot.then)}"
    if tally:
        verb, done = ("reading", tally.read) if run.phase == "reading" else ("publishing", tally.ended)
        return f"{verb} tables: {done:,} of {tally.total:,} done"
    if run.phase != "reading":
        return "publishing"
    if run.looks:
        return "looking again for missing keys"
    return "reading again from the start" if run.restarts else None


def latest(conn: Connection, *, sync: str | None, limit: int) -> list[Report]:
    found = runs.latest(conn, sync=sync, limit=limit)
    made = zip(found, receipts(conn, found), strict=True)
    return [_report(conn, run, with_waiting(conn, run, its_receipt)) for run, its_receipt in made]


def tables_to_show(its_receipt: Receipt, most: int | None) -> tuple[dict[str, TableReceipt], str]:
    """Up to `most` of a receipt's tables, those that failed or changed first, and a count of the rest in words."""
    tables = sorted(its_receipt.get("tables", {}).items(), key=lambda it: (_NEWS.index(_news(it[1])), it[0]))
    shown = dict(tables[:most])
    rest = Counter(_news(table) for _, table in tables[len(shown) :])
    kinds = ", ".join(f"{number:,} {news}" for news, number in rest.items())
    return shown, f"{counted(rest.total(), 'more table')}: {kinds}" if rest else ""


def _news(table: TableReceipt) -> str:
    counts, code = table["counts"], table["error"] and table["error"]["code"]
    if code:
        return {"cancelled": "cancelled", "linked_table_failed": "held back"}.get(code, "failed")
    if counts["failed"] or counts["dead_lettered"] or counts["dropped"]:
        return "with failed rows"
    if table["status"] in LIVE:
        return table["status"]
    return "changed" if counts["delivered"] or counts["deleted"] else "unchanged"
