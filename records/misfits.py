"""The errors for a value that its column cannot hold, and how they become the fault of its row."""

from collections.abc import Iterator
from contextlib import contextmanager

from .outcome import Fault, Reason

# The SQLSTATE that Postgres gives such a value.
_CODES: dict[Reason, str] = {
    "inexact_value": "22000",
    "invalid_text": "22021",
    "invalid_value": "22P02",
    "out_of_range": "22003",
    "too_large": "22001",
}
_BROKEN_RULES: dict[Reason, str] = {
    "check_violation": "it fails a check of the table",
    "duplicate_key": "another row has the same value",
    "missing_reference": "the row that it refers to does not exist",
    "null_value": "it cannot be null or missing",
}


class BadValue(ValueError):
    """A column would refuse or change a value. `why` says so without quoting the value."""

    def __init__(self, reason: Reason, why: str) -> None:
        self.reason: Reason = reason
        self.why = why


class Unfit(Exception):
    """Some of the rows cannot be written, for the reason in `fault`."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


def in_column(fault: Fault, column: str | None) -> Fault:
    """A database's refusal, with the column whose rule the row broke. The name must be one from its catalog."""
    detail = _BROKEN_RULES.get(fault.reason)
    return fault._replace(field=column, detail=detail) if column and detail and not fault.field else fault


@contextmanager
def blaming(column: str) -> Iterator[None]:
    """Turns an error in converting one of this column's values into Unfit."""
    try:
        column.encode()
        yield
        return
    except BadValue as error:
        reason, why = error.reason, error.why
    except UnicodeError:
        reason, why = "invalid_text", "it, or the column's name, has half a surrogate pair"
    except ArithmeticError:
        reason, why = "out_of_range", "it is out of range"
    except (ValueError, TypeError, RecursionError):
        reason, why = "invalid_value", "it is not of the column's type"
    response = f"The column {column!r} cannot hold the value: {why}."
    raise Unfit(Fault(_CODES[reason], reason, response, field=column, detail=why)) from None
