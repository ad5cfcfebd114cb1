"""Pumping: move a slice's rows from the source to the destination for one turn."""

import logging
from contextlib import closing

from ...connectors.registry import open_destination
from ...records.destinations import DirectDestination
from ...store import slices
from ..read.reading import open_reading
from ..write.commit import Tally
from ..write.direct import send
from ..write.staged import stage
from .turn import Turn

log = logging.getLogger(__name__)


def pump(turn: Turn) -> None:
    with open_reading(turn) as reading, closing(open_destination(turn.context)) as destination:
        tally = Tally(turn, staged=not isinstance(destination, DirectDestination))
        if isinstance(destination, DirectDestination):
            send(turn, reading, destination, tally)
        else:
            stage(turn, reading, destination, tally)
    if not tally.done:
        with turn.fenced() as (conn, _):
            slices.hand_back(conn, turn.lease)
    log.info("slice.pumped", extra=turn.log_fields | {"rows": tally.rows, "done": tally.done})
