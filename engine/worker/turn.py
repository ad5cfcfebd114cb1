"""A turn: one worker's time with one slice, from the claim to whatever ends it."""

import logging
import math
import random
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager, suppress
from datetime import timedelta

from msgspec.structs import replace
from psycopg import Connection

from ...config.environment import lease_duration, most_requests
from ...config.tables import ends_of_table
from ...connectors.registry import settings_of
from ...records.errors import (
    FunctionFailed,
    GaveUp,
    LeaseLost,
    NothingArrives,
    PermanentError,
    StartOver,
    SyncError,
    TransientError,
    Unavailable,
    Unproven,
)
from ...records.timing import Activity, Effort, is_seconds
from ...store import (
    database,
    definitions,
    failed_records,
    keys,
    metrics,
    runs,
    slices,
    timesheets,
    workers,
    written_secrets,
)
from ...store.memory import Memory
from ...store.runs import Run
from ...store.slices import Due, Kind, Lease
from ..runs import lifecycle
from . import explanations, terminals
from .execution import Execution
from .pacing import Pacing, Park, cause_of, retry_delay

TURN_SECONDS = 5.0
LEAVING_SECONDS = 2.0
MAX_SILENT_CLAIMS = 5
MAX_RESTARTS = 2
_LOOK_SECONDS = 0.1
_SHARE_OF_A_TURN_TO_PASS_ON = 0.2
_SECONDS_WORTH_SAVING = 0.1  # Of one table's effort, until its read ends. Each save adds to a small table's time.

log = logging.getLogger(__name__)
_leave_by = math.inf


def leave() -> None:
    """End this process's turn soon and begin no other, since the worker is stopping. Safe in a signal handler."""
    global _leave_by
    _leave_by = min(_leave_by, time.monotonic() + LEAVING_SECONDS)


class Stopwatch:
    """Measures a lease's age on two clocks: the steady one stops while a machine sleeps, the other can be reset."""

    def __init__(self) -> None:
        self._steady, self._wall = time.monotonic(), time.time()

    @property
    def elapsed(self) -> timedelta:
        return timedelta(seconds=max(time.monotonic() - self._steady, time.time() - self._wall))


