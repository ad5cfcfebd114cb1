"""The batches that the leader has made of one table's changes, which is what that table's run has for a source.

They have passed the pipeline before they are stored, so the store never holds a field that the sync drops or hashes.
"""

from collections.abc import Generator, Iterator, Mapping
from itertools import count

import msgspec

from ...records.errors import StartOver
from ...records.outcome import Progress
from ...records.packing import Packed
from ...records.receipt import Proven
from ...store import change_capture, database
from ..worker.turn import Turn
from .batches import ReadBatch

_Stored = tuple[Packed, Progress, Mapping[str, str]]


def store_batch(turn: Turn, label: str, number: int, batch: ReadBatch) -> None:
    """`turn` is the leader's. A table's batches are numbered from 0."""
    batch.progress.checkpoint = b"%d" % (number + 1)
    body = msgspec.msgpack.encode((Packed.of(batch.rows), batch.progress, batch.types))
    with turn.fenced() as (conn, run):
        change_capture.add_changes(conn, run.id, label, number, body)


def stored_batches(turn: Turn, first: int = 0) -> Iterator[ReadBatch]:
    """`turn` is the table's."""
    whole_id, table = turn.run.whole_id, turn.sync.table
    assert whole_id and table
    for number in count(first):
        with database.connection() as conn:
            body = change_capture.changes_at(conn, whole_id, table.label, number)
        if body is None:
            return
        packed, progress, types = msgspec.msgpack.decode(body, type=_Stored)
        yield ReadBatch(packed.rows(), len(packed.body), progress, types)


class ChangeReading:
    """One slice, since the order matters. Its checkpoint is the number of the next stored batch."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    def plan(self) -> list[bytes]:
        return [b"0"]

    def batches(self, start: bytes, batch_rows: int) -> Generator[ReadBatch, None, None]:
        for batch in stored_batches(self._turn, int(start)):
            is_last = batch.progress.done  # Once it is given, later batches may be added to it.
            yield batch
            if is_last or self._turn.pacing.time_is_up:
                return
        raise StartOver("staging_lost", "The changes that were read from the log are no longer in the store.")

    def prove(self, checkpoints: list[bytes]) -> Proven:
        return Proven.by("last_row")
