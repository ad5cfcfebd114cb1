"""A dry read: the whole read and its pipeline, in this process, with nothing delivered and nothing remembered."""

import logging
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import msgspec

from ...config.sync import Sync
from ...records.errors import LeaseLost
from ...store import database, seen_rows
from ...store.memory import PREVIEW, Memory
from ..transform.pipeline import Pipeline
from ..worker.execution import Execution
from ..worker.pacing import Pacing, Park
from .batches import BATCH_ROWS, ReadBatch
from .for_each import ForEachReading

# Rows at the mark are the latest to have changed, so many will have changed again. A quarter must come back, or this.
_ENOUGH_ROWS = 10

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


def dry_read(execution: Execution, *, checks_fields: bool) -> Generator[ReadBatch, None, None]:
    """Yield each batch as it would be sent. The execution must be one for a preview, and ends with this."""
    history, pipeline = _History(), Pipeline(execution, checks_names=checks_fields)
    try:
        ahead, behind = deque(ForEachReading(execution, pipeline, history, 0).plan()), list[bytes]()
        while ahead:
            reading = ForEachReading(execution, pipeline, history, len(behind))
            for batch in _patiently(execution, reading, ahead):
                history.fingerprints.update(batch.progress.fingerprints)
                history.read.update(batch.progress.findings.read if batch.progress.findings else ())
                yield batch
            behind.append(ahead.popleft())
        reading.prove(behind)
        if checks_fields:
            pipeline.check_all_fields_were_found()
    finally:
        execution.pacing.over.set()


def rows_at_the_mark_come_back(execution: Execution, memory: Memory) -> bool:
    """Whether the source still gives the rows that are remembered at the mark, which shows that it is the same one."""
    with database.connection() as conn:
        remembered = seen_rows.count_at_marks(conn, memory, only_published=execution.delivery.is_staged)
    enough = min(-(-remembered // 4), _ENOUGH_ROWS)
    sync = msgspec.structs.replace(execution.sync, changes_only=False)
    forms = [sync]
    if sync.where and sync.mode.appends:  # It goes on under a new `where`, which may leave those very rows out.
        forms.append(msgspec.structs.replace(sync, where=None, columns={}, key=()))
    return remembered > 0 and any(_meets_again(execution, form, memory, enough) for form in forms)


def _meets_again(outer: Execution, sync: Sync, memory: Memory, enough: int) -> bool:
    execution = Execution(
        sync=sync,
        parameters=outer.parameters,
        memory=replace(memory, generation=PREVIEW),
        began_at=outer.began_at,
        pacing=Pacing(share=outer.pacing.share, confirm_lease=outer.pacing.confirm_lease, meter=outer.pacing.meter),
        restarts=1,
        log_fields=outer.log_fields,
    )
    execution.secrets = outer.secrets
    met: set[int] = set()
    with closing(dry_read(execution, checks_fields=False)) as batches:
        for batch in batches:
            if outer.pacing.over.is_set():
                raise LeaseLost
            met.update(batch.progress.findings.met_again if batch.progress.findings else ())
            if len(met) >= enough:
                return True
    return False


def _patiently(execution: Execution, reading: ForEachReading, ahead: deque[bytes]) -> Iterator[ReadBatch]:
    while True:
        try:
            for batch in reading.batches(ahead[0], BATCH_ROWS):
                ahead[0] = batch.progress.checkpoint
                ahead += batch.progress.new_slices
                yield batch
            return
        except Park as park:
            execution.pacing.failures = park.failures
            fields = {"seconds": park.wait.total_seconds(), "why": execution.secrets.redact(park.why)}
            log.warning("preview.waiting", extra=execution.log_fields | fields)
            time.sleep(park.wait.total_seconds())
