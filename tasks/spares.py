"""Spare processes, which stand in for those that long tasks hold, so that short runs do not wait behind them."""

import logging
import time
from contextlib import suppress
from typing import Any

from celery.worker import state
from celery.worker.autoscale import Autoscaler

from ..config import environment
from ..engine.worker import turn

_LONG_IN_TURNS = 1.5
_LOOK_SECONDS = 0.5

log = logging.getLogger(__name__)


class Spares(Autoscaler):  # type: ignore[misc]
    """Celery's autoscaler, going by how long tasks last and not by how many wait.

    When every process is busy, it starts a spare for a task that has overrun its turn. The spare stops once that task
    has ended.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options, keepalive=_LOOK_SECONDS)
        self._most_spares = environment.spare_processes()

    def maybe_scale(self, req: Any = None) -> None:
        # Only an accepted task has a start. The copy is made at once, since another thread may add to them.
        starts = [request.time_start for request in list(state.requests.values())]
        long = sum(time.time() - start > _LONG_IN_TURNS * turn.TURN_SECONDS for start in starts if start)
        allowed, processes = self.min_concurrency + min(long, self._most_spares), self.processes
        if processes < allowed and len(starts) >= processes:
            self.pool.grow(1)
        elif processes > allowed and all(starts):  # Else a process that looks idle may have been given a task.
            with suppress(ValueError):  # None is idle yet.
                self.pool.shrink(1)
        if self.processes != processes:
            log.info("worker.resized", extra={"processes": self.processes, "long_tasks": long})
            if self.worker.use_eventloop:  # The other kind of pool has a thread for this.
                self.pool.maintain_pool()
        self._accept(min(self.processes, allowed))

    def _accept(self, tasks: int) -> None:
        """Have the broker give this worker so many tasks at once."""
        consumer = self.worker.consumer
        consumer.initial_prefetch_count = tasks  # For after a reconnection.
        if consumer.qos:
            with consumer.qos._mutex:
                consumer.qos.value = tasks
