"""Deciding whether a mirror looks at its source again before it deletes.

A row that is edited during a read can move from an unread page to one that has been read. So unless the read was one
snapshot, a key is deleted only after a look has missed it too.
"""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice

from psycopg import Connection

from ...connectors.capabilities import Destination
from ...records.identity import identities, key_row, loose_identity, records_of
from ...records.rows import Row
from ...records.wording import counted
from ...store import database, journal, missing_keys, runs, slices
from ...store.missing_keys import Scratch
from ..read.for_each import ForEachReading
from ..read.looks import calls_for_a_look
from ..read.opening import open_reading
from ..write.deletes import may_delete
from .turn import Turn

MAX_LOOKS = 3
_KEYS_A_PAGE = 20_000


def plan_look(turn: Turn) -> list[bytes]:
    """The first checkpoints of the run's next look, or none if it needs no more. Call this when all slices are done."""
    run = turn.run
    if not may_delete(run):
        return []
    with database.connection() as conn:
        checkpoints = slices.checkpoints(conn, run.id, first=run.first_slice)
    if not run.looks:
        if not calls_for_a_look(turn, checkpoints):
            return []
        _list_missing_keys(turn)
    with database.connection() as conn:
        left, found = missing_keys.tally(conn, run)
    if not left:
        return []
    if found and run.looks == MAX_LOOKS:
        _put_off_deletes(turn, left)
        return []
    with open_reading(turn, for_a_look=True) as opened:
        reading = opened.reading
        if run.looks and not found:
            reading.prove(checkpoints)  # That it missed the keys counts only if it was whole.
            return []
        return reading.plan_again(checkpoints) if isinstance(reading, ForEachReading) else reading.plan()


def begin_look(conn: Connection, run_id: int, checkpoints: list[bytes]) -> None:
    """Add a look's slices. It will meet the same pages again, so those that the run has seen are forgotten."""
    journal.forget_pages(conn, run_id)
    runs.begin_look(conn, run_id, first_slice=slices.next_number(conn, run_id, "read"))
    slices.add(conn, run_id, "read", checkpoints)


def _put_off_deletes(turn: Turn, left: int) -> None:
    notice = (
        f"Nothing was deleted, although the read did not meet {counted(left, 'key')}. Each of {MAX_LOOKS} more looks "
        "at the source found rows that had been missed, so a missing key may still be there. The next run tries "
        "again. Have the source sort by a field that never changes."
    )
    with turn.fenced() as (conn, run):
        runs.put_off_deletes(conn, run.id)
        runs.add_notice(conn, run.id, "deletes", notice)


def _list_missing_keys(turn: Turn) -> None:
    """Store the keys that the run would delete although its read never met them."""
    with turn.fenced() as (conn, run):
        missing_keys.begin(conn, run, turn.key_difference(conn))
    if turn.delivery.is_staged:
        with closing(Destination(turn.context)) as destination:
            if destination.narrowing:
                _add_held_keys(turn, destination.narrowing.unstaged_keys())
            elif destination.listing:
                _add_held_keys(turn, destination.listing.held_keys())


def _add_held_keys(turn: Turn, rows: Iterator[Row]) -> None:
    """Add the keys that a table holds although the sync has no record of them, since those are deleted too.

    A table gives keys back in its own spelling, so any that the sync does not know are compared again, loosely.
    """
    key = turn.sync.key

    def loosely(records: list[str]) -> Iterator[tuple[int, str]]:
        return ((loose_identity(key_row(record, key), key), record) for record in records)

    with (
        database.connection() as conn,
        Scratch(conn, "held_keys") as held,
        Scratch(conn, "unknown_keys") as unknown,
        Scratch(conn, "known_keys") as known,
    ):
        while page := list(islice(rows, _KEYS_A_PAGE)):
            held.add(zip(identities(page, key), records_of(page, key), strict=True))
        for entries in held.unknown_to(turn.run):
            unknown.add(loosely([entry.record for entry in entries]))
        if unknown.is_empty:
            return
        for records in missing_keys.known_records(conn, turn.run):
            known.add(loosely(records))
        for entries in unknown.less(known):
            with turn.fenced() as (fenced, run):
                missing_keys.add_loose(fenced, run.id, entries)
