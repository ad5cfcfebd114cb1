"""Planning: check that both ends can work, and make the first slices."""

import logging
from contextlib import closing

from ...connectors.registry import open_destination
from ...records.destinations import Deleting, DirectDestination
from ...records.errors import PermanentError
from ...store import database, runs, slices
from ..read.owed_rows import follow_the_key
from ..read.reading import open_reading
from ..runs import memory
from .turn import Turn

log = logging.getLogger(__name__)


def plan(turn: Turn) -> None:
    _recall(turn)
    with open_reading(turn) as reading, closing(open_destination(turn.context)) as destination:
        checkpoints = reading.plan()
        if not isinstance(destination, DirectDestination):
            destination.prepare()
            if _is_overtaken(turn):
                destination.clean_up()
        elif turn.sync.mode.mirrors and turn.sync.on_delete == "delete" and not isinstance(destination, Deleting):
            raise PermanentError("bad_configuration", "The destination cannot delete rows, so it cannot be a mirror.")
    with turn.fenced() as (conn, run):
        follow_the_key(conn, run, turn)
        if reading.reads_inbox:
            runs.note_reads_inbox(conn, run.id)
        slices.complete(conn, turn.lease)
        slices.add(conn, run.id, "read", checkpoints)
    log.info("run.planned", extra=turn.log_fields | {"slices": len(checkpoints), "restarts": run.restarts})


def _recall(turn: Turn) -> None:
    """Before the source is opened, which may ask where the last run got to."""
    turn.memory = memory.named(turn)
    is_emptied = not turn.run.is_retry and memory.destination_was_emptied(turn.context)
    with turn.fenced() as (conn, run):
        runs.note_memory(conn, run.id, state=turn.memory.state, ledger=turn.memory.ledger, target=turn.memory.target)
        memory.drop_what_is_stale(conn, turn.sync, turn.memory, is_emptied=is_emptied)


def _is_overtaken(turn: Turn) -> bool:
    """A planner that froze may wake, and make staging that nobody else is left to remove."""
    with database.connection() as conn:
        run = runs.get(conn, turn.run.id)
    return run.phase == "published" or run.generation != turn.run.generation
