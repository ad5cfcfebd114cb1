"""A table's state in the source's log: whether its destination bears it out, and when it moves."""

from psycopg import Connection

from ...config.sync import Sync
from ...records.changes import LogState
from ...records.errors import StartOver
from ...records.stamps import Sighting
from ...store import change_capture, database
from ...store.runs import Run
from ..worker.turn import Turn


def doubt_of(state: LogState, table: Sighting, sync: Sync) -> str | None:
    """Why the table does not hold what the state says was delivered, if it does not."""
    if table.table_id is None:
        return "the destination's table is gone"
    is_stamped = table.stamp and table.stamp.is_of(table.table_id) and table.carried == state.stamp
    if not is_stamped or table.void in ("dropped", "replaced"):
        return "the destination's table was remade, restored or written by another sync"
    is_emptied = table.void or (table.is_empty and not (table.stamp and table.stamp.left_empty))
    return "the destination's table was emptied" if is_emptied and not sync.mode.appends else None


def check_table(turn: Turn, sighting: Sighting) -> None:
    """Have the table copied, in place of its changes being applied, if it is not as the last run left it."""
    if not turn.sync.cdc or (turn.run.kind.reads_source and not turn.sync.reads_changes):
        return
    if (state := _stored(turn.sync)) and (why := doubt_of(state, sighting, turn.sync)):
        with turn.fenced() as (conn, run):
            change_capture.doubt(conn, turn.sync.own_name, run.sync, why)
        if turn.sync.reads_changes:  # A retry's rows do no harm, but its stamp must not vouch for the table.
            raise StartOver("state_mismatch", f"The table must be copied afresh, since {why}.")


def stamp_of(sync: Sync) -> str | None:
    """What the run commits with the table's rows. A retry leaves it as it was."""
    state = sync.capture.state if sync.capture else _stored(sync)
    return state.stamp if state else None


def note_published(conn: Connection, run: Run) -> None:
    if capture := run.snapshot.capture:
        change_capture.save_states(conn, run.snapshot.own_name, {run.sync: capture.state})


def _stored(sync: Sync) -> LogState | None:
    with database.connection() as conn:
        return change_capture.states(conn, sync.own_name, only=sync.name).get(sync.name)
