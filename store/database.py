"""Connections to the store. Failures to reach it surface as Unavailable."""

import math
import os
import select
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import psycopg
from psycopg import Connection, Cursor
from psycopg.conninfo import conninfo_to_dict

from ..config import environment
from ..records.errors import Unavailable, UsageError
from ..records.postgres import CONNECTION_DEFAULTS, connection_fault
from .planner import without

if TYPE_CHECKING:
    from psycopg_pool import ConnectionPool

POOL_SIZE = 3
PLAN_SECONDS = 0.2  # Too short for a table to grow by much.
_TRUSTED_SECONDS = 0.1
_ROWS_A_PAGE = 5000
_OUTAGES = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.InternalError_,  # As some failed writes are reported.
    psycopg.errors.ReadOnlySqlTransaction,  # After a failover.
)
_WITH_OWN_SESSIONS: set[str] = set()  # The URLs that have passed `_check_pooling`.


class _StoreConnection(Connection):
    """A connection that soon forgets its plans.

    Postgres keeps a prepared statement's plan until its table is next analysed. One that was made while the table was
    empty reads all of it for each key, and a run can fill it in seconds. Planning every statement would cost too much.
    """

    _planned_since = -math.inf

    def execute(self, query: Any, params: Any = None, **options: Any) -> Cursor:
        if (now := time.monotonic()) - self._planned_since >= PLAN_SECONDS:
            self._planned_since = now
            super().execute("DISCARD PLANS", prepare=False)
        return super().execute(query, params, **options)


def url() -> str:
    """The store that this worker serves."""
    return environment.required(environment.DATABASE_URL)


def close_pool() -> None:
    if _pool.cache_info().currsize:
        _pool(os.getpid()).close()
        _pool.cache_clear()


@contextmanager
def connect(url: str) -> Iterator[Connection]:
    """A connection of its own, outside the pool, on which each statement commits by itself."""
    with _outages_as_unavailable(), _StoreConnection.connect(**_options(url)) as conn:
        _check_pooling(url, conn)
        _configure(conn)
        yield conn


@contextmanager
def transaction() -> Iterator[Connection]:
    """One transaction on this worker process's pool."""
    with connection() as conn, conn.transaction():
        yield conn


@contextmanager
def connection() -> Iterator[Connection]:
    """A pooled connection on which each statement commits by itself."""
    with _outages_as_unavailable(), _pool(os.getpid()).connection() as conn:
        yield conn


def in_pages(conn: Connection, query: str, values: Mapping[str, Any]) -> Iterator[list[Any]]:
    """Yield the rows of a query over large sets, a page at a time. No transaction stays open between pages."""
    with conn.cursor("pages", withhold=True) as rows:
        with without(conn, "nestloop"):
            rows.execute(query, values)
        while page := rows.fetchmany(_ROWS_A_PAGE):
            yield page


@cache
def _pool(process_id: int) -> "ConnectionPool":
    """This process's pool. One that crossed a fork would hand one process another's replies."""
    return new_pool(url(), POOL_SIZE)


def new_pool(url: str, size: int, *, patience_seconds: float = 10) -> "ConnectionPool":
    from psycopg_pool import ConnectionPool

    used_at: WeakKeyDictionary[Connection, float] = WeakKeyDictionary()

    def check(conn: Connection) -> None:
        # A server that ends a session says so first. So one that answered a moment ago is not asked again.
        if time.monotonic() - used_at.get(conn, -math.inf) < _TRUSTED_SECONDS and not _has_spoken(conn):
            return
        try:
            ConnectionPool.check_connection(conn)
            used_at[conn] = time.monotonic()
        except psycopg.Error:
            # After a restart of the store all are broken, and the pool would pause longer after finding each one.
            pool.check()
            raise

    pool: ConnectionPool = ConnectionPool(
        connection_class=_StoreConnection,
        kwargs=_options(url),
        min_size=1,
        max_size=size,
        max_idle=60,
        timeout=patience_seconds,
        reconnect_timeout=5,  # Its backoff would otherwise outlast a short outage by minutes.
        num_workers=1,
        configure=_configure,
        check=check,
        open=True,
    )
    return pool


def _has_spoken(conn: Connection) -> bool:
    socket = select.poll()
    socket.register(conn.fileno(), select.POLLIN)
    return bool(socket.poll(0))


def _options(url: str) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(url)
    except psycopg.ProgrammingError:
        raise UsageError(f"{environment.DATABASE_URL} is not a valid postgresql:// URL.") from None
    fixed = {"autocommit": True, "client_encoding": "utf8"}
    return CONNECTION_DEFAULTS | {"application_name": "rowcall"} | given | fixed


def _check_pooling(url: str, conn: Connection) -> None:
    """Refuse a pooler that moves clients between sessions, which LISTEN, held cursors and session locks cannot follow.

    A pooler gives its clients a process id of its own. In session mode, two clients then keep one backend each.
    """
    if url in _WITH_OWN_SESSIONS:
        return
    if _backend(conn) != conn.info.backend_pid:
        with psycopg.connect(**_options(url)) as other:
            for client in (conn, other):  # Some proxies let a client keep its session once it has set something.
                client.execute("SET rowcall.session = ''")
            pairs = {(client, _backend(client)) for client in (conn, conn, other, other, conn, other)}
        if not len(pairs) == len({backend for _, backend in pairs}) == 2:
            raise UsageError(
                f"{environment.DATABASE_URL} leads to a pooler in transaction mode, and Rowcall's store needs session "
                "mode. Connect to Postgres directly, or set `pool_mode = session` for the store's database."
            )
    _WITH_OWN_SESSIONS.add(url)


def _backend(conn: Connection) -> int:
    [(process_id,)] = conn.execute("SELECT pg_backend_pid()", prepare=False)
    return int(process_id)


def _configure(conn: Connection) -> None:
    # A worker frozen inside a transaction must lose its locks before its lease passes to another.
    conn.execute(
        "SELECT set_config('idle_in_transaction_session_timeout', %s, false),"
        " set_config('default_transaction_isolation', 'read committed', false), set_config('jit', 'off', false)",
        [f"{environment.lease_duration().total_seconds() * 800:.0f}ms"],
    )


@contextmanager
def _outages_as_unavailable() -> Iterator[None]:
    try:
        yield
    except _OUTAGES as error:
        cause = error.diag.message_primary or connection_fault(error)[0]
        raise Unavailable(f"Rowcall's store cannot be used: {cause}. Check that its Postgres is up.") from None
