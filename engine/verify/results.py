"""What a verify reports."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import cast

from psycopg import Connection

from ...config.sync import TABLE_MARK
from ...records.receipt import LIVE, Difference, RunError, Verification
from ...records.rows import parse_json
from ...store import comparisons, row_hashes, table_runs
from ...store.comparisons import Found
from ...store.runs import Run
from ...store.table_runs import TableRun

_COUNTS = ("compared", "missing", "extra", "changed", "owed", "behind")


def verification(conn: Connection, run: Run) -> Verification:
    tallies = comparisons.tallies(conn, run.id)
    total = sum((tally for tally, _ in tallies.values()), Counter[str]())
    if run.is_live:
        total["compared"] = max(total["compared"], row_hashes.count(conn, run.id, "source"))

    def result(of: Run | TableRun, tally: Counter[str], differences: int, repaired: int) -> dict[str, object]:
        verdict = (
            of.status if of.status in LIVE else "failed" if of.error_code else "different" if differences else "equal"
        )
        made: dict[str, object] = {"status": verdict} | {name: tally[name] for name in _COUNTS}
        if run.kind.repairs:
            made["repaired"] = repaired
        if of.error_code:
            made["error"] = RunError(code=of.error_code, message=of.error_message or "")
        return made

    made: dict[str, object] = {"job_run_id": run.job_run_id, "sync": run.sync}
    made |= result(run, total, sum(number for _, number in tallies.values()), run.delivered + run.deleted)
    if run.snapshot.has_tables:
        made["tables"] = {
            table.label: result(
                table,
                *tallies.get(table.id, (Counter(), 0)),
                table.named_counts["delivered"] + table.named_counts["deleted"],
            )
            for table in table_runs.of_whole(conn, run.id)
        }
    return cast(Verification, made)


def differences(conn: Connection, run: Run) -> Iterator[Difference]:
    """Yield each difference that stood when the run ended."""
    return (difference(run, *each) for each in comparisons.differences(conn, run.id))


def difference(run: Run, sync: str, found: Found) -> Difference:
    """It names a key and columns, and holds no other value. `sync` is the run's, or that of one of its tables."""
    settings = run.snapshot.destination.settings
    table = sync.partition(TABLE_MARK)[2] or str(settings.get("table") or settings.get("path") or run.sync)
    return Difference(table=table, record=parse_json(found.record), kind=found.kind, columns=json.loads(found.columns))
