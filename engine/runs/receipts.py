"""A run's receipt."""

from collections.abc import Sequence

from psycopg import Connection

from ...records.receipt import SUCCEEDED, Counts, Receipt
from ...store import owed
from ...store.runs import Run


def receipt(conn: Connection, run: Run) -> Receipt:
    return receipt_owing(run, count_owed(conn, run.sync))


def receipts(conn: Connection, runs: Sequence[Run]) -> list[Receipt]:
    """The receipts of several runs, counting what each sync owes just once."""
    owed_by = owed.count_with_letters(conn, [run.sync for run in runs])
    return [receipt_owing(run, owed_by[run.sync]) for run in runs]


def receipt_owing(run: Run, rows_owed: int) -> Receipt:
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
        error={"code": run.error_code, "message": run.error_message or ""} if run.error_code else None,
    )


def count_owed(conn: Connection, sync: str) -> int:
    return owed.count_with_letters(conn, [sync])[sync]
