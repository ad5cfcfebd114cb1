"""How long to wait before trying again."""

from datetime import timedelta

from ...records.errors import TransientError

_FIRST_WAIT = timedelta(milliseconds=250)


def retry_delay(failures: int, error: TransientError, *, jitter: float, cap: timedelta) -> timedelta:
    """What the server asked for, else a doubling wait; `jitter`, from 0 to 1, spreads out the workers."""
    if error.retry_after:
        return error.retry_after
    ceiling: timedelta = min(cap, _FIRST_WAIT * 2 ** min(failures - 1, 20))
    return ceiling * (1 + jitter) / 2


class Park(Exception):
    """The wait is too long to hold a worker for, so the slice goes back to the store until it is over."""

    def __init__(self, wait: timedelta, *, failures: int, why: str) -> None:
        super().__init__(why)
        self.wait = wait
        self.failures = failures
        self.why = why
