"""Delivering to a direct destination: many requests in flight, committed in source order, at least once."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby

from ...connectors.capabilities import Destination
from ...records.errors import LeaseLost, PermanentError
from ...records.identity import LOWEST_KEYED, identities
from ...records.json_rows import with_json
from ...records.outcome import Progress, Refusal
from ...store import database, owed, runs, slices, taken_rows
from ..read.batches import BATCH_BYTES, BATCH_ROWS, BATCH_SECONDS, ReadAhead, ReadBatch
from ..read.opening import OpenReading
from ..runs import memory
from ..transform.fitting import Fitter
from ..worker.turn import TURN_SECONDS, Turn
from . import brakes, failures
from .commit import Committer
from .parcels import Parcel
from .sender import Sender
from .uncommitted import Uncommitted

_ROWS_A_BATCH = 500
_MAX_REQUESTS_A_BATCH = 16  # After a crash, a batch is sent again whole.
_BYTES_IN_FLIGHT = 4 * BATCH_BYTES


@dataclass(slots=True)
class _InFlight:
    """A batch whose requests have not all been answered, or not yet looked at."""

    batch: ReadBatch
    requests: list[Future[list[Refusal]]]
    unsent: list[Refusal]
    keys: set[int]


def send(turn: Turn, reading: OpenReading, destination: Destination, committer: Committer) -> None:
    """Read the slice and send its rows, until it is done or the turn's time is up."""
    assert destination.direct
    # Only now, with nothing in flight, can the worker be freed for the length of a pause that the server asked for.
    requests = turn.requests(destination.direct.quota)
    writing = partial(turn.pacing.meter.doing, "writing")
    with writing():
        requests.park_unless_ready()
    size = destination.direct.batch_size
    requests_a_batch = 1 if requests.is_slow else min(_MAX_REQUESTS_A_BATCH, max(1, _ROWS_A_BATCH // size))
    batches = reading.batches(committer.checkpoint, size * requests_a_batch)
    _forget_taken_rows_if_lost(turn, destination)
    delivery = _Delivery(turn, destination, committer)
    if requests.is_slow:
        batches = _one_batch_a_turn(turn, batches, size, delivery)
    try:
        # Batches are gathered by rows and never by time, so a batch that is sent again has the same idempotency key.
        for batch in ReadAhead(batches, turn.pacing.over, rows=size, timed=False):
            with writing():
                delivery.send(batch)
                if requests.is_slow:
                    delivery.land_all()
        with writing():
            delivery.land_all()
    except Exception:
        with writing():
            delivery.wind_up()
        raise
    finally:
        delivery.close()


def _forget_taken_rows_if_lost(turn: Turn, destination: Destination) -> None:
    """Send everything after all, if the destination was dropped or emptied while the run stood still."""
    with database.connection() as conn:
        is_resumed = taken_rows.exist(conn, turn.run.id)
    if is_resumed and destination.inspectable and not destination.inspectable.holds_rows():
        with turn.fenced() as (conn, run):
            taken_rows.remove_all(conn, run.id)


def _one_batch_a_turn(
    turn: Turn, batches: Generator[ReadBatch, None, None], size: int, delivery: "_Delivery"
) -> Generator[ReadBatch, None, None]:
    """End the turn after one request's rows. Under a slow rate limit, more would only hold the worker."""
    read = 0
    with closing(batches):
        for batch in batches:
            read += len(batch.rows)
            if read >= size:
                turn.pacing.end_soon()
            yield batch
            while read - delivery.rows_landed >= size:
                if turn.pacing.over.wait(BATCH_SECONDS / 10):
                    raise LeaseLost


class _Delivery:
    """Keeps several batches in flight, and commits those that have been answered, in source order."""

    def __init__(self, turn: Turn, destination: Destination, committer: Committer) -> None:
        direct, sync = destination.direct, turn.sync
        assert direct
        self._turn = turn
        self._committer = committer
        self._where = direct.where
        self._batch_size = 1 if sync.explains else direct.batch_size  # So that each row has a reply of its own.
        self._sender = Sender(
            turn, direct, may_halve=not (sync.mode.appends and destination.keeps_part_of_refused_batches)
        )
        self._fitter = Fitter(sync, None)
        self._uncommitted = Uncommitted(turn, self._sender.verdicts)
        self._share = 1 if turn.sync.has_one_writer else turn.pacing.share
        self._threads = ThreadPoolExecutor(self._share, thread_name_prefix="send")
        self.rows_landed = 0
        self._position = committer.position
        self._in_flight: deque[_InFlight] = deque()
        self._landed: Progress | None = None  # Answered, and not yet committed.
        self._refusals: list[Refusal] = []
        self._landed_keys: set[int] = set()
        self._is_sending = False
        self._committed_at = time.monotonic()
        self._is_ordered = turn.sync.mode.upserts
        self._awaits_trial = not (turn.run.delivered or turn.run.resends)

    def send(self, batch: ReadBatch) -> None:
        """Start a batch's requests, and wait for earlier ones if too many are in flight."""
        progress = batch.progress
        if self._awaits_trial and batch.rows:
            self._awaits_trial = False
            self._turn.pacing.note_trial(is_on=True)
        rows, batch.rows = batch.rows, with_json(batch.rows)
        progress.identities = progress.identities or identities(rows, self._turn.sync.key)
        keys = set(progress.identities) if self._is_ordered or self._turn.sync.changes_only else set()
        # A key's earlier version is committed first. A later commit would record its hash or its failure as current.
        if keys & self._landed_keys or any(keys & earlier.keys for earlier in self._in_flight):
            self.land_all()
        if batch.rows and not self._is_sending:
            with self._turn.fenced() as (conn, _):
                slices.note_sending(conn, self._turn.lease)
            self._is_sending = True
        memory.before_sending(self._turn, progress)
        self._update_owed_versions(batch)
        fitted = self._fitter.apply(batch.rows, batch.types)
        batch.rows, progress.fit = fitted.rows, progress.fit.then(fitted.fit)
        taken = self._uncommitted.add(batch, self._position)
        numbered, unsent = self._numbered(batch)
        size = len(numbered) if self._is_ordered and len(keys) < len(batch.rows) else self._batch_size
        parcels = (parcel for whole in numbered.cut(size) for parcel in self._less_taken(whole, taken))
        requests = [self._threads.submit(self._sender.deliver, parcel) for parcel in parcels]
        self._in_flight.append(_InFlight(batch, requests, unsent, keys))
        if progress.new_slices:
            self.land_all()
            self._share_with_new_slices(progress.share)
        while self._in_flight and (self._is_full() or all(request.done() for request in self._in_flight[0].requests)):
            self._land()

    def land_all(self) -> None:
        """Wait for every request in flight, and commit."""
        while self._in_flight:
            self._land()
        self._commit()

    def wind_up(self) -> None:
        """After an error or a cancel, record every row that has arrived, so that it is counted and not sent again."""
        with suppress(Exception):
            self.land_all()
        self._sender.stop(LeaseLost())
        self._sender.await_answers()
        for step in (self._commit, self._uncommitted.save):
            with suppress(Exception):  # The first error is the one to report.
                step()

    def close(self) -> None:
        self._sender.stop(LeaseLost())
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _update_owed_versions(self, batch: ReadBatch) -> None:
        """Replace owed rows by these newer versions, which may arrive and never be committed."""
        turn, committer = self._turn, self._committer
        if (
            batch.rows
            and turn.sync.key
            and turn.run.kind.reads_source
            and (committer.owed_before or committer.run.failed)
        ):
            with turn.fenced() as (conn, run):
                owed.bring_up_to_date(conn, run, batch.progress.identities, batch.rows)

    def _numbered(self, batch: ReadBatch) -> tuple[Parcel, list[Refusal]]:
        """Give each row its position, and refuse those that lack a key where one is needed."""
        first, self._position = self._position, self._position + len(batch.rows)
        numbered = Parcel.starting_at(first, batch.rows)
        ids = batch.progress.identities
        if not self._is_ordered or min(ids, default=0) >= LOWEST_KEYED:
            return numbered, []
        unsent = [
            Refusal(position=position, row=row, code=0, reason="null_key", gave_up="The row's key is null or missing.")
            for position, row in numbered
            if ids[position - first] < LOWEST_KEYED
        ]
        return Parcel.of(entry for entry in numbered if ids[entry[0] - first] >= LOWEST_KEYED), unsent

    def _less_taken(self, rows: Parcel, taken: set[int]) -> list[Parcel]:
        """The requests for these rows, leaving out those that the destination has.

        In `append` a request has no gaps, since a destination may name each row by counting from `batch_id`.
        """
        if not taken:
            return [rows]
        parts = [Parcel.of(part) for is_taken, part in groupby(rows, lambda entry: entry[0] in taken) if not is_taken]
        return [Parcel.of(chain.from_iterable(parts))] if self._is_ordered else parts

    def _share_with_new_slices(self, share: int | None) -> None:
        self._threads.shutdown()
        self._share = min(self._share, share or self._share)
        self._threads = ThreadPoolExecutor(self._share, thread_name_prefix="send")

    def _is_full(self) -> bool:
        """Whether enough is queued behind the oldest batch to keep every thread busy while it is awaited."""
        behind = list(self._in_flight)[1:]
        return (
            sum(max(1, len(sent.requests)) for sent in behind) >= 2 * self._share
            or sum(sent.batch.size for sent in behind) >= _BYTES_IN_FLIGHT
        )

    @contextmanager
    def _or_abandon_the_rest(self) -> Iterator[None]:
        """On an error, drop all later batches: committing one would move the checkpoint past uncounted rows."""
        try:
            yield
        except Exception as error:
            self._sender.stop(error)
            self._in_flight.clear()
            raise

    def _land(self) -> None:
        """Wait for the oldest batch's answers, and add them to the next commit."""
        sent = self._in_flight.popleft()
        with self._or_abandon_the_rest():
            self._await(sent.requests, meanwhile=self._commit)
            refusals = sent.unsent + [refusal for request in sent.requests for refusal in request.result()]
            if any(refusal.reason == "server_error" for refusal in refusals):
                self._await([request for later in self._in_flight for request in later.requests])
                self._sender.rule_out_an_outage()
                if not self._is_ordered or len(sent.keys) == len(sent.batch.rows):  # No later version has gone.
                    refusals = [again for refusal in refusals for again in self._sender.try_once_more(refusal)]
            progress = sent.batch.progress
            landed = self._landed = self._landed.then(progress) if self._landed else progress
            if refusals:
                self._refusals += sorted(refusals, key=lambda refusal: refusal.position)
            self._landed_keys |= sent.keys
            if self._turn.pacing.is_on_trial:
                self._judge_trial(landed)
        self.rows_landed += len(sent.batch.rows)
        if landed.read >= BATCH_ROWS or time.monotonic() - self._committed_at >= BATCH_SECONDS:
            self._commit()

    def _await(self, requests: list[Future[list[Refusal]]], meanwhile: Callable[[], None] = lambda: None) -> None:
        while wait(requests, BATCH_SECONDS).not_done:
            if self._turn.pacing.over.is_set():
                raise LeaseLost
            meanwhile()

    def _judge_trial(self, landed: Progress) -> None:
        """Fail the run if nothing arrives at all. Until a row does, refusals may be the sync's fault."""
        with database.connection() as conn:
            run = runs.get(conn, self._turn.run.id)
        unchanged = run.unchanged + len(landed.findings.unchanged if landed.findings else ())
        accepted = run.delivered + unchanged + landed.read - len(self._refusals)
        if self._refusals and not accepted:
            refused, sample = run.failed + len(self._refusals), failures.sampler(self._turn, self._refusals)
            brakes.check_something_arrives(run, refused, accepted, self._refusals[-1], sample)
            sent = [refusal for refusal in self._refusals if refusal.code]
            is_forbidden = {refusal.code for refusal in sent} == {403}
            is_absent = {refusal.reason for refusal in sent} == {"not_found"}
            if landed.done and (is_forbidden or is_absent) and not self._others_deliver():
                check = "`auth`, and what its credentials may access" if is_forbidden else "its address"
                raise PermanentError(
                    "auth_failed" if is_forbidden else "destination_refused",
                    f"{self._where} answered {sent[-1].code} for every row. Check {check}.",
                )
        self._turn.pacing.note_trial(is_on=not (accepted or landed.done))

    def _others_deliver(self) -> bool:
        """Whether another slice delivers a row within a turn's time, which shows that the address is right."""
        deadline = time.monotonic() + TURN_SECONDS
        while not self._turn.pacing.over.is_set():
            with database.connection() as conn:
                open_slices, _ = slices.load(conn, self._turn.run.id)
                delivered = runs.get(conn, self._turn.run.id).delivered
            if delivered or open_slices == 1 or time.monotonic() > deadline:
                return bool(delivered)
            self._turn.pacing.over.wait(BATCH_SECONDS)
        raise LeaseLost

    def _commit(self) -> None:
        if self._landed is None or (self._turn.pacing.is_on_trial and self._refusals):
            return
        # Cleared first: were the commit's answer lost, committing the same rows again would count them twice.
        landed, refusals = self._landed, self._refusals
        self._landed, self._refusals, self._landed_keys = None, [], set()
        with self._or_abandon_the_rest():
            taken = self._uncommitted.release(self._committer.position + landed.read, landed)
            outcome = self._committer.outcome(landed, failures.failed_records(self._turn, refusals))
            self._committer.commit(outcome, taken=taken)
            if (self._turn.sync.max_failed or "").isdigit():  # A share can be judged only at the end.
                brakes.check_failed_share(self._committer.run)
        self._committed_at = time.monotonic()
