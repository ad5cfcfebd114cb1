"""Keeping owed rows and dead letters with the source that they came from and the destination that they were for.

An API under other credentials may be the same account or another, at either end. An owed row is then sent only once it
has been read again, since today's destination is sent today's source anyway. What cannot be read again, such as a dead
letter, waits for `--to-new-destination`.
"""

from contextlib import suppress

import msgspec
from psycopg import Connection

from ...config.masking import masked
from ...config.secrets import Secrets
from ...config.sync import Sync
from ...records.ends import End
from ...records.errors import PermanentError, RowcallError
from ...records.wording import counted
from ...store import owed_ends, runs, taken_rows
from ...store.owed_ends import Route
from ...store.runs import Run
from ..worker.turn import Turn
from .ends import destination_of, source_of, variables_in_shaping

_UNKNOWN = Route(End(place=0), End(place=0))


def settle(turn: Turn) -> None:
    """Work out the run's source and destination. A retry that was told to takes over what is owed between others."""
    route = _route_of(turn.sync, turn.secrets, turn.run)
    variables = variables_in_shaping(turn.sync, turn.secrets, turn.run.sync_uid.bytes)
    with turn.fenced() as (conn, run):
        if variables:
            run = runs.note_shaping_variables(conn, run, variables)
        destination_id = _destination_id(conn, run.sync, route.destination, is_in_use=True)
        route_id, doubtful = _among_routes(conn, run.sync, route)
        route_id = owed_ends.save_route(conn, run.sync, route, route_id)
        if run.scope != owed_ends.scope_at(destination_id, run) and not turn.delivery.is_staged:
            taken_rows.remove_all(conn, run.id)  # Another destination took them.
        run = turn.run = owed_ends.note_run(conn, run, source=route_id, destination=destination_id, doubtful=doubtful)
        if run.may_owe and owed_ends.any_without_ends(conn, run.sync):
            _give_ends(conn, turn, route, route_id, destination_id)
        if run.to_new_destination:
            _take_over(conn, run)


def _take_over(conn: Connection, retry: Run) -> None:
    if retry.snapshot.mode.appends and retry.snapshot.incremental and not owed_ends.has_had_a_read(conn, retry):
        raise PermanentError(
            "state_mismatch",
            "The sync's first run to this destination appends every row, and would double those that a retry sent. "
            f"Nothing was changed. Use `rowcall run {retry.snapshot.arguments}`, then retry.",
        )
    if needless := owed_ends.take_over(conn, retry):
        notice = f"Given up, since this destination has been sent a version as new: {counted(needless, 'owed row')}."
        runs.add_notice(conn, retry.id, "overtaken", notice)


def _route_of(sync: Sync, secrets: Secrets, run: Run) -> Route:
    return Route(source_of(sync, secrets, run.sync_uid.bytes), destination_of(sync, secrets, run.sync_uid.bytes))


def _among_routes(conn: Connection, sync: str, route: Route) -> tuple[int | None, list[int]]:
    """The id of this route if the sync has had it, and the ids of the others that may have had the same source."""
    source, destination = route
    same, doubtful = [], []
    known = owed_ends.routes(conn, sync).items()
    # An `account` also fits any route that has none, so the closest comes first.
    for route_id, then in sorted(known, key=lambda it: route.distance_from(it[1])):
        is_same_source = source.has_address_of(then.source) and source.has_account_of(then.source)
        is_same_place = destination.has_place_of(then.destination)
        if is_same_source and is_same_place and destination.has_account_of(then.destination):
            same.append(route_id)
        elif is_same_source is not False:
            doubtful.append(route_id)
    return next(iter(same), None), same[1:] + doubtful


def _among_destinations(known: dict[int, End], destination: End) -> int | None:
    alike = [
        i for i, end in known.items() if destination.has_place_of(end) and destination.has_account_of(end) is not False
    ]
    return min(alike, key=lambda end_id: not destination.has_account_of(known[end_id]), default=None)


def _destination_id(conn: Connection, sync: str, destination: End, *, is_in_use: bool) -> int:
    known = owed_ends.destinations(conn, sync)
    found = _among_destinations(known, destination)
    if found is None:
        return owed_ends.add_destination(conn, sync, destination)
    if is_in_use:  # A query parameter that was dropped is remembered, so that another value of it is another place.
        options = known[found].options | destination.options
        owed_ends.update_destination(conn, found, msgspec.structs.replace(destination, options=options))
    return found


def _give_ends(conn: Connection, turn: Turn, route: Route, source_id: int, destination_id: int) -> None:
    """Give what release 0.1.0 left owed the ends of the run that left it, or today's if that run is gone."""
    name, today = turn.run.sync, masked(turn.sync)[0]
    for definition, run_ids in owed_ends.runs_without_ends(conn, name).items():
        then = masked(msgspec.json.decode(definition, type=Sync))[0]
        source, destination = source_id, destination_id
        if (then.source, then.destination) != (today.source, today.destination):
            ends = _UNKNOWN
            with suppress(RowcallError):  # A variable or a plug-in that it named may be gone.
                ends = _route_of(then, Secrets(then, turn.variables), turn.run)
            # A stored definition has lost its written secrets, so an end at today's address is taken to be today's.
            ends = Route(
                route.source if ends.source.has_address_of(route.source) else ends.source,
                route.destination if ends.destination.has_place_of(route.destination) else ends.destination,
            )
            source = _among_routes(conn, name, ends)[0] or owed_ends.save_route(conn, name, ends, None)
            destination = _destination_id(conn, name, ends.destination, is_in_use=False)
        owed_ends.give_ends(conn, name, run_ids, source=source, destination=destination)
    owed_ends.give_ends(conn, name, None, source=source_id, destination=destination_id)
