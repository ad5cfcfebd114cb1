"""Flower, for watching workers and tasks. It is always read-only: runs are steered through the store, not Celery."""

import asyncio
import logging
import os
import signal
from ipaddress import ip_address
from typing import Any

from flower.app import Flower
from flower.inspector import Inspector
from flower.options import default_options as options
from flower.urls import settings
from flower.views.monitor import Metrics
from kombu.utils.url import maybe_sanitize_url
from tornado.ioloop import IOLoop
from tornado.web import authenticated

from ..config import environment
from ..records.errors import UsageError
from .app import app
from .logs import configure_logging

_TASKS_REMEMBERED = 10_000
_OFFLINE_WORKERS_SHOWN_SECONDS = 3600  # Each restart of a worker has a new name, so they would pile up.

log = logging.getLogger(__name__)


class _GuardedMetrics(Metrics):  # type: ignore[misc]
    """Flower's /metrics, behind the password. Its own shows the names of hosts and tasks to anyone."""

    get = authenticated(Metrics.get)


class _DiscreetInspector(Inspector):  # type: ignore[misc]
    """Hides the broker's password. For a broker on a socket, a worker gives the whole URL as the host's name."""

    def _on_update(self, workername: str, method: str, response: Any) -> None:
        if method == "stats" and (broker := response.get("broker")):
            broker["hostname"] = maybe_sanitize_url(broker["hostname"])
        super()._on_update(workername, method, response)


def run_flower(*, host: str, port: int, credentials: str | None, log_level: str) -> None:
    """Run Flower until a signal stops it. Flower's own command would also run any flowerconfig.py that it found."""
    if not credentials and not _is_loopback(host):
        raise UsageError(
            f"Flower would be open to anyone who reaches {host or 'this machine'}. "
            "Set ROWCALL_FLOWER_AUTH to USER:PASSWORD, or leave out --host."
        )
    environment.required(environment.BROKER_URL)
    configure_logging(log_level)
    logging.getLogger("tornado.access").setLevel(logging.ERROR)
    options.address, options.port = host, port
    options.basic_auth = [credentials] if credentials else []
    options.read_only = True
    options.enable_events = False  # Workers always send them.
    options.max_tasks = _TASKS_REMEMBERED
    options.purge_offline_workers = _OFFLINE_WORKERS_SHOWN_SECONDS

    asyncio.set_event_loop(asyncio.new_event_loop())
    flower = Flower(capp=app, options=options, io_loop=IOLoop.current(), **settings)
    flower.inspector = _DiscreetInspector(flower.io_loop, app, flower.inspector.timeout)
    flower.add_handlers(".*", [("/metrics", _GuardedMetrics)])
    try:
        port = flower.start_http_server()
    except OSError as error:
        raise UsageError(f"Flower cannot listen on {host}:{port}: {error.strerror}. Choose another --port.") from None
    # Flower keeps nothing, and a tidy exit would wait for threads that wait for the broker.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
    log.info("flower.ready", extra={"host": host, "port": port})
    flower.start()


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
