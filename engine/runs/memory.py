"""What a sync remembers between runs: naming it, keeping it true, and moving it on."""

from contextlib import closing
from dataclasses import replace

import msgspec
from psycopg import Connection

from ...config.project import Side
from ...config.sync import Endpoint, Sync
from ...connectors.context import Context
from ...connectors.registry import is_staged, open_destination, settings_of
from ...records.destinations import Inspectable
from ...records.identity import digest
from ...records.outcome import Outcome
from ...records.rows import to_json
from ...store import bookmarks, journal, keys, marks, runs, seen_rows
from ...store.memory import Memory, parameter_set
from ...store.runs import Run
from ..transform.shaping import shape_of
from ..worker.execution import Stint


def named(stint: Stint) -> Memory:
    """Delivered keys belong to the destination, so a changed source still deletes what it no longer has."""
    sync, memory = stint.sync, stint.memory
    if not (sync.incremental or sync.tracks_keys):
        return memory
    used = settings_of("destination", sync.destination).parameters_used()
    steering = parameter_set({name: value for name, value in stint.parameters.items() if name in used})
    target = to_json([sync.name, steering, _address(stint, "destination", sync.destination)])
    # A staged mirror deletes the rows that came under other parameters, so one ledger must speak for them all.
    share = "" if sync.mode.mirrors and is_staged(sync.destination) else memory.parameters
    cursor = sync.incremental and [sync.incremental.field, sync.incremental.format]
    return replace(
        memory,
        target=digest(target),
        ledger=digest(target + share + to_json([sync.key, sync.folds_key])),
        state=digest(target + memory.parameters + _sources(stint) + to_json(cursor)),
    )


def content_salt(stint: Stint) -> int:
    """After a change to either of these, every row is sent again."""
    return digest(_sources(stint) + to_json(sorted(stint.sync.types.items())))


def _sources(stint: Stint) -> str:
    return to_json([_address(stint, "source", member.source) for member in stint.sync.lineage])


def _address(stint: Stint, side: Side, endpoint: Endpoint) -> str:
    written = settings_of(side, endpoint).address()
    return endpoint.type + msgspec.json.encode(stint.secrets.without_credentials(written), order="sorted").decode()


def destination_was_emptied(context: Context) -> bool:
    """Whoever drops a table expects it to be filled again. One that is appended to may be emptied by its readers."""
    sync = context.sync
    if not (sync.incremental or sync.changes_only):
        return False
    with closing(open_destination(context)) as destination:
        holds_rows = destination.holds_rows() if isinstance(destination, Inspectable) else True
    return holds_rows is None or (not holds_rows and sync.mode.upserts)


def drop_what_is_stale(conn: Connection, sync: Sync, memory: Memory, *, is_emptied: bool) -> None:
    """A run without `changes_only`, or under another `key`, sends rows and leaves the old contents untrue."""
    if not sync.changes_only or any(run.snapshot.key != sync.key for run in runs.latest(conn, sync=sync.name, limit=2)):
        keys.doubt_all(conn, sync.name)
    if is_emptied:
        keys.doubt_all(conn, sync.name, target=memory.target)
        marks.forget_target(conn, memory)


def note_batch(conn: Connection, run: Run, outcome: Outcome, *, has_arrived: bool) -> None:
    """After the batch's marks and failed records are stored."""
    memory, sifted = Memory.of(run), outcome.progress.sifted
    if sifted is None:
        return
    if sifted.reaches:
        marks.reach(conn, memory, sifted.reaches)
        seen_rows.add(conn, memory, sifted.seen)
    if sifted.bookmarks:
        bookmarks.add(conn, memory, sifted.bookmarks)
    if has_arrived and sifted.records:
        keys.note_delivered(
            conn, memory, run.id, rows=range(outcome.position, outcome.position + outcome.progress.read)
        )


def note_published(conn: Connection, run: Run, *, was_staged: bool) -> None:
    """In the transaction that marks the run as published, after what it owes has been settled."""
    sync, memory = run.snapshot, Memory.of(run)
    if sync.tracks_keys and was_staged:
        keys.note_delivered(conn, memory, run.id)
    if sync.incremental and not run.is_retry:
        marks.advance(conn, memory, sync.incremental.lookback, shape=shape_of(sync), may_lower_floor=sync.mode.upserts)
        seen_rows.prune(conn, memory, run.scope)
        bookmarks.make_final(conn, memory)
    journal.keep_for_tracing(conn, run)
