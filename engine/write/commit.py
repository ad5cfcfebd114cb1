"""Committing a slice's batches to the store: checkpoint, counts and failed records, together."""

from collections.abc import Mapping

from msgspec.structs import replace
from psycopg import Connection

from ...records.outcome import FailedRecord, Outcome, Progress
from ...store import database, journal, missing_keys, owed, runs, slices, taken_rows
from ...store.slices import Lease
from ..runs import memory
from ..transform.fitting import loss_notices
from ..worker.turn import Turn
from . import failures, poison

_POSITIONS_IN_A_SLICE = 2**40


def first_position(lease: Lease) -> int:
    """The position in its run of the first row that the lease's holder will deliver."""
    return lease.number * _POSITIONS_IN_A_SLICE + lease.rows_read


class Committer:
    """Commits one slice's batches, and knows where the slice stands in the store."""

    def __init__(self, turn: Turn, *, staged: bool) -> None:
        self._turn = turn
        self._staged = staged
        self.run = turn.run
        self.batches = turn.lease.batches
        self.checkpoint = turn.lease.checkpoint
        self.position = first_position(turn.lease)
        self.rows = 0  # In this turn.
        self.done = False
        self.owed_before = False
        if turn.run.may_owe:
            with database.connection() as conn:
                self.owed_before = owed.exist(conn, turn.run, to_any_destination=True)

    def outcome(self, progress: Progress, failed: list[FailedRecord]) -> Outcome:
        """Number the next batch, and gather all that the store will learn from it."""
        if progress.identities:
            # A retry's rows have been through JSON, which can change what they hash to.
            failed = [replace(f, identity=progress.identities[f.position - self.position]) for f in failed]
        return Outcome(number=self.batches + 1, position=self.position, progress=progress, failed=failed)

    def commit(self, outcome: Outcome, *, taken: Mapping[int, int] | None = None) -> None:
        """Store a batch's checkpoint, counts, failed records and findings in one fenced transaction."""
        lease, progress = self._turn.lease, outcome.progress
        with self._turn.fenced() as (conn, run):
            slices.advance(conn, lease, progress)
            if not progress.fit.is_empty:
                run = runs.note_fit(conn, run, progress.fit)
                for topic, notice in loss_notices(run.fitted) if any(loss_notices(progress.fit)) else ():
                    runs.add_notice(conn, run.id, topic, notice)
            for topic, notice in progress.notices.items():
                runs.add_notice(conn, run.id, f"source.{topic}", notice)
            self.run = run = runs.count_batch(conn, run, progress, failed=len(outcome.failed), staged=self._staged)
            failures.store(conn, run, outcome.failed, with_rows=self._staged)
            poison.store(conn, run, outcome)
            poison.consume(conn, run, progress, at_once=not self._staged)
            if not self._staged and (self.owed_before or self.run.failed):
                owed.settle_batch(conn, run, outcome)
            needs_identities = self._staged or progress.fingerprints or run.snapshot.key or self.owed_before
            journal.add(conn, run, outcome, with_identities=bool(needs_identities))
            memory.note_batch(conn, run, outcome, has_arrived=not self._staged)
            if progress.findings and progress.findings.found:
                missing_keys.note_found(conn, run, progress.findings.found)
            if taken:
                taken_rows.add(conn, run, taken, are_counted=True)
            open_what_follows(conn, self._turn, progress)
        failures.log_captures(self._turn, outcome.failed)
        poison.log_each(self._turn, progress.poison)
        self._turn.pacing.note_progress()
        self.batches, self.checkpoint, self.done = outcome.number, progress.checkpoint, progress.done
        self.position += progress.read
        self.rows += progress.read


def open_what_follows(conn: Connection, turn: Turn, progress: Progress) -> None:
    """Add the slices that a batch brings, and after the last batch of the last slice the one that finishes."""
    if progress.new_slices:
        slices.add(conn, turn.run.id, "read", progress.new_slices)
    if progress.done and slices.are_all_done(conn, turn.run.id, but=turn.lease):
        turn.complete(conn, "finish")
    elif progress.done:
        slices.complete(conn, turn.lease)
