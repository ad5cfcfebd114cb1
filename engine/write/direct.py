"""Delivering to a direct destination: many requests in flight, committed in source order, at least once."""

import time
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from ...records.destinations import DirectDestination
from ...records.errors import LeaseLost, PermanentError
from ...records.identity import LOWEST_KEYED, identities
from ...records.outcome import Progress, Refusal
from ...store import database, owed, runs, slices
from ..read.batches import BATCH_BYTES, BATCH_ROWS, BATCH_SECONDS, ReadAhead, Step
from ..read.reading import Reading
from ..worker.requests import Requests
from ..worker.turn import TURN_SECONDS, Turn
from . import brakes, failures
from .commit import Tally
from .sender import Courier, Parcel

_ROWS_A_STEP = 500
_MAX_BATCHES_A_STEP = 16  # After a crash, a step is sent again whole.
_BYTES_IN_FLIGHT = 4 * BATCH_BYTES


@dataclass(slots=True)
class _Shipment:
    """One step's batches."""

    step: Step
    batches: list[Future[list[Refusal]]]
    unsent: list[Refusal]
    keys: set[int]


def send(turn: Turn, reading: Reading, destination: DirectDestination, tally: Tally) -> None:
    # Only now, with nothing in flight, can the worker be freed for the length of a pause that the server asked for.
    requests = Requests(turn, destination.quota)
    requests.park_unless_ready()
    size = destination.batch_size
    batches_a_step = 1 if requests.is_slow else min(_MAX_BATCHES_A_STEP, max(1, _ROWS_A_STEP // size))
    steps = reading.steps(tally.checkpoint, size * batches_a_step)
    sender = _Sender(turn, destination, tally)
    if requests.is_slow:
        steps = _one_batch_a_turn(turn, steps, size, sender)
    try:
        # Steps are gathered by rows and never by time, so a batch that is sent again has the same idempotency key.
        for step in ReadAhead(steps, turn.over, rows=size, timed=False):
            sender.ship(step)
            if requests.is_slow:
                sender.land_all()
        sender.land_all()
    except Exception:
        with suppress(Exception):  # Whatever has arrived in order is committed, so that it is not sent again.
            sender.land_all()
        raise
    finally:
        sender.close()


def _one_batch_a_turn(
    turn: Turn, steps: Generator[Step, None, None], size: int, sender: "_Sender"
) -> Generator[Step, None, None]:
    """Under a slow rate limit, rows that were read ahead would hold the worker until their slots came."""
    read = 0
    with closing(steps):
        for step in steps:
            read += len(step.rows)
            if read >= size:
                turn.end_soon()
            yield step
            while read - sender.rows_landed >= size:
                if turn.over.wait(BATCH_SECONDS / 10):
                    raise LeaseLost


class _Sender:
    def __init__(self, turn: Turn, destination: DirectDestination, tally: Tally) -> None:
        self._turn = turn
        self._tally = tally
        self._where = destination.where
        self._batch_size = destination.batch_size
        self._courier = Courier(turn, destination)
        self._share = 1 if turn.sync.has_one_writer else turn.share
        self._threads = ThreadPoolExecutor(self._share, thread_name_prefix="send")
        self.rows_landed = 0
        self._position = tally.position
        self._in_flight: deque[_Shipment] = deque()
        self._landed: Progress | None = None  # Answered, and not yet committed.
        self._refusals: list[Refusal] = []
        self._keys_with_refusals: set[int] = set()  # Of the landed shipments that had any.
        self._committed_at = time.monotonic()
        self._is_ordered = turn.sync.mode.upserts
        self._awaits_trial = not (turn.run.delivered or turn.run.resends)

    def ship(self, step: Step) -> None:
        progress = step.progress
        if self._awaits_trial and step.rows:
            self._awaits_trial, self._turn.is_on_trial = False, True
        progress.identities = progress.identities or identities(step.rows, self._turn.sync.key)
        keys = set(progress.identities) if self._is_ordered else set()
        # A key's later version must overtake neither its earlier one nor the record of that one's failure.
        if keys & self._keys_with_refusals or any(keys & earlier.keys for earlier in self._in_flight):
            self.land_all()
        self._update_owed_versions(step)
        parcels, unsent = self._parcels(step)
        size = len(parcels) if self._is_ordered and len(keys) < len(step.rows) else self._batch_size
        batches = [
            self._threads.submit(self._courier.deliver, parcels[start : start + size])
            for start in range(0, len(parcels), max(1, size))
        ]
        self._in_flight.append(_Shipment(step, batches, unsent, keys))
        if progress.new_slices:
            self.land_all()
            self._share_with_new_slices(progress.share)
        while self._in_flight and (self._is_full() or all(batch.done() for batch in self._in_flight[0].batches)):
            self._land()

    def land_all(self) -> None:
        while self._in_flight:
            self._land()
        self._commit()

    def close(self) -> None:
        self._courier.stop(LeaseLost())
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _update_owed_versions(self, step: Step) -> None:
        """Should these rows arrive but never be committed, a retry must not send their older versions."""
        turn, tally = self._turn, self._tally
        if step.rows and turn.sync.key and not turn.run.is_retry and (tally.owed_before or tally.run.failed):
            with turn.fenced() as (conn, run):
                owed.bring_up_to_date(conn, run, step.progress.identities, step.rows)

    def _parcels(self, step: Step) -> tuple[list[Parcel], list[Refusal]]:
        first, self._position = self._position, self._position + len(step.rows)
        parcels = list(enumerate(step.rows, first))
        ids = step.progress.identities
        if not self._is_ordered or min(ids, default=0) >= LOWEST_KEYED:
            return parcels, []
        unsent = [
            Refusal(position=position, row=row, code=0, reason="null_key", gave_up="The row's key is null or missing.")
            for position, row in parcels
            if ids[position - first] < LOWEST_KEYED
        ]
        return [parcel for parcel in parcels if ids[parcel[0] - first] >= LOWEST_KEYED], unsent

    def _share_with_new_slices(self, share: int | None) -> None:
        self._threads.shutdown()
        self._share = min(self._share, share or self._share)
        self._threads = ThreadPoolExecutor(self._share, thread_name_prefix="send")

    def _is_full(self) -> bool:
        """Enough is queued behind the oldest shipment to keep every thread busy while it is waited for."""
        behind = list(self._in_flight)[1:]
        return (
            sum(max(1, len(shipment.batches)) for shipment in behind) >= 2 * self._share
            or sum(shipment.step.size for shipment in behind) >= _BYTES_IN_FLIGHT
        )

    @contextmanager
    def _or_abandon_the_rest(self) -> Iterator[None]:
        """After an error here, committing a later shipment would take the checkpoint past uncounted rows."""
        try:
            yield
        except Exception as error:
            self._courier.stop(error)
            self._in_flight.clear()
            raise

    def _land(self) -> None:
        shipment = self._in_flight.popleft()
        with self._or_abandon_the_rest():
            if self._landed and wait(shipment.batches, BATCH_SECONDS).not_done:
                self._commit()
            refusals = shipment.unsent + [refusal for batch in shipment.batches for refusal in batch.result()]
            if any(refusal.reason == "server_error" for refusal in refusals):
                wait([batch for later in self._in_flight for batch in later.batches])
                self._courier.rule_out_an_outage()
                if not self._is_ordered or len(shipment.keys) == len(shipment.step.rows):  # No later version has gone.
                    refusals = [again for refusal in refusals for again in self._courier.try_once_more(refusal)]
            progress = shipment.step.progress
            landed = self._landed = self._landed.then(progress) if self._landed else progress
            if refusals:
                self._refusals += sorted(refusals, key=lambda refusal: refusal.position)
                self._keys_with_refusals |= shipment.keys
            if self._turn.is_on_trial:
                self._judge_trial(landed)
        self.rows_landed += len(shipment.step.rows)
        if landed.read >= BATCH_ROWS or time.monotonic() - self._committed_at >= BATCH_SECONDS:
            self._commit()

    def _judge_trial(self, landed: Progress) -> None:
        """Until one row arrives, refusals may be the sync's fault and not the rows', so none is committed."""
        with database.connection() as conn:
            run = runs.get(conn, self._turn.run.id)
        unchanged = run.unchanged + len(landed.sifted.unchanged if landed.sifted else ())
        accepted = run.delivered + unchanged + landed.read - len(self._refusals)
        if self._refusals and not accepted:
            refused, sample = run.failed + len(self._refusals), failures.sampler(self._turn, self._refusals)
            brakes.check_something_arrives(run, refused, accepted, self._refusals[-1], sample)
            sent = [refusal for refusal in self._refusals if refusal.code]
            if landed.done and {refusal.reason for refusal in sent} == {"not_found"} and not self._others_deliver():
                raise PermanentError(
                    "destination_refused",
                    f"{self._where} answered {sent[-1].code} for every row. Check its address.",
                )
        self._turn.is_on_trial = not (accepted or landed.done)

    def _others_deliver(self) -> bool:
        """The run's other slices get a turn's time to show that the address is right."""
        deadline = time.monotonic() + TURN_SECONDS
        while not self._turn.over.is_set():
            with database.connection() as conn:
                open_slices, _ = slices.load(conn, self._turn.run.id)
                delivered = runs.get(conn, self._turn.run.id).delivered
            if delivered or open_slices == 1 or time.monotonic() > deadline:
                return bool(delivered)
            self._turn.over.wait(BATCH_SECONDS)
        raise LeaseLost

    def _commit(self) -> None:
        if self._landed is None or (self._turn.is_on_trial and self._refusals):
            return
        # Cleared first: were the commit's answer lost, committing the same rows again would count them twice.
        landed, refusals = self._landed, self._refusals
        self._landed, self._refusals, self._keys_with_refusals = None, [], set()
        with self._or_abandon_the_rest():
            self._tally.commit(self._tally.outcome(landed, failures.failed_records(self._turn, refusals)))
            if (self._turn.sync.max_failed or "").isdigit():  # A share can be judged only at the end.
                brakes.check_failed_share(self._tally.run)
        self._committed_at = time.monotonic()
