"""What a run's failed step said, where the gates of error text let it be kept."""

from typing import NamedTuple

from psycopg import Connection

from ..records.error_text import ErrorText, Switch


class StepOutput(NamedTuple):
    step: int  # From 1.
    text: str
    suppressed_by: Switch | None


def save(conn: Connection, run_id: int, step: int, text: ErrorText) -> None:
    remove(conn, run_id)
    query = "INSERT INTO sync_step_outputs (run_id, step, error_response, suppressed_by) VALUES (%s, %s, %s, %s)"
    conn.execute(query, [run_id, step, str(text), text.suppressed_by])


def remove(conn: Connection, run_id: int) -> None:
    conn.execute("DELETE FROM sync_step_outputs WHERE run_id = %s", [run_id])


def find(conn: Connection, run_id: int) -> StepOutput | None:
    query = "SELECT step, error_response, suppressed_by FROM sync_step_outputs WHERE run_id = %s"
    return next(map(StepOutput._make, conn.execute(query, [run_id])), None)
