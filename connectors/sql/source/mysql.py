"""MariaDB and MySQL."""

import time
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Connection, CursorResult
from sqlalchemy.exc import DBAPIError

from ....records.errors import SyncError
from ....records.sources import Moment
from ...shared.driver_values import plain, single_precision
from ..client import Statement, mysql_error, mysql_parts
from .columns import Column
from .dialect import Dialect

_YEAR_SECONDS = 31_536_000
_BINARY_CHARSET = 63
_UNSIGNED_FLAG = 32

# The protocol's type codes.
_FLOAT, _TIMESTAMP, _BIT = 4, 7, 16
_STRINGS = (15, *range(249, 256))
_SIGNED = {1: "smallint", 2: "smallint", 3: "integer", 8: "bigint", 9: "integer", 13: "smallint"}
_UNSIGNED = _SIGNED | {2: "integer", 3: "bigint", 8: "numeric"}
_OTHERS = {
    _FLOAT: "real",
    5: "double precision",
    10: "date",
    11: "interval",  # A TIME may be negative, or longer than a day.
    12: "timestamp without time zone",
    246: "numeric",
}

# The server's and the client's error numbers.
_QUOTES_NO_DATA = (1046, 1049, 1052, 1054, 1142, 1143, 1146, 1242, 1305, 1792, 1969)
_SYNTAX_ERROR = 1064
_NEEDS_PRIVILEGE = 1227

_NUMBERS = ("smallint", "integer", "bigint", "numeric", "double precision")
# InnoDB renews this list only after a pause in its use. One that holds this very statement is new.
_TRANSACTIONS = """
    SELECT /* {nonce} */ max(locate('{nonce}', trx_query)),
           min(CASE WHEN trx_mysql_thread_id <> connection_id() AND NOT trx_is_read_only
                    THEN convert_tz(trx_started, 'SYSTEM', '+00:00') END)
      FROM information_schema.innodb_trx
"""
_PAUSES_SECONDS = (0, 0.15, 0.3)


class Mysql(Dialect):
    has_nested_values = False

    def begin(self, conn: Connection) -> None:
        # The server would hang up on a reader that waits for a slow destination, and may cap every result.
        conn.exec_driver_sql(
            f"SET SESSION time_zone = '+00:00', net_write_timeout = {_YEAR_SECONDS}, sql_select_limit = {2**64 - 1}"
        )
        if getattr(conn.dialect, "is_mariadb", False):
            conn.exec_driver_sql("SET SESSION max_statement_time = 0")
        conn.exec_driver_sql("SET SESSION TRANSACTION READ ONLY")

    def table(self, conn: Connection, table: str) -> tuple[str, dict[str, Column]]:
        outputs, floats = self.outputs(conn, Statement.from_quoted(conn, table))
        return f"SELECT {outputs.replace('%', '%%')} FROM {table}", floats

    def outputs(self, conn: Connection, query: Statement) -> tuple[str, dict[str, Column]]:
        """The server prints a FLOAT with only six digits, so it is asked for as a DOUBLE."""
        try:
            with query.within("SELECT * FROM ", " s LIMIT 0").execute(conn) as result:
                codes = {name: code for name, code, *_ in result.cursor.description}
        except DBAPIError as error:
            if error.connection_invalidated:
                raise
            return "*", {}  # It cannot be a subquery, or it has a fault that reading it will report.
        quoted = {name: "`" + name.replace("`", "``") + "`" for name in codes}
        outputs = (f"{sql} * 1e0 AS {sql}" if codes[name] == _FLOAT else sql for name, sql in quoted.items())
        floats = {name: Column("real", single_precision) for name, code in codes.items() if code == _FLOAT}
        return ", ".join(outputs), floats

    def columns(self, cursor: Any) -> dict[str, Column]:
        # The standard description omits signs and character sets. PyMySQL keeps them here.
        fields = getattr(getattr(cursor, "_result", None), "fields", ())
        return {field.name: _column(field) for field in fields}

    def fetch(self, result: CursorResult[Any], most: int) -> Sequence[Sequence[Any]]:
        """The driver's own tuples. SQLAlchemy would only wrap them, at a cost."""
        records: Sequence[Sequence[Any]] = result.cursor_strategy.fetchmany(result, result.cursor, most)
        return records

    def parameter(self, bound: Moment) -> Any:
        return bound.replace(tzinfo=None) if isinstance(bound, datetime) else super().parameter(bound)

    def unordered(self, sql: str, column: Column, bound: Moment) -> list[str] | None:
        if isinstance(bound, datetime):
            return [f"{sql} = 0"] if column.is_time else None
        return [] if column.type in _NUMBERS else None

    def clock(self, conn: Connection) -> datetime:
        now: datetime = conn.exec_driver_sql("SELECT utc_timestamp(6)").scalar_one()
        return now.replace(tzinfo=UTC)

    def oldest_transaction(self, conn: Connection, now: datetime) -> datetime | None:
        conn.exec_driver_sql("START TRANSACTION WITH CONSISTENT SNAPSHOT")  # Which puts this session on the list.
        for pause in _PAUSES_SECONDS:
            time.sleep(pause)
            try:
                is_new, began = conn.exec_driver_sql(_TRANSACTIONS.format(nonce=uuid.uuid4().hex)).one()
            except DBAPIError as error:
                if mysql_parts(error)[0] == _NEEDS_PRIVILEGE:
                    return None
                raise
            if is_new:
                return began.replace(tzinfo=UTC) if began else now + timedelta(microseconds=1)
        return None

    def abandon(self, cursor: Any) -> None:
        # PyMySQL would otherwise read every remaining row before letting go.
        if hasattr(result := getattr(cursor, "_result", None), "unbuffered_active"):
            result.unbuffered_active = False  # type: ignore[union-attr]

    def fault(self, error: DBAPIError, *, connected: bool) -> SyncError:
        number, words = mysql_parts(error)
        if number is None:
            return super().fault(error, connected=connected)
        # A syntax error quotes the statement, into which the driver has put the parameters.
        said = words if number in _QUOTES_NO_DATA else "syntax error" if number == _SYNTAX_ERROR else "error"
        return mysql_error("source", number, error, f"database said: {said} ({number})")


def _column(field: Any) -> Column:
    code = field.type_code
    if code == _BIT:
        return Column("bigint" if field.length < 64 else "numeric", int.from_bytes)
    if code == _TIMESTAMP:
        return Column("timestamp with time zone", _in_utc)
    if code in _STRINGS:
        return Column("bytea" if field.charsetnr == _BINARY_CHARSET else "text")
    known = _OTHERS | (_UNSIGNED if field.flags & _UNSIGNED_FLAG else _SIGNED)
    return Column(known[code]) if code in known else Column()


def _in_utc(value: datetime | str) -> Any:
    """The driver leaves a zero date as text."""
    return plain(value.replace(tzinfo=UTC) if isinstance(value, datetime) else value)
