"""Keeping owed rows and dead letters with the source that they came from and the destination that they were for.

An API under other credentials may be the same account or another. As a destination it counts as the same, since it is
sent this source's rows anyway. As a source it is doubtful: a row from it is sent only once it has been read again.
What cannot be read again, such as a dead letter, waits for `--to-new-destination`.
"""

import os
from contextlib import suppress
from typing import NamedTuple

import msgspec
from psycopg import Connection

from ...config.masking import masked
from ...config.secrets import Secrets
from ...config.sync import Sync
from ...records.ends import End
from ...records.errors import PermanentError, RowcallError, StartOver
from ...records.wording import counted
from ...store import database, owed_ends, runs
from ...store.runs import Run
from ..worker.turn import Turn
from .ends import destination_of, source_of


class _Ends(NamedTuple):
    source: End
    destination: End


_UNKNOWN = _Ends(End(place=0), End(place=0))


def settle(turn: Turn) -> None:
    """Work out the run's source and destination. A retry that was told to takes over what is owed between others."""
    source, destination = _ends_of(turn.sync, turn.secrets, turn.run)
    with turn.fenced() as (conn, run):
        source_id, doubtful = _among_sources(conn, turn.sync, source)
        source_id = source_id or owed_ends.add(conn, run.sync, "source", source)
        owed_ends.update(conn, source_id, source)
        destination_id = _destination_id(conn, run.sync, destination, is_in_use=True)
        owed_ends.note_run(conn, run, source=source_id, destination=destination_id, doubtful=doubtful)
        if owed_ends.any_without_ends(conn, run.sync):
            _give_ends(conn, turn, source_id, destination_id)
        run = turn.run = runs.get(conn, run.id)
        if run.to_new_destination:
            _take_over(conn, run)


def _take_over(conn: Connection, retry: Run) -> None:
    if retry.snapshot.mode.appends and retry.snapshot.incremental and not owed_ends.has_had_a_read(conn, retry):
        raise PermanentError(
            "state_mismatch",
            "The sync's first run to this destination appends every row, and would double those that a retry sent. "
            f"Nothing was changed. Use `rowcall run {retry.sync}`, then retry.",
        )
    if needless := owed_ends.take_over(conn, retry):
        notice = f"Given up, since this destination has been sent a version as new: {counted(needless, 'owed row')}."
        runs.add_notice(conn, retry.id, "overtaken", notice)


def check_unchanged(turn: Turn) -> None:
    """Have the run planned afresh if a variable now leads elsewhere, as it may by the time that a run is resumed."""
    run = turn.run
    if run.source_end is None:  # Release 0.1.0 planned it.
        return
    destination = destination_of(turn.sync, turn.secrets, run.sync_uid.bytes)
    with database.connection() as conn:
        found = _among_destinations(owed_ends.known(conn, run.sync, "destination"), destination)
    if found is None or owed_ends.scope_at(found, run) != run.scope:
        raise StartOver("bad_configuration", "The destination's variables differ from one worker to another.")


def as_planned(run: Run) -> tuple[End, End]:
    """The source and destination that a live run's plan found. No later run can have changed their records."""
    assert run.source_end is not None
    with database.connection() as conn:
        sources, destinations = (owed_ends.known(conn, run.sync, side) for side in ("source", "destination"))
    [destination] = (end for end_id, end in destinations.items() if owed_ends.scope_at(end_id, run) == run.scope)
    return sources[run.source_end], destination


def _ends_of(sync: Sync, secrets: Secrets, run: Run) -> _Ends:
    return _Ends(source_of(sync, secrets, run.sync_uid.bytes), destination_of(sync, secrets, run.sync_uid.bytes))


def _among_sources(conn: Connection, sync: Sync, source: End) -> tuple[int | None, list[int]]:
    """The id of this source if the sync has had it, and the ids of those that may or may not be the same account."""
    known = owed_ends.known(conn, sync.name, "source")
    verdicts = {end_id: source.has_account_of(end) for end_id, end in known.items() if source.has_address_of(end)}
    same = [end_id for end_id, verdict in verdicts.items() if verdict]
    doubtful = [end_id for end_id, verdict in verdicts.items() if verdict is None]
    return next(iter(same), None), same[1:] + doubtful


def _among_destinations(known: dict[int, End], destination: End) -> int | None:
    alike = [
        i for i, end in known.items() if destination.has_place_of(end) and destination.has_account_of(end) is not False
    ]
    return min(alike, key=lambda end_id: not destination.has_account_of(known[end_id]), default=None)


def _destination_id(conn: Connection, sync: str, destination: End, *, is_in_use: bool) -> int:
    known = owed_ends.known(conn, sync, "destination")
    found = _among_destinations(known, destination)
    if found is None:
        return owed_ends.add(conn, sync, "destination", destination)
    if is_in_use:  # A query parameter that was dropped is remembered, so that another value of it is another place.
        options = known[found].options | destination.options
        owed_ends.update(conn, found, msgspec.structs.replace(destination, options=options))
    return found


def _give_ends(conn: Connection, turn: Turn, source_id: int, destination_id: int) -> None:
    """Give what release 0.1.0 left owed the ends of the run that left it, or today's if that run is gone."""
    name, today = turn.run.sync, masked(turn.sync)[0]
    for definition, run_ids in owed_ends.runs_without_ends(conn, name).items():
        then = masked(msgspec.json.decode(definition, type=Sync))[0]
        source, destination = source_id, destination_id
        if (then.source, then.destination) != (today.source, today.destination):
            ends = _UNKNOWN
            with suppress(RowcallError):  # A variable or a plug-in that it named may be gone.
                ends = _ends_of(then, Secrets(then, os.environ), turn.run)
            if not ends.source.has_address_of(owed_ends.known(conn, name, "source")[source_id]):
                source = owed_ends.add(conn, name, "source", ends.source)
            destination = _destination_id(conn, name, ends.destination, is_in_use=False)
        owed_ends.give_ends(conn, name, run_ids, source=source, destination=destination)
    owed_ends.give_ends(conn, name, None, source=source_id, destination=destination_id)
