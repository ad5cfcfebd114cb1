"""Getting one batch to a direct destination: retry it, and halve it until its bad rows stand alone."""

import threading
import time
from collections.abc import Mapping, Sequence
from typing import cast

from ...records.destinations import DirectDestination
from ...records.errors import GaveUp, ServerChoked
from ...records.halving import halve
from ...records.outcome import Fault, Refusal
from ..worker.turn import Turn
from .parcels import NumberedRow, Parcel, Verdicts

_MAX_CHOKES_IN_A_ROW = 8
_ANSWER_PATIENCE_SECONDS = 30
_LOOK_SECONDS = 0.02
_NOTHING_SAVED = ("too_large", "unsendable")  # Refusals of a batch that come before any of its rows is looked at.
_MAY_HAVE_ARRIVED = ("server_error", "unconfirmed")
_MAX_RESPONSE_CHARACTERS = 2**17  # Twice the longest text that can be stored. Many refusals may wait for one commit.


class Sender:
    """Sends rows for the threads of one turn. The first error of any of them stops the rest, which raise it too."""

    def __init__(self, turn: Turn, destination: DirectDestination, *, may_halve: bool = True) -> None:
        """Without `may_halve`, the rows of a refused batch are sent singly, so that none is saved over twice."""
        self.verdicts = Verdicts()
        self._may_halve = may_halve
        self._in_flight = 0
        self._turn = turn
        self._destination = destination
        self._requests = turn.requests(destination.quota)
        self._batch_size = destination.batch_size
        self._lock = threading.Lock()
        self._error: Exception | None = None
        self._last_answered = -1  # The furthest position that the destination has taken or refused.
        self._last_sent = Parcel((), ())
        self._chokes: dict[int, GaveUp] = {}  # Rows that it has choked on, by position.

    def deliver(self, parcel: Parcel) -> list[Refusal]:
        """Send these rows in requests of the destination's size, and return those that it refused."""
        refusals: list[Refusal] = []
        start = 0
        self._turn.pacing.meter.enlist("writing")
        try:
            while batch := parcel[start : start + self._batch_size]:
                refusals += self._deliver_batch(batch)
                start += len(batch)
        except Exception as error:
            self.stop(error)
            raise
        return refusals

    def stop(self, error: Exception) -> None:
        with self._lock:
            self._error = self._error or error

    def await_answers(self) -> None:
        """After `stop`, wait a while for the requests in flight, unless the turn ends."""
        deadline = time.monotonic() + _ANSWER_PATIENCE_SECONDS
        while self._in_flight and time.monotonic() < deadline and not self._turn.has_ended.wait(_LOOK_SECONDS):
            pass

    def rule_out_an_outage(self) -> None:
        """Raise if the latest server errors look like an outage, and not like bad rows.

        A bad row is followed by rows that arrive, unless it is among the last. Call this once nothing is in flight.
        """
        if self._error:
            raise self._error
        run = self._turn.run
        if self._last_answered < 0 and not run.delivered:
            self._allow_unexplained_chokes(0)
        elif not run.reads_owed:  # A retry's rows have all failed before.
            try:
                self._allow_unexplained_chokes(1)
            except GaveUp:
                if not self._still_answers():
                    raise
                self._chokes.clear()

    def try_once_more(self, refusal: Refusal) -> list[Refusal]:
        """Send a row that met a server error once more, in case that was an outage which is now over."""
        if refusal.reason != "server_error" or self._turn.sync.retry.attempts == 1:
            return [refusal]
        entry = (refusal.position, refusal.row)
        answer = self._send(Parcel.of([entry]), patient=False, counts_chokes=False)
        return [_refusal(entry, fault) for fault in ([answer] if isinstance(answer, Fault) else answer.values())]

    def _still_answers(self) -> bool:
        """Whether the server is up: repeats the last request that it answered, under the same idempotency key."""
        if not self._last_sent:
            return False
        answer = self._send(self._last_sent, patient=False, counts_chokes=False)
        return not (isinstance(answer, Fault) and answer.reason == "server_error")

    def _deliver_batch(self, batch: Parcel) -> list[Refusal]:
        faults: list[tuple[NumberedRow, Fault]] = []
        too_many: list[int] = []

        def attempt(part: Sequence[NumberedRow]) -> Fault | None:
            answer = self._send(cast(Parcel, part), patient=len(part) in (1, len(batch)))
            if not isinstance(answer, Fault):
                faults.extend((part[index], fault) for index, fault in answer.items())
                return None
            if answer.reason == "too_large":
                too_many.append(len(part))
            return answer

        faults += list(halve(batch, attempt, go_singly=lambda f: not (self._may_halve or f.reason in _NOTHING_SAVED)))
        # Where one row is too large by itself, the size of the batch was not the trouble.
        if too_many and 1 not in too_many:
            self._batch_size = min(self._batch_size, min(too_many) // 2)
        return [_refusal(entry, fault) for entry, fault in faults]

    def _send(self, parcel: Parcel, *, patient: bool, counts_chokes: bool = True) -> Fault | Mapping[int, Fault]:
        # A lone row's last attempt is saved for `try_once_more`.
        attempts = self._turn.sync.retry.attempts - (len(parcel) == 1) if patient else 1

        try:
            # Handing the slice back for a wait would send again whatever has arrived since its last commit.
            answer = self._requests.make(lambda: self._request(parcel), may_park=False, choke_attempts=max(1, attempts))
        except GaveUp as error:
            if error is self._error or not isinstance(error.last, ServerChoked):
                raise
            if len(parcel) == 1 and counts_chokes:
                with self._lock:
                    self._chokes[parcel.positions[0]] = error
                self._allow_unexplained_chokes(_MAX_CHOKES_IN_A_ROW)
            return error.last.fault
        if not (isinstance(answer, Fault) and answer.reason == "unsendable"):
            with self._lock:
                if parcel.positions[-1] > self._last_answered:
                    self._last_answered, self._last_sent = parcel.positions[-1], parcel
        return answer

    def _request(self, parcel: Parcel) -> Fault | Mapping[int, Fault]:
        """Make one request, and note what is then known of each of its rows."""
        with self._lock:
            if self._error:
                raise self._error
            self._in_flight += 1
        positions, note = parcel.positions, self.verdicts.note
        try:
            note("unknown", positions)
            # A copy, since a plug-in may change the list that it is given.
            answer = self._destination.send(parcel.rows[:], f"{self._turn.run.job_run_id}:{positions[0]}")
            if len(parcel) == 1 or not isinstance(answer, Fault):
                faults = {0: answer} if isinstance(answer, Fault) else answer
                note(
                    "taken", [at for index, at in enumerate(positions) if index not in faults] if faults else positions
                )
                note("refused", [positions[i] for i in sorted(faults) if faults[i].reason not in _MAY_HAVE_ARRIVED])
            return answer
        finally:
            with self._lock:
                self._in_flight -= 1

    def _allow_unexplained_chokes(self, allowed: int) -> None:
        """Raise if more than `allowed` rows met server errors with no later row answered."""
        with self._lock:
            self._chokes = {at: error for at, error in self._chokes.items() if at > self._last_answered}
            if len(self._chokes) > allowed:
                raise self._chokes[min(self._chokes)]


def _refusal(entry: NumberedRow, fault: Fault) -> Refusal:
    fault = fault._replace(response=fault.response[:_MAX_RESPONSE_CHARACTERS])
    return Refusal(position=entry[0], row=entry[1], **fault._asdict())
