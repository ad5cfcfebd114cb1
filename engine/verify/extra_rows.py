"""The extra rows that a mirror's repair deletes."""

from collections.abc import Iterator

from ...records.destinations import Families
from ...records.identity import identities, key_row
from ...records.rows import Row
from ...store import database, keys, row_hashes
from ..worker.turn import Turn


def families_of(turn: Turn) -> Families | None:
    """The extra keys, as parents with no children. Those that were sent stay, should a table take two for one."""
    if not turn.sync.mirrors:
        return None
    return Families(turn.sync.key, _keys(turn, are_in_source=False), _keys(turn, are_in_source=True))


def forget(turn: Turn) -> None:
    """Take the extra keys out of the key set, so that a row which comes back to the source is sent again."""
    for rows in _keys(turn, are_in_source=False) if turn.sync.mirrors else ():
        with turn.fenced() as (conn, _):
            keys.remove(conn, turn.memory, identities(rows, turn.sync.key))


def _keys(turn: Turn, *, are_in_source: bool) -> Iterator[list[Row]]:
    with database.connection() as conn:
        for records in row_hashes.records(conn, turn.run.id, are_in_source=are_in_source):
            yield [key_row(record, turn.sync.key) for record in records]
