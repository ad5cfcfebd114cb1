"""The outbox: receipts that have yet to be POSTed."""

from dataclasses import dataclass
from datetime import timedelta

from psycopg import Connection
from psycopg.rows import class_row

from .runs import Run
from .slices import wake_workers
from .written_secrets import for_notifying, stored_form


@dataclass(frozen=True, slots=True, kw_only=True)
class Notification:
    id: int
    sync: str
    job_run_id: str
    definition: str
    receipt: str  # JSON.
    attempts: int


def add(conn: Connection, run: Run, receipt: str) -> None:
    conn.execute(
        "INSERT INTO sync_notifications (sync, job_run_id, definition, secrets, receipt) VALUES (%s, %s, %s, %s, %s)",
        [run.sync, run.job_run_id, *stored_form(for_notifying(run.snapshot)), receipt],
    )


def announce_due(conn: Connection, *, again_after: timedelta) -> list[int]:
    """The ids of the notifications to send now, untried ones first. They are not offered again for `again_after`.

    Each sync has one at a time, so that a receiver that hangs holds one process and not all.
    """
    announced = conn.execute(
        """
        WITH due AS MATERIALIZED (
            SELECT id FROM sync_notifications
             WHERE busy_until <= now() AND id IN (
                       SELECT DISTINCT ON (sync) id FROM sync_notifications
                        WHERE not_before <= now()
                          AND sync NOT IN (SELECT sync FROM sync_notifications WHERE busy_until > now())
                        ORDER BY sync, attempts, id)
               FOR UPDATE SKIP LOCKED
        )
        UPDATE sync_notifications n SET busy_until = now() + %s FROM due WHERE n.id = due.id RETURNING n.id
        """,
        [again_after],
    )
    return [notification_id for (notification_id,) in announced]


def claim(conn: Connection, notification_id: int, *, duration: timedelta) -> Notification | None:
    """Take a notification for one attempt. None if it is gone, or not yet due."""
    claimed = conn.cursor(row_factory=class_row(Notification)).execute(
        f"""
        UPDATE sync_notifications
           SET attempts = attempts + 1, not_before = now() + %(duration)s, busy_until = now() + %(duration)s
         WHERE id = %(id)s AND not_before <= now()
        RETURNING {", ".join(Notification.__dataclass_fields__)}
        """,
        {"id": notification_id, "duration": duration},
    )
    return claimed.fetchone()


def postpone(conn: Connection, notification: Notification, wait: timedelta) -> None:
    conn.execute(
        """
        UPDATE sync_notifications SET has_failed = true, not_before = now() + %s, busy_until = DEFAULT
         WHERE id = %s AND attempts = %s
        """,
        [wait, notification.id, notification.attempts],
    )
    wake_workers(conn)


def remove(conn: Connection, notification: Notification) -> None:
    conn.execute("DELETE FROM sync_notifications WHERE id = %s", [notification.id])
    wake_workers(conn)


def any_untried(conn: Connection, job_run_ids: list[str]) -> bool:
    query = "SELECT 1 FROM sync_notifications WHERE job_run_id = ANY(%s) AND NOT has_failed LIMIT 1"
    return conn.execute(query, [job_run_ids]).fetchone() is not None


def any_younger_than(conn: Connection, age: timedelta) -> bool:
    query = "SELECT 1 FROM sync_notifications WHERE created_at > now() - %s LIMIT 1"
    return conn.execute(query, [age]).fetchone() is not None
