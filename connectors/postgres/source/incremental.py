"""The cursor field of `incremental`: selecting its new values, and finding a ceiling from the open transactions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

from psycopg import Connection
from psycopg.errors import FeatureNotSupported

from ....records.moments import FURTHEST_ZONE, SETTLING, as_present_time
from ....records.sources import Moment
from ...shared.increments import CACHED_COLUMNS, Candidate, Increment, whole_below
from .columns import Column

_INSTANT = "timestamp with time zone"
_TIMES = (_INSTANT, "timestamp without time zone", "date")
_INTEGERS = ("smallint", "integer", "bigint")
_FRACTIONS = ("numeric", "real", "double precision")

_PREPARED, _BELOW, _SESSION = "prepared ", "below ", "session "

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
_NEXT_ID = """
    SELECT edge + greatest(age((edge % 4294967296)::text::xid), 0)
      FROM txid_snapshot_xmax(txid_current_snapshot()) AS edge
"""
# A view or a query may make the cursor field from any column that it reads.
_HAS_A_CACHE = f"""
    SELECT FROM ({CACHED_COLUMNS}) cached
     WHERE attname = $2 OR NOT EXISTS (SELECT FROM pg_class WHERE oid = $1::text::regclass AND relkind IN ('r', 'p'))
"""
_SESSIONS = """
    SELECT pid FROM pg_stat_activity
     WHERE datname = current_database() AND pid <> pg_backend_pid() AND usesysid IS NOT NULL
"""


class CursorField:
    def __init__(self, increment: Increment, columns: list[Column]) -> None:
        by_name = {column.name: column for column in columns}
        increment.check_is_among(by_name)
        self._increment = increment
        self._sql = by_name[increment.field].sql
        self._type = re.sub(r"\(.*\)", "", by_name[increment.field].type)  # A precision would round the bound.

    def condition(self, values: Sequence[object], placeholder: str = "${}") -> tuple[str, list[object]]:
        """SQL for the new rows, and `values` with its bound added. The engine filters a text column itself."""
        bound, column, placeholder = self._increment.bound, self._sql, placeholder.format(len(values) + 1)
        if self._increment.param:
            return "true", [*values]
        if isinstance(bound, datetime) and self._type in _TIMES:
            no_moment = f"{column} IS NULL OR {column} = '-infinity'"
            return f"({column} >= {placeholder}::{self._type} OR {no_moment})", [*values, bound.isoformat()]
        if isinstance(bound, Decimal) and self._type in _INTEGERS + _FRACTIONS:
            whole = whole_below(bound)
            cast = self._type if self._type in _FRACTIONS else "bigint" if isinstance(whole, int) else "numeric"
            value = whole if cast == "bigint" else bound
            return f"({column} >= {placeholder}::{cast} OR {column} IS NULL)", [*values, str(value)]
        return "true", [*values]

    def ceiling(self, conn: Connection, relation: str, values: Sequence[object], table: str | None) -> Moment | None:
        is_time = self._type in _TIMES or self._increment.is_epoch
        greatest = None if is_time else self._greatest(conn, relation, values)
        if not is_time and greatest is None:
            return None
        # A session may use the numbers that it has cached at any time until it ends.
        has_a_cache = not is_time and conn.execute(_HAS_A_CACHE, [table, self._increment.field]).rowcount
        if has_a_cache and conn.execute("SELECT WHERE pg_is_in_recovery()").rowcount:
            return None  # A standby cannot see the primary's sessions.
        sessions = _sessions(conn) if has_a_cache else []
        # Only now, since whoever drew a lower number did so before the greatest was committed.
        seen = _open_transactions(conn)
        if isinstance(greatest, Decimal):
            clock = seen.settled and as_present_time(greatest, seen.settled)
            candidate = Candidate.of(clock, seen.undated) if clock else Candidate.of(greatest, seen.writers + sessions)
        elif seen.settled is None:
            return None
        else:
            has_zone = self._type == _INSTANT or self._increment.is_epoch
            candidate = Candidate.of(seen.settled if has_zone else seen.settled - FURTHEST_ZONE, seen.undated)
        return self._increment.settle(candidate, partial(_still_open, conn))

    def _greatest(self, conn: Connection, relation: str, values: Sequence[object]) -> Moment | None:
        column = self._sql if self._type in _INTEGERS + _FRACTIONS else f"{self._sql}::text"
        condition, values = self.condition(values)
        [(greatest,)] = conn.execute(f"SELECT max({column})::text FROM {relation} s WHERE {condition}".encode(), values)
        return self._increment.moment(Decimal(greatest) if greatest and self._type in _FRACTIONS else greatest)


def as_parameter(bound: Moment | None) -> object:
    """The bound as a query's parameter. A time is text, so it takes the type of what it is compared with."""
    if isinstance(bound, datetime):
        return bound.isoformat()
    return None if bound is None else whole_below(bound)


