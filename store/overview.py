"""Summaries: every sync at a glance, and a sync's recent runs and schema changes."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec
from psycopg import Connection

from ..config.sync import Sync
from ..records.receipt import LIVE, Status
from ..records.schema_changes import SchemaChange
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
    error_code: str | None
    error_message: str | None
    parameters: str  # JSON.
    created_at: datetime
    ended_at: datetime | None
    duration: timedelta

    @property
    def is_live(self) -> bool:
        return self.status in LIVE

    @property
    def missing(self) -> int:
        return self.failed + self.dead_lettered + self.dropped


_LINES = f"SELECT {', '.join(RunLine._fields[:-1])}, {DURATION} FROM sync_runs"
# Ranging over the whole key leaves the planner one index. Else it may walk every run to find a quiet sync's.
_BEFORE = "sync >= name AND (sync, id) < (name, %(before)s::bigint)"
_NEWEST = "ORDER BY sync DESC, id DESC LIMIT %(limit)s"


class DatedChange(NamedTuple):
    job_run_id: str
    at: datetime
    change: SchemaChange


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
    as_of: datetime  # By the store's clock.


def applied_syncs(conn: Connection, *, only: str | None) -> list[AppliedSync]:
    chosen = "WHERE %(only)s::text IS NULL OR sync = ANY(%(with_tables)s::text[]) GROUP BY sync"
    owed = summed_by_whole(f"SELECT sync, sum(copies) AS total FROM sync_owed_rows {chosen}")
    letters = summed_by_whole(f"SELECT sync, count(*) AS total FROM sync_dead_letters {chosen}")
    found = conn.execute(
        f"""
        SELECT definition, pruned_at IS NOT NULL, schedule, timezone, next_tick_at, succeeded_at,
               coalesce(owed.total, 0), coalesce(letters.total, 0), {AWAITED}, now()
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
    return _lines(conn, f"{_LINES} WHERE {_BEFORE} {_NEWEST}", syncs, limit, before)


def deciding_runs(conn: Connection, syncs: list[str]) -> list[RunLine]:
    """Each sync's live run, its two newest, and its two newest that read the source. Newest first."""
    of_one = f"""({_LINES} WHERE sync = name AND status IN ('queued', 'running'))
                 UNION ALL ({_LINES} WHERE {_BEFORE} {_NEWEST})
                 UNION ALL ({_LINES} WHERE {_BEFORE} AND kind = 'sync' {_NEWEST})"""
    return list({line.id: line for line in _lines(conn, of_one, syncs, 2, None)}.values())


def _lines(conn: Connection, of_one: str, syncs: list[str], limit: int, before: int | None) -> list[RunLine]:
    query = f"SELECT its.* FROM unnest(%(syncs)s::text[]) AS name, LATERAL ({of_one}) its ORDER BY id DESC"
    values = {"syncs": syncs, "limit": limit, "before": AFTER_EVERY_RUN if before is None else before}
    return list(map(RunLine._make, conn.execute(query, values)))


def schema_changes(conn: Connection, sync: str, *, limit: int) -> list[DatedChange]:
    """The latest changes that the runs of a sync, and of its tables, made to their columns."""
    query = """SELECT job_run_id, coalesce(ended_at, created_at), change
                 FROM sync_runs, json_array_elements(schema_changes) AS change
                WHERE sync = ANY(%s) ORDER BY id DESC LIMIT %s"""
    return list(map(DatedChange._make, conn.execute(query, [[sync, *syncs_of(conn, sync)], limit])))
