"""The API's connections to the store."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Annotated, Concatenate, ParamSpec, TypeVar

from fastapi import Depends, Request
from psycopg import Connection
from starlette.concurrency import run_in_threadpool

from ..store import database

SIZE = 8
_PATIENCE_SECONDS = 3

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class ConnectionPool:
    """A connection is held only while a thread works with it, never while a client is awaited."""

    def __init__(self, database_url: str) -> None:
        self._pool = database.new_pool(database_url, SIZE, patience_seconds=_PATIENCE_SECONDS)

    def connection(self) -> AbstractContextManager[Connection]:
        """A connection for a handler that already runs in a thread."""
        return self._pool.connection()

    async def call(
        self,
        work: Callable[Concatenate[Connection, _Arguments], _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """Run `work` in a thread, with a connection as its first argument."""

        def with_connection() -> _Result:
            with self.connection() as conn:
                return work(conn, *args, **kwargs)

        return await run_in_threadpool(with_connection)

    def close(self) -> None:
        self._pool.close()


async def pool_of(request: Request) -> ConnectionPool:
    pool: ConnectionPool = request.app.state.pool
    return pool


Pool = Annotated[ConnectionPool, Depends(pool_of)]
