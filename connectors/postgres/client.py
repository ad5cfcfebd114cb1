"""What both ends need of a user's Postgres: connecting, naming, and sorting its errors by what happens next."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import psycopg
from psycopg import Connection
from psycopg.conninfo import conninfo_to_dict

from ...records.errors import ErrorCode, PermanentError, TransientError
from ...records.postgres import CONNECTION_DEFAULTS, connection_fault

Side = Literal["source", "destination"]

UNKNOWN_TYPE = "unknown"  # Declared for a column whose values must decide.

# Lost connections, deadlocks, lack of resources, shutdowns, and lock and idle timeouts.
_PASSING = ("08", "40", "53", "57", "58", "55P03", "25P03")
_READ_ONLY = "25006"  # A destination is a standby after a failover; a source's query tried to write.
_CODES: dict[Side, tuple[ErrorCode, ErrorCode]] = {
    "source": ("source_unavailable", "source_refused"),
    "destination": ("destination_unavailable", "destination_refused"),
}


def quoted(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def connect(url: str, side: Side) -> Connection:
    try:
        options: dict[str, Any] = CONNECTION_DEFAULTS | {"application_name": "rowcall"} | conninfo_to_dict(url)
        options["client_encoding"] = "utf8"
        with translated_errors(side):
            return psycopg.connect(autocommit=True, prepare_threshold=None, **options)
    except psycopg.ProgrammingError:
        raise PermanentError("bad_configuration", f"The {side}'s `url` is not a valid postgresql:// URL.") from None


@contextmanager
def translated_errors(side: Side) -> Iterator[None]:
    unavailable, refused = _CODES[side]
    try:
        yield
    except psycopg.Error as error:
        if error.sqlstate is None:
            if not isinstance(error, psycopg.OperationalError | psycopg.InterfaceError):
                raise
            cause, lasting = connection_fault(error)
            message = f"The {side}'s Postgres cannot be reached: {cause}. Check its `url`."
            raise (
                PermanentError("auth_failed", message) if lasting else TransientError(unavailable, message)
            ) from None
        # These classes of error quote values, and a trigger may say anything.
        quotes_data = error.sqlstate.startswith("22") or error.diag.source_function == "exec_stmt_raise"
        words = type(error).__name__ if quotes_data else error.diag.message_primary
        message = f"The {side}'s Postgres said: {words} ({error.sqlstate})."
        if error.sqlstate.startswith(_PASSING) or (error.sqlstate == _READ_ONLY and side == "destination"):
            raise TransientError(unavailable, message) from None
        advice = "Check its `table` or `query`, and run again" if side == "source" else "Mend that, then resume the run"
        raise PermanentError(refused, f"{message} {advice}.") from None
