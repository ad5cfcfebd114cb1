"""What a sync remembers between runs: showing it, moving it for a backfill, and settling doubts about it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from typing import NotRequired, TypedDict

from psycopg import Connection

from ..config.parameters import bind_parameters
from ..config.sync import TABLE_MARK, Sync
from ..engine.runs import lifecycle
from ..records.errors import Conflict, UsageError
from ..records.moments import from_epoch, iso, to_number
from ..records.rows import Scalar
from ..records.sources import Moment
from ..store import change_capture, definitions, keys, marks, provenance, runs, slices
from ..store.memory import parameter_set
from . import tables as tables_of
from .runs import make_way


class Owner(TypedDict):
    sync: str
    table: NotRequired[str]


class KeyCount(Owner):
    delivered_keys: int


class Mark(Owner):
    parameters: dict[str, Scalar]
    for_each: NotRequired[str]
    mark: str | Decimal | None
    bookmarks: NotRequired[dict[str, str]]
    set_by: str
    set_at: str


def remembered(conn: Connection, syncs: Sequence[Sync], tables: Sequence[str]) -> tuple[list[Mark], list[KeyCount]]:
    """The marks of these syncs, and how many keys each has delivered. A sync of many has both for each table."""
    names = [name for sync in syncs for name in _names(conn, sync, tables)]
    counts = [KeyCount(**_owner(name), delivered_keys=number) for name in names if (number := keys.count(conn, name))]
    return [mark for name in names for mark in _marks_of(conn, name)], counts


def _owner(name: str) -> Owner:
    sync, _, table = name.partition(TABLE_MARK)
    return Owner(sync=sync, table=table) if table else Owner(sync=sync)


def _marks_of(conn: Connection, sync: str) -> list[Mark]:
    """The sync's marks. Where it has had several destinations, only those that the latest run left."""
    latest: dict[tuple[str, int], Mark] = {}
    owner = _owner(sync)
    for standing in marks.standings(conn, sync):
        value = standing.mark
        mark = Mark(
            sync=owner["sync"],
            parameters=json.loads(standing.parameters),
            mark=iso(from_epoch(value, "epoch")) if value is not None and standing.is_time else value,
            set_by="hand" if standing.is_by_hand else "run",
            set_at=iso(standing.moved_at),
        )
        if "table" in owner:
            mark["table"] = owner["table"]
        if standing.label:
            mark["for_each"] = standing.label
        if value is None and (kept := marks.bookmarks(conn, standing.state, standing.part)):
            mark["bookmarks"] = kept
        latest.setdefault((standing.parameters, standing.part), mark)
    return list(latest.values())


def set_mark(
    conn: Connection, sync: Sync, value: str, parameters: Mapping[str, object], tables: Sequence[str] = ()
) -> None:
    if sync.has_tables and not tables:
        raise UsageError(f"Each table of {sync.name} has a mark of its own. Name one with --table.")
    [bound] = bind_parameters([sync], parameters)
    moments = {each.name: _as_mark(each, value) for each in tables_of.syncs(conn, sync, tables, parameters)}
    with between_runs(conn, sync):
        for name, moment in moments.items():
            marks.set_by_hand(conn, name, parameter_set(bound), to_number(moment), is_time=isinstance(moment, datetime))
            provenance.set_answer(conn, name, parameter_set(bound), "reset")


def _as_mark(sync: Sync, value: str) -> Moment:
    if not (sync.incremental and sync.incremental.field):
        raise UsageError(
            f"{sync.arguments} follows no `incremental.field`, so it has no mark. Use `rowcall state reset`."
        )
    try:
        return sync.incremental.moment(value, "The mark")
    except ValueError as error:
        raise UsageError(f"{error}.") from None


def reset(conn: Connection, sync: Sync, parameters: Mapping[str, object], tables: Sequence[str] = ()) -> None:
    """Have every row sent again, for all sets of parameters unless some are given. A mirror keeps its key set."""
    [bound] = bind_parameters([sync], parameters)
    with between_runs(conn, sync):
        for name in _names(conn, sync, tables):
            marks.forget(conn, name, parameter_set(bound) if parameters else None)
            keys.doubt_all(conn, name)
            change_capture.doubt(conn, sync.name, name, "its state was reset")
            others = set() if parameters else provenance.parameter_sets(conn, name) | _last_used(conn, name)
            for each in {parameter_set(bound), *others}:
                provenance.set_answer(conn, name, each, "reset")


def adopt(conn: Connection, sync: Sync, parameters: Mapping[str, object], tables: Sequence[str] = ()) -> None:
    """Have the next run take today's source and destination for those that it remembers.

    This holds for the given parameters, or else for those of the last run.
    """
    [bound] = bind_parameters([sync], parameters)
    with between_runs(conn, sync):
        for name in _names(conn, sync, tables):
            [chosen] = (not parameters and _last_used(conn, name)) or {parameter_set(bound)}
            provenance.set_answer(conn, name, chosen, "adopt")


def _names(conn: Connection, sync: Sync, tables: Sequence[str]) -> list[str]:
    """The names that the sync's memory is kept under: those of its tables' syncs, or else its own."""
    return list(tables_of.known(conn, sync, tables)) or [sync.name]


def _last_used(conn: Connection, sync: str) -> set[str]:
    """The parameters of the sync's last run, if it has had one."""
    return {parameter_set(run.bound_parameters) for run in runs.in_play(conn, sync)[:1]}


@contextmanager
def between_runs(conn: Connection, sync: Sync) -> Iterator[None]:
    """A transaction in which the sync has no run, and can start none."""
    make_way(conn, sync.name)
    with conn.transaction():
        definitions.lock(conn, sync.name)
        definitions.check_workspace(conn, sync)
        for last in runs.in_play(conn, sync.name):
            if last.is_live or lifecycle.may_have_published(conn, last):
                raise Conflict(f"Let {last.job_run_id} end first: `rowcall resume {last.job_run_id}`.")
            if last.phase != "published":  # It cannot go on from a checkpoint that was found under the old mark.
                slices.remove_all(conn, last.id)
        yield
