"""Reading through the inbox, which holds a queue's messages and pushed rows until they are accounted for."""

from collections.abc import Callable, Generator
from contextlib import closing

import msgspec

from ...records.outcome import Progress
from ...records.poison import Unreadable
from ...records.receipt import Proven
from ...records.sources import Message, MessageSource, Rereading
from ...store import database, inbox
from ..worker.turn import Turn
from .batches import BATCH_BYTES, ReadBatch

_TAKEN_AT_ONCE = 1000
_ARRIVALS_ALLOWED = 10_000


class _Checkpoint(msgspec.Struct, kw_only=True):
    after: int = 0  # The last inbox id read.
    # For pushed rows. What comes later is the next run's, or steady load would keep a run from ever publishing.
    last: int = 0
    # For a queue, to the same end: how many messages may still be taken, and whether it has been found empty.
    allowance: int = 0
    emptied: bool = False


def _batches(
    turn: Turn, source: Rereading, checkpoint: _Checkpoint, next_page: Callable[[], list[tuple[int, bytes]]]
) -> Generator[ReadBatch, None, None]:
    while True:
        stored = next_page()
        checkpoint.after = stored[-1][0] if stored else checkpoint.after
        yield _batch(turn, source, stored, msgspec.json.encode(checkpoint))
        if not stored or turn.pacing.time_is_up:
            return


def _batch(turn: Turn, source: Rereading, stored: list[tuple[int, bytes]], checkpoint: bytes) -> ReadBatch:
    """The rows and poison in a page of the inbox. An empty page is the end."""
    rows, poison = [], []
    # One wrong sender must not hold up the others, but a wrong expression must not have their messages dropped.
    vets = turn.sync.dead_letters and bool(turn.sync.shaping.expressions)
    for inbox_id, body in stored:
        try:
            row = source.reread(body, b"")
            rows.append(turn.shaper.vetted(row) if vets else row)
        except Unreadable as fault:
            poison.append(msgspec.structs.replace(fault.at({"message": inbox_id}, body), rows_before=len(rows)))
    consumed = [inbox_id for inbox_id, _ in stored]
    progress = Progress(checkpoint=checkpoint, read=len(rows), done=not stored, poison=poison, consumed=consumed)
    return ReadBatch(rows, sum(len(body) for _, body in stored), progress)


class IngestedReading:
    """Reads the rows that were pushed to an `ingest` sync before the run began."""

    def __init__(self, turn: Turn, source: Rereading) -> None:
        self._turn = turn
        self._source = source

    def plan(self) -> list[bytes]:
        with database.connection() as conn:
            return [msgspec.json.encode(_Checkpoint(last=inbox.settled_last_id(conn, self._turn.run.sync)))]

    def batches(self, start: bytes, batch_rows: int) -> Generator[ReadBatch, None, None]:
        checkpoint = msgspec.json.decode(start, type=_Checkpoint)
        return _batches(self._turn, self._source, checkpoint, lambda: self._page(checkpoint, batch_rows))

    def _page(self, checkpoint: _Checkpoint, rows: int) -> list[tuple[int, bytes]]:
        sync = self._turn.run.sync
        with database.connection() as conn:
            return inbox.page(
                conn, sync, after=checkpoint.after, last=checkpoint.last, limit=rows, max_bytes=BATCH_BYTES
            )

    def prove(self, checkpoints: list[bytes]) -> Proven:
        [checkpoint] = checkpoints
        with database.connection() as conn:
            more = inbox.last_id(conn, self._turn.run.sync) > msgspec.json.decode(checkpoint, type=_Checkpoint).last
        return Proven.by("backlog" if more else "empty_queue")


class MessageReading:
    """Reads a queue. Each message is stored in the inbox before it is acknowledged."""

    def __init__(self, turn: Turn, source: MessageSource) -> None:
        self._turn = turn
        self._source = source

    def plan(self) -> list[bytes]:
        with closing(self._source):
            return [msgspec.json.encode(_Checkpoint(allowance=2 * self._source.waiting() + _ARRIVALS_ALLOWED))]

    def batches(self, start: bytes, batch_rows: int) -> Generator[ReadBatch, None, None]:
        checkpoint = msgspec.json.decode(start, type=_Checkpoint)
        with closing(self._source):
            # What was stored but never acknowledged comes again now, while its first copy is still there to be known.
            self._fill_inbox(checkpoint)
            yield from _batches(self._turn, self._source, checkpoint, lambda: self._full_page(checkpoint, batch_rows))

    def prove(self, checkpoints: list[bytes]) -> Proven:
        [checkpoint] = checkpoints
        emptied = msgspec.json.decode(checkpoint, type=_Checkpoint).emptied
        return Proven.by("empty_queue" if emptied else "backlog")

    def _full_page(self, checkpoint: _Checkpoint, rows: int) -> list[tuple[int, bytes]]:
        """The next page, filled up from the queue, so that a crash repeats the same batches and idempotency keys."""
        while True:
            with database.connection() as conn:
                stored = inbox.page(
                    conn, self._turn.run.sync, after=checkpoint.after, limit=rows, max_bytes=BATCH_BYTES
                )
            count, size = len(stored), sum(len(body) for _, body in stored)
            while count < rows and size < BATCH_BYTES and (messages := self._fill_inbox(checkpoint)):
                count, size = count + len(messages), size + sum(len(message.body) for message in messages)
            if count == len(stored):
                return stored

    def _fill_inbox(self, checkpoint: _Checkpoint) -> list[Message]:
        if checkpoint.emptied or checkpoint.allowance <= 0:
            return []
        messages = self._source.take(min(_TAKEN_AT_ONCE, checkpoint.allowance), BATCH_BYTES)
        if messages:
            with self._turn.fenced() as (conn, run):
                inbox.add(conn, run.sync, messages)
            self._source.acknowledge()
        checkpoint.allowance -= len(messages)
        checkpoint.emptied = not messages
        return messages
