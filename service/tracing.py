"""What last happened to one key of a sync."""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict

from psycopg import Connection

from ..config.reader import plain_scalar
from ..config.sync import Sync
from ..engine.transform.shaping import Shaper
from ..records.errors import UsageError
from ..records.identity import identity
from ..records.moments import iso
from ..store import definitions, failed_records, journal, keys, owed, runs
from ..store.runs import Run
from . import tables

Outcome = Literal["delivered", "unchanged", "filtered", "failed", "deleted", "not_published"]

_EVENTS_SHOWN = 10


class Event(TypedDict):
    outcome: Outcome
    job_run_id: str
    at: str
    code: NotRequired[int | str]
    reason: NotRequired[str]
    error: NotRequired[str]


class Trace(TypedDict):
    sync: str
    table: NotRequired[str]
    record: Any
    outcome: Outcome | None  # None where no run that is still on record met it.
    owed: bool
    events: list[Event]  # Latest first.


def sync_to_trace(conn: Connection, sync: Sync, patterns: Sequence[str]) -> Sync:
    """The sync itself or, for a sync of many, that of the one table that the patterns pick, as it last ran."""
    names = list(tables.known(conn, sync, patterns))
    if not sync.has_tables:
        return sync
    if len(names) == 1 and (of_table := definitions.find(conn, names[0])):
        return of_table
    raise UsageError(f"A key belongs to one table of {sync.name}. Name just one with --table.")


def trace(conn: Connection, sync: Sync, values: Sequence[str]) -> Trace:
    if len(values) != len(sync.key):
        wanted = f"one value for each of: {', '.join(sync.key)}" if sync.key else "a `key`, and it has none"
        raise UsageError(f"To trace a row, {sync.arguments} needs {wanted}.")
    parts = list(map(plain_scalar, values))
    key = identity(Shaper(sync.shaping).fold_key(dict(zip(sync.key, parts, strict=True))), sync.key)
    events = [
        _event(conn, runs.get(conn, run_id), fate, key)
        for run_id, fate in journal.last_fates(conn, sync.name, key, _EVENTS_SHOWN)
    ]
    is_owed = owed.has(conn, sync.name, key)
    # These two outlive the runs that they come from.
    lasting: Outcome | None = "failed" if is_owed else "delivered" if keys.has(conn, sync.name, key) else None
    found = Trace(
        sync=sync.own_name,
        record=parts[0] if len(parts) == 1 else parts,
        outcome=events[0]["outcome"] if events else lasting,
        owed=is_owed,
        events=events,
    )
    if sync.table:
        found["table"] = sync.table.label
    return found


def _event(conn: Connection, run: Run, fate: journal.Fate, key: int) -> Event:
    event = Event(outcome="delivered", job_run_id=run.job_run_id, at=iso(run.ended_at or run.created_at))
    if fate in ("unchanged", "filtered", "deleted"):
        event["outcome"] = fate
    elif failure := failed_records.of_last_version(conn, run.id, key):
        event["outcome"], (event["code"], event["reason"], error) = "failed", failure
        if error:
            event["error"] = error
    elif run.staged and run.phase != "published":
        event["outcome"] = "not_published"
    return event
