"""The applied definition of each sync."""

from uuid import UUID

import msgspec
from psycopg import Connection

from ..config.sync import Sync
from ..records.errors import Conflict
from . import following, schedules, written_secrets
from .runs import IS_IDLE

_WITH_ITS_TABLES = "ANY(ARRAY(SELECT name FROM sync_definitions WHERE whole = d.name) || d.name)"


def apply(conn: Connection, sync: Sync) -> None:
    """Store the definition. This locks the sync until the transaction ends, so its runs start one at a time."""
    # A new name has no row to lock, so the row comes first, and then the check.
    conn.execute(
        "INSERT INTO sync_definitions (name, definition, workspace) VALUES (%s, '', %s) ON CONFLICT DO NOTHING",
        [sync.name, sync.workspace],
    )
    lock(conn, sync.name)
    check_workspace(conn, sync)
    conn.execute(
        """
        UPDATE sync_definitions
           SET (definition, secrets, workspace, ingests) = (%s, %s, %s, %s), applied_at = now(), pruned_at = NULL
         WHERE name = %s
        """,
        [*written_secrets.stored_form(sync), sync.workspace, sync.ingests, sync.name],
    )
    schedules.follow_verify(conn, sync)
    schedules.follow(conn, sync)
    following.follow(conn, sync.name, sync.after)


def check_workspace(conn: Connection, sync: Sync) -> None:
    """Refuse a name that another workspace holds. A pruned sync holds its name for as long as it has work left."""
    held = conn.execute(
        f"""
        SELECT workspace FROM sync_definitions d
         WHERE name = %(name)s AND workspace <> %(workspace)s AND (
                   pruned_at IS NULL OR NOT {IS_IDLE}
                   OR EXISTS (SELECT FROM sync_owed_rows WHERE sync = {_WITH_ITS_TABLES})
                   OR EXISTS (SELECT FROM sync_dead_letters WHERE sync = {_WITH_ITS_TABLES})
                   OR EXISTS (SELECT FROM sync_inbox WHERE sync = %(name)s))
        """,
        {"name": sync.name, "workspace": sync.workspace},
    ).fetchone()
    if held:
        raise Conflict(
            f"The name {sync.name} belongs to the workspace {held[0]}, and this file's is {sync.workspace}. Give the "
            f"sync another name. If it is the same sync, move it with `rowcall apply --from-workspace {held[0]}`."
        )


def move(conn: Connection, sync: Sync, *, from_workspace: str) -> None:
    """Give the sync's name, with all that it remembers and owes, to its new workspace."""
    query = "UPDATE sync_definitions SET workspace = %s WHERE %s IN (name, whole) AND workspace = %s"
    conn.execute(query, [sync.workspace, sync.name, from_workspace])


def absent_from(conn: Connection, workspace: str, names: list[str]) -> list[str]:
    """The workspace's syncs that are not among `names`, and have not been pruned."""
    query = """SELECT name FROM sync_definitions
                WHERE workspace = %s AND name <> ALL(%s) AND pruned_at IS NULL AND whole IS NULL ORDER BY name"""
    return [name for (name,) in conn.execute(query, [workspace, names])]


def prune(conn: Connection, name: str) -> None:
    """Stop the sync's schedule, ingestion and `after`, until it is applied again."""
    conn.execute(
        """
        UPDATE sync_definitions SET pruned_at = now(), ingests = false, schedule = NULL, next_tick_at = NULL,
                                    verify_schedule = NULL, next_verify_at = NULL, verify_follows = NULL
         WHERE name = %s
        """,
        [name],
    )
    following.follow(conn, name, ())
    written_secrets.remove_unneeded(conn, name)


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


def uid(conn: Connection, name: str) -> UUID | None:
    return next((uid for (uid,) in conn.execute("SELECT uid FROM sync_definitions WHERE name = %s", [name])), None)
