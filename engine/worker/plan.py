"""Planning: check that both ends can work, and make the first slices."""

import logging
from contextlib import closing

from ...connectors.capabilities import Destination
from ...records.errors import LeaseLost, bad_configuration
from ...store import database, marks, runs
from ..read.opening import open_reading
from ..read.owed_rows import follow_the_key
from ..runs import memory, owed_ends
from ..runs.recall import rechecks
from . import reshaping
from .finish import clean_up
from .turn import Turn

log = logging.getLogger(__name__)


def plan(turn: Turn) -> None:
    rechecks.check_can_be_planned(turn)
    owed_ends.settle(turn)
    if reshaping.begin(turn):
        return
    memory.recall(turn)
    try:
        slices = _plan_slices(turn)
    except LeaseLost:
        if turn.delivery.is_staged and _is_overtaken(turn):
            clean_up(turn)
        raise
    log.info("run.planned", extra=turn.log_fields | {"slices": slices, "restarts": turn.run.restarts})


def _plan_slices(turn: Turn) -> int:
    """Ready both ends, and add the slices that read. Returns how many there are."""
    with open_reading(turn) as opened, closing(Destination(turn.context)) as destination:
        if opened.window:
            opened.window.ask_for_ceiling()
        checkpoints = opened.reading.plan()
        if destination.staged:
            with turn.pacing.meter.doing("writing"):
                destination.staged.prepare()
            if destination.stamped:
                memory.forget_lost_keys(turn, destination.stamped)
        elif turn.sync.mirrors and turn.sync.on_delete == "delete" and not destination.deleting:
            raise bad_configuration("The destination cannot delete rows, so it cannot be a mirror.")
    with turn.fenced() as (conn, run):
        if opened.window:
            marks.fix_ceilings(conn, turn.memory, opened.window.new_ceilings)
        memory.note_planned(conn, run)
        follow_the_key(conn, run, turn)
        if opened.reads_inbox:
            runs.note_reads_inbox(conn, run.id)
        # Rows may be missed by a snapshot that is older than the ceiling, so such a table waits for a new one.
        is_held = bool(run.whole_id and turn.sync.incremental and run.kind.reads_source)
        turn.complete(conn, "read", checkpoints, is_held=is_held)
    return len(checkpoints)


def _is_overtaken(turn: Turn) -> bool:
    """Whether the run has moved on. A planner that froze may wake, and make staging that nobody would remove."""
    with database.connection() as conn:
        run = runs.get(conn, turn.run.id)
    return run.phase == "published" or run.generation != turn.run.generation
