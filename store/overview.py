"""Summaries for the web pages: every sync at a glance, and a sync's recent runs."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec
from psycopg import Connection

from ..config.sync import Sync
from ..records.receipt import LIVE, Status
from .following import AWAITED
from .runs import AFTER_EVERY_RUN, DURATION
from .table_runs import summed_by_whole, syncs_of


class RunLine(NamedTuple):
    """The few columns of a run that a list shows."""

    id: int
    job_run_id: str
    sync: str
    status: Status
    kind: str
    read: int
    delivered: int
    failed: int
    dead_lettered: int
    dropped: int
    error_message: str | None
    created_at: datetime
    ended_at: datetime | None
    duration: timedelta

    @property
    def is_live(self) -> bool:
        return self.status in LIVE

    @property
    def missing(self) -> int:
        return self.failed + self.dead_lettered + self.dropped


@dataclass(frozen=True)
class AppliedSync:
    """A sync's applied definition, with its schedule and how much it owes."""

    sync: Sync
    is_pruned: bool
    schedule: str | None
    timezone: str
    next_tick_at: datetime | None
    succeeded_at: datetime | None
    owed_rows: int
    dead_letters: int
    awaited: list[str]  # Those of its `after` that must still succeed before it starts by itself.


def applied_syncs(conn: Connection, *, only: str | None) -> list[AppliedSync]:
    chosen = "WHERE %(only)s::text IS NULL OR sync = ANY(%(with_tables)s::text[]) GROUP BY sync"
    owed = summed_by_whole(f"SELECT sync, sum(copies) AS total FROM sync_owed_rows {chosen}")
    letters = summed_by_whole(f"SELECT sync, count(*) AS total FROM sync_dead_letters {chosen}")
    found = conn.execute(
        f"""
        SELECT definition, pruned_at IS NOT NULL, schedule, timezone, next_tick_at, succeeded_at,
               coalesce(owed.total, 0), coalesce(letters.total, 0), {AWAITED}
          FROM sync_definitions d
          LEFT JOIN ({owed}) owed ON owed.sync = name
          LEFT JOIN ({letters}) letters ON letters.sync = name
         WHERE whole IS NULL AND (%(only)s::text IS NULL OR name = %(only)s) ORDER BY name
        """,
        {"only": only, "with_tables": [only, *syncs_of(conn, only)] if only else []},
        prepare=False,  # One plan for both cases would read every owed row to count one sync's.
    )
    return [AppliedSync(msgspec.json.decode(definition, type=Sync), *rest) for definition, *rest in found]


def recent_runs(conn: Connection, syncs: list[str], *, limit: int, before: int | None = None) -> list[RunLine]:
    """Up to `limit` runs of each sync, newest first."""
    # Ranging over the whole key leaves the planner one index. Else it may walk every run to find a quiet sync's.
    found = conn.execute(
        f"""
        SELECT recent.* FROM unnest(%(syncs)s::text[]) AS name, LATERAL (
            SELECT {", ".join(RunLine._fields[:-1])}, {DURATION} FROM sync_runs
             WHERE sync >= name AND (sync, id) < (name, %(before)s::bigint)
             ORDER BY sync DESC, id DESC LIMIT %(limit)s) recent
         ORDER BY id DESC
        """,
        {"syncs": syncs, "limit": limit, "before": AFTER_EVERY_RUN if before is None else before},
    )
    return list(map(RunLine._make, found))
