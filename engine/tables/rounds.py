"""A round of a whole's run: its unfinished tables are read at one moment, and then published group by group.

Most runs have one round. Another follows a resume, a lost snapshot, or a table that had to start over. Each function
that takes a connection needs the whole's run locked.
"""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import cast

import msgspec
from psycopg import Connection

from ...config.sync import Sync
from ...records.errors import ErrorCode, UsageError, bad_configuration
from ...records.receipt import SUCCEEDED
from ...records.sources import Snapshot
from ...records.wording import counted, listing
from ...store import database, owed, runs, slices, table_runs
from ...store.runs import Run
from ...store.table_runs import NewRun, TableRun
from ..runs import lifecycle
from ..runs.orders import place_orders
from ..worker.turn import Turn
from . import capturing
from .choosing import Choice
from .groups import MOST_IN_A_GROUP, group_numbers

BEGUN = b"begun"  # The checkpoint of the whole's slice, once the round's tables have their runs.


def begin(turn: Turn) -> Snapshot | None:
    """Choose the tables, and give each that is not yet published a run from its start.

    Under `cdc`, only those that have changed or must be copied get one. It then returns the snapshot for the copies.
    """
    with database.connection() as conn:
        choice = Choice(turn, table_runs.known_tables(conn, turn.sync.name).values())
    syncs, retried = _owing(turn, choice) if turn.run.kind.sends_owed else (choice.of_the_source(), {})
    if not turn.sync.cdc or turn.run.kind.sends_owed:
        _add_runs(turn, choice, syncs, _linked(choice, syncs), retried)
        return None
    with database.connection() as conn:
        earlier = table_runs.of_whole(conn, turn.run.id)
    kept = {run.sync: run.table_group for run in earlier if _is_kept(run)}
    if kept and len(kept) == len(earlier) and turn.run.kind.reads_source:  # Later changes are for the next run.
        _add_runs(turn, choice, [], kept, {})
        return None
    if turn.run.kind.compares:
        syncs = choice.without_change_logs(syncs)
        snapshot = capturing.look_ahead(turn, syncs)
    else:
        syncs, snapshot = capturing.capture(turn, syncs, set(kept), choice.notices)
    with ExitStack() as held:
        if snapshot:
            held.callback(snapshot.close)
        # A source's transaction may span any tables. Only the copies of very many are too much for one of ours.
        is_one = turn.run.kind.reads_source and (len(syncs) <= MOST_IN_A_GROUP or any(s.reads_changes for s in syncs))
        groups = {sync.name: 0 for sync in syncs} if is_one else _linked(choice, syncs)
        _add_runs(turn, choice, syncs, groups | kept, {}, snapshot)
        held.pop_all()
    return snapshot


def _linked(choice: Choice, syncs: list[Sync]) -> dict[str, int]:
    names = [sync.name for sync in syncs]
    return group_numbers(names, needed=choice.destination_links(syncs), wanted=choice.source_links(syncs))


def _is_kept(run: TableRun) -> bool:
    return run.phase in ("publishing", "published")


def _add_runs(
    turn: Turn,
    choice: Choice,
    syncs: list[Sync],
    groups: dict[str, int],
    retried: dict[str, int],
    snapshot: Snapshot | None = None,
) -> None:
    wanted = {sync.name: _new_run(turn, sync, groups[sync.name], retried.get(sync.name)) for sync in syncs}
    with turn.fenced() as (conn, whole):
        earlier = table_runs.of_whole(conn, whole.id, lock=True)
        kept = _reopen(conn, whole, earlier, groups)
        table_runs.put(conn, whole, [run for name, run in wanted.items() if name not in kept])
        table_runs.set_width(conn, whole.id, 1 if choice.go_singly else turn.sync.concurrency)
        unread = [run for run in table_runs.of_whole(conn, whole.id) if run.sync not in kept]
        # What is committed after a table's ceiling was found must not lie below it, so those plans come first.
        bounded = {name for name, run in wanted.items() if run.sync.incremental and whole.kind.reads_source}
        early = {run.id for run in unread if whole.kind.sends_owed or run.sync in bounded}
        if snapshot or (turn.sync.cdc and whole.kind.reads_source):  # Its snapshot, if it needs one, is taken already.
            early = {run.id for run in unread}
        if snapshot:
            table_runs.note_snapshot(conn, whole.id, snapshot.name)
        slices.add_plans(conn, whole.id, [run.id for run in unread], held=[r.id for r in unread if r.id not in early])
        if kept and unread and whole.kind.reads_source:
            choice.notices["round"] = (
                f"{counted(len(unread), 'table')} had to be read again, and so show the source at a later moment than "
                f"the others: {listing([run.label for run in unread])}."
            )
        for topic, notice in choice.notices.items():
            runs.add_notice(conn, whole.id, f"tables.{topic}", notice)
        slices.note_checkpoint(conn, turn.lease, BEGUN)
        turn.run = runs.get(conn, whole.id)


