"""A preview: the whole read and its pipeline, in this process, with nothing delivered and nothing remembered."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime

from ...config.sync import Sync
from ...connectors.capabilities import Destination
from ...records.identity import identity, key_row, loose_identity
from ...records.rows import Row, Scalar
from ...store import database, keys
from ...store.memory import PREVIEW, Memory, parameter_set
from ..runs import memory
from ..transform.pipeline import Pipeline
from ..worker.execution import Execution
from ..worker.pacing import Pacing, Park
from .batches import BATCH_ROWS, ReadBatch
from .for_each import ForEachReading
from .looks import calls_for_a_look

log = logging.getLogger(__name__)


@dataclass
class _History:
    fingerprints: set[int] = field(default_factory=set)
    read: set[int] = field(default_factory=set)

    def seen(self) -> Callable[[int], bool]:
        return self.fingerprints.__contains__

    def repeated_keys(self) -> int:
        return 0

    def have_read(self, identities: Sequence[int]) -> set[int]:
        return self.read.intersection(identities)


class Preview:
    def __init__(self, sync: Sync, parameters: dict[str, Scalar]) -> None:
        unnamed = Memory(sync=sync.name, parameters=parameter_set(parameters), generation=PREVIEW)
        # Reading as a restarted run does follows rows that shift, where a run would begin again.
        self._execution = Execution(
            sync=sync,
            parameters=parameters,
            memory=unnamed,
            began_at=datetime.now(UTC),
            pacing=Pacing(share=sync.concurrency),
            restarts=1,
        )
        self._execution.memory = memory.named(self._execution)
        self.redact = self._execution.secrets.redact
        self._present: set[int] = set()

    def batches(self) -> Iterator[ReadBatch]:
        execution, history = self._execution, _History()
        if memory.destination_was_emptied(execution.context):
            execution.memory = execution.memory.blank()
        pipeline = Pipeline(execution, checks_names=True)
        ahead, behind = deque(ForEachReading(execution, pipeline, history, 0).plan()), list[bytes]()
        try:
            while ahead:
                reading = ForEachReading(execution, pipeline, history, len(behind))
                for batch in self._patiently(reading, ahead):
                    history.fingerprints.update(batch.progress.fingerprints)
                    history.read.update(batch.progress.findings.read if batch.progress.findings else ())
                    self._note_present(batch)
                    yield batch
                behind.append(ahead.popleft())
            reading.prove(behind)
            pipeline.check_all_fields_were_found()
        finally:
            execution.pacing.over.set()

    def absent_keys(self) -> Iterator[Row]:
        """The keys that a mirror would delete. Call this after the last batch."""
        key = self._execution.sync.key
        # A table gives its keys back in its own spelling, and only the key set has those of the unchanged rows.
        for entry in self._delivered() if self._execution.sync.changes_only else ():
            if entry.identity in self._present:
                self._present.add(loose_identity(key_row(entry.record, key), key))
        delivered = (key_row(entry.record, key) for entry in self._delivered())
        with closing(Destination(self._execution.context)) as destination:
            for row in destination.listing.held_keys() if destination.listing else delivered:
                if identity(row, key) not in self._present and loose_identity(row, key) not in self._present:
                    yield row

    def would_look_again(self) -> bool:
        """Whether a run would ask the source again for the absent keys. A preview reads a table as one snapshot."""
        return calls_for_a_look(self._execution, [])

    def _patiently(self, reading: ForEachReading, ahead: deque[bytes]) -> Iterator[ReadBatch]:
        while True:
            try:
                for batch in reading.batches(ahead[0], BATCH_ROWS):
                    ahead[0] = batch.progress.checkpoint
                    ahead += batch.progress.new_slices
                    yield batch
                return
            except Park as park:
                self._execution.pacing.failures = park.failures
                fields = {"seconds": park.wait.total_seconds(), "why": self.redact(park.why)}
                log.warning("preview.waiting", extra=fields)
                time.sleep(park.wait.total_seconds())

    def _note_present(self, batch: ReadBatch) -> None:
        if self._execution.sync.mode.mirrors and batch.progress.findings:
            self._present.update(batch.progress.identities, batch.progress.findings.unchanged)
            self._present.update(loose_identity(row, self._execution.sync.key) for row in batch.rows)

    def _delivered(self) -> Iterator[keys.Key]:
        with database.connection() as conn:
            for page in keys.pages(conn, self._execution.memory):
                yield from page
