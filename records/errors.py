"""Rowcall's errors, sorted by what happens next."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Literal

from .advice import first_step

if TYPE_CHECKING:
    from .outcome import FailedRecord, Fault
    from .receipt import Receipt

ErrorCode = Literal[
    "ambiguous_value",
    "auth_failed",
    "bad_configuration",
    "bad_file",
    "bad_reply",
    "cancelled",
    "count_mismatch",
    "destination_refused",
    "destination_unavailable",
    "foreign_origin",
    "internal_error",
    "limit_exceeded",
    "linked_table_failed",
    "mass_delete",
    "missing_variable",
    "new_columns",
    "no_progress",
    "rate_limited",
    "source_changed",
    "source_refused",
    "source_shifted",
    "source_unavailable",
    "staging_lost",
    "state_mismatch",
    "step_failed",
    "store_unavailable",
    "too_many_failed",
    "unconfirmed_rows",
    "unproven_end",
    "upstream_failed",
    "worker_lost",
]
Side = Literal["source", "destination"]
UNAVAILABLE: dict[Side, ErrorCode] = {"source": "source_unavailable", "destination": "destination_unavailable"}
REFUSED: dict[Side, ErrorCode] = {"source": "source_refused", "destination": "destination_refused"}


class RowcallError(Exception):
    """Base of every error whose message is written for a user."""


class UsageError(RowcallError):
    """The request or the project file is wrong, and no run was made."""


class NotFound(UsageError):
    """The request names a run or sync that the store does not have."""


class Conflict(UsageError):
    """The request is sound, but another run stands in its way."""


class NothingToSend(Conflict):
    """A retry could send none of the rows that it was asked for, so no run was made."""


class NothingOwed(NothingToSend):
    """A retry was asked for where nothing is owed."""


class Unavailable(RowcallError):
    """Rowcall's own store, broker or local stack cannot be reached or started."""


class RunFailed(RowcallError):
    """A run ended as `failed` or `cancelled`. Of several, `receipt` is the first that did, and `receipts` has all."""

    def __init__(self, receipt: "Receipt", receipts: Sequence["Receipt"] = ()) -> None:
        super().__init__(receipt)
        self.receipt = receipt
        self.receipts = list(receipts or [receipt])

    def __str__(self) -> str:
        receipt = self.receipt
        cause = f" ({receipt['error']['code']}): {receipt['error']['message']}" if receipt["error"] else "."
        best = first_step(receipt.get("advice", []))
        return f"Run {receipt['job_run_id']} of {receipt['sync']!r} ended as {receipt['status']}{cause} {best}".rstrip()


class SyncError(RowcallError):
    """Something went wrong inside a run. The message says what happened, where, and what to try."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code: ErrorCode = code
        self.message = message


class PermanentError(SyncError):
    """Trying again cannot help, so the run fails."""


def not_a_copy(what: str) -> PermanentError:
    return destination_refused(
        f"`rowcall copy` did not make {what}, or something else has written to it since, so it was left as it is. "
        "Choose another destination, or say what to do with `--mode replace` or `--mode append`."
    )


def bad_configuration(message: str) -> PermanentError:
    """The error for a fault in a sync's settings that shows only once it runs."""
    return PermanentError("bad_configuration", message)


def destination_refused(message: str) -> PermanentError:
    """The error for a destination that will not take the run's rows until something there is changed."""
    return PermanentError("destination_refused", message)


class Unproven(PermanentError):
    """The read ended, but cannot be shown to be whole. The run fails, and `resume` reads it again from the start."""


class CapReached(Unproven):
    """A query has as many rows as its source will ever give for one, so it may have more."""


def bad_file(name: str, cause: str) -> Unproven:
    """The error for a file that must be mended. Mending changes it, so a resumed run reads it from the start."""
    return Unproven("bad_file", f"The file {name} {cause}")


class NothingArrives(PermanentError):
    """The destination refuses every row, so the sync is at fault. `sample` is listed, but neither counted nor owed."""

    def __init__(self, message: str, sample: Sequence["FailedRecord"]) -> None:
        super().__init__("destination_refused", message)
        self.sample = sample


class StepFailed(PermanentError):
    """A step of `then` failed. The message follows its name. `output` may hold data, so it must pass the gates."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__("step_failed", message)
        self.output = output


class FunctionFailed(PermanentError):
    """A user's function raised an exception. `text` may quote a row, so only a terminal may show it."""

    def __init__(self, code: ErrorCode, message: str, text: str) -> None:
        super().__init__(code, message)
        self.text = text


class TransientError(SyncError):
    """The work is tried again after a wait: `retry_after` where the other side named one, else a backoff."""

    def __init__(self, code: ErrorCode, message: str, *, retry_after: timedelta | None = None) -> None:
        super().__init__(code, message)
        self.retry_after = retry_after


class GaveUp(PermanentError):
    """A transient error lasted through all the attempts allowed."""

    def __init__(self, last: TransientError, attempts: int) -> None:
        tries = "1 attempt" if attempts == 1 else f"{attempts} attempts"
        super().__init__(last.code, f"{last.message} Gave up after {tries}.")
        self.last = last


class ServerChoked(TransientError):
    """An internal error at the destination. If it lasts while other requests succeed, a row is its cause."""

    def __init__(self, message: str, fault: "Fault") -> None:
        super().__init__("destination_unavailable", message)
        self.fault = fault


class StartOver(SyncError):
    """What was read so far cannot be joined to the rest, so the read begins again."""


class MaybePastTheEnd(PermanentError):
    """A page was refused in a way that some sources use for "no such page". The engine decides which it is."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__("source_refused", message)
        self.status = status


class LeaseLost(Exception):
    """The slice has a new holder, or its run has ended. The old holder stops and writes nothing more."""