def _owing(turn: Turn, choice: Choice) -> tuple[list[Sync], dict[str, int]]:
    """The syncs of the tables that a retry is for and, if it is the retry of one run, each table's run in that."""
    syncs, of_run = choice.of_those_known(), turn.run.retry_of
    with database.connection() as conn:
        owing = owed.count_with_letters(conn, [sync.name for sync in syncs])
        retried = {run.sync: run.id for run in table_runs.of_whole(conn, of_run)} if of_run else {}
        begun = {run.sync for run in table_runs.of_whole(conn, turn.run.id)}
    due = (sync for sync in syncs if sync.name in begun or (owing[sync.name] and (not of_run or sync.name in retried)))
    return [sync.for_retry() for sync in due], retried


def _new_run(turn: Turn, sync: Sync, group: int, retry_of: int | None) -> NewRun:
    refreshes, backfill = turn.sync.full_refresh, turn.sync.backfill
    try:
        [order] = place_orders([sync], turn.parameters, turn.run.job_run_id, full_refresh=refreshes, backfill=backfill)
    except UsageError as error:
        raise bad_configuration(str(error)) from None
    return NewRun(
        msgspec.structs.replace(sync, full_refresh=refreshes, backfill=backfill, explains=turn.sync.explains),
        order.scope,
        group,
        retry_of,
    )


def _reopen(conn: Connection, whole: Run, earlier: list[TableRun], groups: dict[str, int]) -> set[str]:
    """Make the unfinished runs of earlier rounds live again. Returns the syncs that have begun to publish.

    Those keep their staged rows, since only publishing them again can tell whether they have arrived.
    """
    kept = {run.sync for run in earlier if _is_kept(run)}
    gone = [run.id for run in earlier if run.sync not in kept and run.sync not in groups]
    for run in (run for run in earlier if run.status not in SUCCEEDED and run.id not in gone):
        runs.reopen(conn, run.id, mass_delete=whole.allow_mass_delete)
        slices.remove_all(conn, run.id)
        if run.sync not in kept:
            lifecycle.discard_read(conn, runs.get(conn, run.id), restarts=run.restarts if run.is_live else 0)
    table_runs.remove(conn, gone)
    # A table that has left the source since it began to publish stands alone.
    table_runs.regroup(conn, {run.id: groups.get(run.sync, -nth) for nth, run in enumerate(earlier, 1)})
    return kept


def release(conn: Connection, whole: Run, tables: list[TableRun], *, together: bool) -> None:
    """Have each group published whose tables are all staged. `together` is for a destination that can do it at once."""
    steps = []
    for group in _groups(tables):
        live = [run.id for run in group if run.is_live]
        if culprit := next((run for run in group if run.error_code), None):
            _fail_with(conn, culprit, group)
        elif live:
            steps += [live] if together else [[run_id] for run_id in live]
    attempted = {run.id for run in tables if run.phase != "staged"}
    due = [run_id for step in steps for run_id in step]
    table_runs.start(conn, due)  # After a resume they are queued, and a claim starts only the last of a group.
    table_runs.set_phase(conn, [run_id for run_id in due if run_id not in attempted], "publishing")
    slices.add_publishing(conn, whole.id, {step[-1]: msgspec.json.encode(step[:-1]) for step in steps})
    runs.begin_publishing(conn, whole.id)


def fail_the_stranded(conn: Connection, tables: list[TableRun]) -> None:
    """End the runs that were to be published with one that has failed."""
    for group in _groups(tables):
        if culprit := next((run for run in group if run.error_code), None):
            _fail_with(conn, culprit, group)


def _fail_with(conn: Connection, culprit: TableRun, group: list[TableRun]) -> None:
    for run in (run for run in group if run.is_live):
        if run.phase == "publishing" and culprit.phase == "publishing":  # One transaction, so one fate.
            code, message = cast(ErrorCode, culprit.error_code), culprit.error_message or ""
        else:
            code, message = "linked_table_failed", f"It is published together with {culprit.label}, which failed."
        lifecycle.fail(conn, runs.get(conn, run.id), code, message)


def _groups(tables: Iterable[TableRun]) -> list[list[TableRun]]:
    groups: dict[int, list[TableRun]] = {}
    for run in tables:
        groups.setdefault(run.table_group, []).append(run)
    return list(groups.values())
