"""A run's tables beside the target: its rows, a ledger that fences their writers, and two more if it is `skipping`.

The ledger has a line for each slice, holding its token and its last batch's outcome, and lines for the layout, the
baseline and publishing. All are logged, since a crash would empty an unlogged one and keep the checkpoints.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from psycopg import Connection, Cursor, errors

from ....records.changes import COMMITTED_AT, ENDS
from ....records.copy_text import ABSENT, NULL
from ....records.errors import LeaseLost, destination_refused
from ....records.halving import halve
from ....records.identity import digest
from ....records.outcome import Fault
from ...context import Context
from ...shared.tables import is_spent, staging_prefix
from ..client import ConfiguredConnection, fault_of, listed, once_a_connection, quoted, run
from .layout import FIELDS, POSITION, SOURCE_ROW, Layout, converted

_LAYOUT, _BASELINE = -2, -3
_LOCK_CLASS = 0x524F5744
_UNITS = [b"%03d\t" % units for units in range(1000)]
_LOCK_TIMEOUT = "3s"
# For a commit that a crash of the server may undo, since that ends this turn too. The next batch's commit flushes it.
_NO_WAIT = "set_config('synchronous_commit', 'off', true)"
_SAVED = "encode(saved, 'hex')"  # Whatever the server's `bytea_output`.


def take_turn_at(conn: Connection, name: str) -> None:
    """Locks a name until the transaction ends."""
    run(conn, _turn_at(name))


def _turn_at(name: str) -> str:
    return f"SELECT pg_advisory_xact_lock({_LOCK_CLASS}, {digest(name) % 2**31})"


def ddl(name: str) -> str:
    """SQL that takes a turn at DDL on `name`. The transaction then waits only briefly for locks; the engine retries."""
    return f"{_turn_at(name)}; SET LOCAL lock_timeout = '{_LOCK_TIMEOUT}'"


@once_a_connection
def create_schema(conn: ConfiguredConnection, name: str) -> bool:
    """Makes a schema if it is missing, and returns True. IF NOT EXISTS alone would ask for the right to make one."""
    if not conn.execute("SELECT 1 FROM pg_namespace WHERE nspname = %s", [name]).fetchone():
        conn.transact(f"{ddl(name)}; CREATE SCHEMA IF NOT EXISTS {quoted(name)}")
    return True


def copy_lines(
    conn: Connection, table: str, names: list[str], lines: list[bytes], position: int, indexes: Sequence[int]
) -> dict[int, Fault]:
    """Copies the lines at `indexes`, and returns the faults of those refused. `position` is that of `lines[0]`."""

    def send(part: Sequence[int]) -> None:
        with conn.cursor().copy(f"COPY {table} ({listed([POSITION, *names])}) FROM STDIN".encode()) as copy:
            for text in _numbered(lines, position, part):
                copy.write(text.replace(ABSENT.encode(), NULL.encode()))

    return dict(halve(indexes, lambda part: fault_of(conn, lambda: send(part))))


def _numbered(lines: list[bytes], position: int, indexes: Sequence[int]) -> Iterator[bytes]:
    """The lines at these indexes, which rise, each after its position. Only its thousands need printing."""
    start = 0
    while start < len(indexes):
        thousands, units = divmod(position + indexes[start], len(_UNITS))
        zero = indexes[start] - units
        some = indexes[start : bisect_left(indexes, zero + len(_UNITS), start)]
        cells = [b"%d" % thousands, b"", b"", b"\n"] * len(some)
        if isinstance(some, range):
            cells[1::4], cells[2::4] = _UNITS[units : units + len(some)], lines[some.start : some.stop]
        else:
            cells[1::4], cells[2::4] = [_UNITS[index - zero] for index in some], [lines[index] for index in some]
        yield b"".join(cells)
        start += len(some)


class Staging:
    def __init__(self, conn: ConfiguredConnection, schema: str, context: Context) -> None:
        self._conn = conn
        self._schema = schema
        self._context = context
        self._name = f"{staging_prefix(context)}{context.generation}"
        self.rows_name = f"{self._name}_rows"
        self.rows = quoted(schema, self.rows_name)
        self.keys = quoted(schema, f"{self._name}_keys")  # Made only in a transaction that is rolled back.
        self.ledger = quoted(schema, f"{self._name}_ledger")
        self.ranges, self.unmatched = (quoted(schema, f"{self._name}_{it}") for it in ("ranges", "unmatched"))
        self._layout_query = f"SELECT {_SAVED} FROM {self.ledger} WHERE line = {_LAYOUT}"

    def owns(self, error: errors.UndefinedTable) -> bool:
        return self._name in (error.diag.message_primary or "")

    def create(self, layout: Layout) -> None:
        conn = self._conn
        try:
            create_schema(conn, self._schema)
            conn.transact(
                f"{ddl(self.rows)};"
                f"CREATE TABLE IF NOT EXISTS {self.rows} ({POSITION} bigint, {SOURCE_ROW} text, {FIELDS} text,"
                f" {COMMITTED_AT} bigint, {ENDS} boolean) WITH (autovacuum_enabled = false);"
                f"CREATE TABLE IF NOT EXISTS {self.ledger} (line integer PRIMARY KEY, token bigint, saved bytea);"
                f"ALTER TABLE {self.ledger} ALTER saved SET STORAGE EXTERNAL;"  # Compressing is not worth its cost.
                f"INSERT INTO {self.ledger} VALUES ({_LAYOUT}, 0, {_bytea(msgspec.json.encode(layout))})"
                " ON CONFLICT DO NOTHING"
            )
        except errors.InsufficientPrivilege:
            raise destination_refused(
                f"The destination's user may not create tables in the schema {quoted(self._schema)}, where rows are "
                "staged. Make sure that it exists, grant CREATE on it, then resume the run. Or set `staging_schema` to "
                "a schema where the user may, and run again."
            ) from None

    def drop(self, *, this_one_too: bool) -> None:
        """Drops the staging of earlier generations, in any schema. A locked table is left for the next run."""
        found = self._conn.execute(
            """SELECT relnamespace::regnamespace::text, relname FROM pg_class
                WHERE relname > %(start)s::name AND relname < (%(start)s || '~')::name AND relkind = 'r'""",
            {"start": staging_prefix(self._context)},
        )
        for schema, name in found.fetchall():
            if is_spent(name, self._context, this_one_too):
                with suppress(errors.LockNotAvailable, errors.InsufficientPrivilege):
                    self._conn.transact(f"{ddl(name)}; DROP TABLE IF EXISTS {schema}.{quoted(name)}")

    def take_over(self, line: int, token: int) -> bytes | None:
        holders = f"rowcall {digest(self._name):x} {line} "
        self._conn.settings["application_name"] = f"{holders}{token}"
        # A holder that froze inside COPY is not idle, so no timeout would ever free its locks.
        evict = f"""
            SELECT pg_terminate_backend(pid) FROM pg_stat_get_activity(NULL)
             WHERE pg_get_userbyid(usesysid) = current_user AND starts_with(application_name, '{holders}')
               AND substring(application_name FROM '[0-9]{{1,18}}$')::bigint < {token};"""
        found = self._conn.transact(
            f"{evict if token > 1 else ''} INSERT INTO {self.ledger} AS l VALUES ({line}, {token})"
            f" ON CONFLICT (line) DO UPDATE SET token = {token} WHERE l.token <= {token}"
            # What an evicted holder saved may not have reached the standbys yet.
            f" RETURNING {_SAVED}, CASE WHEN saved IS NULL THEN {_NO_WAIT} END"
        ).fetchone()
        if found is None:
            raise LeaseLost
        return None if found[0] is None else bytes.fromhex(found[0])

    @contextmanager
    def held(self, line: int, token: int, *, for_ddl_on: str = "") -> Iterator[Layout]:
        """A transaction in which the line is held. Yields the layout."""
        with self._conn.transaction(self._holding(line, token, for_ddl_on)) as found:
            yield _layout_if_held(found)

    def hold(self, line: int, token: int, *, for_ddl_on: str = "") -> None:
        """Locks a line until the transaction ends, so that nobody can take it over or change the layout."""
        _layout_if_held(run(self._conn, self._holding(line, token, for_ddl_on)).set_result(-1))

    def _holding(self, line: int, token: int, for_ddl_on: str) -> str:
        is_held = f"FROM {self.ledger} WHERE line = {line} AND token = {token}"
        return (
            f"{for_ddl_on and ddl(for_ddl_on)}; SELECT {is_held} FOR UPDATE; LOCK {self.rows} IN ROW EXCLUSIVE MODE;"
            f"{self._layout_query} AND EXISTS (SELECT {is_held})"
        )

    def save(self, line: int, saved: bytes) -> None:
        self._conn.execute(f"UPDATE {self.ledger.replace('%', '%%')} SET saved = %b WHERE line = %s", [saved, line])

    def count(self) -> int:
        [(rows,)] = self._conn.transact(f"SELECT count(*) FROM {self.rows}")
        return int(rows)

    def layout(self) -> Layout:
        return _layout_if_held(run(self._conn, self._layout_query))

    def baseline(self) -> bytes | None:
        found = run(self._conn, f"SELECT {_SAVED} FROM {self.ledger} WHERE line = {_BASELINE}").fetchone()
        return bytes.fromhex(found[0]) if found else None

    def keep_baseline(self, saved: bytes) -> None:
        run(self._conn, f"INSERT INTO {self.ledger} VALUES ({_BASELINE}, 0, {_bytea(saved)})")

    def change_layout(self, old: Layout, new: Layout) -> None:
        changes = []
        for field, column in new.staged.items():
            name, before = quoted(column.name), old.columns.get(field)
            if before is None:
                changes.append(f"ADD {name} {column.type}")
            elif before.type != column.type:
                changes.append(
                    f"ALTER {name} TYPE {column.type} USING {converted(name, before.spec.type, column.type)}"
                )
        # The lock also waits out writers that have read the old layout.
        alter = f"ALTER TABLE {self.rows} {', '.join(changes)}" if changes else ""
        save = f"UPDATE {self.ledger} SET saved = {_bytea(msgspec.json.encode(new))} WHERE line = {_LAYOUT}"
        run(self._conn, f"SELECT {_NO_WAIT}; LOCK TABLE {self.rows}; {alter}; {save}")


def _bytea(data: bytes) -> str:
    return f"decode('{data.hex()}', 'hex')"


def _layout_if_held(found: Cursor[Any]) -> Layout:
    if (row := found.fetchone()) is None:
        raise LeaseLost
    return msgspec.json.decode(bytes.fromhex(row[0]), type=Layout)
