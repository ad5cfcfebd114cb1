"""What a worker does with a slice's message."""

from ...connectors.shared.connections import keeping_connections
from ...store import slices
from ..tables.helping import Helper, work
from ..tables.leader import lead
from .turn import Turn, take_turn


def work_on(slice_id: int, token: int, kind: slices.Kind) -> None:
    """Take a turn at the slice. If it is a table's among many, go on with the others for a while."""
    with keeping_connections():
        run = take_turn(lambda conn: slices.if_due(conn, slice_id, kind, token), _lead_or_work)
        if run and run.whole_id:
            Helper(run.whole_id, run.id).go_on_for_a_turn()


def _lead_or_work(turn: Turn) -> None:
    (lead if turn.lease.kind == "plan" and turn.sync.has_tables else work)(turn)
