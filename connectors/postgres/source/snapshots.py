"""One snapshot for many tables: holding it open, and reading in it from other connections.

The holder locks no table. A lock would make the application's DDL wait for the whole run, and its queries for the DDL.
So each reader checks instead that nothing has been done to its table that a snapshot cannot see past.
"""

import threading
from collections.abc import Callable
from datetime import timedelta

import psycopg
from psycopg import Connection, errors, sql

from ....records.errors import PermanentError, TransientError
from ..client import configure, connect, translated_errors

_SILENCE_IN_LEASES = 6  # After which Postgres ends a frozen holder, whose snapshot would keep dead rows for ever.

# pg_class and pg_inherits are read as of the snapshot, and the functions answer for the present.
_IS_SPOILT = """
    WITH RECURSIVE used AS (
        SELECT relation FROM pg_locks
         WHERE pid = pg_backend_pid() AND relation >= 16384 AND pg_index_has_property(relation, 'clusterable') IS NULL
    ), family (member) AS (
        SELECT $1::text::regclass::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = member
    )
    SELECT EXISTS (SELECT FROM used LEFT JOIN pg_class c ON c.oid = relation
                    WHERE c.oid IS NULL OR relfilenode <> coalesce(pg_relation_filenode(relation), 0))
           OR EXISTS (TABLE family EXCEPT TABLE used)
           OR (SELECT ARRAY[relnamespace::regnamespace::text, quote_ident(relname)] FROM pg_class
                WHERE oid = $1::text::regclass)
              <> (SELECT ARRAY[schema, name]
                    FROM pg_identify_object('pg_class'::regclass, $1::text::regclass, 0))
"""


class HeldSnapshot:
    """An open transaction whose snapshot others may import by `name`."""

    def __init__(self, url: str, lease: timedelta, *, like: str | None = None) -> None:
        """`like` is a snapshot that another session has exported, to hold that one in place of a new one."""
        self._conn = conn = connect(url, "source")
        self._lock = threading.Lock()
        silence = f"{lease.total_seconds() * _SILENCE_IN_LEASES * 1000:.0f}ms"
        try:
            with translated_errors("source"):
                conn.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
                if like:
                    conn.execute(f"SET TRANSACTION SNAPSHOT {sql.quote(like)}".encode())
                configure(conn, {"idle_in_transaction_session_timeout": silence, "transaction_timeout": "0"})
                query = "SELECT pg_export_snapshot(), it, md5(it) FROM cast(txid_current_snapshot() AS text) it"
                [(exported, self.contents, digest)] = conn.execute(query)
        except BaseException:
            conn.close()
            raise
        self.name = f"{exported} {digest}"  # After a restart, Postgres may give another snapshot the same id.

    def is_alive(self) -> bool:
        with self._lock:
            try:
                self._conn.execute("SELECT")
            except psycopg.Error:
                return False
        return True

    def close(self) -> None:
        with self._lock:
            self._conn.close()


def sees(contents: str) -> Callable[[int], bool]:
    """A test for whether a snapshot, as Postgres prints one, has a committed transaction with this id of 32 bits."""
    _, after_last, running = contents.split(":")
    end, unfinished = int(after_last), {int(it) % 2**32 for it in running.split(",") if it}
    return lambda transaction: 0 < (end - transaction) % 2**32 < 2**31 and transaction not in unfinished


def enter(conn: Connection, begin: str, name: str) -> None:
    """Begins a transaction with these statements, of which none is a query, and has it see what the holder's does."""
    exported, contents = name.split()
    statements = f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT {sql.quote(exported)}"
    try:
        cursor = conn.execute(f"{begin}; {statements}; SELECT md5(txid_current_snapshot()::text)".encode())
        is_there = cursor.set_result(-1).fetchone() == (contents,)
    except (errors.InvalidParameterValue, errors.UndefinedObject, errors.ObjectNotInPrerequisiteState):
        is_there = False
    if not is_there:
        raise TransientError(
            "source_unavailable",
            "The source's Postgres does not have the run's snapshot. Its `url` must always lead to the same server.",
        )


def check_is_unspoilt(conn: Connection, table: str) -> None:
    """Raises if the table, which a statement has locked, was truncated, rewritten or swapped after the snapshot.

    It would seem empty, or lack rows.
    """
    [(is_spoilt,)] = conn.execute(_IS_SPOILT, [table])
    if is_spoilt:
        raise PermanentError(
            "source_shifted",
            "The table was truncated, rewritten or swapped for another each time that the run took its snapshot. "
            "Resume the run once that has stopped, or give the table a sync of its own.",
        )
