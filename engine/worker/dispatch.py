"""What a worker does with a slice's message."""

from ...connectors.shared.connections import keeping_connections
from ...store.slices import Kind
from ..tables.helping import Helper, work
from ..tables.leader import lead
from .turn import Turn, take_turn


def work_on(slice_id: int, token: int, kind: Kind) -> None:
    """Take a turn at the slice. If it is a table's among many, go on with the others for a while."""

    def lead_or_work(turn: Turn) -> None:
        if kind == "plan" and turn.sync.has_tables:
            lead(turn)
        else:
            work(kind, turn)

    with keeping_connections():
        run = take_turn(slice_id, token, kind, lead_or_work)
        if run and run.whole_id:
            Helper(run.whole_id, run.id).go_on_for_a_turn()
