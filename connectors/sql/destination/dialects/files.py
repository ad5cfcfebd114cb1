"""Databases that are one file, which one process at a time may write."""

import threading
import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from sqlalchemy import URL, Connection
from sqlalchemy.exc import DBAPIError

from .....records.errors import SyncError, TransientError, bad_configuration, destination_refused
from ....context import Context
from ...client import file_of
from . import Dialect

_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.001, 0.05
_MAX_PATIENCE_SECONDS = 20


class FileDialect(Dialect):
    def __init__(self, url: URL, table: str, context: Context) -> None:
        self.path = file_of(url, context.sync.directory).resolve()
        self.patience = min(context.lease.total_seconds(), _MAX_PATIENCE_SECONDS)
        self.heartbeat = Path(f"{self.path}._rowcall_busy")
        if not self.path.parent.is_dir():
            raise bad_configuration(
                f"The destination's folder {self.path.parent} does not exist where the worker runs. "
                "Create it, or check the `url`: three slashes start at the project file, and four at the root."
            )
        super().__init__(url, table, context)

    def exists(self) -> bool:
        return self.path.exists()

    @abstractmethod
    def is_locked(self, error: BaseException | None) -> bool: ...

    def connect(self) -> Connection:
        """Waits for as long as another sync is making progress in the file, and a while for anyone else."""
        heartbeat, since = self._last_heartbeat(), time.monotonic()
        pause = _FIRST_POLL_SECONDS
        while True:
            try:
                return self.engine.connect()
            except DBAPIError as error:
                if (latest := self._last_heartbeat()) != heartbeat:
                    heartbeat, since = latest, time.monotonic()
                if not self.is_locked(error.orig) or time.monotonic() > since + self.patience:
                    raise
            time.sleep(pause)
            pause = min(pause * 1.2, _LONGEST_POLL_SECONDS)

    @contextmanager
    def exclusive(self, conn: Connection, group: Sequence[Self]) -> Iterator[None]:
        try:
            yield
        finally:
            self.heartbeat.unlink(missing_ok=True)

    def show_progress(self) -> None:
        self.heartbeat.touch()

    @contextmanager
    def showing_progress(self) -> Iterator[None]:
        ended = threading.Event()

        def beat() -> None:
            while not ended.wait(self.patience / 4):
                self.show_progress()
            self.heartbeat.unlink(missing_ok=True)

        heart = threading.Thread(target=beat, name="heartbeat", daemon=True)
        heart.start()
        try:
            yield
        finally:
            ended.set()
            heart.join()

    def failure(self, error: DBAPIError, *, connected: bool) -> SyncError:
        if self.is_locked(error.orig):
            return TransientError(
                "destination_unavailable",
                f"The destination's file {self.path} is locked by another process: a shell or notebook that has it "
                "open, another sync, or a frozen worker. Close or stop that process.",
            )
        if not connected:
            return destination_refused(
                f"The destination's file {self.path} cannot be opened ({type(error.orig).__name__}). "
                "Check that it is a database of the kind that the `url` names, and that the worker may write there."
            )
        return super().failure(error, connected=True)

    def _last_heartbeat(self) -> int | None:
        with suppress(OSError):
            return self.heartbeat.stat().st_mtime_ns
        return None
