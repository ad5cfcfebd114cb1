"""The cursor field of `incremental`: selecting its new values, and finding a ceiling from the open transactions."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from sqlalchemy import Connection

from ....records.moments import FURTHEST_ZONE, SETTLING, as_present_time
from ....records.sources import Moment
from ...shared.increments import CACHED_COLUMNS, PATIENCE_SECONDS, Candidate, Increment
from ..client import Statement
from .columns import Column
from .dialect import Dialect


class CursorField:
    def __init__(self, conn: Connection, dialect: Dialect, increment: Increment, relation: Statement) -> None:
        self._conn, self._dialect, self._increment, self._relation = conn, dialect, increment, relation
        with relation.within("SELECT * FROM ", " s WHERE 1 = 0").execute(conn) as result:
            increment.check_is_among(list(result.keys()))
            self._column = dialect.columns(result.cursor).get(increment.field, Column())
        quoted = conn.dialect.identifier_preparer.quote_identifier(increment.field)
        [self._sql] = Statement.from_quoted(conn, quoted).texts

    def narrowed(self, statement: Statement) -> Statement:
        """The statement with a condition for the new rows. It must end where a WHERE may follow."""
        bound = self._increment.bound
        others = None if bound is None else self._dialect.unordered(self._sql, self._column, bound)
        if bound is None or others is None:
            return statement
        rest = " OR ".join([f"{self._sql} IS {self._dialect.null}", *others])
        return statement.with_value(f" WHERE {self._sql} >= ", self._dialect.parameter(bound), f" OR {rest}")

    def ceiling(self) -> Moment | None:
        increment, dialect, conn = self._increment, self._dialect, self._conn
        has_zone = increment.is_epoch or self._column.type == "timestamp with time zone"
        is_time = has_zone or self._column.is_time or isinstance(increment.since, datetime)
        greatest = None if is_time else increment.moment(self._greatest())
        if not is_time and greatest is None:
            return None
        now = dialect.clock(conn)
        oldest = dialect.oldest_transaction(conn, now)
        settled = min(now, oldest or now) - SETTLING
        if not isinstance(greatest, Decimal):
            return settled if has_zone else settled - FURTHEST_ZONE
        if clock := as_present_time(greatest, settled):
            return clock
        if dialect.has_one_writer:
            return greatest
        if conn.dialect.name == "postgresql" and conn.exec_driver_sql(CACHED_COLUMNS).first():
            return None  # A session may use the numbers that it has cached at any time.
        candidate = Candidate.of(greatest, [] if oldest and oldest > now else [now.isoformat()])
        return increment.settle(candidate, self._still_open, PATIENCE_SECONDS if oldest else 0)

    def _still_open(self, begun_by: list[str]) -> list[str]:
        """Of these times, those at which a transaction that may still be open had begun."""
        now = self._dialect.clock(self._conn)
        oldest = self._dialect.oldest_transaction(self._conn, now) or now - SETTLING
        return [moment for moment in begun_by if oldest <= datetime.fromisoformat(moment)]

    def _greatest(self) -> Any:
        statement = self.narrowed(self._relation.within(f"SELECT max({self._sql}) FROM ", " s"))
        with statement.execute(self._conn) as result:
            value = result.scalar()
        return None if value is None else self._column.convert(value)
