"""What a sync remembers between runs: showing it, moving it for a backfill, and settling doubts about it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from typing import NotRequired, TypedDict

from psycopg import Connection

from ..config.parameters import bind_parameters
from ..config.sync import Sync
from ..engine.runs import lifecycle
from ..records.errors import Conflict, UsageError
from ..records.moments import from_epoch, iso, to_number
from ..records.rows import Scalar
from ..store import definitions, keys, marks, provenance, runs, slices
from ..store.memory import parameter_set


class Mark(TypedDict):
    sync: str
    parameters: dict[str, Scalar]
    for_each: NotRequired[str]
    mark: str | Decimal | None
    bookmarks: NotRequired[dict[str, str]]
    set_by: str
    set_at: str


def list_marks(conn: Connection, sync: str) -> list[Mark]:
    """The sync's marks. Where it has had several destinations, only those that the latest run left."""
    latest: dict[tuple[str, int], Mark] = {}
    for standing in marks.standings(conn, sync):
        value = standing.mark
        mark = Mark(
            sync=sync,
            parameters=json.loads(standing.parameters),
            mark=iso(from_epoch(value, "epoch")) if value is not None and standing.is_time else value,
            set_by="hand" if standing.is_by_hand else "run",
            set_at=iso(standing.moved_at),
        )
        if standing.label:
            mark["for_each"] = standing.label
        if value is None and (kept := marks.bookmarks(conn, standing.state, standing.part)):
            mark["bookmarks"] = kept
        latest.setdefault((standing.parameters, standing.part), mark)
    return list(latest.values())


def delivered_keys(conn: Connection, sync: str) -> int:
    return keys.count(conn, sync)


def set_mark(conn: Connection, sync: Sync, value: str, parameters: Mapping[str, object]) -> None:
    if not (sync.incremental and sync.incremental.field):
        raise UsageError(f"{sync.name} follows no `incremental.field`, so it has no mark. Use `rowcall state reset`.")
    try:
        moment = sync.incremental.moment(value, "The mark")
    except ValueError as error:
        raise UsageError(f"{error}.") from None
    [bound] = bind_parameters([sync], parameters)
    with _between_runs(conn, sync):
        marks.set_by_hand(
            conn, sync.name, parameter_set(bound), to_number(moment), is_time=isinstance(moment, datetime)
        )
        provenance.set_answer(conn, sync.name, parameter_set(bound), "reset")


def reset(conn: Connection, sync: Sync, parameters: Mapping[str, object]) -> None:
    """Have every row sent again, for all sets of parameters unless some are given. A mirror keeps its key set."""
    [bound] = bind_parameters([sync], parameters)
    with _between_runs(conn, sync):
        marks.forget(conn, sync.name, parameter_set(bound) if parameters else None)
        keys.doubt_all(conn, sync.name)
        others = set() if parameters else provenance.parameter_sets(conn, sync.name) | _last_used(conn, sync.name)
        for each in {parameter_set(bound), *others}:
            provenance.set_answer(conn, sync.name, each, "reset")


def adopt(conn: Connection, sync: Sync, parameters: Mapping[str, object]) -> None:
    """Have the next run take today's source and destination for those that it remembers.

    This holds for the given parameters, or else for those of the last run.
    """
    [bound] = bind_parameters([sync], parameters)
    with _between_runs(conn, sync):
        [chosen] = (not parameters and _last_used(conn, sync.name)) or {parameter_set(bound)}
        provenance.set_answer(conn, sync.name, chosen, "adopt")


def _last_used(conn: Connection, sync: str) -> set[str]:
    """The parameters of the sync's last run, if it has had one."""
    return {parameter_set(run.bound_parameters) for run in runs.in_play(conn, sync)[:1]}


@contextmanager
def _between_runs(conn: Connection, sync: Sync) -> Iterator[None]:
    with conn.transaction():
        definitions.lock(conn, sync.name)
        definitions.check_workspace(conn, sync)
        for last in runs.in_play(conn, sync.name):
            if last.is_live or lifecycle.may_have_published(conn, last):
                raise Conflict(f"Let {last.job_run_id} end first: `rowcall resume {last.job_run_id}`.")
            if last.phase != "published":  # It cannot go on from a checkpoint that was found under the old mark.
                slices.remove_all(conn, last.id)
        yield
