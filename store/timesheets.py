"""A run's time while none of its workers is there to save it. Theirs is saved by `slices.renew`."""

import math

import msgspec
from psycopg import Connection

from ..config.environment import lease_duration
from ..records.timing import Timesheet
from .runs import Run


def as_of_now(conn: Connection, run: Run) -> Timesheet:
    """The timesheet of a live run, with the time since it was saved divided by how its slices stand."""
    [(saved, since_a_table, expired, overdue)] = conn.execute(
        """
        SELECT (SELECT timesheet::text FROM sync_runs WHERE id = %(id)s),
               (SELECT clock_timestamp() - greatest(max(r.ended_at), max(s.not_before) - %(lease)s)
                  FROM sync_runs r LEFT JOIN sync_slices s ON s.run_id = r.id AND s.state = 'done'
                 WHERE r.whole_id = %(id)s),
               clock_timestamp() - max(not_before) FILTER (WHERE state = 'leased'),
               CASE WHEN bool_or(waiting_for IS NOT NULL)
                    THEN clock_timestamp() - min(not_before) FILTER (WHERE state = 'ready') END
          FROM sync_slices WHERE pool = %(id)s AND state IN ('ready', 'leased')
        """,
        {"id": run.id, "lease": lease_duration()},
    )
    unheld = math.inf
    if expired is not None:  # A worker that died was last heard from a lease's length before its lease ran out.
        unheld = (expired + lease_duration()).total_seconds() if expired.total_seconds() > 0 else 0
    if since_a_table is not None:  # Tables are worked on while their leader waits for a process, and save it no time.
        unheld = min(unheld, max(0, since_a_table.total_seconds()))
    unparked = math.inf if overdue is None else max(0, overdue.total_seconds())
    sheet = msgspec.json.decode(saved, type=Timesheet) if saved else run.timesheet
    return sheet.stood(run.duration.total_seconds(), run.stage, unheld=unheld, unparked=unparked)


def catch_up(conn: Connection, run: Run) -> None:
    """Save that, before a locked run's slices are claimed or stopped. A table's run is timed by its whole."""
    if not run.whole_id:
        sheet = msgspec.json.encode(as_of_now(conn, run)).decode()
        conn.execute("UPDATE sync_runs SET timesheet = %s WHERE id = %s", [sheet, run.id])
