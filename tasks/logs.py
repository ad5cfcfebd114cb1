"""A node's log: one line for each event, with its fields, as text or as JSON."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from ..config import environment
from ..records.errors import Unavailable

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "data", "color_message"}


def _time(record: logging.LogRecord, precision: str) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec=precision).replace("+00:00", "Z")


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        pairs = (
            f"{name}={json.dumps(value, default=str, ensure_ascii=False)}" for name, value in _fields(record).items()
        )
        return " ".join([_time(record, "seconds"), record.levelname, f"[{record.process}]", record.message, *pairs])


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": _time(record, "milliseconds"),
            "level": record.levelname,
            "process": record.process,
            "event": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line | _fields(record), default=str)


@contextmanager
def logging_outages() -> Iterator[None]:
    """Log an outage of the store and carry on, for work that will be tried again anyway."""
    try:
        yield
    except Unavailable as error:
        logging.getLogger(__name__).warning("store.unavailable", extra={"detail": str(error)})


def configure_logging(level: str, log_format: str | None = None) -> None:
    """Send the log to standard error. Without `log_format`, the environment names the format."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter() if (log_format or environment.log_format()) == "json" else _TextFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("rowcall").setLevel(level.upper())
    # These quote URLs, with whatever secrets are in them. Rowcall reports the same failures in its own words.
    for name in ("urllib3", "psycopg", "snowflake"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
