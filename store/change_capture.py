"""What a sync with `cdc` keeps: its reader's lag, how far each table has been delivered, and a run's changes."""

from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

import msgspec
from psycopg import Connection

from ..records.changes import LogState
from ..records.receipt import Lag


class Reader(NamedTuple):
    name: str
    read_to: int | None
    since_survey: timedelta | None


def reader(conn: Connection, sync: str) -> Reader | None:
    found = conn.execute(
        "SELECT reader, read_to, now() - surveyed_at FROM sync_logs WHERE sync = %s", [sync]
    ).fetchone()
    return Reader(*found) if found else None


def note_reader(conn: Connection, sync: str, name: str, held_bytes: int | None) -> None:
    conn.execute(
        """INSERT INTO sync_logs VALUES (%s, %s, %s)
               ON CONFLICT (sync) DO UPDATE SET (reader, held_bytes) = (excluded.reader, excluded.held_bytes)""",
        [sync, name, held_bytes or 0],
    )


def note_read(conn: Connection, sync: str, end: int, *, ago: timedelta, has_surveyed: bool) -> None:
    conn.execute(
        """UPDATE sync_logs SET read_to = %s, read_at = now() - %s,
                                surveyed_at = CASE WHEN %s THEN now() ELSE surveyed_at END WHERE sync = %s""",
        [end, ago, has_surveyed, sync],
    )


def note_delivered(conn: Connection, sync: str, position: int, held_bytes: int | None) -> None:
    conn.execute(
        """UPDATE sync_logs SET held_bytes = %s, current_at = CASE WHEN read_to = %s THEN read_at ELSE current_at END
            WHERE sync = %s""",
        [held_bytes or 0, position, sync],
    )


def lags(conn: Connection, only: str | None = None) -> dict[str, Lag]:
    """By sync. The bytes are as its last run found them, and the seconds go on rising while it is stopped."""
    query = """SELECT sync, held_bytes, round(extract(epoch FROM now() - current_at)::numeric, 1)::float8
                 FROM sync_logs JOIN sync_definitions ON name = sync
                WHERE pruned_at IS NULL AND coalesce(sync = %s, true) ORDER BY sync"""
    return {sync: Lag(bytes=held, seconds=seconds) for sync, held, seconds in conn.execute(query, [only])}


def pause(conn: Connection, sync: str, length: timedelta) -> None:
    conn.execute("UPDATE sync_logs SET paused_until = clock_timestamp() + %s WHERE sync = %s", [length, sync])


def is_paused(conn: Connection, sync: str) -> bool:
    query = "SELECT 1 FROM sync_logs WHERE sync = %s AND paused_until > clock_timestamp()"
    return conn.execute(query, [sync]).fetchone() is not None


def forget(conn: Connection, sync: str) -> None:
    """Forget the reader. Its tables stay known, since a change log must be told that a copy starts it anew."""
    conn.execute("DELETE FROM sync_logs WHERE sync = %s", [sync])
    doubt(conn, sync, None, "the replication slot was dropped")


def states(conn: Connection, whole: str, *, only: str | None = None) -> dict[str, LogState]:
    """By the name of each table's sync."""
    query = f"SELECT sync, state FROM sync_log_tables WHERE whole = %s {'AND sync = %s' * bool(only)}"
    found = conn.execute(query, [whole, only] if only else [whole])
    return {sync: msgspec.json.decode(state, type=LogState) for sync, state in found}


def save_states(conn: Connection, whole: str, states: Mapping[str, LogState]) -> None:
    conn.execute(
        """INSERT INTO sync_log_tables SELECT %s, * FROM unnest(%s::text[], %s::text[])
               ON CONFLICT (whole, sync) DO UPDATE SET state = excluded.state""",
        [whole, list(states), [msgspec.json.encode(state).decode() for state in states.values()]],
    )


def doubt(conn: Connection, whole: str, sync: str | None, why: str) -> None:
    """Have the next read copy this table, or with None all. `why` is a clause for its notice."""
    found = states(conn, whole, only=sync)
    save_states(conn, whole, {name: msgspec.structs.replace(it, doubt=why) for name, it in found.items()})


def add_changes(conn: Connection, whole_id: int, label: str, number: int, body: bytes) -> None:
    conn.execute("INSERT INTO sync_log_changes VALUES (%s, %s, %s, %b)", [whole_id, label, number, body])


def changes_at(conn: Connection, whole_id: int, label: str, number: int) -> bytes | None:
    query = "SELECT body FROM sync_log_changes WHERE (whole_id, label, number) = (%s, %s, %s)"
    return next((body for (body,) in conn.execute(query, [whole_id, label, number], binary=True)), None)


def remove_changes(conn: Connection, whole_id: int) -> None:
    conn.execute("DELETE FROM sync_log_changes WHERE whole_id = %s", [whole_id])
