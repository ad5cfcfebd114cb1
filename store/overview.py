"""Summaries for people: every sync at a glance, a sync's history, and failures by reason."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import msgspec
from psycopg import Connection

from ..config.sync import Sync
from ..records.receipt import LIVE, Status
from .failure_lists import FailureList
from .planner import without
from .runs import Run

Bookmark = tuple[str, int]


class RunLine(NamedTuple):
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

    @property
    def is_live(self) -> bool:
        return self.status in LIVE

    @property
    def missing(self) -> int:
        return self.failed + self.dead_lettered + self.dropped


@dataclass(frozen=True)
class Standing:
    sync: Sync
    is_pruned: bool
    schedule: str | None
    timezone: str
    next_tick_at: datetime | None
    succeeded_at: datetime | None
    owed_rows: int
    dead_letters: int


class ReasonCount(NamedTuple):
    reason: str
    rows: int


class FailureLine(NamedTuple):
    record: str
    code: int | str
    reason: str
    error: str
    suppressed_by: str | None
    row: str | None
    copies: int
    scope: str
    place: int


def standings(conn: Connection, *, only: str | None) -> list[Standing]:
    found = conn.execute(
        """
        SELECT definition, pruned_at IS NOT NULL, schedule, timezone, next_tick_at, succeeded_at,
               coalesce(owed.rows, 0), coalesce(letters.rows, 0)
          FROM sync_definitions
          LEFT JOIN (SELECT sync, sum(copies) AS rows FROM sync_owed_rows
                      WHERE %(only)s::text IS NULL OR sync = %(only)s GROUP BY sync) owed ON owed.sync = name
          LEFT JOIN (SELECT sync, count(*) AS rows FROM sync_dead_letters
                      WHERE %(only)s::text IS NULL OR sync = %(only)s GROUP BY sync) letters ON letters.sync = name
         WHERE %(only)s::text IS NULL OR name = %(only)s ORDER BY name
        """,
        {"only": only},
        prepare=False,  # One plan for both cases would read every owed row to count one sync's.
    )
    return [Standing(msgspec.json.decode(definition, type=Sync), *rest) for definition, *rest in found]


def recent_runs(conn: Connection, syncs: list[str], *, limit: int, before: int | None = None) -> list[RunLine]:
    """Up to `limit` for each sync, newest first."""
    # Ranging over the whole key leaves the planner one index. Else it may walk every run to find a quiet sync's.
    found = conn.execute(
        f"""
        SELECT recent.* FROM unnest(%(syncs)s::text[]) AS name, LATERAL (
            SELECT {", ".join(RunLine._fields)} FROM sync_runs
             WHERE sync >= name AND (sync, id) < (name, %(before)s::bigint)
             ORDER BY sync DESC, id DESC LIMIT %(limit)s) recent
         ORDER BY id DESC
        """,
        {"syncs": syncs, "limit": limit, "before": 2**63 - 1 if before is None else before},
    )
    return list(map(RunLine._make, found))


def reason_counts(conn: Connection, sync: str, run: Run | None) -> list[ReasonCount]:
    """A run's are counted as its receipt counts them: a key that failed twice is there twice."""
    table, rows, chosen = ("sync_failed_records", "1", "run_id") if run else ("sync_owed_rows", "copies", "sync")
    with without(conn, "sort"):
        found = conn.execute(
            f"SELECT reason, sum({rows}) FROM {table} WHERE {chosen} = %s GROUP BY reason",
            [run.id if run else sync],
            prepare=False,
        )
    return sorted(map(ReasonCount._make, found), key=lambda count: (-count.rows, count.reason))


def failure_lines(
    conn: Connection, failures: FailureList, *, reason: str | None, after: Bookmark | None, limit: int, characters: int
) -> list[FailureLine]:
    """Keys and rows are cut to `characters`, since either may be megabytes long."""
    scope, place = after or ("", 0)
    with without(conn, "sort"):
        found = conn.execute(
            f"""
            SELECT left(record, %(characters)s), code, reason, error_response, suppressed_by,
                   left(source_row, %(characters)s), copies, scope, place
              FROM ({failures.relation}) failures
             WHERE {"reason = %(reason)s" if reason else "true"} AND {_later(failures) if after else "true"}
             ORDER BY scope, place LIMIT %(limit)s
            """,
            failures.values
            | {"reason": reason, "scope": scope, "place": place, "limit": limit, "characters": characters},
        )
    return list(map(FailureLine._make, found))


def _later(failures: FailureList) -> str:
    return "place > %(place)s" if "run" in failures.values else "(scope, place) > (%(scope)s, %(place)s)"
