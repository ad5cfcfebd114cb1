"""Retention: removing aged decisions, error text and runs, a few at a time. Cleanups may run side by side."""

import logging
import time
from collections.abc import Callable

from psycopg import Connection

from ...store import operator_settings, retention

_LONGEST_SECONDS = 5

log = logging.getLogger(__name__)


def clean_up(conn: Connection) -> None:
    """Remove what has aged, for a few seconds at most. The rest waits for the next call."""
    settings = operator_settings.read(conn)
    chores: dict[str, Callable[[], int]] = {
        "decisions": lambda: retention.delete_decisions(conn, settings.decision_lifetime),
        "error_texts": lambda: retention.blank_error_text(conn, settings.keep_error_text),
        "rows_of_runs": lambda: retention.delete_runs(conn, settings.keep_runs),
    }
    removed = dict.fromkeys(chores, 0)
    deadline = time.monotonic() + _LONGEST_SECONDS
    while chores and time.monotonic() < deadline:
        counts = {name: chore() for name, chore in chores.items()}
        chores = {name: chore for name, chore in chores.items() if counts[name]}
        removed = {name: count + counts.get(name, 0) for name, count in removed.items()}
    if any(removed.values()):
        log.info("store.cleaned", extra=removed)
