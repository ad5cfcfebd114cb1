"""The steps of `then`, which a run takes under its finishing lease once it is published."""

import logging
import threading
from pathlib import PurePath

from ...config.steps import Step
from ...connectors.shared.databases import Interrupter
from ...connectors.steps import carry_out
from ...records.errors import LeaseLost, PermanentError, StepFailed, SyncError, TransientError
from ...store import runs, slices, step_outputs
from ..runs import lifecycle
from ..write import failures
from .turn import Turn

log = logging.getLogger(__name__)


def take_steps(turn: Turn) -> None:
    """Take the steps that the published run has left, in order. One that a crash cut short is taken again."""
    if not turn.run.kind.reads_source:
        return
    turn.pacing.note_checkpoint()  # A stopping worker hands the slice back, whatever the source could do.
    for number, step in list(enumerate(turn.sync.then, 1))[turn.run.steps_done :]:
        with turn.fenced() as (conn, run):
            lifecycle.check_is_not_cancelled(run)
            slices.note_sending(conn, turn.lease)  # So that a cancel waits until the step has been stopped.
            step_outputs.remove(conn, run.id)
        log.info("step.started", extra=turn.log_fields | {"step": number})
        _take(turn, number, step)
        with turn.fenced() as (conn, run):
            runs.note_steps_done(conn, run.id, number)
            slices.note_progress(conn, turn.lease)
        turn.pacing.note_progress()


def _take(turn: Turn, number: int, step: Step) -> None:
    name = f"Step {number} of `then` ({PurePath(step.words[0]).name if step.words else 'sql'})"
    try:
        carry_out(step, turn.context, _interrupter_of(turn))
    except SyncError as error:
        if turn.pacing.over.is_set():  # It failed because it was stopped.
            raise LeaseLost from None
        if not isinstance(error, StepFailed):
            kind = TransientError if isinstance(error, TransientError) else PermanentError
            raise kind("step_failed", f"{name} could not run, though the rows are published. {error.message}") from None
        if error.output:
            failures.keep_step_output(turn, number, error.output, keeps_end=bool(step.words))
        raise PermanentError("step_failed", f"{name} {error.message}. The rows are published.") from None


def _interrupter_of(turn: Turn) -> Interrupter:
    """An interrupter that fires when the run is cancelled, the lease is lost or the worker stops."""
    interrupter = Interrupter()

    def watch() -> None:
        turn.pacing.over.wait()  # At the latest when the turn ends, and then nothing is armed.
        interrupter.interrupt()

    threading.Thread(target=watch, name="step-watch", daemon=True).start()
    return interrupter
