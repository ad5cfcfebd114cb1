"""Checking later in a run that its plan still holds: when it is resumed, and as it publishes.

Where it does not, the run starts over, so that its new plan judges the memory afresh.
"""

import os

from msgspec.structs import replace

from ....config.secrets import variables_of
from ....records.ends import End
from ....records.errors import PermanentError, StartOver
from ....records.stamps import Sighting
from ....store import database, keys, marks, owed_ends, provenance, runs, taken_rows
from ....store.memory import Memory
from ....store.provenance import Provenance, Recall
from ...worker.turn import Turn
from .. import released
from ..ends import destination_of, source_of

_AFTER_A_RETRY = "A retry has run since this run stopped."


def check_can_be_planned(turn: Turn) -> None:
    """Begin a resumed run again if a retry has run since. Its generation would be older than the retry's."""
    if turn.run.is_resumed:
        with database.connection() as conn:
            if runs.any_planned_since(conn, turn.run):
                raise StartOver("state_mismatch", _AFTER_A_RETRY)


def check_can_go_on(turn: Turn) -> None:
    """Begin the run again if a retry has undone its plan, or a variable now leads to another address or account.

    A resumed run checks this. So does each turn that sends owed rows, since a worker's variables are its own, and
    each that takes a value from `.env`, since that file can be edited at any time.
    """
    run = turn.run
    if not (run.is_resumed or run.reads_owed or _uses_env_file(turn)) or run.phase == "published":
        return
    recalled = run.recalled or _recall_of_the_release(turn)
    if run.is_resumed and _is_undone_by_a_retry(turn, recalled):
        raise StartOver("state_mismatch", _AFTER_A_RETRY)
    verdicts = _are_as_planned(turn, *ends) if (ends := _planned_ends(turn, recalled)) else []
    if not all(verdicts):
        _start_over_if_harmless(turn, is_in_doubt=False not in verdicts)
    elif run.is_resumed and recalled:
        with turn.fenced() as (conn, run):
            if not run.recalled:
                provenance.save(conn, run.sync, turn.memory.parameters, run.generation, recalled.provenance)
            turn.run = runs.note_recall(conn, run, recalled)
        turn.remember(Memory.of(turn.run))


def _uses_env_file(turn: Turn) -> bool:
    return turn.run.phase == "reading" and any(name not in os.environ for name in variables_of(turn.sync))


def _is_undone_by_a_retry(turn: Turn, recalled: Recall | None) -> bool:
    """Whether a retry has since removed the run's staging, or judged its memory under another definition."""
    with database.connection() as conn:
        if not runs.any_planned_since(conn, turn.run):
            return False
        stored = provenance.of_sync(conn, turn.run.sync, turn.memory.parameters)
    if turn.delivery.is_staged or turn.run.reshapes_owed:
        return True
    return recalled is not None and _facts(recalled.provenance) not in map(_facts, stored)


def _facts(memory: Provenance) -> Provenance:
    """A provenance, less what any retry changes. Without `changes_only`, each plan draws a salt that nothing uses."""
    return replace(memory, has_published=False, hashings=memory.hashings if memory.changes_only else [])


def _recall_of_the_release(turn: Turn) -> Recall | None:
    """The memory of a run that release 0.1.0 planned, if it has one."""
    if not (turn.sync.has_memory and turn.run.target):
        return None
    memory = released.of_run(turn, turn.run, turn.run.sync_uid.bytes)
    with database.connection() as conn:
        has_hashes = keys.exist(conn, turn.sync.name, [turn.run.key_set], with_hashes=True)
        return Recall(provenance=memory, relies=has_hashes or marks.exist(conn, memory.state, only_published=True))


def _planned_ends(turn: Turn, recalled: Recall | None) -> tuple[End, End] | None:
    """The source and destination that the run's plan found. Release 0.1.0 left only those of a memory."""
    if turn.run.source_end is None:
        return (recalled.provenance.source, recalled.provenance.destination) if recalled else None
    with database.connection() as conn:
        return owed_ends.routes(conn, turn.run.sync)[turn.run.source_end]


