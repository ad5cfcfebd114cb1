"""Reading a queue, by way of the inbox: a message is acknowledged only once it is stored there."""

from collections.abc import Generator
from contextlib import closing

import msgspec

from ...records.receipt import Proven
from ...records.sources import Message, MessageSource
from ...store import database, inbox
from ..worker.turn import Turn
from .batches import BATCH_BYTES, Step
from .inbox import InboxPlace, inbox_steps

_TAKEN_AT_ONCE = 1000
_ARRIVALS_ALLOWED = 10_000


class _Place(InboxPlace):
    allowance: int  # Messages that may still be taken. Without one, a busy queue would keep a run from ever publishing.
    emptied: bool = False  # What comes after the queue was first found empty is the next run's.


class MessageReading:
    def __init__(self, turn: Turn, source: MessageSource) -> None:
        self._turn = turn
        self._source = source

    def plan(self) -> list[bytes]:
        with closing(self._source):
            return [msgspec.json.encode(_Place(allowance=2 * self._source.waiting() + _ARRIVALS_ALLOWED))]

    def steps(self, checkpoint: bytes, rows_a_step: int) -> Generator[Step, None, None]:
        place = msgspec.json.decode(checkpoint, type=_Place)
        with closing(self._source):
            # What was stored but never acknowledged comes again now, while its first copy is still there to be known.
            self._fill_inbox(place)
            yield from inbox_steps(self._turn, self._source, place, lambda: self._full_page(place, rows_a_step))

    def prove(self, checkpoints: list[bytes]) -> Proven:
        [checkpoint] = checkpoints
        emptied = msgspec.json.decode(checkpoint, type=_Place).emptied
        return Proven.by("empty_queue" if emptied else "backlog")

    def _full_page(self, place: _Place, rows: int) -> list[tuple[int, bytes]]:
        """Short only at the end, so that after a crash the same batches are sent, with the same idempotency keys."""
        while True:
            with database.connection() as conn:
                stored = inbox.page(conn, self._turn.run.sync, after=place.after, limit=rows, max_bytes=BATCH_BYTES)
            count, size = len(stored), sum(len(body) for _, body in stored)
            while count < rows and size < BATCH_BYTES and (messages := self._fill_inbox(place)):
                count, size = count + len(messages), size + sum(len(message.body) for message in messages)
            if count == len(stored):
                return stored

    def _fill_inbox(self, place: _Place) -> list[Message]:
        if place.emptied or place.allowance <= 0:
            return []
        messages = self._source.take(min(_TAKEN_AT_ONCE, place.allowance), BATCH_BYTES)
        if messages:
            with self._turn.fenced() as (conn, run):
                inbox.add(conn, run.sync, messages)
            self._source.acknowledge()
        place.allowance -= len(messages)
        place.emptied = not messages
        return messages