class Turn(Execution):
    """An execution that holds the lease on one slice of a run."""

    def __init__(self, run: Run, lease: Lease, lanes: int, since_claim: Stopwatch) -> None:
        super().__init__(
            sync=run.snapshot,
            parameters=run.bound_parameters,
            memory=Memory.of(run),
            began_at=run.created_at,
            job_run_id=run.job_run_id,
            pacing=Pacing(
                share=lease.share,
                lanes=lanes,
                failures=lease.failures,
                ends_at=time.monotonic() + TURN_SECONDS,
                confirm_lease=self._confirm_lease,
            ),
            restarts=run.restarts,
            staging_id=run.sync_uid.hex[:16],
            snapshot=run.source_snapshot if run.whole_id and run.phase == "reading" else None,
            log_fields={"job_run_id": run.job_run_id, "sync": run.snapshot.own_name, "slice": lease.id}
            | ({"table": run.snapshot.table.label} if run.snapshot.table else {}),
        )
        self.run = run
        self.lease = lease
        self.parked_for: str | None = None
        self.has_fresh_settings = False
        self.is_stopping = False  # The run is to end as soon as this turn's requests are answered.
        self.has_ended = threading.Event()  # Also set when the lease is lost.
        self._passed_on: tuple[Lease, Stopwatch] | None = None
        self._passes_until = time.monotonic() + TURN_SECONDS * _SHARE_OF_A_TURN_TO_PASS_ON
        self._key_difference: keys.Difference | None = None
        self._since_renewal = since_claim
        self._half_a_lease = lease_duration() / 2

    def open_secrets(self) -> None:
        """Put back the secrets that are written out in the definition. A table's run has them from its whole."""
        table = self.sync.table
        if self.run.whole_id and table and self.sync.masked:
            with database.connection() as conn:
                whole = written_secrets.opened(runs.get(conn, self.run.whole_id).snapshot)
            settings = settings_of("source", whole.source), settings_of("destination", whole.destination)
            self.sync = replace(self.sync, masked=(), **ends_of_table(whole, table, *settings))
        else:
            self.sync = written_secrets.opened(self.sync)

    def shared_with(self, run: Run) -> "Turn":
        """A turn under the same lease, for the run of a table that is published together with this one."""
        other = Turn(run, self.lease, self.pacing.lanes, self._since_renewal)
        other.pacing = self.pacing
        other.open_secrets()
        return other

    def key_difference(self, conn: Connection) -> keys.Difference:
        """How the key set differs from what the run has read. Ask only when no slice is left to read."""
        self._key_difference = self._key_difference or keys.difference(conn, Memory.of(self.run), self.run.id)
        return self._key_difference

    def end(self) -> None:
        self.has_ended.set()
        self.pacing.over.set()

    @contextmanager
    def fenced(self, *, with_definition: bool = False) -> Iterator[tuple[Connection, Run]]:
        """A transaction on the locked run, which only the slice's present holder can open."""
        at_least = _SECONDS_WORTH_SAVING if self.run.whole_id and self.lease.kind != "finish" else 0
        with self.pacing.meter.taken(at_least=at_least) as effort, database.transaction() as conn:
            if with_definition:  # Before the run, as those who start and resume runs take them.
                definitions.lock(conn, self.run.sync)
            run = self._locked(conn)
            self._save_time(conn, run, effort)
            yield conn, run

    def current_run(self) -> Run:
        """The run as it now stands, which only the slice's present holder can read. It renews the lease."""
        with database.connection() as conn:
            return self._locked(conn)

    def _locked(self, conn: Connection) -> Run:
        run = slices.lock_and_renew(conn, self.run.id, self.lease, lease_duration())
        if run.stopping:
            self._stop()
        return run

    def _save_time(self, conn: Connection, run: Run, effort: Effort) -> None:
        if run.stage != "moving":
            effort = {name: n for name, n in effort.items() if not is_seconds(name)}
        if effort or not run.whole_id:  # Only a table's effort counts, since its whole keeps the clock.
            sheet = run.timesheet.worked(run.duration.total_seconds(), run.stage, effort)
            timesheets.save(conn, run.id, replace(sheet, parked_for=self.parked_for or sheet.parked_for))

    def complete(
        self, conn: Connection, then: Kind, checkpoints: Sequence[bytes] = (b"",), *, is_held: bool = False
    ) -> None:
        """End the run's only open slice and add those that follow, last in a fenced transaction.

        A single next slice is taken at once, since a message, a claim and new connections cost as much as a small one's
        work. After a while it waits its turn instead, so that runs share the workers.
        """
        may_go_on = time.monotonic() < self._passes_until and _leave_by == math.inf and not self.is_stopping
        if len(checkpoints) != 1 or is_held or not may_go_on:
            slices.complete(conn, self.lease, then, checkpoints, is_held=is_held)
            return
        since_claim, share = Stopwatch(), min(self.run.concurrency, most_requests())
        lease = slices.pass_on(conn, self.lease, then, checkpoints[0], share=share, duration=lease_duration())
        self._passed_on = lease, since_claim

    def successor(self) -> "Turn | None":
        """A turn at the slice that this one has passed its lease on to, if the store has committed that."""
        if self._passed_on is None:
            return None
        lease, since_claim = self._passed_on
        with database.connection() as conn:
            if (run := runs.of_leased_slice(conn, lease.id, lease.token)) is None:
                return None
        turn = Turn(run, lease, self.pacing.lanes, since_claim)
        # Only what is at hand, since working out the rest may fail, and no turn is open yet to say so.
        vars(turn).update({name: found for name in ("sync", "secrets", "delivery") if (found := vars(self).get(name))})
        turn.pacing.meter, turn._passes_until = self.pacing.meter, self._passes_until
        return turn

    def _stop(self) -> None:
        """Let no more requests begin, but keep the lease, so that the answers to the others can be recorded."""
        if not self.is_stopping:
            self.is_stopping = True
            self.pacing.over.set()
            log.info("slice.stopping", extra=self.log_fields)

    def _confirm_lease(self) -> None:
        """Renew a lease that may have run out. After a freeze, other threads may run before `keep_lease` does."""
        if self._since_renewal.elapsed > self._half_a_lease:
            self._renew()

    def _renew(self) -> None:
        since_asking = Stopwatch()
        with database.connection() as conn:
            slices.renew(conn, self.lease, lease_duration())
            if self.run.id in runs.stopping(conn):
                self._stop()
        self._since_renewal = since_asking

    def keep_lease(self) -> None:
        """Renew the lease until the turn has ended. Runs on a thread of its own."""
        while not self.has_ended.wait(min(1.0, lease_duration().total_seconds() / 4)):
            try:
                with suppress(Unavailable):
                    self._renew()
            except LeaseLost:
                self.end()


