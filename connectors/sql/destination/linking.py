"""Publishing one table, or several that foreign keys link, in one transaction and an order that those keys allow.

These databases check a foreign key at each row. So rows go in parents first, and are deleted children first. Where no
order will do, as in a circle, SQLite and MariaDB suspend the keys, and each is checked before the commit.
"""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress
from datetime import UTC, datetime
from itertools import chain

from sqlalchemy import Connection

from ....records.errors import destination_refused
from ....records.misfits import Unfit
from ...shared.tables import parents_first
from .dialects import Dialect, NeedsMemory
from .publishing import Publisher, Tangled
from .schema import Reference


def publish(token: int, publishers: Sequence[Publisher]) -> None:
    while True:
        if not (due := [publisher for publisher in publishers if publisher.take_over(token)]):
            return
        dialect = due[0].dialect
        with suppress(NeedsMemory), dialect.connected() as conn, ExitStack() as stack:
            for number, publisher in enumerate(due):
                publisher.dialect.join(conn, number)
            stack.enter_context(dialect.exclusive(conn, [publisher.dialect for publisher in due]))
            if not dialect.has_transactional_ddl:
                for step in (Publisher.check_brakes, Publisher.fit_for_good):
                    for publisher in due:
                        with conn.begin():
                            step(publisher, conn)
            _Group(dialect, conn, due).publish()
            return


class _Group:
    def __init__(self, dialect: Dialect, conn: Connection, publishers: list[Publisher]) -> None:
        self._dialect = dialect
        self._conn = conn
        with conn.begin():
            is_of_many = len(publishers) > 1 or publishers[0].sync.table
            found = dialect.references(conn) if is_of_many else []
            self._tables = {it.dialect.place(conn): it for it in publishers} if found else {}
        self._references = [it for it in found if it.child in self._tables or it.parent in self._tables]
        self._parents: dict[Publisher, set[Publisher]] = {publisher: set() for publisher in publishers}
        for reference in self._references:
            if parent := self._tables.get(reference.parent):
                child = self._tables.get(reference.child)
                parent.referrers[reference] = child
                if child:
                    self._parents[child].add(parent)
        self._circles = parents_first(self._parents)
        self._in_order = list(chain(*self._circles))

    def publish(self) -> None:
        *others, last = self._ways()
        for suspends_keys in others:
            with suppress(Tangled):
                return self._publish(suspends_keys=suspends_keys)
        try:
            return self._publish(suspends_keys=last)
        except Tangled as tangled:
            raise destination_refused(
                f"{tangled}, so nothing was changed. {self._dialect.foreign_key_advice}, then resume the run."
            ) from None

    def _ways(self) -> list[bool]:
        """Whether each try suspends the keys. The database's own checks come first, as they can refuse single rows."""
        if not (self._dialect.can_suspend_keys and any(self._parents.values())):
            return [False]
        if any(len(circle) > 1 for circle in self._circles):
            return [True]
        return [True, False] if any(table in parents for table, parents in self._parents.items()) else [False, True]

    def _publish(self, *, suspends_keys: bool) -> None:
        """Without savepoints to get past a bad row, a table's bad rows are found apart, and all is done again."""
        with self._dialect.suspending_keys(self._conn) if suspends_keys else nullcontext():
            while refused := self._attempt(suspends_keys=suspends_keys):
                publisher, unfit = refused
                has_new_parents = bool(self._parents[publisher] - {publisher})
                if publisher.known_faults is not None or (
                    has_new_parents and unfit.fault.reason == "missing_reference"
                ):
                    raise Tangled(
                        f"The destination refused the rows of {publisher.where} together ({unfit.fault.reason}), and "
                        "no single row can be left out for it"
                    )
                publisher.find_faults(self._conn, with_references=not has_new_parents)

    def _attempt(self, *, suspends_keys: bool) -> tuple[Publisher, Unfit] | None:
        """Publishes once. Returns the table whose rows were refused together, having then changed nothing."""
        conn, tables = self._conn, self._in_order
        with conn.begin() as transaction:
            if any([table.is_published(conn) for table in tables]):  # noqa: C419 - Each line is to be held.
                return None
            time = datetime.now(UTC)
            for table in tables:
                table.begin(conn, time, keys_act=not suspends_keys)
            for table in reversed(tables):
                table.make_room(conn, has_parents=bool(self._parents[table] - {table}))
            for table in tables:
                try:
                    table.load(conn)
                except Unfit as unfit:
                    transaction.rollback()
                    return table, unfit
            for table in reversed(tables):
                table.delete_the_rest(conn)
            for reference in self._references if suspends_keys else ():
                self._check(reference)
            for table in tables:
                table.approve()
            for table in tables:
                table.finish(conn)
        return None

    def _check(self, reference: Reference) -> None:
        dialect, child = self._dialect, ".".join(map(self._dialect.quote, reference.child))
        is_orphan = dialect.lacks_parent(reference, dialect.share_lock)
        if dialect.rows(self._conn, f"SELECT 1 FROM {child} s WHERE {is_orphan} LIMIT 1"):
            raise Tangled(
                f"The table {reference.child[1]} would refer to rows that {reference.parent[1]} does not have"
            )
