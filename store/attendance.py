"""Which runs a command is carrying out by itself. It holds an advisory lock, so its death frees the run at once."""

import zlib

from psycopg import Connection

_LOCK_CLASS = 0x524F5741


def attend(conn: Connection, job_run_id: str) -> None:
    """Keep workers from the run for as long as this connection is open."""
    conn.execute("SELECT pg_advisory_lock(%s::integer, %s::integer)", _lock(job_run_id))


def is_attended(conn: Connection, job_run_id: str) -> bool:
    [(is_free,)] = conn.execute("SELECT pg_try_advisory_xact_lock_shared(%s::integer, %s::integer)", _lock(job_run_id))
    return not is_free


def _lock(job_run_id: str) -> tuple[int, int]:
    return _LOCK_CLASS, zlib.crc32(job_run_id.encode()) - 2**31
