"""What the metrics are made from. No query here reads ended runs or failed records, however many there are."""

from collections.abc import Mapping
from dataclasses import dataclass

from psycopg import Connection
from psycopg.rows import class_row
from psycopg.types.json import Jsonb

from .table_runs import summed_by_whole


@dataclass(frozen=True, slots=True, kw_only=True)
class Count:
    name: str
    labels: dict[str, str]
    value: int


@dataclass(frozen=True, slots=True, kw_only=True)
class SyncState:
    sync: str
    owed_rows: int
    dead_letters: int
    inbox_messages: int
    live_status: str | None
    live_seconds: float
    seconds_since_success: float | None  # None for a pruned sync, which is not expected to run.
    differences: int | None  # These are None for a pruned sync too.
    seconds_since_verify: float | None


def counts(conn: Connection) -> list[Count]:
    return conn.cursor(row_factory=class_row(Count)).execute("SELECT name, labels, value FROM sync_counters").fetchall()


def sync_states(conn: Connection) -> list[SyncState]:
    owed = summed_by_whole("SELECT sync, sum(copies) AS total FROM sync_owed_rows GROUP BY sync")
    letters = summed_by_whole("SELECT sync, count(*) AS total FROM sync_dead_letters GROUP BY sync")
    query = f"""
        SELECT d.name AS sync,
               coalesce(owed.total, 0) AS owed_rows,
               coalesce(letters.total, 0) AS dead_letters,
               coalesce(inbox.total, 0) AS inbox_messages,
               live.status AS live_status,
               coalesce(date_part('epoch', now() - live.created_at), 0) AS live_seconds,
               CASE WHEN d.pruned_at IS NULL THEN coalesce(date_part('epoch', now() - d.succeeded_at), 'infinity')
               END AS seconds_since_success,
               CASE WHEN d.pruned_at IS NULL THEN coalesce(verdict.differences, 0) END AS differences,
               CASE WHEN d.pruned_at IS NULL THEN coalesce(date_part('epoch', now() - verdict.at), 'infinity')
               END AS seconds_since_verify
          FROM sync_definitions d
          LEFT JOIN ({owed}) owed ON owed.sync = d.name
          LEFT JOIN ({letters}) letters ON letters.sync = d.name
          LEFT JOIN (SELECT sync, count(*) AS total FROM sync_inbox GROUP BY sync) inbox ON inbox.sync = d.name
          LEFT JOIN (SELECT whole, sum(differences)::bigint AS differences, max(verified_at) AS at
                       FROM sync_verdicts GROUP BY whole) verdict ON verdict.whole = d.name
          LEFT JOIN sync_runs live ON live.sync = d.name AND live.status IN ('queued', 'running')
                                  AND live.sync <> ALL(live.held_for)
         WHERE d.whole IS NULL ORDER BY d.name"""
    return conn.cursor(row_factory=class_row(SyncState)).execute(query).fetchall()


def increase(conn: Connection, name: str, labels: Mapping[str, str], amount: int) -> None:
    """Add to a counter. Counters have a table of their own, so that they outlive runs."""
    if amount:
        conn.execute(
            """
            INSERT INTO sync_counters AS c VALUES (%s, %s, %s)
                ON CONFLICT (name, labels) DO UPDATE SET value = c.value + excluded.value
            """,
            [name, Jsonb(labels), amount],
        )
