"""Reading the changes that the leader has stored for one table, which is what that table's run has for a source."""

from collections.abc import Generator

from ...records.errors import StartOver
from ...records.outcome import Progress
from ...records.receipt import Proven
from ...store import change_capture, database
from ..worker.turn import Turn
from .batches import ReadBatch


class ChangeReading:
    """One slice, since the order matters. Its checkpoint is the number of the next stored piece."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    def plan(self) -> list[bytes]:
        return [b"0"]

    def batches(self, start: bytes, batch_rows: int) -> Generator[ReadBatch, None, None]:
        run, table, number = self._turn.run, self._turn.sync.table, int(start)
        assert run.whole_id and table
        while True:
            with database.connection() as conn:
                changes = change_capture.changes_at(conn, run.whole_id, table.label, number)
            if changes is None:
                raise StartOver("staging_lost", "The changes that were read from the log are no longer in the store.")
            number += 1
            progress = Progress(checkpoint=b"%d" % number, read=len(changes.operations), done=changes.is_last)
            size = len(changes.lines) + sum(map(len, changes.kept))
            yield ReadBatch(changes.rows(), size, progress, changes.types, changes=changes)
            if changes.is_last or self._turn.pacing.time_is_up:
                return

    def prove(self, checkpoints: list[bytes]) -> Proven:
        return Proven.by("last_row")
