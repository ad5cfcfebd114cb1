"""The tasks that work on runs, and the sweep that sends them. A slice's message holds its id and a lease's token."""

from typing import Any

from celery import signals
from celery.worker import state
from kombu.exceptions import OperationalError

from ..engine.runs.notify import notify
from ..engine.runs.sweep import Errand, Sweeper
from ..engine.worker.dispatch import work_on
from ..records.errors import Unavailable
from ..store import database
from .app import app
from .logs import logging_outages


@app.task(name="rowcall.plan")
def plan_run(slice_id: int, token: int) -> None:
    work_on(slice_id, token, "plan")


@app.task(name="rowcall.pump")
def pump_slice(slice_id: int, token: int) -> None:
    work_on(slice_id, token, "read")


@app.task(name="rowcall.finish")
def finish_run(slice_id: int, token: int) -> None:
    work_on(slice_id, token, "finish")


@app.task(name="rowcall.notify")
def send_notification(notification_id: int) -> None:
    """POST a receipt. The message holds one notification's id."""
    with logging_outages():
        notify(notification_id)


def _send(errand: Errand, *ids: int) -> None:
    try:
        {"plan": plan_run, "read": pump_slice, "finish": finish_run, "notify": send_notification}[errand].delay(*ids)
    except OperationalError:
        raise Unavailable("The broker cannot be reached.") from None


@signals.worker_ready.connect
def _start_sweep(sender: Any, **_: Any) -> None:
    def idle_processes() -> int:
        return int(sender.initial_prefetch_count) - len(state.reserved_requests)

    sweeper = Sweeper(database.url(), sender.controller.concurrency, _send, idle_processes)
    signals.worker_shutdown.connect(lambda **_: sweeper.stop(), weak=False)
    sweeper.start()
