"""What the source does on a database that it knows nothing special about."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from operator import length_hint
from typing import Any

import msgspec
from sqlalchemy import URL, Connection, CursorResult, Engine
from sqlalchemy.exc import DBAPIError

from ....records.errors import SyncError
from ....records.sources import Moment
from ...shared.increments import whole_below
from ..client import Statement, driver_error, server_engine
from .columns import Column

_FIELD_BYTES = 20
_pack = msgspec.msgpack.Encoder(enc_hook=str).encode


class Dialect:
    """One instance serves one connection at a time."""

    has_one_writer = False  # So that rows are committed in the order of their numbers.
    has_nested_values = True
    null = "NULL"

    def engine(self, url: URL, directory: str) -> Engine:
        return server_engine(url)

    def begin(self, conn: Connection) -> None:
        """Start a transaction, which is never committed, and is read-only where the database allows."""
        if conn.dialect.name in ("postgresql", "oracle"):
            conn.exec_driver_sql("SET TRANSACTION READ ONLY")

    def name_of(self, conn: Connection, parts: list[str]) -> str:
        """A table's name in SQL, from its schema, if that is given, and its own name."""
        return ".".join(map(conn.dialect.identifier_preparer.quote, parts))

    def table(self, conn: Connection, table: str) -> tuple[str, dict[str, Column]]:
        """The statement that reads a table, and the columns that need other treatment than `columns` gives."""
        return f"SELECT * FROM {table}", {}

    def outputs(self, conn: Connection, query: Statement) -> tuple[str, dict[str, Column]]:
        """What to select from a query in brackets to get its values whole, and the columns that this treats."""
        return "*", {}

    def columns(self, cursor: Any) -> dict[str, Column]:
        """The columns whose type the driver's cursor is certain of."""
        return {}

    def fetch(self, result: CursorResult[Any], most: int) -> Sequence[Sequence[Any]]:
        return result.fetchmany(most)

    def size_of(self, records: Sequence[Sequence[Any]]) -> int:
        """About how many bytes these rows of the driver's take."""
        overhead = _FIELD_BYTES * len(records) * len(records[0])
        if not self.has_nested_values:
            with suppress(UnicodeEncodeError):
                return overhead + len(_pack(records))  # Quicker than asking each value.
        values = (str(it) if isinstance(it, list | tuple | dict) else it for it in chain.from_iterable(records))
        return sum(map(length_hint, values), overhead)

    def parameter(self, bound: Moment) -> Any:
        """A value that is at or below every value of the column from `bound` on, as the database compares them."""
        return bound if isinstance(bound, datetime) else whole_below(bound)

    def unordered(self, sql: str, column: Column, bound: Moment) -> list[str] | None:
        """Conditions for the values that a comparison with `bound` says nothing of. None where that may be any."""
        return None

    def clock(self, conn: Connection) -> datetime:
        return datetime.now(UTC)

    def oldest_transaction(self, conn: Connection, now: datetime) -> datetime | None:
        """When the oldest writer began: later than `now` if none is open, and None if they cannot be seen."""
        return None

    def abandon(self, cursor: Any) -> None:
        """Gets the cursor ready for its connection to be dropped, perhaps with rows unread."""

    def fault(self, error: DBAPIError, *, connected: bool) -> SyncError:
        return driver_error("source", error, connected=connected)
