"""Saving a run's time, and working it out for the while that none of its workers was there to save it."""

import math
from collections.abc import Sequence
from datetime import timedelta

import msgspec
from psycopg import Connection

from ..config.environment import lease_duration
from ..records.timing import Timesheet
from .runs import Run


def as_of_now(conn: Connection, run: Run) -> Timesheet:
    return all_as_of_now(conn, [run])[run.id]


def all_as_of_now(conn: Connection, runs: Sequence[Run]) -> dict[int, Timesheet]:
    """The timesheets of live runs, by id, with the time since each was saved divided by how its slices stand."""
    if not runs:
        return {}
    by_id = {run.id: run for run in runs}
    found = conn.execute(
        """
        SELECT live, (SELECT timesheet::text FROM sync_runs WHERE id = live),
               (SELECT clock_timestamp() - greatest(max(r.ended_at), max(s.not_before) - %(lease)s)
                  FROM sync_runs r LEFT JOIN sync_slices s ON s.run_id = r.id AND s.state = 'done'
                 WHERE r.whole_id = live),
               its.*
          FROM unnest(%(ids)s::bigint[]) AS live, LATERAL (
               SELECT clock_timestamp() - max(not_before) FILTER (WHERE state = 'leased') AS expired,
                      CASE WHEN bool_or(waiting_for IS NOT NULL)
                           THEN clock_timestamp() - min(not_before) FILTER (WHERE state = 'ready') END AS overdue
                 FROM sync_slices WHERE pool = live AND state IN ('ready', 'leased')) its
        """,
        {"ids": list(by_id), "lease": lease_duration()},
    )
    return {run_id: _caught_up(by_id[run_id], *rest) for run_id, *rest in found}


def _caught_up(
    run: Run, saved: str | None, since_a_table: timedelta | None, expired: timedelta | None, overdue: timedelta | None
) -> Timesheet:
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
        save(conn, run.id, as_of_now(conn, run))


def save(conn: Connection, run_id: int, sheet: Timesheet) -> None:
    conn.execute("UPDATE sync_runs SET timesheet = %s WHERE id = %s", [msgspec.json.encode(sheet).decode(), run_id])
