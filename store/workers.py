"""Which workers are alive, so that a run can be cut to fit them."""

from datetime import timedelta
from uuid import UUID

from psycopg import Connection


def report(conn: Connection, worker_id: UUID, processes: int, duration: timedelta) -> None:
    """Record that a worker is alive for `duration` more, and delete those whose time has passed."""
    conn.execute(
        """
        WITH gone AS (
            DELETE FROM sync_workers WHERE id IN (
                SELECT id FROM sync_workers WHERE alive_until < now() AND id <> %(id)s FOR UPDATE SKIP LOCKED)
        )
        INSERT INTO sync_workers VALUES (%(id)s, %(processes)s, now() + %(duration)s, pg_backend_pid())
            ON CONFLICT (id) DO UPDATE SET alive_until = excluded.alive_until, backend = excluded.backend
        """,
        {"id": worker_id, "processes": processes, "duration": duration},
    )


def leave(conn: Connection, worker_id: UUID) -> None:
    conn.execute("DELETE FROM sync_workers WHERE id = %s", [worker_id])


def live_processes(conn: Connection) -> int:
    """How many processes the live workers have.

    A killed worker drops out at once, as its connection closes. A frozen one drops out when its report expires.
    """
    [(processes,)] = conn.execute(
        """
        SELECT coalesce(sum(processes), 0) FROM sync_workers
         WHERE alive_until > now() AND EXISTS (SELECT FROM pg_stat_get_activity(backend))
        """
    )
    return int(processes)
