"""Telling what is wrong with a row from what is wrong with the run."""

from collections.abc import Callable

import psycopg
from psycopg import Connection

from ....records.outcome import Fault, Reason

# By SQLSTATE, then by its class.
_REASONS: dict[str, Reason] = {
    "21000": "duplicate_key",  # Keys that only the table finds equal. Halving puts them in separate statements.
    "22001": "too_large",
    "22003": "out_of_range",
    "22008": "out_of_range",
    "22021": "invalid_text",
    "22P05": "invalid_text",
    "22": "invalid_value",
    "23502": "null_value",
    "23503": "missing_reference",
    "23505": "duplicate_key",
    "23514": "check_violation",
    "23": "constraint_violation",
    "54000": "too_large",
    "54001": "too_large",
    "P0": "refused_by_trigger",
}


class RowsRefused(Exception):
    """Postgres raised no error, yet some of the rows would not arrive."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


def fault_of(conn: Connection, statement: Callable[[], object]) -> Fault | None:
    """Run it under a savepoint. A fault of its rows is undone and returned; any other error is raised."""
    try:
        with conn.transaction():
            statement()
    except RowsRefused as refused:
        return refused.fault
    except psycopg.Error as error:
        code, diag = error.sqlstate or "", error.diag
        raised = diag.source_function == "exec_stmt_raise" and not code.startswith("40")
        reason = "refused_by_trigger" if raised else _REASONS.get(code) or _REASONS.get(code[:2])
        if code == "42601" and (diag.context or "").startswith("COPY"):
            reason = "invalid_value"  # Types such as tsvector call a bad value a syntax error.
        if reason is None:
            raise
        return Fault(code, reason, " ".join(filter(None, [diag.message_primary, diag.message_detail])))
    return None
