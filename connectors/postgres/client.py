"""Talking to a user's Postgres: connecting, quoting, and sorting its errors by what should happen next."""

import itertools
import os
import select
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial, wraps
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import psycopg
from psycopg import Connection, RawCursor, capabilities, sql
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from ...records.errors import REFUSED, UNAVAILABLE, PermanentError, Side, TransientError, bad_configuration
from ...records.misfits import Unfit, in_column
from ...records.outcome import Fault, Reason
from ...records.postgres import CONNECTION_DEFAULTS, connection_fault
from ..shared import connections
from ..shared.databases import Interrupter

# Lost connections, deadlocks, lack of resources, shutdowns, and lock and idle timeouts.
_TRANSIENT = ("08", "40", "53", "57", "58", "55P03", "25P03")
_READ_ONLY = "25006"  # A destination is a standby after a failover; a source's query tried to write.
_CANCEL_SECONDS = 3
_SAVEPOINTS = itertools.count()
_SINCE = {
    "jit": 11_00_00,
    "tcp_user_timeout": 12_00_00,
    "transaction_timeout": 17_00_00,
}  # Versions of Postgres.
EXACT_OUTPUT = {
    "DateStyle": "ISO",  # The order of day and month stays, so the dates written in a query keep their meaning.
    "IntervalStyle": "iso_8601",
    "bytea_output": "hex",
    "extra_float_digits": "3",
}
READ_SETTINGS = EXACT_OUTPUT | {
    "standard_conforming_strings": "on",
    # A statement lasts as long as the destination takes.
    "statement_timeout": "0",
    "transaction_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "tcp_user_timeout": "0",
}
# Errors that are a row's fault: by SQLSTATE, then by its class.
_REASONS: dict[str, Reason] = {
    "21000": "duplicate_key",  # Keys that only the table finds equal. Halving puts them in separate statements.
    "22001": "too_large",
    "22003": "out_of_range",
    "22008": "out_of_range",
    "22021": "invalid_text",
    "22P05": "invalid_text",
    "22": "invalid_value",
    "23502": "null_value",
    "23503": "missing_reference",
    "23505": "duplicate_key",
    "23514": "check_violation",
    "23": "constraint_violation",
    "54000": "too_large",
    "54001": "too_large",
    "P0": "refused_by_trigger",
}

Answer = TypeVar("Answer")


def quoted(*parts: str) -> str:
    return sql.Identifier(*parts).as_string()


def listed(names: Iterable[str], alias: str = "") -> str:
    return ", ".join(f"{alias}.{quoted(name)}" if alias else quoted(name) for name in names)


def run(conn: Connection, statement: str) -> psycopg.Cursor[Any]:
    """Runs a statement that has no parameters, so a % in a name is just a character."""
    return conn.execute(statement.encode())


class Statement(NamedTuple):
    """SQL that changes rows, and what to do with their number afterwards."""

    sql: str
    then: Callable[[int], None]


def run_together(conn: Connection, statements: Sequence[Statement]) -> None:
    """Runs these in their order as one statement, so that foreign keys are checked only after all."""
    if len(statements) < 2:  # A table with rules cannot be written in a WITH.
        counts = [run(conn, statement.sql).rowcount for statement in statements]
    else:
        parts = ", ".join(f"_rowcall_{nth} AS ({it.sql} RETURNING 1)" for nth, it in enumerate(statements))
        in_order = ", ".join(f"(SELECT count(*) FROM _rowcall_{nth})" for nth in range(len(statements)))
        [(counts,)] = run(conn, f"WITH {parts} SELECT ARRAY[{in_order}]")
    for statement, rows in zip(statements, counts, strict=True):
        statement.then(rows)


def has_rows(conn: Connection, rows: str) -> bool:
    """Whether anything is found in `rows`, which is the SQL that follows a FROM.

    It is planned for finding nothing. Under a plain LIMIT, a join would bet on luck and compare every pair of rows.
    """
    return run(conn, f"WITH found AS MATERIALIZED (SELECT 1 FROM {rows}) TABLE found LIMIT 1").fetchone() is not None


def count(conn: Connection, rows: str, what: str = "*") -> int:
    [(found,)] = run(conn, f"SELECT count({what}) FROM {rows}")
    return int(found)


def fetch_size(rows: int) -> int:
    """How many rows to stream at a time. Before version 17, libpq gives only one."""
    return rows if capabilities.has_stream_chunked() else 1


