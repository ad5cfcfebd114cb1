"""The rows that a run's destination refused."""

import json
from collections.abc import Sequence

from msgspec.structs import replace
from psycopg import Connection

from ..records.identity import LOWEST_KEYED
from ..records.outcome import FailedRecord

# A later failure of the same key replaces an earlier one. Rows with no key each stand alone.
IS_FINAL = f"""(f.identity < {LOWEST_KEYED} OR NOT EXISTS (
    SELECT FROM sync_failed_records later
     WHERE later.run_id = f.run_id AND later.identity = f.identity AND later.position > f.position))"""


def add(
    conn: Connection, run_id: int, records: Sequence[FailedRecord], *, with_rows: bool, at_publishing: bool
) -> None:
    if not records:
        return
    columns = (
        "run_id, position, identity, record, code, reason, error_response, suppressed_by, source_row, at_publishing,"
        " field, detail"
    )
    with conn.cursor().copy(f"COPY sync_failed_records ({columns}) FROM STDIN") as copy:
        for r in records:
            failure = (r.position, r.identity, r.record, json.dumps(r.code), r.reason, r.error, r.suppressed_by)
            copy.write_row((run_id, *failure, r.row if with_rows else None, at_publishing, r.field, r.detail))


def add_sample(conn: Connection, run_id: int, records: Sequence[FailedRecord]) -> None:
    """Store examples of refusals that are neither counted nor owed. Negative positions tell them from real ones."""
    sample = [replace(record, position=position) for position, record in enumerate(records, -len(records))]
    add(conn, run_id, sample, with_rows=False, at_publishing=False)


def remove_sample(conn: Connection, run_id: int) -> None:
    conn.execute("DELETE FROM sync_failed_records WHERE run_id = %s AND position < 0", [run_id])


def of_last_version(conn: Connection, run_id: int, identity: int) -> tuple[int | str, str, str] | None:
    """The code, reason and error text of a key's failure, or None if the last version that the run sent arrived."""
    return conn.execute(
        """
        SELECT code, reason, error_response FROM sync_failed_records
         WHERE run_id = %(run)s AND identity = %(identity)s AND position = (
                   SELECT max(position + nth - 1)
                     FROM sync_journal, unnest(array_positions(identities, %(identity)s::bigint)) AS nth
                    WHERE run_id = %(run)s AND fate = 'sent')
        """,
        {"run": run_id, "identity": identity},
    ).fetchone()


def exist(conn: Connection, run_ids: list[int]) -> bool:
    query = """SELECT FROM unnest(%s::bigint[]) AS run, LATERAL (
                   SELECT FROM sync_failed_records WHERE run_id = run ORDER BY position LIMIT 1) f LIMIT 1"""
    return bool(conn.execute(query, [run_ids]).rowcount)


def count_at_publishing(conn: Connection, run_id: int) -> int:
    [(count,)] = conn.execute("SELECT count(*) FROM sync_failed_records WHERE run_id = %s AND at_publishing", [run_id])
    return int(count)


def remove_at_publishing(conn: Connection, run_id: int) -> int:
    return conn.execute("DELETE FROM sync_failed_records WHERE run_id = %s AND at_publishing", [run_id]).rowcount


def remove_all(conn: Connection, run_id: int) -> None:
    conn.execute("DELETE FROM sync_failed_records WHERE run_id = %s", [run_id])
