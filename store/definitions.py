"""The applied definition of each sync."""

import msgspec
from psycopg import Connection

from ..config.sync import Sync
from . import schedules


def apply(conn: Connection, sync: Sync) -> None:
    """Store the definition. This locks the sync until the transaction ends, so its runs start one at a time."""
    conn.execute(
        """
        INSERT INTO sync_definitions (name, definition, workspace, ingests) VALUES (%s, %s, %s, %s)
        ON CONFLICT (name) DO UPDATE
           SET definition = excluded.definition, workspace = excluded.workspace, ingests = excluded.ingests,
               applied_at = now(), pruned_at = NULL
        """,
        [sync.name, msgspec.json.encode(sync).decode(), sync.workspace, sync.ingests],
    )
    schedules.follow(conn, sync)


def absent_from(conn: Connection, workspace: str, names: list[str]) -> list[str]:
    """The workspace's syncs that are not among `names`, and have not been pruned."""
    query = """SELECT name FROM sync_definitions
                WHERE workspace = %s AND name <> ALL(%s) AND pruned_at IS NULL ORDER BY name"""
    return [name for (name,) in conn.execute(query, [workspace, names])]


def prune(conn: Connection, name: str) -> None:
    """Stop the sync's schedule and ingestion, until it is applied again."""
    conn.execute(
        """
        UPDATE sync_definitions SET pruned_at = now(), ingests = false, schedule = NULL, next_tick_at = NULL
         WHERE name = %s
        """,
        [name],
    )


def is_pruned(conn: Connection, name: str) -> bool:
    query = "SELECT 1 FROM sync_definitions WHERE name = %s AND pruned_at IS NOT NULL"
    return conn.execute(query, [name]).fetchone() is not None


def lock(conn: Connection, name: str) -> None:
    conn.execute("SELECT FROM sync_definitions WHERE name = %s FOR NO KEY UPDATE", [name])


def try_lock(conn: Connection, name: str) -> bool:
    query = "SELECT 1 FROM sync_definitions WHERE name = %s FOR NO KEY UPDATE SKIP LOCKED"
    return conn.execute(query, [name]).fetchone() is not None


def find(conn: Connection, name: str) -> Sync | None:
    found = conn.execute("SELECT definition FROM sync_definitions WHERE name = %s", [name]).fetchone()
    return msgspec.json.decode(found[0], type=Sync) if found else None


def note_success(conn: Connection, name: str) -> None:
    conn.execute("UPDATE sync_definitions SET succeeded_at = clock_timestamp() WHERE name = %s", [name])
