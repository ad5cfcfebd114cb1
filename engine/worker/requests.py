"""Making requests within the rate limit that all workers share, and again after errors that may pass."""

import logging
import random
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from ...config.sync import Retry
from ...records.errors import GaveUp, ServerChoked, TransientError
from ...records.sources import Quota
from ...records.timing import Wait
from ...store import database, throttles
from .pacing import Pacing, Park, cause_of, retry_delay

Reply = TypeVar("Reply")

LONGEST_SLEEP = timedelta(seconds=2)
_LONGEST_SLEEP_OF_ALL = timedelta(minutes=2)  # Past this, repeating a few requests costs less than holding a worker.
_PAUSE_CHECK_SECONDS = 0.05
_HEADROOM = 1.05  # Requests that leave evenly spaced do not arrive so.

log = logging.getLogger(__name__)


class Requests:
    """Makes the requests of one quota. The threads of one execution share it."""

    def __init__(
        self, pacing: Pacing, quota: Quota, retry: Retry, redact: Callable[[str], str], log_fields: dict[str, Any]
    ) -> None:
        self._pacing, self._retry, self._redact, self._log_fields = pacing, retry, redact, log_fields
        self._quota, self._meter = quota, pacing.meter
        self._successes = 0
        self._asking = threading.Lock()
        self._unpaused_at = float("-inf")
        self._interval = timedelta(seconds=_HEADROOM / quota.per_second) if quota.per_second else timedelta()
        self.is_slow = self._interval > LONGEST_SLEEP * _HEADROOM
        if self.is_slow:
            pacing.go_singly()

    def make(self, request: Callable[[], Reply], *, may_park: bool = True, choke_attempts: int | None = None) -> Reply:
        """Call `request` until it succeeds or its attempts run out.

        A long wait parks the slice. Pass `may_park=False` for a request that only makes sense right after another, or
        the pair might never complete.
        """
        retry = self._retry
        failures = 0 if self._successes else self._pacing.failures
        successes_seen = self._successes
        while True:
            self._wait_for_quota(failures, may_park)
            try:
                reply = request()
            except TransientError as error:
                throttled = error.code == "rate_limited"
                if throttled and error.retry_after and error.retry_after > _LONGEST_SLEEP_OF_ALL:
                    # A spent quota with a time for its reset is no failure, so it costs no attempt.
                    self._pause_everyone(error.retry_after, error)
                    self._meter.add("retries")
                    raise self._park(error.retry_after, failures, error.message, "pause") from None
                # Losing the race for a quota to this turn's other requests is no sign that the server is stuck.
                failures = 1 if throttled and self._successes > successes_seen else failures + 1
                successes_seen = self._successes
                wait = retry_delay(failures, error, jitter=random.random(), cap=retry.max_wait)
                if throttled or error.retry_after:
                    self._pause_everyone(wait, error)
                if failures >= (
                    choke_attempts if choke_attempts and isinstance(error, ServerChoked) else retry.attempts
                ):
                    raise GaveUp(error, failures) from None
                fields = {"code": error.code, "attempt": failures, "seconds": round(wait.total_seconds(), 2)}
                log.warning("request.retrying", extra=self._log_fields | fields | {"why": self._redact(error.message)})
                self._meter.add("retries")
                self._wait(self._park(wait, failures, error.message, cause_of(error)), may_park)
            else:
                self._successes += 1
                return reply

    def pace(self) -> None:
        """Wait until the quota allows one more request."""
        self._wait_for_quota(0, may_park=False)

    def park_unless_ready(self) -> None:
        """Free the worker if no request could be made soon. This uses up nothing."""
        self._sit_out_pauses(self._pacing.failures, may_park=True)
        if self.is_slow:
            self._wait(self._until_free(self._pacing.failures), may_park=True)

    def _pause_everyone(self, wait: timedelta, error: TransientError) -> None:
        with database.connection() as conn:
            throttles.pause(conn, self._quota.name, wait, self._redact(error.message))
        with self._asking:
            self._unpaused_at = float("-inf")

    def _wait_for_quota(self, failures: int, may_park: bool) -> None:
        while True:
            self._sit_out_pauses(failures, may_park)
            if self.is_slow:
                if not self._take_slow_slot(failures, may_park):
                    continue
            elif self._interval:
                with database.connection() as conn:
                    wait = throttles.reserve(conn, self._quota.name, self._interval)
                self._sleep(wait, "rate_limit")
            if not self._pause():
                self._pacing.sleep(timedelta())
                self._pacing.confirm_lease()
                return self._meter.add(f"requests.{self._meter.side}")

    def _take_slow_slot(self, failures: int, may_park: bool) -> bool:
        """Take the next slot of a slow rate limit if it is free. Otherwise park, or sleep a little."""
        name = self._quota.name
        with database.connection() as conn:
            if throttles.take_if_free(conn, name, self._interval):
                self._pacing.note_spent(name)
                return True
        park = self._until_free(failures)
        if may_park and not self._pacing.parking_would_undo(name) and park.wait > LONGEST_SLEEP:
            raise park
        self._sleep(min(park.wait, LONGEST_SLEEP / 4), park.cause)
        return False

    def _until_free(self, failures: int) -> Park:
        with database.connection() as conn:
            wait = throttles.free_in(conn, self._quota.name)
        return self._park(wait, failures, "The `rate_limit` allows no request yet.", "rate_limit")

    def _sit_out_pauses(self, failures: int, may_park: bool) -> None:
        while pause := self._pause():
            self._wait(self._park(pause[0], failures, f"The server asked for a pause. {pause[1]}", "pause"), may_park)

    def _pause(self) -> tuple[timedelta, str] | None:
        with self._asking:  # One thread's answer serves the others.
            if time.monotonic() - self._unpaused_at < _PAUSE_CHECK_SECONDS:
                return None
            with database.connection() as conn:
                pause = throttles.paused_for(conn, self._quota.name)
            if not pause:
                self._unpaused_at = time.monotonic()
            return pause

    def _wait(self, park: Park, may_park: bool) -> None:
        if park.wait > (LONGEST_SLEEP if may_park else _LONGEST_SLEEP_OF_ALL):
            raise park
        self._sleep(park.wait, park.cause)

    def _park(self, wait: timedelta, failures: int, why: str, cause: Wait) -> Park:
        return Park(wait, failures=failures, why=why, side=self._meter.side, cause=cause)

    def _sleep(self, wait: timedelta, cause: Wait) -> None:
        with self._meter.waiting(cause):
            self._pacing.sleep(wait)
