"""Under `cdc`: the keys whose changes were still waiting in the log when the verify took its snapshot."""

from contextlib import closing

from ...connectors.capabilities import Destination
from ...store import comparisons, database
from ..read.changes import stored_batches
from ..worker.turn import Turn
from .hashing import Hasher


def pending_keys(turn: Turn) -> set[int]:
    """Their identities, as a look knows them. The leader has stored those keys."""
    sync, found = turn.sync, set[int]()
    if not (sync.cdc and turn.run.whole_id):
        return found
    with database.connection() as conn, closing(Destination(turn.context)) as destination:
        assert destination.readable
        hasher = Hasher(sync, destination.readable.reader(), comparisons.get(conn, turn.run.id).fields)
        for keys in stored_batches(turn):
            found.update(hasher.of(keys.rows, "source").identities)
    return found
