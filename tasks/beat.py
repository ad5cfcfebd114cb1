"""Beat's schedule, its tasks, and running it. A second beat does no harm."""

import logging
import signal
from datetime import UTC, datetime, timedelta

from celery.beat import ScheduleEntry, Scheduler, Service
from kombu.exceptions import OperationalError

from ..config import environment
from ..engine.runs.cleanup import clean_up
from ..engine.runs.triggers import start_due_runs
from ..records.errors import UsageError
from ..store import database, migrations
from .app import app
from .logs import configure_logging, logging_outages

CLEANUP_EVERY = timedelta(seconds=10)
TICKS_EVERY = timedelta(seconds=1)

log = logging.getLogger(__name__)


@app.task(name="rowcall.cleanup")
def cleanup() -> None:
    with logging_outages(), database.connection() as conn:
        clean_up(conn)


@app.task(name="rowcall.ticks")
def ticks() -> None:
    with logging_outages(), database.connection() as conn:
        migrations.ensure_current(conn)
        start_due_runs(conn)


class _Scheduler(Scheduler):  # type: ignore[misc]
    """Keeps nothing on disk, so beat needs no volume."""

    producer = None  # Celery's own waits for a broker that is down, ever longer between tries.

    def setup_schedule(self) -> None:
        """Without Celery's entry for a result backend, as there is none."""
        self.merge_inplace(self.app.conf.beat_schedule)

    def apply_entry(self, entry: ScheduleEntry, producer: None = None) -> None:
        if entry.task == ticks.name:
            ticks()  # Here and not on a worker, so that ticks go on while the broker is down.
            return
        try:
            app.tasks[entry.task].delay()
        except OperationalError:
            log.warning("broker.unavailable", extra={"task": entry.task})


def run_beat(*, log_level: str, log_format: str | None = None) -> None:
    if not environment.cluster_database_url():
        raise UsageError(
            f"Beat serves a cluster: set {environment.DATABASE_URL} and {environment.BROKER_URL}. "
            "To run schedules on this machine alone, use `rowcall up`."
        )
    environment.required(environment.BROKER_URL)
    configure_logging(log_level, log_format)
    app.conf.beat_schedule = {
        task.name: {"task": task.name, "schedule": every, "last_run_at": datetime.now(UTC) - every}  # Due at once.
        for task, every in ((ticks, TICKS_EVERY), (cleanup, CLEANUP_EVERY))
    }
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    log.info("beat.ready")
    Service(app, scheduler_cls=_Scheduler).start()
