"""Publishing one table, or several that foreign keys link, in one transaction and an order that those keys allow.

Postgres checks a foreign key at the end of a statement. So one statement deletes from all the tables, and one fills
all that refer to each other in a circle. Neither needs a deferrable key, or any right beyond writing rows.
"""

from collections.abc import Sequence
from itertools import chain

from psycopg import Connection

from ....records.errors import PermanentError, destination_refused
from ....records.outcome import Fault
from ....records.wording import listing
from ...shared.tables import parents_first
from ..client import fault_of, run_together
from .catalog import references_to
from .deleting import Doomed, deletions
from .publishing import Publisher


def publish(conn: Connection, publishers: Sequence[Publisher]) -> None:
    for publisher in publishers:
        publisher.check_staging()
    while True:
        for publisher in publishers:
            publisher.fit()
        with conn.transaction():
            if all(publisher.take_name() for publisher in publishers):  # Else another sync has just made a table.
                _load(conn, [publisher for publisher in publishers if not publisher.publish_by_renaming()])
                return


def _load(conn: Connection, publishers: list[Publisher]) -> None:
    for publisher in publishers:
        publisher.lock()
    parents = _parents(conn, publishers)
    referred_to = {parent for each in parents.values() for parent in each}
    # A new row may need a unique value that an old one holds; but an update may be what frees an old row.
    late = [publisher for publisher in publishers if publisher in referred_to and publisher.can_delete_late]
    _delete(conn, [publisher for publisher in publishers if publisher not in late])
    for publisher in publishers:
        publisher.make_ready(holds_back=publisher in referred_to or bool(parents[publisher]))
    order = parents_first(parents)
    for nth, circle in enumerate(order):
        if len(circle) == 1:
            circle[0].insert()
        elif _attempt_together(conn, circle, deleting=[]):
            # Old rows may be in the way, and only new rows may free them. That leaves doing all the rest at once.
            if fault := _attempt_together(conn, [*chain(*order[nth:])], deleting=late):
                raise _refused(circle, fault)
            break
    else:
        _delete(conn, late)
    for publisher in chain(*order):
        publisher.finish()


def _parents(conn: Connection, publishers: list[Publisher]) -> dict[Publisher, set[Publisher]]:
    """For each table, those among them that it refers to."""
    if len(publishers) == 1:
        return {alone: {alone} if alone.table.refers_to_itself else set() for alone in publishers}
    by_oid = {publisher.table.oid: publisher for publisher in publishers}
    parents: dict[Publisher, set[Publisher]] = {publisher: set() for publisher in publishers}
    for parent in publishers:
        for reference in references_to(conn, parent.table.oid):
            if child := by_oid.get(reference.referrer):
                parents[child].add(parent)
    return parents


def _delete(conn: Connection, publishers: Sequence[Publisher]) -> None:
    run_together(conn, deletions(conn, _doomed(publishers)))


def _doomed(publishers: Sequence[Publisher]) -> list[Doomed]:
    return [rows for publisher in publishers if (rows := publisher.doomed())]


def _attempt_together(conn: Connection, inserting: Sequence[Publisher], deleting: Sequence[Publisher]) -> Fault | None:
    """Changes these tables in one statement. The rows stand or fall together, as any may be what another refers to."""

    def attempt() -> None:
        deletes = deletions(conn, _doomed(deleting), with_updates=True)
        run_together(conn, [*deletes, *(publisher.rows_in_scope() for publisher in inserting)])

    return fault_of(conn, attempt)


def _refused(circle: Sequence[Publisher], fault: Fault) -> PermanentError:
    return destination_refused(
        f"Foreign keys make {listing([publisher.where for publisher in circle])} refer to each other in a circle, so "
        f"their rows go in together. Postgres refused them with {fault.code} ({fault.reason}), and nothing was "
        "changed. Compare their constraints with the source's, then resume the run."
    )
