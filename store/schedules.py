"""Each sync's next tick, on the database's clock."""

from datetime import datetime
from typing import NamedTuple

from psycopg import Connection

from ..config.schedules import next_tick
from ..config.sync import Sync
from .runs import IS_IDLE


class Schedule(NamedTuple):
    """The columns that hold one of a sync's schedules."""

    cron: str
    next_at: str


RUNS, VERIFIES = Schedule("schedule", "next_tick_at"), Schedule("verify_schedule", "next_verify_at")


class Tick(NamedTuple):
    schedule: str
    timezone: str
    now: datetime


def follow(conn: Connection, sync: Sync) -> None:
    """Store the sync's schedule. Only a changed one moves the next tick, so applying neither skips nor adds one."""
    changed = conn.execute(
        "SELECT now() FROM sync_definitions WHERE name = %s AND (schedule, timezone) IS DISTINCT FROM (%s, %s)",
        [sync.name, sync.schedule, sync.timezone],
    ).fetchone()
    if changed:
        tick = next_tick(sync.schedule, sync.timezone, changed[0]) if sync.schedule else None
        conn.execute(
            "UPDATE sync_definitions SET schedule = %s, timezone = %s, next_tick_at = %s WHERE name = %s",
            [sync.schedule, sync.timezone, tick, sync.name],
        )


def follow_verify(conn: Connection, sync: Sync) -> None:
    """As `follow`, for the schedule of `verify`. Call it first, since it must see whether the time zone changes."""
    schedule = sync.verify.schedule if sync.verify else None
    changed = conn.execute(
        """SELECT now() FROM sync_definitions WHERE name = %(name)s AND (verify_schedule IS DISTINCT FROM %(schedule)s
              OR verify_schedule IS NOT NULL AND timezone <> %(zone)s)""",
        {"name": sync.name, "schedule": schedule, "zone": sync.timezone},
    ).fetchone()
    if changed:
        conn.execute(
            "UPDATE sync_definitions SET (verify_schedule, next_verify_at, verify_follows) = (%s, %s, NULL)"
            " WHERE name = %s",
            [schedule, next_tick(schedule, sync.timezone, changed[0]) if schedule else None, sync.name],
        )


def due(conn: Connection, of: Schedule = RUNS) -> list[str]:
    query = f"SELECT name FROM sync_definitions d WHERE {of.next_at} <= now() AND {IS_IDLE} ORDER BY {of.next_at}"
    return [name for (name,) in conn.execute(query)]


def lock_if_due(conn: Connection, sync: str, of: Schedule = RUNS) -> Tick | None:
    """Lock the sync if its tick is due. None where another beat has taken the tick, or is taking it."""
    found = conn.execute(
        f"""
        SELECT {of.cron}, timezone, now() FROM sync_definitions
         WHERE name = %s AND {of.next_at} <= now() FOR NO KEY UPDATE SKIP LOCKED
        """,
        [sync],
    ).fetchone()
    return Tick(*found) if found else None


def move(conn: Connection, sync: str, to: datetime, of: Schedule = RUNS) -> None:
    conn.execute(f"UPDATE sync_definitions SET {of.next_at} = %s WHERE name = %s", [to, sync])


def verify_after_the_live_run(conn: Connection, sync: str) -> None:
    live = "SELECT id FROM sync_runs WHERE sync = name AND status IN ('queued', 'running')"
    conn.execute(f"UPDATE sync_definitions SET verify_follows = ({live}) WHERE name = %s", [sync])


def awaiting_verify(conn: Connection) -> list[str]:
    """The idle syncs whose run before a verify has ended."""
    query = f"SELECT name FROM sync_definitions d WHERE verify_follows IS NOT NULL AND {IS_IDLE}"
    return [name for (name,) in conn.execute(query)]


def take_verify(conn: Connection, sync: str) -> bool:
    """End the locked sync's wait for a verify. Returns whether it was waiting, for a run that has succeeded."""
    [(has_succeeded,)] = conn.execute(
        """SELECT EXISTS (SELECT FROM sync_definitions JOIN sync_runs r ON r.id = verify_follows
                           WHERE name = %s AND error_code IS NULL)""",
        [sync],
    )
    conn.execute("UPDATE sync_definitions SET verify_follows = NULL WHERE name = %s", [sync])
    return bool(has_succeeded)
