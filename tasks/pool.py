"""A worker's pool of processes: how each is set up, and told that the worker is stopping."""

import gc
import logging
import os
import signal
import time
from contextlib import suppress
from typing import Any

from celery import current_app, signals

from ..connectors.registry import preload
from ..engine.worker import turn
from ..records.errors import Unavailable
from ..store.sync_settings import delegate
from .logs import configure_logging

# Rows are many small containers with no cycles; collecting as often as usual would take a third of the time.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000
_SECONDS_BETWEEN_FULL_COLLECTIONS = 3
_LEAVE = signal.SIGUSR2

_collected_at = time.monotonic()


def prepare_interpreter(log_level: str, log_format: str | None) -> None:
    configure_logging(log_level, log_format)
    preload()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    gc.freeze()


def tell_to_leave(pool: Any) -> None:
    for process_id in pool.info["processes"]:
        with suppress(ProcessLookupError):
            os.kill(process_id, _LEAVE)


@signals.worker_process_init.connect
def _set_up_process(**_: Any) -> None:
    signal.signal(_LEAVE, lambda *_: turn.leave())
    if not logging.getLogger().handlers:  # It was spawned, and has inherited nothing but the app's settings.
        prepare_interpreter(*current_app.conf.rowcall_logging)
    with suppress(Unavailable):  # Then the first task loads them.
        delegate()


@signals.task_postrun.connect
def _collect_garbage(**_: Any) -> None:
    """Each turn leaves cycles, which would pile up to tens of megabytes before a collection came by itself."""
    global _collected_at
    if time.monotonic() - _collected_at > _SECONDS_BETWEEN_FULL_COLLECTIONS:
        gc.collect()
        _collected_at = time.monotonic()
