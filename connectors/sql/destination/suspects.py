"""Foreseeing which rows the table's constraints will refuse. It only guides the search: the table decides."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from ....records.misfits import Unfit
from ....records.outcome import Fault
from .dialects import Cells, Dialect
from .schema import Layout
from .scope import Scope

Answer = TypeVar("Answer")
FaultOf = Callable[[Connection, Callable[[], None]], Fault | None]
_NO_ANSWER = Fault(0, "constraint_violation", "")


class Suspects:
    def __init__(self, dialect: Dialect, conn: Connection, layout: Layout, scope: Scope, fault_of: FaultOf) -> None:
        self._dialect, self._conn, self._layout, self._scope, self._fault_of = dialect, conn, layout, scope, fault_of
        self._tests: list[str] | None = None if dialect.has_temporary_tables else []

    def among(self, cells: Cells) -> set[int]:
        """The indexes of the rows that seem to break one."""
        if self._tests is None:
            self._tests = self._tried(lambda: list(self._each_test())) or []
        rows = self._tried(partial(self._scope.numbered, self._layout.columns, cells)) if self._tests else None
        found = {test: self._tried(partial(self._scope.indexes, f"{rows} s", test)) for test in self._tests if rows}
        self._tests = [test for test, indexes in found.items() if indexes is not None]
        return set[int]().union(*filter(None, found.values()))

    def _tried(self, step: Callable[[], Answer]) -> Answer | None:
        """None where it fails, as when a check needs a column that the rows lack, or the user may not read a parent.

        An error that has ended the whole transaction still surfaces, since undoing the step then fails too.
        """
        answers: list[Answer] = []

        def attempt() -> None:
            try:
                answers.append(step())
            except DBAPIError as error:
                raise (error if error.connection_invalidated else Unfit(_NO_ANSWER)) from None

        return None if self._fault_of(self._conn, attempt) else answers[0]

    def _each_test(self) -> Iterator[str]:
        """SQL for whether the row `s` breaks each constraint."""
        dialect, conn, layout, quote = self._dialect, self._conn, self._layout, self._dialect.quote
        yield from (f"NOT ({check})" for check in dialect.checks(conn))
        place = dialect.place(conn)
        yield from (dialect.lacks_parent(it) for it in dialect.references(conn) if it.child == place != it.parent)
        is_another = f"NOT ({' AND '.join(map(dialect.same_key, layout.key)) or '1 = 0'})"
        for unique in layout.table.unique_keys if layout.table else ():
            if unique and unique != set(layout.key_names):
                same = " AND ".join(f"t.{name} = s.{name}" for name in map(quote, sorted(unique)))
                yield f"EXISTS (SELECT 1 FROM {self._scope.target} t WHERE {same} AND {is_another})"
