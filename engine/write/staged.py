"""Delivering to a destination that stages its rows: exactly once."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from ...connectors.capabilities import Destination
from ...connectors.registry import can_be_read_twice
from ...records.destinations import StagedDestination
from ...records.errors import StartOver
from ...records.identity import ComputedKey, identities
from ...records.outcome import Batch, Outcome, Refusal
from ..read.batches import BATCH_ROWS, ReadAhead, ReadBatch
from ..read.opening import OpenReading
from ..runs import memory
from ..transform.fitting import Fitter
from ..worker.turn import Turn
from . import brakes, failures
from .commit import Committer


def stage(turn: Turn, reading: OpenReading, opened: Destination, committer: Committer) -> None:
    """Read the slice and stage its rows, until it is done or the turn's time is up."""
    destination, fitter = opened.staged, Fitter(turn.sync, opened.with_columns)
    assert destination
    with turn.pacing.meter.doing("writing"):
        _catch_up(turn, destination, committer)
    if not committer.done:
        for batch in ReadAhead(reading.batches(committer.checkpoint, BATCH_ROWS), turn.pacing.over):
            with turn.pacing.meter.doing("writing"):
                committer.commit(_write(turn, destination, fitter, committer, batch))


def _catch_up(turn: Turn, destination: StagedDestination, committer: Committer) -> None:
    """Commit the batch that the last holder staged, if it died before telling the store."""
    saved = destination.take_over(turn.lease.number, turn.lease.token)
    outcome = msgspec.msgpack.decode(saved, type=Outcome) if saved else None
    written = outcome.number if outcome else 0
    if outcome and written == committer.batches + 1:
        committer.commit(outcome)
    elif written != committer.batches:
        raise StartOver("staging_lost", "The destination and the store disagree on which batches were written.")


def _write(
    turn: Turn, destination: StagedDestination, fitter: Fitter, committer: Committer, batch: ReadBatch
) -> Outcome:
    """Stage a batch together with its outcome, and return that outcome for the store."""
    # Identities tell which owed or failed rows these supersede. Any staged row may yet fail at publishing.
    if not batch.progress.identities and (committer.owed_before or turn.sync.key):
        batch.progress.identities = identities(batch.rows, turn.sync.key)
    memory.before_sending(turn, batch.progress)
    fitted = fitter.apply(batch.rows, batch.types)
    batch.progress.fit, first = batch.progress.fit.then(fitted.fit), committer.position
    sealed: list[Outcome] = []

    def seal(refusals: Sequence[Refusal]) -> bytes:
        if refusals and fitted.rows is not batch.rows:  # A row is owed as it was, so nothing of it is lost yet.
            refusals = [replace(each, row=batch.rows[each.position - first]) for each in refusals]
        if refusals:
            accepted = committer.run.staged + len(batch.rows) - len(refusals)
            refused, sample = committer.run.failed + len(refusals), failures.sampler(turn, refusals)
            brakes.check_something_arrives(committer.run, refused, accepted, refusals[-1], sample)
        sealed.append(committer.outcome(batch.progress, failures.failed_records(turn, refusals)))
        return msgspec.msgpack.encode(sealed[-1])

    whole_rows = _whole_rows(turn, batch)
    given = Batch(rows=fitted.rows, position=first, types=fitted.types, faults=fitted.faults, whole_rows=whole_rows)
    destination.write(given, seal)
    return sealed[-1]


def _whole_rows(turn: Turn, batch: ReadBatch) -> int | None:
    sync = turn.sync
    is_partial = sync.incremental or sync.changes_only or sync.cdc or not turn.run.kind.reads_source
    if is_partial or turn.restarts or not (batch.sorted_by and can_be_read_twice(sync)):
        return None
    is_by_key = batch.sorted_by == turn.source_key and not isinstance(turn.source_key, ComputedKey)
    return batch.progress.expected_rows if is_by_key else None
