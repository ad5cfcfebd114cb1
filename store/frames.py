"""The frames that runs read."""

from collections.abc import Iterable

from psycopg import Connection

from ..records.frames import Part
from . import database

_OF_RUN = "sync_frame_parts WHERE run_id = (SELECT id FROM sync_runs WHERE job_run_id = %s AND whole_id IS NULL)"


def add(conn: Connection, run_id: int, parts: Iterable[Part]) -> None:
    with conn.cursor().copy("COPY sync_frame_parts FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(["bigint", "bigint", "integer", "boolean", "bytea"])
        for part in parts:
            copy.write_row([run_id, *part])


def remove(conn: Connection, sync: str) -> None:
    """Remove the frames of all the sync's runs."""
    conn.execute("DELETE FROM sync_frame_parts p USING sync_runs r WHERE r.id = p.run_id AND r.sync = %s", [sync])


class StoredFrame:
    def __init__(self, job_run_id: str) -> None:
        self._job_run_id = job_run_id

    def length(self) -> int | None:
        with database.connection() as conn:
            [(length,)] = conn.execute(f"SELECT max(start + rows) FROM {_OF_RUN}", [self._job_run_id])
        return None if length is None else int(length)

    def part_at(self, row: int) -> Part | None:
        query = f"SELECT start, rows, is_arrow, body FROM {_OF_RUN} AND start <= %s ORDER BY start DESC LIMIT 1"
        with database.connection() as conn:
            found = conn.execute(query, [self._job_run_id, row], binary=True).fetchone()
        return Part(*found) if found else None
