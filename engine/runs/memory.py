"""What a sync remembers between runs (marks, seen rows, bookmarks and its key set), and when each part changes."""

from contextlib import closing
from dataclasses import replace

import msgspec
from psycopg import Connection

from ...config.secrets import without_credentials
from ...config.sync import Endpoint, Sync
from ...connectors.capabilities import Destination
from ...connectors.context import Context
from ...connectors.registry import settings_of
from ...connectors.shared.scope import bounds_of
from ...records.errors import Side
from ...records.identity import digest
from ...records.outcome import Outcome, Progress
from ...records.rows import to_json
from ...store import database, journal, keys, marks, runs, seen_rows
from ...store.memory import Memory, add_known_fields, parameter_set
from ...store.runs import Run
from ..transform.shaping import shape_of
from ..worker.execution import Execution
from ..worker.turn import Turn


def named(execution: Execution) -> Memory:
    """Work out the names under which this execution's marks and key set are stored.

    Marks depend on both ends. The key set depends on the destination alone, so that a changed source still deletes what
    it no longer has.
    """
    sync, memory = execution.sync, execution.memory
    if not (sync.incremental or sync.tracks_keys):
        return memory
    used = settings_of("destination", sync.destination).parameters_used()
    steering = parameter_set({name: value for name, value in execution.parameters.items() if name in used})
    target = to_json([sync.name, steering, _address(execution, "destination", sync.destination)])
    # A staged mirror deletes the rows that came under other parameters, so one key set speaks for its whole scope.
    scope = "".join(sorted(to_json(list(bound)) for bound in bounds_of(sync, execution.parameters)))
    parameters = scope if sync.mode.mirrors and execution.delivery.is_staged else memory.parameters
    cursor = sync.incremental and [sync.incremental.field, sync.incremental.format]
    return replace(
        memory,
        target=digest(target),
        key_set=digest(target + parameters + to_json([sync.key, sync.folds_key])),
        state=digest(target + memory.parameters + _sources(execution) + to_json(cursor)),
    )


def content_salt(execution: Execution) -> int:
    """The salt of `changes_only` hashes. A new source address or new `types` changes it, so every row is sent again."""
    return digest(_sources(execution) + to_json(sorted(execution.sync.types.items())))


def _sources(execution: Execution) -> str:
    return to_json([_address(execution, "source", member.source) for member in execution.sync.lineage])


def _address(execution: Execution, side: Side, endpoint: Endpoint) -> str:
    filled = execution.secrets.resolve_for_comparing(settings_of(side, endpoint).address())
    return endpoint.type + msgspec.json.encode(without_credentials(filled), order="sorted").decode()


def destination_was_emptied(context: Context) -> bool:
    """Whether someone dropped or emptied the table, and so expects it to be filled again.

    An empty table under `append` does not count, since its readers may empty it.
    """
    sync = context.sync
    if not (sync.incremental or sync.changes_only):
        return False
    with closing(Destination(context)) as destination:
        holds_rows = destination.inspectable.holds_rows() if destination.inspectable else True
    return holds_rows is None or (not holds_rows and sync.mode.upserts)


def drop_what_is_stale(conn: Connection, sync: Sync, memory: Memory, *, is_emptied: bool) -> None:
    """Forget hashes that may be untrue: after a run without `changes_only`, a new `key` or an emptied table."""
    if not sync.changes_only or any(run.snapshot.key != sync.key for run in runs.latest(conn, sync=sync.name, limit=2)):
        keys.doubt_all(conn, sync.name)
    if is_emptied:
        keys.doubt_all(conn, sync.name, target=memory.target)
        marks.forget_target(conn, memory)


def before_sending(turn: Turn, progress: Progress) -> None:
    """Forget what was last delivered for these keys, since their rows may arrive and never be committed.

    A crash can then cause a row to be sent twice, but never to be skipped.
    """
    sync, identities = turn.sync, progress.identities
    if progress.findings and progress.findings.fields:  # Other slices may lack them, and need to know at once.
        with database.connection() as conn:
            add_known_fields(conn, sync.name, progress.findings.fields)
    forgets_versions = sync.incremental and sync.mode.upserts and not (turn.delivery.is_staged or turn.run.reads_owed)
    if identities and (sync.changes_only or forgets_versions):
        with turn.fenced() as (conn, _):
            if sync.changes_only:
                keys.doubt(conn, turn.memory, identities)
            if forgets_versions:
                seen_rows.forget_versions(conn, turn.memory, identities)


def note_batch(conn: Connection, run: Run, outcome: Outcome, *, has_arrived: bool) -> None:
    """Store what the pipeline learnt from a batch. Call this after its journal entry and failed records are stored."""
    memory, findings = Memory.of(run), outcome.progress.findings
    if findings is None:
        return
    if findings.ceilings:
        marks.fix_ceilings(conn, memory, findings.ceilings)
    if findings.reaches:
        marks.reach(conn, memory, findings.reaches)
        seen_rows.add(conn, memory, findings.seen)
    if findings.bookmarks:
        marks.add_bookmarks(conn, memory, findings.bookmarks)
    if has_arrived and findings.records:
        keys.note_delivered(
            conn, memory, run.id, rows=range(outcome.position, outcome.position + outcome.progress.read)
        )


def note_published(conn: Connection, run: Run, *, was_staged: bool) -> None:
    """Make the run's marks and keys the sync's own. Call this as the run is published, after settling owed rows."""
    sync, memory = run.snapshot, Memory.of(run)
    if sync.tracks_keys and was_staged:
        keys.note_delivered(conn, memory, run.id)
    if sync.incremental and run.kind.reads_source:
        marks.advance(conn, memory, sync.incremental.lookback, shape=shape_of(sync), may_lower_floor=sync.mode.upserts)
        seen_rows.prune(conn, memory, run.scope)
        marks.make_bookmarks_final(conn, memory)
    journal.keep_for_tracing(conn, run)
