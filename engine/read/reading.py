"""The engine's one view of any source: how to cut it into slices, step through one, and prove the whole."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Protocol

from ...connectors.registry import open_source
from ...records.receipt import Proven
from ...records.sources import MessageSource, Rereading
from ...store import database, journal
from ..transform.pipeline import Sieve
from ..transform.window import Window
from ..worker.turn import Turn
from .batches import Step
from .for_each import ForEachReading
from .ingested import IngestedReading
from .messages import MessageReading
from .owed_rows import OwedReading
from .whole import plain_reading


class Reading(Protocol):
    def plan(self) -> list[bytes]:
        """The checkpoints of the first slices."""

    def steps(self, checkpoint: bytes, rows_a_step: int) -> Generator[Step, None, None]:
        """Until the slice is done or the turn's time is up."""

    def prove(self, checkpoints: list[bytes]) -> Proven:
        """Given each slice's last."""


@dataclass(frozen=True, slots=True)
class SiftedReading:
    """Its steps hold the rows as they are to be delivered."""

    reading: Reading
    sift: Callable[[Step], Step] = lambda step: step
    before_reading: Callable[[], None] = lambda: None

    @property
    def reads_inbox(self) -> bool:
        return isinstance(self.reading, MessageReading | IngestedReading)

    def plan(self) -> list[bytes]:
        self.before_reading()
        return self.reading.plan()

    def steps(self, checkpoint: bytes, rows_a_step: int) -> Generator[Step, None, None]:
        with closing(self.reading.steps(checkpoint, rows_a_step)) as steps:
            yield from map(self.sift, steps)

    def prove(self, checkpoints: list[bytes]) -> Proven:
        return self.reading.prove(checkpoints)


@contextmanager
def open_reading(turn: Turn) -> Iterator[SiftedReading]:
    run, sync = turn.run, turn.sync
    # Not for messages, where one wrong sender would then hold up all the others.
    sieve = Sieve(turn, checks_names=not (run.read or run.reads_inbox))
    if run.is_retry or run.resends_owed:
        yield SiftedReading(OwedReading(turn), sieve.sift_again)
        return
    if sync.for_each:
        yield SiftedReading(ForEachReading(turn, sieve, _StoredHistory(turn), turn.lease.number))
        return
    window = Window(turn) if sync.incremental else None
    source = open_source(window.context() if window else turn.context)

    def sifted(reading: Reading) -> SiftedReading:
        return SiftedReading(
            reading, lambda step: sieve.sift(step, window, turn), lambda: window.fix_ceiling(source) if window else None
        )

    if isinstance(source, MessageSource):
        yield sifted(MessageReading(turn, source))  # Which closes it on the thread that used it.
        return
    with closing(source):
        if sync.ingests and isinstance(source, Rereading):
            yield sifted(IngestedReading(turn, source))
        else:
            # Identical rows are counted as they come, which takes one reader.
            yield sifted(plain_reading(turn, source, _StoredHistory(turn), may_cut=bool(sync.key or not window)))


@dataclass(frozen=True, slots=True)
class _StoredHistory:
    turn: Turn

    def seen(self) -> set[int]:
        with database.connection() as conn:
            return journal.seen(conn, self.turn.run.id)

    def repeated_keys(self) -> int:
        with database.connection() as conn:
            return journal.repeated_keys(conn, self.turn.run.id, "read" if self.turn.sync.is_sifted else "sent")
