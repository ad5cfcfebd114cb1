"""The `sql` source: one streamed statement, on any database that SQLAlchemy reaches."""

import math
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, CursorResult, make_url
from sqlalchemy.exc import DBAPIError

from ....records.errors import bad_configuration
from ....records.sources import Chunk, Moment
from ....records.tables import Table, split_name
from ...context import Context
from ...shared.databases import CHUNK_BYTES, Interrupter, check_column_names, checked_query, gathered, table_parts
from ...shared.increments import Increment, bookmarks_for
from ..catalog import list_tables
from ..client import ROWS_A_FETCH, Statement, bad_option, cancel, url_errors
from ..settings import SqlSourceSettings
from .columns import Column, RowMaker
from .dialect import Dialect
from .duckdb import Duckdb
from .incremental import CursorField
from .mysql import Mysql
from .sqlite import Sqlite

_DIALECTS = {"duckdb": Duckdb, "sqlite": Sqlite, "mysql": Mysql, "mariadb": Mysql}
_START = b"start"
_ROWS_IN_THE_CACHE = 500  # So few that their values are still in the processor's cache when they become lines.

_Fetch = tuple[Sequence[Sequence[Any]], int]  # Some of the driver's rows, and their size.


class SqlSource:
    def __init__(self, settings: SqlSourceSettings, context: Context) -> None:
        with url_errors("source"):
            url = make_url(settings.url)
            self._dialect = _DIALECTS.get(url.get_backend_name(), Dialect)()
            self._engine = self._dialect.engine(url, context.sync.directory)
        self._table = table_parts(settings.table, split_name) if settings.table else None
        self._query = checked_query(settings, context)
        self._parameters: dict[str, Any] = dict(context.parameters)
        self._increment = increment = Increment.of(context)
        if increment and increment.param:
            bound = increment.bound
            self._parameters[increment.param] = None if bound is None else self._dialect.parameter(bound)
        self._upserts = context.sync.mode.upserts
        self._takes_columns = context.takes_columns
        self._interrupter = Interrupter()

    def list_tables(self) -> list[Table]:
        with self._connected() as conn:
            return list_tables(conn)

    def ceiling(self) -> Moment | None:
        assert self._increment
        with self._connected() as conn:
            return CursorField(conn, self._dialect, self._increment, self._relation(conn)).ceiling()

    def plan(self, lanes: int) -> list[bytes]:
        unsettled = self._increment.unsettled if self._increment else None
        with self._connected():
            return [_START + (unsettled or "").encode()]

    def read(self, checkpoint: bytes, chunk_rows: int) -> Generator[Chunk, None, None]:
        with self._connected() as conn:
            result, special = self._execute(conn)
            cursor = result.cursor
            try:
                if not result.returns_rows:
                    raise bad_configuration("The source's `query` returns no rows. Write a SELECT.")
                check_column_names(result.keys())
                known = self._dialect.columns(cursor) | special
                columns = {name: known.get(name, Column()) for name in list(result.keys())}
                types = {name: column.type for name, column in columns.items()}
                maker = RowMaker(columns, takes_columns=self._takes_columns)
                if self._takes_columns:
                    chunk_rows = min(chunk_rows, _ROWS_IN_THE_CACHE)
                few = math.gcd(chunk_rows, ROWS_A_FETCH)
                for fetched, size, done in gathered(self._fetches(result, few), chunk_rows // few, itemgetter(1)):
                    rows = maker.rows(chain.from_iterable(map(itemgetter(0), fetched)))
                    bookmarks = bookmarks_for(checkpoint.removeprefix(_START).decode()) if done else {}
                    yield Chunk(rows=rows, size=size, checkpoint=None, done=done, types=types, bookmarks=bookmarks)
            finally:
                self._dialect.abandon(cursor)

    def close(self) -> None:
        self._interrupter.interrupt()

    def _fetches(self, result: CursorResult[Any], few: int) -> Iterator[_Fetch]:
        """The rows so many at a time, but singly while that many would be more than a chunk."""
        most, size_of = few, self._dialect.size_of
        while records := self._dialect.fetch(result, most):
            size = size_of(records)
            most = 1 if size * few > CHUNK_BYTES * len(records) else few
            if most < len(records):
                yield from (([record], size_of([record])) for record in records)
            else:
                yield records, size

    def _execute(self, conn: Connection) -> tuple[CursorResult[Any], dict[str, Column]]:
        increment = self._increment
        if self._table:
            sql, special = self._dialect.table(conn, self._table_name(conn))
            statement = Statement.from_quoted(conn, sql)
        else:
            outputs, special = self._dialect.outputs(conn, self._relation(conn))
            # A subquery may lose its order, which decides which version of a key is the last.
            has_order = re.search(r"(?i)\border\s+by\b", " ".join(self._query.texts))
            if special and has_order:
                raise bad_configuration(
                    f"The source would round the `float` column `{min(special)}` of the `query` to six digits. "
                    f"Select it as `{min(special)} * 1e0`, or leave out `order by`."
                )
            if not increment or increment.since is None or increment.param or (self._upserts and has_order):
                increment = None
            if not (increment or special):
                return self._written_query().execute(conn), {}
            statement = self._relation(conn).within(f"SELECT {outputs} FROM ", " s")
        if increment:
            statement = CursorField(conn, self._dialect, increment, self._relation(conn)).narrowed(statement)
        return statement.execute(conn), special

    def _relation(self, conn: Connection) -> Statement:
        if self._table:
            return Statement.from_quoted(conn, self._table_name(conn))
        return self._written_query().within("(", "\n)")

    def _table_name(self, conn: Connection) -> str:
        return self._dialect.name_of(conn, self._table or [])

    def _written_query(self) -> Statement:
        return Statement(self._query.texts, [self._parameters[name] for name in self._query.names])

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        conn = None
        try:
            conn = self._engine.connect()
            with self._interrupter.armed(partial(cancel, self._engine, conn.connection.driver_connection)):
                self._dialect.begin(conn)
                yield conn
        except DBAPIError as error:
            raise self._dialect.fault(error, connected=conn is not None) from None
        except OverflowError:
            raise bad_configuration("A parameter is too large a number for the source.") from None
        except (TypeError, ValueError):
            if conn is not None:
                raise
            raise bad_option("source") from None
        finally:
            if conn is not None:
                conn.invalidate()  # A rollback would first wait for every unread row.
                conn.close()