def take_turn(find: Callable[[Connection], Due | None], work: Callable[[Turn], None]) -> Run | None:
    """Claim the slice that is found, do `work` on it and on any that it passes its lease on to, and return its run."""
    run = None
    try:
        turn = _claim(find) if _leave_by == math.inf else None
        while turn:
            run = turn.run
            try:
                _work_until_leaving(turn, work)
            except LeaseLost:
                log.info("slice.lease_lost", extra={"slice": turn.lease.id})
            finally:
                turn.end()
            turn = turn.successor()
    except Unavailable as error:
        log.warning("store.unavailable", extra={"detail": str(error)})
    return run


def _claim(find: Callable[[Connection], Due | None]) -> Turn | None:
    """Lease a slice with a share of the run's `concurrency`. None if none is due, or no share is free."""
    since_claim = Stopwatch()
    with database.transaction() as conn:
        if not (due := find(conn)):
            return None
        run = runs.lock(conn, due.run_id)
        if run.stopping or explanations.is_for_another_process(conn, run):
            return None
        is_alone = run.snapshot.has_one_writer or (run.snapshot.table and run.snapshot.table.is_small)
        lanes = 1 if is_alone else min(run.concurrency, max(1, workers.live_processes(conn)))
        open_slices, shares_taken = slices.load(conn, run.id) if due.kind == "read" else (1, 0)  # Else it has no other.
        share = min(math.ceil(run.concurrency / max(1, min(lanes, open_slices))), run.concurrency - shares_taken)
        share = min(share, most_requests())
        if share <= 0:
            return None
        timesheets.catch_up(conn, run)
        lease = slices.claim(conn, due.id, share=share, duration=lease_duration())
        if lease is None:
            return None
        if due.has_expired:
            metrics.increase(conn, "rowcall_expired_leases_total", {"sync": run.snapshot.own_name}, 1)
        if run.status == "queued":
            runs.start(conn, run.id)
    return Turn(run, lease, lanes, since_claim)


def _work_until_leaving(turn: Turn, work: Callable[[Turn], None]) -> None:
    """Do the work on its own thread, so that a stopping worker can abandon a call that never returns."""
    settled: futures.Future[None] = futures.Future()

    def run() -> None:
        try:
            _work_and_settle(turn, work)
            settled.set_result(None)
        except BaseException as error:
            settled.set_exception(error)

    try:
        threading.Thread(target=run, name="turn", daemon=True).start()
        if futures.wait([settled], _LOOK_SECONDS).not_done:  # A small table's turn is over sooner.
            threading.Thread(target=turn.keep_lease, name="lease", daemon=True).start()
        while time.monotonic() < _leave_by and futures.wait([settled], _LOOK_SECONDS).not_done:
            if _leave_by < math.inf:
                turn.pacing.end_soon()
    finally:  # Also where SIGTERM reached this process itself, and raised SystemExit.
        if not settled.done():
            _abandon(turn)
    if settled.done():
        settled.result()


def _abandon(turn: Turn) -> None:
    """Give up the slice mid-work. As safe as a crash, but no worker waits for the lease, and no strike is counted."""
    with suppress(LeaseLost, Unavailable), turn.fenced() as (conn, run):
        if turn.pacing.can_resume:
            slices.hand_back(conn, turn.lease, failures=turn.pacing.failures)
        else:
            lifecycle.begin_again(conn, run, restarts=run.restarts, was_interrupted=True)
        log.info("slice.handed_back", extra=turn.log_fields)