@dataclass(frozen=True, slots=True, kw_only=True)
class _OpenTransactions:
    settled: datetime | None  # No row with an earlier time is still to come, except from the undated.
    undated: list[str]
    writers: list[str]


def _open_transactions(conn: Connection) -> _OpenTransactions:
    [(now, is_standby)] = conn.execute("SELECT extract(epoch FROM clock_timestamp())::float8, pg_is_in_recovery()")
    if is_standby:
        return _open_on_primary(conn, now)
    running = conn.execute(_RUNNING).fetchall()
    prepared = _prepared(conn)
    oldest = min([now, *(began for _, began, _ in running if began is not None)])
    return _OpenTransactions(
        # An application may stamp a row by its own clock, and some time before its transaction begins.
        settled=datetime.fromtimestamp(oldest, UTC) - SETTLING,
        undated=[name for name, began, _ in running if began is None] + prepared,
        writers=[name for name, _, has_written in running if has_written] + prepared,
    )


def _still_open(conn: Connection, names: list[str]) -> list[str]:
    if names[0].startswith(_BELOW):
        [(oldest,)] = conn.execute("SELECT txid_snapshot_xmin(txid_current_snapshot())")
        return names if oldest < int(names[0].removeprefix(_BELOW)) else []
    running = {name for (name,) in conn.execute("SELECT virtualtransaction FROM pg_locks WHERE pid IS NOT NULL")}
    running.update(_sessions(conn))
    prepared = _prepared(conn)
    # One that has stopped running may have been prepared, under another name.
    has_stopped = any(name not in running and not name.startswith(_PREPARED) for name in names)
    return [name for name in names if name in running] + [name for name in prepared if has_stopped or name in names]


def _open_on_primary(conn: Connection, now: float) -> _OpenTransactions:
    """A standby knows of the primary's transactions only once they write, and its clock is ahead of its rows."""
    try:
        with conn.transaction():
            [(replayed,)] = conn.execute("SELECT extract(epoch FROM pg_last_xact_replay_timestamp())::float8")
    except FeatureNotSupported:
        replayed = now  # An Aurora reader shares its writer's storage, and lags by far less than `SETTLING`.
    [(next_id,)] = conn.execute(_NEXT_ID)
    writers = _still_open(conn, [f"{_BELOW}{next_id}"])
    settled = None if replayed is None else datetime.fromtimestamp(replayed, UTC) - SETTLING
    return _OpenTransactions(settled=settled, undated=writers, writers=writers)


def _sessions(conn: Connection) -> list[str]:
    conn.execute("SELECT pg_stat_clear_snapshot()")  # Or a transaction would see the same list each time.
    return [f"{_SESSION}{pid}" for (pid,) in conn.execute(_SESSIONS)]


def _prepared(conn: Connection) -> list[str]:
    found = conn.execute("SELECT transaction::text FROM pg_prepared_xacts WHERE database = current_database()")
    return [_PREPARED + number for (number,) in found]
