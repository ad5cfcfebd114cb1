"""Delivering to a destination that stages its rows: exactly once."""

from collections.abc import Sequence

import msgspec

from ...records.destinations import StagedDestination
from ...records.errors import StartOver
from ...records.identity import identities
from ...records.outcome import Batch, Outcome, Refusal
from ..read.batches import BATCH_ROWS, ReadAhead, Step
from ..read.reading import Reading
from ..worker.turn import Turn
from . import brakes, failures
from .commit import Tally


def stage(turn: Turn, reading: Reading, destination: StagedDestination, tally: Tally) -> None:
    _catch_up(turn, destination, tally)
    if not tally.done:
        for step in ReadAhead(reading.steps(tally.checkpoint, BATCH_ROWS), turn.over):
            tally.commit(_write(turn, destination, tally, step))


def _catch_up(turn: Turn, destination: StagedDestination, tally: Tally) -> None:
    """The last holder may have died between the destination's commit and the store's."""
    saved = destination.take_over(turn.lease.number, turn.lease.token)
    outcome = msgspec.msgpack.decode(saved, type=Outcome) if saved else None
    written = outcome.number if outcome else 0
    if outcome and written == tally.batches + 1:
        tally.commit(outcome)
    elif written != tally.batches:
        raise StartOver("staging_lost", "The destination and the store disagree on which batches were written.")


def _write(turn: Turn, destination: StagedDestination, tally: Tally, step: Step) -> Outcome:
    # Identities tell which owed or failed rows these supersede. Any staged row may yet fail at publishing.
    if not step.progress.identities and (tally.owed_before or turn.sync.key):
        step.progress.identities = identities(step.rows, turn.sync.key)
    sealed: list[Outcome] = []

    def seal(refusals: Sequence[Refusal]) -> bytes:
        if refusals:
            accepted = tally.run.staged + len(step.rows) - len(refusals)
            refused, sample = tally.run.failed + len(refusals), failures.sampler(turn, refusals)
            brakes.check_something_arrives(tally.run, refused, accepted, refusals[-1], sample)
        sealed.append(tally.outcome(step.progress, failures.failed_records(turn, refusals)))
        return msgspec.msgpack.encode(sealed[-1])

    destination.write(Batch(rows=step.rows, position=tally.position, types=step.types), seal)
    return sealed[-1]
