"""The `sql` source: one streamed statement, on any database that SQLAlchemy reaches."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from ....records.errors import PermanentError

if TYPE_CHECKING:  # Each process of a user's function imports `values` from here, and should start quickly.
    from ....records.sources import StreamSource
    from ...context import Context
    from ..settings import SqlSourceSettings


def open_source(settings: "SqlSourceSettings", context: "Context") -> "StreamSource":
    if find_spec("sqlalchemy") is None:
        raise PermanentError(
            "bad_configuration",
            "The `sql` source needs SQLAlchemy. Install `rowcall[sql]` where the workers run, then resume the run.",
        )
    from .source import SqlSource

    return SqlSource(settings, context)
