"""Waiting for a run's end on behalf of a client, with no thread or connection held meanwhile."""

import asyncio
import time
from datetime import timedelta

from fastapi import Request
from psycopg import OperationalError

from ..service import runs
from .pool import ConnectionPool

MAX_WAIT = timedelta(minutes=5)
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.01, 0.1


def pause_after(waited_seconds: float) -> float:
    """How long to pause before looking at a run again: a tenth of the wait so far, within bounds.

    So a short run is answered promptly, and a long one costs few queries.
    """
    return min(max(waited_seconds / 10, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)


class Waiter:
    def __init__(self, pool: ConnectionPool, limit: timedelta) -> None:
        self._pool = pool
        self._limit = limit
        self._released = False
        self._looks: dict[str, asyncio.Task[bool]] = {}

    async def wait(self, job_run_id: str, request: Request) -> None:
        """Wait until the run ends, the limit passes, the client leaves or the server begins to stop."""
        began = time.monotonic()
        deadline = began + self._limit.total_seconds()
        while time.monotonic() < deadline and not self._released and not await request.is_disconnected():
            if job_run_id not in self._looks:  # All who wait for one run share each look at it.
                pause = pause_after(time.monotonic() - began)
                self._looks[job_run_id] = asyncio.create_task(self._look(job_run_id, pause))
            if await asyncio.shield(self._looks[job_run_id]):
                return

    def release_all(self) -> None:
        self._released = True

    async def _look(self, job_run_id: str, pause_seconds: float) -> bool:
        """Whether the run has ended, a moment from now."""
        try:
            await asyncio.sleep(pause_seconds)
            return not await self._pool.call(runs.is_live, job_run_id)
        except OperationalError:
            return False  # The run outlasts a restart of the store, so waiting does too.
        finally:
            del self._looks[job_run_id]
