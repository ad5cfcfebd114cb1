"""What the `postgres` and `sql` connectors share to run a statement: checks, chunks, and interrupting it."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from ...config.sync import EndpointSettings
from ...records.errors import LeaseLost, Side, StepFailed, bad_configuration
from ..context import Context
from .database_settings import DatabaseSourceSettings
from .queries import Query, Syntax, parse_query

CHUNK_BYTES = 3_000_000

Record = TypeVar("Record")


def check_again(side: Side, settings: EndpointSettings, context: Context) -> None:
    """Checks settings once their variables are filled in, since the check of the project file could not see those."""
    try:
        settings.check_against(context.sync)
    except ValueError as error:
        raise bad_configuration(f"The {side} {error}.") from None


def checked_query(settings: DatabaseSourceSettings, context: Context) -> Query:
    check_again("source", settings, context)
    [syntax] = settings.syntaxes()
    since = [context.sync.incremental.param or ""] if context.sync.incremental else []
    return parse_query(settings.query or "", syntax, [*context.parameters, *since])


def step_query(sql: str, syntax: Syntax, context: Context) -> Query:
    """A step's SQL, cut at its parameters. They are checked again, since a variable may have hidden one."""
    query = parse_query(sql, syntax, context.parameters)
    if undeclared := set(query.names) - context.parameters.keys():
        raise StepFailed(f"uses :{min(undeclared)}, which is not declared under `parameters`")
    return query


def table_parts(table: str, split: Callable[[str], tuple[str | None, str]]) -> list[str]:
    try:
        return [part for part in split(table) if part]
    except ValueError as error:
        raise bad_configuration(f"The source's `table` {error}.") from None


def check_column_names(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise bad_configuration(
                f"The source's `query` returns {count} columns named {name!r}. Give each its own name with AS."
            )


def gathered(
    records: Iterable[Record],
    chunk_rows: int,
    size_of: Callable[[Record], int],
    belong_together: Callable[[Record, Record], bool] | None = None,
) -> Iterator[tuple[list[Record], int, bool]]:
    """Groups records into chunks. Yields each chunk, its size, and whether it is the last.

    The cuts depend on the records alone, so a second read cuts at the same places.
    """
    chunk: list[Record] = []
    size = 0
    for record in records:
        is_full = len(chunk) >= chunk_rows or size >= CHUNK_BYTES
        if is_full and not (belong_together and belong_together(chunk[-1], record)):
            yield chunk, size, False
            chunk, size = [], 0
        chunk.append(record)
        size += size_of(record)
    yield chunk, size, True


class Interrupter:
    """Lets another thread cancel a running statement, but never while its connection is being closed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cancel: Callable[[], object] | None = None
        self.has_interrupted = False

    @contextmanager
    def armed(self, cancel: Callable[[], object]) -> Iterator[None]:
        with self._lock:
            if self.has_interrupted:
                raise LeaseLost
            self._cancel = cancel
        try:
            yield
        finally:
            with self._lock:
                self._cancel = None

    def interrupt(self) -> None:
        # A server that cannot be told will notice that its client has gone.
        with self._lock, suppress(Exception):
            self.has_interrupted = True
            if self._cancel:
                self._cancel()
