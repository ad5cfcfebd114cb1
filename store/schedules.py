"""Each sync's next tick, on the database's clock."""

from datetime import datetime
from typing import NamedTuple

from psycopg import Connection

from ..config.schedules import next_tick
from ..config.sync import Sync
from .runs import IS_IDLE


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


def due(conn: Connection) -> list[str]:
    query = f"SELECT name FROM sync_definitions d WHERE next_tick_at <= now() AND {IS_IDLE} ORDER BY next_tick_at"
    return [name for (name,) in conn.execute(query)]


def lock_if_due(conn: Connection, sync: str) -> Tick | None:
    """Lock the sync if its tick is due. None where another beat has taken the tick, or is taking it."""
    found = conn.execute(
        """
        SELECT schedule, timezone, now() FROM sync_definitions
         WHERE name = %s AND next_tick_at <= now() FOR NO KEY UPDATE SKIP LOCKED
        """,
        [sync],
    ).fetchone()
    return Tick(*found) if found else None


def move(conn: Connection, sync: str, to: datetime) -> None:
    conn.execute("UPDATE sync_definitions SET next_tick_at = %s WHERE name = %s", [to, sync])
