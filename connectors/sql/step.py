"""A `sql` step in a `sql` destination."""

from functools import partial

from sqlalchemy.exc import DBAPIError

from ...records.errors import StepFailed
from ..context import Context
from ..shared.database_settings import syntaxes_of
from ..shared.databases import Interrupter, step_query
from .client import Statement, cancel
from .destination import open_dialect


def run_sql(url: str, sql: str, context: Context, interrupter: Interrupter) -> None:
    """Run one statement in a transaction."""
    dialect = open_dialect(url, "unused", context)  # A step names its own tables.
    query = step_query(sql, syntaxes_of(url)[0], context)
    statement = Statement(query.texts, [context.parameters[name] for name in query.names])
    with dialect.connected() as conn, dialect.showing_progress():
        stop = partial(cancel, dialect.engine, conn.connection.driver_connection)
        try:
            with interrupter.armed(stop), conn.begin():
                result = statement.execute(conn)
                for _ in result if result.returns_rows else ():  # A query does its work as its rows are fetched.
                    pass
        except DBAPIError as error:
            if error.connection_invalidated:
                raise
            raise StepFailed(f"was refused with {type(error.orig).__name__}", str(error.orig)) from None
        except OverflowError:
            raise StepFailed("has a parameter that is too large a number for the destination") from None
