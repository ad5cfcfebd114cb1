"""Rowcall's own environment variables."""

import os
import sys
from datetime import timedelta
from functools import cache
from pathlib import Path

from ..records.errors import UsageError
from .units import parse_duration

DATABASE_URL = "ROWCALL_DATABASE_URL"
BROKER_URL = "ROWCALL_BROKER_URL"
LOG_FORMAT = "ROWCALL_LOG_FORMAT"
REQUESTS = "ROWCALL_REQUESTS"
SECRET_KEY = "ROWCALL_SECRET_KEY"
LOCAL_URL = "ROWCALL_LOCAL_URL"  # Set by the local stack, for its worker.
LOCAL_SOCKETS = "ROWCALL_LOCAL_SOCKETS"  # Likewise.


def cluster_database_url() -> str | None:
    """The URL of the cluster's store, or None for the local stack."""
    return required(DATABASE_URL) if os.environ.get(DATABASE_URL) or os.environ.get(BROKER_URL) else None


def required(name: str) -> str:
    if not os.environ.get(name):
        raise UsageError(f"{name} is not set. A cluster is named by {DATABASE_URL} and {BROKER_URL}.")
    return os.environ[name]


def home(project_file: Path) -> Path:
    return Path(os.environ.get("ROWCALL_HOME") or project_file.parent / ".rowcall").expanduser().absolute()


def lease_duration() -> timedelta:
    """How long a silent worker keeps its slice."""
    return _lease(os.environ.get("ROWCALL_LEASE") or "10s")


@cache
def _lease(text: str) -> timedelta:
    try:
        return max(parse_duration(text), timedelta(seconds=1))
    except ValueError as error:
        raise UsageError(f"ROWCALL_LEASE {error}.") from None


def most_requests() -> int:
    """How many requests one process may keep in flight, whatever a sync's `concurrency` allows."""
    text = os.environ.get(REQUESTS) or str(sys.maxsize)
    if not text.isdecimal() or int(text) < 1:
        raise UsageError(f"{REQUESTS} must be a whole number, 1 or more.")
    return int(text)


def spare_processes() -> int:
    """How many processes a worker may add, in place of those that long tasks hold."""
    text = os.environ.get("ROWCALL_SPARE_PROCESSES") or "16"
    if not text.isdecimal():
        raise UsageError("ROWCALL_SPARE_PROCESSES must be a whole number, 0 or more.")
    return int(text)


def start_method() -> str:
    """How a worker starts its processes."""
    name = os.environ.get("ROWCALL_START_METHOD") or ("spawn" if sys.platform == "darwin" else "fork")
    if name not in ("fork", "spawn"):
        raise UsageError("ROWCALL_START_METHOD must be fork or spawn.")
    return name


def log_format() -> str:
    name = (os.environ.get(LOG_FORMAT) or "text").lower()
    if name not in ("text", "json"):
        raise UsageError(f"{LOG_FORMAT} must be text or json.")
    return name
