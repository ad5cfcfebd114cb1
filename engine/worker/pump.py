"""Pumping: move a slice's rows from the source to the destination for one turn."""

import logging
from contextlib import closing

from ...connectors.capabilities import Destination
from ...store import slices
from ..read.opening import open_reading
from ..runs.recall import rechecks
from ..write.commit import Committer
from ..write.direct import send
from ..write.staged import stage
from . import reshaping
from .turn import Turn

log = logging.getLogger(__name__)


def pump(turn: Turn) -> None:
    rechecks.check_can_go_on(turn)
    if turn.run.reshapes_owed:
        reshaping.pump(turn)
        return
    with open_reading(turn) as reading, closing(Destination(turn.context)) as destination:
        committer = Committer(turn, staged=destination.staged is not None)
        if destination.staged:
            stage(turn, reading, destination, committer)
        else:
            send(turn, reading, destination, committer)
    if not committer.done:
        with turn.fenced() as (conn, _):
            slices.hand_back(conn, turn.lease)
    log.info("slice.pumped", extra=turn.log_fields | {"rows": committer.rows, "done": committer.done})
