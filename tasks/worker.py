"""Running a worker: how its processes are set up, and told that it is stopping."""

import gc
import logging
import os
import signal
import socket
import sys
import time
import warnings
from contextlib import suppress
from typing import Any

from celery import current_app, signals
from celery.exceptions import SecurityWarning

from ..config import environment
from ..connectors.registry import preload
from ..engine.worker import turn
from ..records.errors import Unavailable
from ..store import database, migrations
from ..store.sync_settings import delegate
from . import defences
from .app import app
from .logs import configure_logging

_STORE_RETRY_SECONDS = 0.2

log = logging.getLogger(__name__)
# Rows are many small containers with no cycles; collecting as often as usual would take a third of the time.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000
_SECONDS_BETWEEN_FULL_COLLECTIONS = 3
_LEAVE = signal.SIGUSR2
_collected_at, _modules_frozen = time.monotonic(), 0


def run_worker(*, processes: int, log_level: str, log_format: str | None = None, requests: int | None = None) -> int:
    """Run a worker until a signal stops it, and return its exit code."""
    environment.required(environment.BROKER_URL)
    environment.lease_duration()
    if requests:
        os.environ[environment.REQUESTS] = str(requests)  # So that its processes have it, forked or spawned.
    environment.most_requests()
    environment.spare_processes()
    app.conf.update(worker_pool_start_method=environment.start_method(), rowcall_logging=(log_level, log_format))
    app.loader.import_default_modules()
    defences.survive_bad_messages()
    if app.connection().transport.driver_type == "redis":
        defences.survive_bad_redis_entries()
    _prepare_interpreter(log_level, log_format)
    _wait_for_store(database.url())

    @signals.worker_ready.connect(weak=False)
    def announce(**_: Any) -> None:
        log.info("worker.ready", extra={"processes": processes})

    # Celery's warning about root is for workers that unpickle messages, and this one accepts only JSON.
    warnings.simplefilter("ignore", SecurityWarning)
    app.set_current()
    worker = app.Worker(
        hostname=f"rowcall-{os.getpid()}@{socket.gethostname()}",
        concurrency=processes,
        autoscale=(processes, processes),
        autoscaler_cls="rowcall.tasks.spares:Spares",
        pool_cls="rowcall.tasks.pool:TaskPool",
        without_mingle=True,
        without_gossip=True,
        quiet=True,
        redirect_stdouts=False,
    )
    signals.worker_shutting_down.connect(lambda **_: _tell_to_leave(worker.pool), weak=False)
    worker.start()
    return int(worker.exitcode or 0)


def _wait_for_store(url: str) -> None:
    reported = None
    while True:
        try:
            with database.connect(url) as conn:
                return migrations.ensure_current(conn)
        except Unavailable as error:
            if str(error) != reported:
                reported = str(error)
                log.warning("store.unavailable", extra={"detail": reported})
            time.sleep(_STORE_RETRY_SECONDS)


def _prepare_interpreter(log_level: str, log_format: str | None) -> None:
    configure_logging(log_level, log_format)
    preload()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    gc.freeze()


def _tell_to_leave(pool: Any) -> None:
    for process_id in pool.info["processes"]:
        with suppress(ProcessLookupError):
            os.kill(process_id, _LEAVE)


@signals.worker_process_init.connect
def _set_up_process(**_: Any) -> None:
    signal.signal(_LEAVE, lambda *_: turn.leave())
    if not logging.getLogger().handlers:  # It was spawned, and has inherited nothing but the app's settings.
        _prepare_interpreter(*current_app.conf.rowcall_logging)
    with suppress(Unavailable):  # Then the first task loads them.
        delegate()


@signals.task_postrun.connect
def _collect_garbage(**_: Any) -> None:
    """Collect every few seconds. Each turn leaves cycles, which would otherwise pile up to tens of megabytes."""
    global _collected_at, _modules_frozen
    if time.monotonic() - _collected_at > _SECONDS_BETWEEN_FULL_COLLECTIONS:
        gc.collect()
        if len(sys.modules) > _modules_frozen:  # A connector's libraries would make each collection slow.
            gc.freeze()
            _modules_frozen = len(sys.modules)
        _collected_at = time.monotonic()
