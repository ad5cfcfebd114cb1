"""Metering a turn: whether it waits for its source, its destination or a throttle, and how many requests it makes."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from ...records.timing import Activity, Effort, Wait


class Meter:
    """Gives each moment of a turn to what its own thread is at. Its other threads may say why that is slow."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread = threading.local()
        self._activity: Activity | None = "reading"
        self._waits: list[tuple[Activity, Wait]] = []  # One for each thread that waits now.
        self._effort: defaultdict[str, float] = defaultdict(float)
        self._since = time.monotonic()

    @property
    def side(self) -> Activity:
        """What the calling thread's requests are for."""
        return getattr(self._thread, "side", "reading")

    def enlist(self, side: Activity) -> None:
        """Say what the calling thread's requests are for from now on."""
        self._thread.side = side

    @contextmanager
    def doing(self, activity: Activity | None) -> Iterator[None]:
        """For the turn's own thread. With None the time is left out, since other turns meter it."""
        before, side = self._activity, self.side
        self._switch(activity)
        self.enlist(activity or side)
        try:
            yield
        finally:
            self._switch(before)
            self.enlist(side)

    @contextmanager
    def waiting(self, wait: Wait) -> Iterator[None]:
        """For any thread. It counts only while the turn is held up by the same end."""
        entry = (self.side, wait)
        with self._lock:
            self._tick()
            self._waits.append(entry)
        try:
            yield
        finally:
            with self._lock:
                self._tick()
                self._waits.remove(entry)

    def add(self, name: str, amount: float = 1) -> None:
        with self._lock:
            self._effort[name] += amount

    @contextmanager
    def taken(self, *, at_least: float = 0) -> Iterator[Effort]:
        """The effort that has not been saved yet, or none until it adds up to enough. It is put back on an error."""
        with self._lock:
            self._tick()
            effort: Effort = {}
            if sum(self._effort.values()) >= at_least:
                effort, self._effort = self._effort, defaultdict(float)
        try:
            yield effort
        except BaseException:
            for name, amount in effort.items():
                self.add(name, amount)
            raise

    def _switch(self, activity: Activity | None) -> None:
        with self._lock:
            self._tick()
            self._activity = activity

    def _tick(self) -> None:
        now = time.monotonic()
        if activity := self._activity:
            wait = next((wait for side, wait in self._waits if side == activity), None)
            self._effort[f"{activity}.{wait}" if wait else activity] += now - self._since
        self._since = now