class ConfiguredConnection(Connection):
    """A connection that begins each transaction with its `settings`, and leaves the session as it found it.

    Behind a pooler in transaction mode, other applications share the session, and the next transaction may get another.
    """

    settings: dict[str, str]
    url: str

    def give_back(self) -> None:
        """Ends the use of it. One that is idle may be kept for the next slice."""
        if not self.closed and self.info.transaction_status == TransactionStatus.IDLE:
            connections.give_back(self.url, self)
        else:
            self.close()

    @contextmanager
    def transaction(self, first: str = "", *, force_rollback: bool = False) -> Iterator[psycopg.Cursor[Any]]:  # type: ignore[override]
        """A transaction, or within one a savepoint. The statements in `first` go in the message that begins it.

        Yields the result of the last of them.
        """
        begin, end, undo = self._brackets()
        try:
            yield run(self, f"{begin}; {first}").set_result(-1)
        except BaseException:
            self._undo(undo)
            raise
        run(self, undo if force_rollback else end)

    def transact(self, statements: str) -> psycopg.Cursor[Any]:
        """Runs these as a transaction of their own, in one message. Returns the result of the last."""
        begin, end, undo = self._brackets()
        try:
            return run(self, f"{begin}; {statements}; {end}").set_result(-2)
        except BaseException:
            self._undo(undo)
            raise

    def _brackets(self) -> tuple[str, str, str]:
        """What begins, ends and undoes a transaction or a savepoint."""
        if self.info.transaction_status == TransactionStatus.IDLE:
            return f"BEGIN ISOLATION LEVEL READ COMMITTED; {_setting(self, self.settings)}", "COMMIT", "ROLLBACK"
        name = f"rowcall_{next(_SAVEPOINTS)}"
        return f"SAVEPOINT {name}", f"RELEASE {name}", f"ROLLBACK TO {name}; RELEASE {name}"

    def _undo(self, statements: str) -> None:
        if self.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            with suppress(psycopg.Error):  # The error that led here says more.
                run(self, statements)


def connect(url: str, side: Side, **settings: str) -> ConfiguredConnection:
    conn = _kept_connection(url) or new_connection(url, side)
    conn.url, conn.settings, conn.cursor_factory = url, settings, psycopg.Cursor
    return conn


def _kept_connection(url: str) -> ConfiguredConnection | None:
    """One that is still open. A server says nothing on an idle connection unless it is ending it."""
    while isinstance(conn := connections.take(url), ConfiguredConnection):
        line = select.poll()
        line.register(conn.fileno(), select.POLLIN)
        if not line.poll(0):
            return conn
        conn.close()
    return None


def new_connection(url: str, side: Side, **more: str) -> ConfiguredConnection:
    try:
        options: dict[str, Any] = CONNECTION_DEFAULTS | {"application_name": "rowcall"} | conninfo_to_dict(url)
        options |= {"client_encoding": "utf8", **more}
        with translated_errors(side):
            conn = ConfiguredConnection.connect(autocommit=True, prepare_threshold=None, **options)
    except psycopg.ProgrammingError:
        raise bad_configuration(f"The {side}'s `url` is not a valid postgresql:// URL.") from None
    return conn


@contextmanager
def read_only(
    url: str, interrupter: Interrupter, first: Callable[[Connection, str], object] = run, **settings: str
) -> Iterator[Connection]:
    """Opens a read-only transaction whose output does not depend on the server's settings.

    `first` sends the statements that begin it, and may add its own. Later ones write their parameters as $1, so a % is
    just a character.
    """
    conn = connect(url, "source")
    try:
        with translated_errors("source"), interrupter.armed(partial(cancel, conn)):
            conn.cursor_factory = RawCursor
            try:
                first(
                    conn, f"BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; {_setting(conn, READ_SETTINGS | settings)}"
                )
                yield conn
            finally:
                if conn.info.transaction_status == TransactionStatus.INTRANS:  # A pooler would close the session.
                    with suppress(psycopg.Error):
                        conn.rollback()
    finally:
        (conn.close if interrupter.has_interrupted else conn.give_back)()


def configure(conn: Connection, settings: dict[str, str], *, scope: str = "LOCAL") -> None:
    """Changes settings, by default for this transaction. One that the server's version lacks is left out."""
    run(conn, _setting(conn, settings, scope))


def _setting(conn: Connection, settings: dict[str, str], scope: str = "LOCAL") -> str:
    version = conn.info.server_version
    known = ((name, value) for name, value in settings.items() if version >= _SINCE.get(name, 0))
    return ";".join(f"SET {scope} {name} = {_literal(value)}" for name, value in known)


@lru_cache(maxsize=64)
def _literal(text: str) -> str:
    return sql.quote(text)


