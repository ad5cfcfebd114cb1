"""Removing what has aged. Each call changes a bounded number of rows, skips locked ones, and returns its count."""

from datetime import timedelta

from psycopg import Connection

MAX_ROWS = 5000
MAX_RUNS = 100


def _change_some(conn: Connection, table: str, condition: str, action: str, value: object) -> int:
    # An array, so that the rows are picked once: a rescanned subquery could exceed the limit.
    picked = f"ARRAY(SELECT ctid FROM {table} t WHERE {condition} LIMIT {MAX_ROWS} FOR UPDATE SKIP LOCKED)"
    return conn.execute(f"{action.format(table)} WHERE ctid = ANY({picked})", [value]).rowcount


def delete_decisions(conn: Connection, age: timedelta) -> int:
    """Delete aged decisions about error text. A live run keeps its own, however long it takes."""
    condition = """created_at < now() - %s AND NOT EXISTS (
        SELECT FROM sync_runs r WHERE r.job_run_id = t.job_run_id AND r.ended_at IS NULL)"""
    return _change_some(conn, "sync_settings", condition, "DELETE FROM {}", age)


def blank_error_text(conn: Connection, age: timedelta) -> int:
    condition = "error_response <> '' AND created_at < now() - %s"
    tables = ("sync_failed_records", "sync_step_outputs")
    return sum(_change_some(conn, table, condition, "UPDATE {} SET error_response = ''", age) for table in tables)


def delete_runs(conn: Connection, age: timedelta) -> int:
    """Delete aged runs, oldest first. One with many failed records takes several calls, and goes with the last."""
    with conn.transaction():
        # A table's run stays as long as its whole, which would send the table again if it were resumed without.
        aged = """SELECT id FROM sync_runs r WHERE ended_at < now() - %(age)s AND (whole_id IS NULL OR (
                         SELECT ended_at FROM sync_runs WHERE id = r.whole_id) < now() - %(age)s)
                   ORDER BY ended_at LIMIT %(most)s FOR UPDATE SKIP LOCKED"""
        ids = [run_id for (run_id,) in conn.execute(aged, {"age": age, "most": MAX_RUNS})]
        if not ids:
            return 0
        # All or none: resumed with no slices a run begins again, but with only some it would end early.
        deleted = conn.execute("DELETE FROM sync_slices WHERE run_id = ANY(%s)", [ids]).rowcount
        for table in ("sync_failed_records", "sync_journal"):
            removed = _change_some(conn, table, "run_id = ANY(%s)", "DELETE FROM {}", ids)
            deleted += removed
            if removed == MAX_ROWS:
                return deleted
        return deleted + conn.execute("DELETE FROM sync_runs WHERE id = ANY(%s)", [ids]).rowcount
