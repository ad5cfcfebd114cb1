"""A preview: the whole read and its pipeline, in this process, with nothing delivered and nothing remembered."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime

from ...config.sync import Sync
from ...connectors.capabilities import Destination
from ...records.identity import identity, key_row, loose_identity
from ...records.inference import inferred_types
from ...records.outcome import Fit
from ...records.rows import Row, Scalar
from ...records.wording import counted
from ...store import database, keys
from ...store.memory import PREVIEW, Memory, parameter_set
from ..runs.recall.decision import decide
from ..runs.recall.review import Review
from ..transform.fitting import Fitter, loss_notices
from ..worker.execution import Execution
from ..worker.pacing import Pacing
from .batches import ReadBatch
from .dry_read import dry_read
from .looks import calls_for_a_look


class Preview:
    def __init__(self, sync: Sync, parameters: dict[str, Scalar]) -> None:
        unnamed = Memory(sync=sync.name, parameters=parameter_set(parameters), generation=PREVIEW)
        # Reading as a restarted run does follows rows that shift, where a run would begin again.
        self.execution = Execution(
            sync=sync,
            parameters=parameters,
            memory=unnamed,
            began_at=datetime.now(UTC),
            pacing=Pacing(share=sync.concurrency),
            restarts=1,
        )
        self.redact = self.execution.secrets.redact
        self._present: set[int] = set()
        self._fit, self._misfits = Fit(), 0
        self._from_source: dict[str, str] = {}

    def batches(self) -> Iterator[ReadBatch]:
        execution = self.execution
        if execution.sync.incremental or execution.sync.tracks_keys:
            review = Review(execution, is_retry=False, commit=None)
            memory = execution.memory.named(decide(review).provenance, execution.sync)
            # What a run would forget is still in the store. Forgotten hashes have a new salt, so they match nothing.
            execution.remember(memory if review.has_marks else replace(memory, state=0))
        with closing(dry_read(execution, checks_fields=True)) as batches, self._fitter() as fitter:
            for batch in batches:
                self._note_present(batch)
                fitted = fitter.apply(batch.rows, batch.types)
                self._fit = self._fit.then(batch.progress.fit).then(fitted.fit)
                self._from_source |= batch.progress.notices
                self._misfits += len(fitted.faults)
                if fitted.faults:  # Such rows are shown as they came.
                    fitted.rows = [batch.rows[i] if i in fitted.faults else row for i, row in enumerate(fitted.rows)]
                shown = (
                    [batch.rows[i] if i in fitted.faults else row for i, row in enumerate(fitted.rows)]
                    if fitted.faults
                    else fitted.rows
                )
                yield replace(batch, rows=shown)

    def notices(self) -> list[str]:
        """What the source has said so far, and what `on_inexact` and `infer_types` would make of its rows."""
        notices = [*self._from_source.values(), *(notice for _, notice in loss_notices(self._fit))]
        if types := inferred_types(self._fit.evidence):
            notices.append(f"`infer_types` would make {', '.join(f'`{name}` {kind}' for name, kind in types.items())}.")
        if self._misfits:
            notices.append(f"{counted(self._misfits, 'row')} would fail, for a value that its inferred type refuses.")
        return notices

    def absent_keys(self) -> Iterator[Row]:
        """The keys that a mirror would delete. Call this after the last batch."""
        key = self.execution.sync.key
        # A table gives its keys back in its own spelling, and only the key set has those of the unchanged rows.
        for entry in self._delivered() if self.execution.sync.changes_only else ():
            if entry.identity in self._present:
                self._present.add(loose_identity(key_row(entry.record, key), key))
        delivered = (key_row(entry.record, key) for entry in self._delivered())
        with closing(Destination(self.execution.context)) as destination:
            for row in destination.listing.held_keys() if destination.listing else delivered:
                if identity(row, key) not in self._present and loose_identity(row, key) not in self._present:
                    yield row

    def would_look_again(self) -> bool:
        """Whether a run would ask the source again for the absent keys. A preview reads a table as one snapshot."""
        return calls_for_a_look(self.execution, [])

    @contextmanager
    def _fitter(self) -> Iterator[Fitter]:
        sync = self.execution.sync
        if (sync.infer_types or sync.on_inexact) and self.execution.delivery.is_staged:
            with closing(Destination(self.execution.context)) as destination:
                yield Fitter(sync, destination.with_columns)
        else:
            yield Fitter(sync, None)

    def _note_present(self, batch: ReadBatch) -> None:
        if self.execution.sync.mirrors and batch.progress.findings:
            self._present.update(batch.progress.identities, batch.progress.findings.unchanged)
            self._present.update(loose_identity(row, self.execution.sync.key) for row in batch.rows)

    def _delivered(self) -> Iterator[keys.Key]:
        with database.connection() as conn:
            for page in keys.pages(conn, self.execution.memory):
                yield from page