def once_a_connection(ask: Callable[..., Answer]) -> Callable[..., Answer]:
    """Keeps what a function of a connection and some arguments has found, where that is not None."""
    answers: WeakKeyDictionary[Connection, dict[tuple[Any, ...], Answer]] = WeakKeyDictionary()

    @wraps(ask)
    def remembered(conn: Connection, *arguments: Any) -> Answer:
        known = answers.setdefault(conn, {})
        if known.get(arguments) is None:
            known[arguments] = ask(conn, *arguments)
        return known[arguments]

    return remembered


@contextmanager
def in_utc(conn: Connection) -> Iterator[None]:
    """Takes times with no zone as UTC, for part of a transaction that may run in another zone."""
    [(zone,)] = conn.execute("SHOW TimeZone")
    configure(conn, {"TimeZone": "UTC"})
    yield
    configure(conn, {"TimeZone": zone})


def cancel(conn: Connection) -> None:
    """Cancels the statement and shuts the socket. A cancel alone misses a hung server, or a late statement."""
    with socket.socket(fileno=os.dup(conn.fileno())) as line:
        try:
            conn.cancel_safe(timeout=_CANCEL_SECONDS)
        finally:
            line.shutdown(socket.SHUT_RDWR)


@contextmanager
def translated_errors(side: Side) -> Iterator[None]:
    unavailable, refused = UNAVAILABLE[side], REFUSED[side]
    try:
        yield
    except psycopg.Error as error:
        if error.sqlstate is None:
            if not isinstance(error, psycopg.OperationalError | psycopg.InterfaceError):
                raise
            cause, lasting = connection_fault(error)
            message = f"The {side}'s Postgres cannot be reached: {cause}. Check its `url`."
            raise (
                PermanentError("auth_failed", message) if lasting else TransientError(unavailable, message)
            ) from None
        # These classes of error quote values, and a trigger may say anything.
        quotes_data = error.sqlstate.startswith("22") or error.diag.source_function == "exec_stmt_raise"
        words = type(error).__name__ if quotes_data else error.diag.message_primary
        message = f"The {side}'s Postgres said: {words} ({error.sqlstate})."
        if error.sqlstate.startswith(_TRANSIENT) or (error.sqlstate == _READ_ONLY and side == "destination"):
            raise TransientError(unavailable, message) from None
        advice = "Check its `table` or `query`, and run again" if side == "source" else "Mend that, then resume the run"
        raise PermanentError(refused, f"{message} {advice}.") from None


def fault_of(conn: Connection, statement: Callable[[], object]) -> Fault | None:
    """Runs a statement under a savepoint. A fault of its rows is undone and returned; other errors are raised."""
    try:
        with conn.transaction():
            statement()
    except Unfit as refused:
        return refused.fault
    except psycopg.Error as error:
        code, diag = error.sqlstate or "", error.diag
        raised = diag.source_function == "exec_stmt_raise" and not code.startswith("40")
        reason = "refused_by_trigger" if raised else _REASONS.get(code) or _REASONS.get(code[:2])
        if code == "42601" and (diag.context or "").startswith("COPY"):
            reason = "invalid_value"  # Types such as tsvector call a bad value a syntax error.
        if code == "42501" and diag.source_function == "ExecWithCheckOptions":
            reason = "refused_by_policy"  # Any other lack of privilege is no row's fault.
        if reason is None:
            raise
        fault = Fault(code, reason, " ".join(filter(None, [diag.message_primary, diag.message_detail])))
        # An error with a context came from inside a trigger, and may be about any table.
        if diag.context:
            return fault
        constraint = diag.schema_name, diag.table_name, diag.constraint_name
        return in_column(fault, diag.column_name or (all(constraint) and _column_of(conn, *constraint)) or None)
    return None


@once_a_connection
def _column_of(conn: Connection, schema: str, table: str, constraint: str) -> str:
    """The column of a constraint or unique index. Empty unless it has just one."""
    found = RawCursor(conn).execute(
        """
        SELECT attname FROM pg_attribute WHERE attrelid = to_regclass($1) AND ARRAY[attnum] IN (
            SELECT conkey FROM pg_constraint WHERE conrelid = attrelid AND conname = $2
             UNION ALL
            SELECT ARRAY[indkey[0]] FROM pg_index JOIN pg_class c ON c.oid = indexrelid
             WHERE indrelid = attrelid AND relname = $2 AND indnkeyatts = 1
        )
        """,
        [quoted(schema, table), constraint],
    )
    return next((name for (name,) in found), "")
