"""Reading all of a source as its sync would send it, with no regard to what the sync remembers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

import msgspec

from ...config.modes import Mode
from ...connectors.capabilities import Source
from ...records.batches import as_dicts
from ...records.errors import PermanentError
from ...records.outcome import Findings
from ...records.rows import Row, copy_of, to_json
from ...records.sources import StreamSource
from ...store import database, journal, provenance
from ...store.memory import PREVIEW, Memory
from ..read.batches import ReadBatch
from ..read.for_each import ForEachReading
from ..read.opening import OpenReading, StoredHistory
from ..read.reading import StreamReading, reading_of
from ..runs.ends import destination_of
from ..transform.pipeline import Pipeline
from ..transform.window import Window
from ..worker.execution import Execution
from ..worker.turn import Turn

# Is given each shaped batch, and a way to ask which of its rows the sync's next run would send anyway.
Taker = Callable[[ReadBatch, Callable[[], Sequence[Row]]], ReadBatch]


@contextmanager
def open_source(
    turn: Turn,
    take: Taker = lambda batch, _: batch,
    *,
    in_place_of: Callable[[Source], StreamSource] | None = None,
    minds_marks: bool = False,
    stores_names: bool = False,
) -> Iterator[OpenReading]:
    """Open the source, or what `in_place_of` makes of it. Without `minds_marks`, no row is taken to be due."""
    execution = _execution(turn, Memory(sync=turn.sync.name, parameters="", generation=PREVIEW, starts_afresh=True))
    if stores_names:
        execution.names = turn.names
    transform = _Transform(execution, take, _remembering(turn) if minds_marks else None)
    if turn.sync.for_each:
        yield OpenReading(ForEachReading(execution, transform, _History(turn), turn.lease.number))
        return
    window = Window(execution) if turn.sync.incremental else None
    with closing(window.open_source() if window else Source(execution.context)) as source:
        reading = (
            StreamReading(execution, in_place_of(source), may_cut=True)
            if in_place_of
            else reading_of(execution, source, _History(turn), may_cut=True)
        )
        yield OpenReading(reading, lambda batch: transform.apply(batch, window, execution))


def _execution(turn: Turn, memory: Memory) -> Execution:
    """An execution that shapes as the turn's would, but holds no row back as unchanged and keeps track of no key."""
    mode = Mode.UPSERT if turn.sync.mode.upserts else turn.sync.mode
    execution = Execution(
        sync=msgspec.structs.replace(turn.sync, mode=mode, changes_only=False, on_delete="delete"),
        parameters=turn.parameters,
        memory=memory,
        began_at=turn.began_at,
        pacing=turn.pacing,
        job_run_id=turn.job_run_id,
        restarts=turn.restarts,
        snapshot=turn.snapshot,
        log_fields=turn.log_fields,
    )
    execution.secrets = turn.secrets
    return execution


def _remembering(turn: Turn) -> Execution | None:
    """An execution that sees the sync's marks, if it has any for this destination. It cannot move them."""
    if not (turn.sync.incremental and turn.sync.incremental.field):
        return None
    destination = destination_of(turn.sync, turn.secrets, turn.run.sync_uid.bytes)
    with database.connection() as conn:
        known = provenance.of_sync(conn, turn.sync.name, turn.memory.parameters)
    for memory in known:
        if destination.has_place_of(memory.destination) and memory.cursor == turn.sync.cursor:
            return _execution(turn, replace(turn.memory.named(memory, turn.sync), generation=PREVIEW))
    return None


class _Transform:
    def __init__(self, execution: Execution, take: Taker, remembering: Execution | None) -> None:
        self._pipeline = Pipeline(execution, checks_names=False)
        self._take = take
        self._remembering = remembering
        self._windows: tuple[Window, Window] | None = None  # The one that is being read, and its twin with a mark.

    def apply(self, batch: ReadBatch, window: Window | None, origin: Execution) -> ReadBatch:
        if batch.progress.poison:
            first = batch.progress.poison[0]
            raise PermanentError(
                "bad_file",
                f"Part of the source cannot be read ({first.reason}, at {to_json(first.position)}), and could hold any "
                "row. Mend it, then verify again.",
            )
        read = batch.progress.identities_read
        copy = _copy(batch) if self._remembering else batch
        batch = self._pipeline.apply(batch, window, origin)

        batch.progress.findings = Findings(read=read)  # What else the pipeline learnt is for no memory.
        return self._take(batch, lambda: self._due(copy, window, origin))

    def _due(self, batch: ReadBatch, window: Window | None, origin: Execution) -> Sequence[Row]:
        if not (self._remembering and window):
            return []
        if not self._windows or self._windows[0] is not window:
            self._windows = window, window.under(self._remembering)
        marked = self._windows[1]
        return (
            [] if marked.is_first else Pipeline(self._remembering, checks_names=False).apply(batch, marked, origin).rows
        )


def _copy(batch: ReadBatch) -> ReadBatch:
    """A copy for a second pipeline, since the first may change the rows."""
    rows = list(map(copy_of, as_dicts(batch.rows)))
    return replace(batch, rows=rows, progress=msgspec.structs.replace(batch.progress))


@dataclass(frozen=True, slots=True)
class _History(StoredHistory):
    """What the present stage's earlier turns have met. A verify journals every row as read."""

    def repeated_keys(self) -> int:
        with database.connection() as conn:
            return journal.repeated_keys(conn, self.turn.run.id, "read")

    def have_read(self, identities: Sequence[int]) -> set[int]:
        with database.connection() as conn:
            return journal.have_read(conn, self.turn.run.id, ["read"], identities)
