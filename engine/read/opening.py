"""Opening a run's read: choosing the reading, and putting the pipeline behind it."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

from ...connectors.capabilities import Source
from ...store import database, journal
from ..transform.operations import LoggedCopy
from ..transform.pipeline import Pipeline
from ..transform.window import Window
from ..worker.turn import Turn
from .batches import ReadBatch
from .changes import ChangeReading
from .for_each import ForEachReading
from .inbox import IngestedReading, MessageReading
from .looks import LookupReading, Search
from .owed_rows import OwedReading, overtaken_letters
from .reading import Reading, reading_of

MOST_FINGERPRINTS_LOADED = 20_000


@dataclass(frozen=True, slots=True)
class OpenReading:
    """A run's reading, with the pipeline applied: its batches hold the rows as they are to be delivered."""

    reading: Reading
    transform: Callable[[ReadBatch], ReadBatch] = lambda batch: batch
    window: Window | None = None
    search: Search | None = None

    @property
    def reads_inbox(self) -> bool:
        return isinstance(self.reading, MessageReading | IngestedReading)

    def batches(self, start: bytes, batch_rows: int) -> Generator[ReadBatch, None, None]:
        batches = self._transformed(start, batch_rows)
        return self.search.until_all_are_found(batches, start) if self.search else batches

    def _transformed(self, start: bytes, batch_rows: int) -> Generator[ReadBatch, None, None]:
        with closing(self.reading.batches(start, batch_rows)) as batches:
            yield from map(self.transform, batches)


@contextmanager
def open_reading(turn: Turn, *, for_a_look: bool = False) -> Iterator[OpenReading]:
    """Open whatever the run reads now: its owed rows, its source under each parent, its inbox, or its source.

    Once a mirror has begun to look for missing keys, or with `for_a_look`, only their rows are read.
    """
    run, sync, history = turn.run, turn.sync, StoredHistory(turn)
    search = Search(run.id) if for_a_look or run.looks else None
    # Names are not checked for messages, where one wrong sender would then hold up all the others.
    pipeline = Pipeline(turn, checks_names=not (run.read or run.reads_inbox), search=search)
    if run.reads_owed:
        yield OpenReading(OwedReading(turn), partial(pipeline.apply_to_owed, overtaken=partial(overtaken_letters, run)))
        return
    if sync.for_each:
        yield OpenReading(ForEachReading(turn, pipeline, history, turn.lease.number), search=search)
        return
    if sync.reads_changes:
        yield OpenReading(ChangeReading(turn))
        return
    window = Window(turn) if sync.incremental else None
    source = window.open_source() if window else Source(turn.context)
    reading: Reading
    # A queue's reading closes it, on the thread that used it.
    with nullcontext() if source.messages else closing(source):
        if source.messages:
            reading = MessageReading(turn, source.messages)
        elif sync.ingests and source.rereading:
            reading = IngestedReading(turn, source.rereading)
        elif search and source.searchable:
            reading = LookupReading(turn, source.searchable, run.id)
        else:  # With no key, an incremental read counts identical rows as they come, which takes one reader.
            reading = reading_of(turn, source, history, may_cut=bool(sync.key or not window))
        transform = partial(pipeline.apply, window=window, origin=turn)
        is_logged = sync.capture and sync.mode.appends
        yield OpenReading(reading, LoggedCopy(turn, transform).apply if is_logged else transform, window, search)


@dataclass(frozen=True, slots=True)
class StoredHistory:
    """What the run's earlier turns have met, from its journal."""

    turn: Turn

    def seen(self) -> Callable[[int], bool]:
        """A short read's fingerprints are loaded at once. A long one's would take ever longer, so each is looked up."""
        with database.connection() as conn:
            loaded = journal.fingerprints(conn, self.turn.run.id, limit=MOST_FINGERPRINTS_LOADED)
        return set(loaded).__contains__ if len(loaded) < MOST_FINGERPRINTS_LOADED else self._has_fingerprint

    def _has_fingerprint(self, fingerprint: int) -> bool:
        with database.connection() as conn:
            return journal.has_fingerprint(conn, self.turn.run.id, fingerprint)

    def repeated_keys(self) -> int:
        with database.connection() as conn:
            return journal.repeated_keys(conn, self.turn.run.id, "read" if self.turn.sync.is_transformed else "sent")

    def have_read(self, identities: Sequence[int]) -> set[int]:
        fates: list[journal.Fate] = ["read"] if self.turn.sync.is_transformed else ["read", "sent"]
        with database.connection() as conn:
            return journal.have_read(conn, self.turn.run.id, fates, identities)
