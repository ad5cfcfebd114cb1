"""Reading the rows that were pushed to an `ingest` sync's inbox."""

from collections.abc import Generator

import msgspec

from ...records.receipt import Proven
from ...records.sources import Rereading
from ...store import database, inbox
from ..worker.turn import Turn
from .batches import BATCH_BYTES, Step
from .inbox import InboxPlace, inbox_steps


class _Place(InboxPlace):
    last: int  # What comes later is the next run's. Otherwise steady load would keep a run from ever publishing.


class IngestedReading:
    def __init__(self, turn: Turn, source: Rereading) -> None:
        self._turn = turn
        self._source = source

    def plan(self) -> list[bytes]:
        with database.connection() as conn:
            return [msgspec.json.encode(_Place(last=inbox.settled_last_id(conn, self._turn.run.sync)))]

    def steps(self, checkpoint: bytes, rows_a_step: int) -> Generator[Step, None, None]:
        place = msgspec.json.decode(checkpoint, type=_Place)
        return inbox_steps(self._turn, self._source, place, lambda: self._page(place, rows_a_step))

    def _page(self, place: _Place, rows: int) -> list[tuple[int, bytes]]:
        sync = self._turn.run.sync
        with database.connection() as conn:
            return inbox.page(conn, sync, after=place.after, last=place.last, limit=rows, max_bytes=BATCH_BYTES)

    def prove(self, checkpoints: list[bytes]) -> Proven:
        [checkpoint] = checkpoints
        with database.connection() as conn:
            more = inbox.last_id(conn, self._turn.run.sync) > msgspec.json.decode(checkpoint, type=_Place).last
        return Proven.by("backlog" if more else "empty_queue")
