"""Under `cdc`: the keys whose changes were still waiting in the log when the verify took its snapshot."""

from contextlib import closing
from itertools import count

from ...connectors.capabilities import Destination
from ...records.identity import key_of, key_row
from ...records.rows import to_json
from ...store import change_capture, comparisons, database
from ..worker.turn import Turn
from .hashing import Hasher


def pending_keys(turn: Turn) -> set[int]:
    """Their identities, as a look knows them. The leader has stored those changes."""
    sync, whole_id, found = turn.sync, turn.run.whole_id, set[int]()
    if not (sync.cdc and sync.table and whole_id):
        return found
    with database.connection() as conn, closing(Destination(turn.context)) as destination:
        assert destination.readable
        hasher = Hasher(sync, destination.readable.reader(), comparisons.get(conn, turn.run.id).fields)
        for number in count():
            if not (changes := change_capture.changes_at(conn, whole_id, sync.table.label, number)):
                break
            keys = [key_row(to_json(key_of(row, turn.source_key)), sync.key) for row in changes.rows()]
            found.update(hasher.of(keys, "source").identities)
    return found