def _work_and_settle(turn: Turn, work: Callable[[Turn], None]) -> None:
    """Do the work, and turn whatever it raises into a parked slice, a new start or a failed run."""
    try:
        if turn.lease.silent_claims > MAX_SILENT_CLAIMS:
            raise PermanentError(
                "worker_lost",
                f"{MAX_SILENT_CLAIMS} workers in turn died or froze at the same place in this run. "
                "Look in their logs for a lack of memory, then resume the run.",
            )
        turn.open_secrets()
        work(turn)
    except LeaseLost:
        if not turn.is_stopping:
            raise
        with turn.fenced() as (conn, _):
            slices.hand_back(conn, turn.lease)
    except Unavailable:
        raise
    except Park as park:
        _park(turn, park)
    except TransientError as error:
        _try_later(turn, error)
    except StartOver as error:
        _start_over(turn, error)
    except SyncError as error:
        _fail(turn, error)
    except Exception as error:
        # The exception's own text may quote a row or a reply, so only its type and place are logged.
        name, place = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
        log.error("slice.crashed", extra=turn.log_fields | {"error": name, "traceback": place})
        _fail(turn, PermanentError("internal_error", f"Rowcall hit a bug ({name}). The worker's log shows where."))


def _park(turn: Turn, park: Park) -> None:
    why, turn.parked_for = turn.secrets.redact(park.why), f"{park.side}.{park.cause}"
    if turn.run.whole_id:  # Its leader works on, so the whole's clock sees no wait.
        turn.pacing.meter.add(turn.parked_for, park.wait.total_seconds())
    with turn.fenced() as (conn, _):
        slices.hand_back(conn, turn.lease, wait=park.wait, failures=park.failures, why=why)
    log.info("slice.parked", extra=turn.log_fields | {"seconds": round(park.wait.total_seconds(), 1), "why": why})


def _try_later(turn: Turn, error: TransientError) -> None:
    retry, failures = turn.sync.retry, turn.pacing.failures + 1
    if failures >= retry.attempts:
        _fail(turn, GaveUp(error, failures))
    else:
        wait = retry_delay(failures, error, jitter=random.random(), cap=retry.max_wait)
        side: Activity = "writing" if error.code == "destination_unavailable" else "reading"
        turn.pacing.meter.add("retries")
        _park(turn, Park(wait, failures=failures, why=error.message, side=side, cause=cause_of(error)))


def _start_over(turn: Turn, error: StartOver) -> None:
    was_interrupted = error.code == "worker_lost"
    if turn.run.restarts >= (MAX_SILENT_CLAIMS if was_interrupted else MAX_RESTARTS):
        _fail(turn, Unproven(error.code, f"{error.message} The read was started {turn.run.restarts + 1} times."))
        return
    with turn.fenced() as (conn, run):
        lifecycle.begin_again(conn, run, restarts=run.restarts + 1, was_interrupted=was_interrupted)
    log.warning("run.started_over", extra=turn.log_fields | {"why": turn.secrets.redact(error.message)})


def _fail(turn: Turn, error: SyncError) -> None:
    message = turn.secrets.redact(error.message).encode("utf-8", "backslashreplace").decode().replace("\0", "\\0")
    if isinstance(error, FunctionFailed):
        terminals.tell(turn.sync, turn.job_run_id, error.text, turn.secrets.redact)
    with turn.fenced() as (conn, run):
        is_publishing = run.phase == "publishing" and not run.snapshot.has_tables
        if is_publishing and error.code in ("destination_unavailable", "worker_lost"):
            message += " It stopped while publishing, so resume it to learn whether its rows arrived."
        if isinstance(error, NothingArrives) and not run.stopping:
            failed_records.add_sample(conn, run.id, error.sample)
        slices.hand_back(conn, turn.lease)  # So that the run does not wait for this slice.
        (lifecycle.fail_for_good if isinstance(error, Unproven) else lifecycle.fail)(conn, run, error.code, message)
    log.error("run.failed", extra=turn.log_fields | {"code": error.code, "why": message})
