"""A `sql` step in a `postgres` destination."""

from contextlib import closing
from functools import partial

import psycopg
from psycopg.sql import Literal

from ...records.errors import StepFailed
from ..context import Context
from ..shared.databases import Interrupter, step_query
from .client import cancel, connect, run, translated_errors


def run_sql(url: str, sql: str, context: Context, interrupter: Interrupter) -> None:
    """Run one statement or several, as one transaction unless they say otherwise.

    The driver quotes each parameter as a literal, since the server binds none in a script or in CREATE VIEW.
    """
    query = step_query(sql, "postgres", context)
    with closing(connect(url, "destination")) as conn, translated_errors("destination"):
        literals = [Literal(context.parameters[name]).as_string(conn) for name in query.names]
        try:
            with interrupter.armed(partial(cancel, conn)):
                run(conn, query.joined(literals))
        except psycopg.Error as error:
            if error.sqlstate is None or conn.broken:
                raise
            said = (error.diag.message_primary, error.diag.message_detail, error.diag.message_hint)
            raise StepFailed(
                f"was refused with {type(error).__name__} ({error.sqlstate})", " ".join(filter(None, said))
            ) from None