def _are_as_planned(turn: Turn, then_source: End, then_destination: End) -> list[bool | None]:
    """Whether each end that the run has yet to use is the same one. None where new credentials leave that open."""
    run, sync, salt = turn.run, turn.sync, turn.run.sync_uid.bytes
    is_reading, verdicts = run.phase == "reading", []
    if is_reading and (run.kind.reads_source or run.reshapes_owed):
        source = source_of(sync, turn.secrets, salt)
        verdicts.append(source.has_address_of(then_source) and source.has_account_of(then_source))
    # A staged destination is checked as it publishes, unless owed rows are about to be written to it.
    if (is_reading and run.reads_owed) if turn.delivery.is_staged else (is_reading or sync.mirrors):
        destination = destination_of(sync, turn.secrets, salt)
        verdicts.append(destination.has_place_of(then_destination) and destination.has_account_of(then_destination))
    return verdicts


def _start_over_if_harmless(turn: Turn, *, is_in_doubt: bool) -> None:
    """It is not in an `append` to an API that has nothing to know its rows by. That goes on if in doubt, or fails."""
    sync = turn.sync
    with turn.fenced() as (conn, run):
        reads_again = not (sync.has_memory or run.reads_owed or run.reads_inbox)
        if not (reads_again and not sync.mode.upserts and (run.delivered or taken_rows.exist(conn, run.id))):
            raise StartOver("state_mismatch", "An address or a credential has changed since the run began.")
        if not is_in_doubt:
            raise PermanentError(
                "state_mismatch",
                "An address or an `account` changed while the run was stopped, and some rows are already appended. "
                f"Change it back and resume, or use `rowcall run {sync.arguments}` to append every row.",
            )
        notice = (
            "The credentials changed while the run was stopped, and it went on as if for the same account. "
            f"If it is another, use `rowcall run {sync.arguments}` to append every row."
        )
        runs.add_notice(conn, run.id, "memory.resumed", notice)


def check_table(turn: Turn, sighting: Sighting) -> None:
    """Begin the run again if its table has changed since its plan in a way that matters."""
    recalled = turn.run.recalled
    if recalled and turn.sync.remembers and not _still_holds(recalled, sighting, appends=turn.sync.mode.appends):
        raise StartOver("state_mismatch", "The destination's table was dropped, emptied or replaced during the run.")


def _still_holds(recall: Recall, now: Sighting, *, appends: bool) -> bool:
    """Whether the table is still the one that the run was planned for, as far as that matters to the rows it staged."""
    then = recall.sighting
    if then is None:  # Release 0.1.0 planned it.
        is_gone = now.table_id is None or now.void in ("dropped", "replaced")
        return not recall.relies or not (is_gone or (not appends and (now.is_empty or now.void)))
    is_same_table = then.table_id == now.table_id or (then.table_id == "" and now.table_id is not None)
    stamps = [stamp and (stamp.store, stamp.generation) for stamp in (then.stamp, now.stamp)]
    if not recall.relies:  # It has every row, so it can only double some.
        # Another writer's stamp explains a new table's rows, unless this sync's own stamp speaks of an earlier table.
        is_explained = now.is_shared and (now.stamp is None or now.void == "dropped")
        is_replaced = now.stamp is not None and now.void == "replaced" != then.void
        is_unknown = not now.is_empty and (is_replaced or not (is_same_table or is_explained))
        return not appends or recall.replaces is not None or (stamps[0] == stamps[1] and not is_unknown)
    is_emptied = (now.is_empty and not then.is_empty) or now.void != then.void
    is_harmless = appends and now.void in (None, "emptied", then.void)
    return is_same_table and stamps[0] == stamps[1] and (is_harmless or not is_emptied)
