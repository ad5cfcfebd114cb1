"""The `python` destination: a user's function that takes a batch of rows."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from ...records.errors import LeaseLost, TransientError
from ...records.outcome import Fault
from ...records.rows import Row
from ...records.sources import Quota
from ..context import Context
from ..functions.calling import Host
from ..shared.programs import masker
from .settings import PythonDestinationSettings

_CODE = "refused"


class PythonDestination:
    def __init__(self, settings: PythonDestinationSettings, context: Context) -> None:
        self._settings = settings
        self._mask = masker(settings.config, context.secrets)
        self._directory = context.sync.directory
        self._arguments = {"config": settings.config_with(context.parameters), "withheld": list(context.parameters)}
        self._lock = threading.Lock()
        self._idle: list[Host] = []
        self._busy: set[Host] = set()
        self._is_closed = False
        self.where = f"The destination's function {settings.function}"
        self.quota = Quota(name=f"python:{context.staging_id}")
        self.batch_size = settings.batch_size

    def send(self, rows: Sequence[Row], batch_id: str) -> Fault | Mapping[int, Fault]:
        return self._call(self._settings.function, rows)

    def delete(self, keys: Sequence[Row], batch_id: str) -> Fault | Mapping[int, Fault]:
        assert self._settings.delete
        return self._call(self._settings.delete, keys)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            idle, self._idle = self._idle, []
            for host in self._busy:
                host.interrupt()
        for host in idle:
            host.finish()
            host.close()

    def _call(self, function: str, rows: Sequence[Row]) -> Fault | Mapping[int, Fault]:
        with self._host() as host:
            answers = list(host.call(function, rows=list(rows), **self._arguments))
        faults = {}
        for tag, body, _ in answers:
            if tag == "batch_refused":
                return Fault(_CODE, "refused", body)
            faults[body[0]] = Fault(_CODE, "refused", body[1])
        return faults

    @contextmanager
    def _host(self) -> Iterator[Host]:
        """Lend an idle process, or start one. Overlapping calls get one each, so they share none of its state."""
        with self._lock:
            if self._is_closed:
                raise LeaseLost
            host = self._idle.pop() if self._idle else Host("destination", self._directory, self._mask)
            self._busy.add(host)
        is_reusable = False
        try:
            yield host
            is_reusable = True
        except TransientError:
            is_reusable = True
            raise
        finally:
            with self._lock:
                self._busy.remove(host)
                if is_kept := is_reusable and not self._is_closed:
                    self._idle.append(host)
            if not is_kept:
                host.finish()
                host.close()
