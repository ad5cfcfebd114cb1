"""A preview: the whole read and its sifting, in this process, with nothing delivered and nothing remembered."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime

from ...config.sync import Sync
from ...connectors.registry import open_destination
from ...records.destinations import Listing
from ...records.identity import identity
from ...records.respelling import loose_identity
from ...records.rows import Row, Scalar
from ...store import database, keys
from ...store.memory import PREVIEW, Memory, parameter_set
from ..runs import memory
from ..transform.pipeline import Sieve
from ..worker.execution import Stint
from ..worker.pacing import Park
from ..write.deletes import key_row
from .batches import BATCH_ROWS, Step
from .for_each import ForEachReading


@dataclass
class _History:
    marks: set[int] = field(default_factory=set)

    def seen(self) -> set[int]:
        return self.marks

    def repeated_keys(self) -> int:
        return 0


class Preview:
    def __init__(self, sync: Sync, parameters: dict[str, Scalar]) -> None:
        unnamed = Memory(sync=sync.name, parameters=parameter_set(parameters), generation=PREVIEW)
        # Reading as a restarted run does follows rows that shift, where a run would begin again.
        self._stint = Stint(
            sync=sync,
            parameters=parameters,
            memory=unnamed,
            began_at=datetime.now(UTC),
            share=sync.concurrency,
            restarts=1,
        )
        self._stint.memory = memory.named(self._stint)
        self.redact = self._stint.secrets.redact
        self._present: set[int] = set()
        self.may_have_skipped = False

    def steps(self) -> Iterator[Step]:
        stint, history = self._stint, _History()
        if memory.destination_was_emptied(stint.context):
            stint.memory = stint.memory.blank()
        sieve = Sieve(stint, checks_names=True)
        ahead, behind = deque(ForEachReading(stint, sieve, history, 0).plan()), list[bytes]()
        try:
            while ahead:
                reading = ForEachReading(stint, sieve, history, len(behind))
                for step in self._patiently(reading, ahead):
                    history.marks.update(step.progress.marks)
                    self._note_present(step)
                    yield step
                behind.append(ahead.popleft())
            self.may_have_skipped = reading.prove(behind).may_have_skipped
            sieve.check_all_fields_were_found()
        finally:
            stint.over.set()

    def absent_keys(self) -> Iterator[Row]:
        """After the last step of a mirror: the keys that the destination has, and the source does not."""
        key = self._stint.sync.key
        # A table gives its keys back in its own spelling, and only the ledger has those of the unchanged rows.
        for entry in self._delivered() if self._stint.sync.changes_only else ():
            if entry.identity in self._present:
                self._present.add(loose_identity(key_row(entry.record, key), key))
        delivered = (key_row(entry.record, key) for entry in self._delivered())
        with closing(open_destination(self._stint.context)) as destination:
            for row in destination.held_keys() if isinstance(destination, Listing) else delivered:
                if identity(row, key) not in self._present and loose_identity(row, key) not in self._present:
                    yield row

    def _patiently(self, reading: ForEachReading, ahead: deque[bytes]) -> Iterator[Step]:
        while True:
            try:
                for step in reading.steps(ahead[0], BATCH_ROWS):
                    ahead[0] = step.progress.checkpoint
                    ahead += step.progress.new_slices
                    yield step
                return
            except Park as park:
                self._stint.failures = park.failures
                time.sleep(park.wait.total_seconds())

    def _note_present(self, step: Step) -> None:
        if self._stint.sync.mode.mirrors and step.progress.sifted:
            self._present.update(step.progress.identities, step.progress.sifted.unchanged)
            self._present.update(loose_identity(row, self._stint.sync.key) for row in step.rows)

    def _delivered(self) -> Iterator[keys.Key]:
        with database.connection() as conn:
            for page in keys.pages(conn, self._stint.memory):
                yield from page
