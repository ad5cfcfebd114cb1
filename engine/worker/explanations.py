"""The replies that `retry --explain` meets. They stay in the memory of the command's process, for its terminal."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from psycopg import Connection

from ...records.outcome import FailedRecord
from ...store import attendance
from ...store.runs import Run


class Explanation(NamedTuple):
    table: str | None
    failed: FailedRecord
    reply: str  # Redacted and clipped.


# By job_run_id, and then by run and position, since a step that is tried again meets the same refusals.
_wanted: dict[str, dict[tuple[int, int], Explanation]] = {}


@contextmanager
def collecting(conn: Connection, job_run_id: str) -> Iterator[dict[tuple[int, int], Explanation]]:
    """Keep this run for this process, until the connection closes, and gather its replies."""
    attendance.attend(conn, job_run_id)
    try:
        yield _wanted.setdefault(job_run_id, {})
    finally:
        del _wanted[job_run_id]


def is_for_another_process(conn: Connection, run: Run) -> bool:
    """Whether a command is carrying out the run. If that dies, workers finish it, and nobody sees its replies."""
    return run.snapshot.explains and run.job_run_id not in _wanted and attendance.is_attended(conn, run.job_run_id)


def note(run: Run, failed: FailedRecord, reply: str) -> None:
    if (found := _wanted.get(run.job_run_id)) is not None:
        table = run.snapshot.table
        found[run.id, failed.position] = Explanation(table.label if table else None, failed, reply)
