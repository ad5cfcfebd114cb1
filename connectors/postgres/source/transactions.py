"""The transactions that are open in a database, as far as any user may see them."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from psycopg import Connection

from ...shared.increments import SETTLING

# A transaction reads the clock just before it shows itself.
_SHOWING = timedelta(seconds=1)
_PREPARED, _BELOW = "prepared ", "below "

# Every transaction locks its own virtual id, in plain view. Drawing from a sequence takes a lock as writing does.
# Autovacuum has no user.
_RUNNING = """
    SELECT virtualtransaction, extract(epoch FROM min(xact_start))::float8,
           bool_or(locktype = 'transactionid' OR mode = 'RowExclusiveLock')
      FROM pg_locks JOIN pg_stat_activity USING (pid)
     WHERE datname = current_database() AND pid <> pg_backend_pid() AND usesysid IS NOT NULL
     GROUP BY virtualtransaction HAVING bool_or(locktype = 'virtualxid')
"""
# A snapshot ends at the last transaction to finish. `age` counts on from there to the last that has written.
_REPLAYED = """
    SELECT extract(epoch FROM pg_last_xact_replay_timestamp())::float8,
           edge + greatest(age((edge % 4294967296)::text::xid), 0)
      FROM txid_snapshot_xmax(txid_current_snapshot()) AS edge
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class Seen:
    settled: datetime | None  # No open transaction began before this, except perhaps the undated.
    undated: list[str]
    writers: list[str]


def look(conn: Connection) -> Seen:
    [(now, is_standby)] = conn.execute("SELECT extract(epoch FROM clock_timestamp())::float8, pg_is_in_recovery()")
    if is_standby:
        return _look_from_standby(conn)
    running = conn.execute(_RUNNING).fetchall()
    prepared = _prepared(conn)
    oldest = min([now, *(began for _, began, _ in running if began is not None)])
    return Seen(
        settled=datetime.fromtimestamp(oldest, UTC) - _SHOWING,
        undated=[name for name, began, _ in running if began is None] + prepared,
        writers=[name for name, _, has_written in running if has_written] + prepared,
    )


def still_open(conn: Connection, names: list[str]) -> list[str]:
    if names[0].startswith(_BELOW):
        [(oldest,)] = conn.execute("SELECT txid_snapshot_xmin(txid_current_snapshot())")
        return names if oldest < int(names[0].removeprefix(_BELOW)) else []
    running = {name for (name,) in conn.execute("SELECT virtualtransaction FROM pg_locks WHERE pid IS NOT NULL")}
    prepared = _prepared(conn)
    # One that has stopped running may have been prepared, under another name.
    has_stopped = any(name not in running and not name.startswith(_PREPARED) for name in names)
    return [name for name in names if name in running] + [name for name in prepared if has_stopped or name in names]


def _look_from_standby(conn: Connection) -> Seen:
    """It knows of the primary's transactions only once they write, and its own clock is ahead of its rows."""
    [(replayed, next_id)] = conn.execute(_REPLAYED)
    writers = still_open(conn, [f"{_BELOW}{next_id}"])
    settled = None if replayed is None else datetime.fromtimestamp(replayed, UTC) - SETTLING
    return Seen(settled=settled, undated=writers, writers=writers)


def _prepared(conn: Connection) -> list[str]:
    found = conn.execute("SELECT transaction::text FROM pg_prepared_xacts WHERE database = current_database()")
    return [_PREPARED + number for (number,) in found]
