"""The Celery app. Postgres holds every fact, so there is no result backend, and a lost message costs only time."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from celery import Celery, signals

from ..config import environment
from ..connectors.shared.brokers import with_checked_tls
from . import defences

QUEUE = "rowcall"
_FILE_SCHEME = "filesystem://"


def _keep_heartbeat_file_fresh() -> None:
    """Have a worker or beat touch a file whenever it reaches the broker, for a health check to read the age of."""
    if name := os.environ.get("ROWCALL_HEARTBEAT_FILE"):

        def touch(**_: Any) -> None:
            with suppress(OSError):  # Then the health check fails, which says enough.
                Path(name).touch()

        signals.heartbeat_sent.connect(touch, weak=False)
        signals.after_task_publish.connect(touch, weak=False)


def broker_settings(url: str) -> dict[str, Any]:
    if url.startswith(_FILE_SCHEME):
        folder = Path(url.removeprefix(_FILE_SCHEME))
        folders = {"data_folder_in": folder, "data_folder_out": folder, "control_folder": folder / "control"}
        return {
            "broker_url": _FILE_SCHEME,
            "broker_transport": "rowcall.tasks.file_transport:Transport",
            "broker_transport_options": {name: str(path) for name, path in folders.items()}
            | {"polling_interval": 0.02},
        }
    # Without a timeout, publishing on a half-open connection blocks the sweep for ever.
    timeouts = {"socket_timeout": 10, "socket_connect_timeout": 5}
    # The sweep replaces a dead worker's messages, so Redis need keep no copies, which would lie there for an hour.
    options = timeouts | {"ack_emulation": False}
    url, tls = with_checked_tls(url)
    return {"broker_url": url, "broker_use_ssl": tls, "broker_transport_options": options}


defences.survive_broker_restarts()
signals.setup_logging.connect(lambda **_: None, weak=False)  # Celery leaves logging alone once anyone listens.
_keep_heartbeat_file_fresh()

app = Celery(
    "rowcall", include=["rowcall.tasks.slices", "rowcall.tasks.beat", "rowcall.tasks.worker"], set_as_current=False
)
app.conf.update(
    broker_settings(os.environ.get(environment.BROKER_URL, "")),
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    task_default_queue=QUEUE,
    task_ignore_result=True,
    task_publish_retry=False,
    # Together, these keep a busy worker from holding messages that an idle one could take.
    task_acks_late=True,
    worker_prefetch_multiplier=1,
    worker_cancel_long_running_tasks_on_connection_loss=False,
    worker_enable_prefetch_count_reduction=False,
    worker_proc_alive_timeout=30,
    worker_send_task_events=True,
)
