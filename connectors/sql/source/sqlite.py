"""SQLite: a file that is only read, in which any column may hold any kind of value."""

import re
import sqlite3
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from itertools import islice
from typing import Any

from sqlalchemy import URL, Connection, CursorResult, Engine, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from ....records.errors import SyncError, TransientError, bad_configuration
from ....records.sources import Moment
from ...shared.increments import whole_below
from ..client import file_of, refused, sqlite_is_locked
from .columns import Column
from .dialect import Dialect

_LONG_AGO = date(1900, 1, 1)
_QUOTES_NO_DATA = re.compile(
    r"no such |near |ambiguous |incomplete input|wrong number |misuse |attempt to write|file is not|unable to open"
    r"|database disk image|integer overflow|malformed JSON|You can only execute one"
)


class Sqlite(Dialect):
    has_one_writer = True
    has_nested_values = False
    null = "(SELECT NULL)"  # `OR x IS NULL` keeps SQLite from the index of a column that cannot be null.

    def engine(self, url: URL, directory: str) -> Engine:
        if not (path := file_of(url, directory)).is_file():
            raise bad_configuration(
                f"The source's SQLite file {path} does not exist where the worker runs. Check its `url`: "
                "sqlite:///shop.db is beside the project file, and sqlite:////data/shop.db is an absolute path."
            )
        read_only = url.set(database=path.as_uri()).update_query_dict({"mode": "ro", "uri": "true"})
        return create_engine(read_only, poolclass=NullPool)

    def begin(self, conn: Connection) -> None:
        driver: Any = conn.connection.driver_connection
        driver.text_factory = _leniently
        conn.exec_driver_sql("PRAGMA query_only = on")
        conn.exec_driver_sql("BEGIN")

    def table(self, conn: Connection, table: str) -> tuple[str, dict[str, Column]]:
        """Also finds the columns that hold only blobs, which takes a look at every value. Other types need none."""
        names = list(conn.exec_driver_sql(f"SELECT * FROM {table} LIMIT 0").keys())
        quoted = map(conn.dialect.identifier_preparer.quote_identifier, names)
        blobs = {}
        for name, sql in zip(names, quoted, strict=True):
            first = f"(SELECT typeof({sql}) FROM {table} WHERE {sql} IS NOT NULL LIMIT 1)"
            others = f"SELECT 1 FROM {table} WHERE typeof({sql}) NOT IN ('blob', 'null')"
            if conn.exec_driver_sql(f"SELECT 1 WHERE {first} = 'blob' AND NOT EXISTS ({others})").first():
                blobs[name] = Column("bytea")
        return f"SELECT * FROM {table}", blobs

    def fetch(self, result: CursorResult[Any], most: int) -> Sequence[Sequence[Any]]:
        """Lets the driver decode text, which is far quicker. It stays on a row that it cannot, which is read again."""
        cursor: Any = result.cursor
        records: list[Any] = []
        try:
            cursor.connection.text_factory = str
            try:
                records.extend(islice(cursor, most))
            except sqlite3.OperationalError as error:
                if not str(error).startswith("Could not decode"):
                    raise
                cursor.connection.text_factory = _leniently
                records.extend(islice(cursor, most - len(records)))
        except sqlite3.Error as error:
            raise DBAPIError(None, None, error) from None
        return records

    def parameter(self, bound: Moment) -> Any:
        """A time becomes the date of the day before, since SQLite's times are text in any format and zone."""
        if isinstance(bound, datetime):
            return (max(bound.date(), _LONG_AGO) - timedelta(days=1)).isoformat()
        return whole if isinstance(whole := whole_below(bound), int) else float(whole)

    def unordered(self, sql: str, column: Column, bound: Moment) -> list[str]:
        """Numbers sort before all text. What is no time must reach the engine, as must a number that is text."""
        return [f"{sql} < '{_LONG_AGO}'" if isinstance(bound, datetime) else f"{sql} >= ''"]

    def fault(self, error: DBAPIError, *, connected: bool) -> SyncError:
        if sqlite_is_locked(error.orig):
            return TransientError("source_unavailable", "The source's SQLite file is locked by a writer.")
        if _QUOTES_NO_DATA.match(words := str(error.orig)):
            return refused("source", f"SQLite said: {words.rstrip('.')}")
        return super().fault(error, connected=True)


def _leniently(text: bytes) -> str:
    """Text that is not UTF-8 should fail its own row, not the read."""
    return text.decode("utf-8", "surrogateescape")
