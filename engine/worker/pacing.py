"""Pacing: how many requests an execution makes at once, how long it waits, and when it gives up its worker."""

import math
import threading
import time
from collections.abc import Callable
from datetime import timedelta

from ...records.errors import LeaseLost, TransientError
from ...records.timing import Activity, Wait
from .meter import Meter

_FIRST_WAIT = timedelta(milliseconds=250)


def retry_delay(failures: int, error: TransientError, *, jitter: float, cap: timedelta) -> timedelta:
    """The wait that the server asked for, or else one that doubles. `jitter`, 0 to 1, spreads out workers."""
    if error.retry_after:
        return error.retry_after
    ceiling: timedelta = min(cap, _FIRST_WAIT * 2 ** min(failures - 1, 20))
    return ceiling * (1 + jitter) / 2


def cause_of(error: TransientError) -> Wait:
    return "pause" if error.code == "rate_limited" else "backoff"


class Park(Exception):
    """Hands the slice back to the store until a wait is over, because it is too long to hold a worker for."""

    def __init__(self, wait: timedelta, *, failures: int, why: str, side: Activity, cause: Wait) -> None:
        super().__init__(why)
        self.side = side
        self.cause = cause
        self.wait = wait
        self.failures = failures
        self.why = why


class Pacing:
    """How fast one execution may make requests, and when it must hand its slice back. Its threads share this."""

    def __init__(
        self,
        *,
        share: int,
        lanes: int = 1,
        failures: int = 0,
        over: threading.Event | None = None,
        ends_at: float = math.inf,
        confirm_lease: Callable[[], None] = lambda: None,
        meter: Meter | None = None,
    ) -> None:
        self.share = share  # Requests that it may have in flight.
        self.lanes = lanes  # How many slices of the run the cluster can work on at once.
        self.failures = failures  # Attempts already spent at this checkpoint.
        self.over = over or threading.Event()  # Set when the lease is lost, the run is stopping or the turn has ended.
        self.confirm_lease = confirm_lease  # Raises LeaseLost where another worker has taken over.
        self.meter = meter or Meter()
        self.goes_singly = False
        self.can_resume = True  # Whether another worker could go on from the last checkpoint.
        self.is_on_trial = False  # No row has arrived yet, so refusals are held back and cannot be committed.
        self._ends_at = ends_at
        self._has_spent_quota = False
        self._unsaved_quotas: set[str] = set()  # The slow rate limits that were drawn on since the last checkpoint.

    @property
    def time_is_up(self) -> bool:
        """Whether to stop at the next checkpoint, so that other runs get the worker."""
        return self.can_resume and not self.is_on_trial and time.monotonic() > self._ends_at

    def end_soon(self) -> None:
        self._ends_at = 0.0

    def go_singly(self) -> None:
        """Make one request at a time. Under a slow rate limit, those made ahead would delay those needed first."""
        self.share, self.lanes, self.goes_singly = 1, 1, True

    def note_checkpoint(self, *, can_resume: bool = True, quota: str = "") -> None:
        """The read has a new checkpoint, which holds whatever its requests under `quota` brought."""
        self.can_resume = can_resume
        self._unsaved_quotas.discard(quota)

    def note_spent(self, quota: str) -> None:
        """A request has used up a slot of a slow rate limit."""
        self._unsaved_quotas.add(quota)
        self._has_spent_quota = True

    def parking_would_undo(self, quota: str) -> bool:
        """Whether handing the slice back would waste a request, so that the next turn would get no further."""
        return quota in self._unsaved_quotas or (self._has_spent_quota and (self.is_on_trial or not self.can_resume))

    def note_trial(self, *, is_on: bool) -> None:
        self.is_on_trial = is_on

    def note_progress(self) -> None:
        """A batch is committed, so earlier failed attempts no longer count."""
        self.failures = 0

    def sleep(self, duration: timedelta) -> None:
        """Wait, and raise LeaseLost if the turn ends first."""
        if self.over.wait(duration.total_seconds()):
            raise LeaseLost
