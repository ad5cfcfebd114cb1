"""The pool of a worker whose broker has no event loop, such as a folder. Its processes share one queue each way.

Celery's own hangs for good when a process ends while it holds a queue's lock, as an idle one does.
"""

import fcntl
import os
import tempfile

from billiard.connection import Connection
from billiard.pool import Pool
from celery.concurrency import prefork


class _FileLock:
    """A lock between processes, which the system frees when its holder ends."""

    def __init__(self) -> None:
        with tempfile.TemporaryFile() as file:
            self._file = Connection(os.dup(file.fileno()))  # Unlike a file, this can be given to a spawned process.

    def acquire(self) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_EX)

    __enter__ = acquire

    def __exit__(self, *_: object) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_UN)


class _SharedQueuePool(Pool):  # type: ignore[misc]
    def _setup_queues(self) -> None:
        super()._setup_queues()
        self._inqueue._rlock, self._outqueue._wlock = _FileLock(), _FileLock()

    def shrink(self, n: int = 1) -> None:
        """Tells idle processes to leave through their queue. A signal could stop one halfway through a message."""
        if len(list(self._iterinactive())) < n:
            raise ValueError("too few processes are idle")
        for _ in range(n):
            self._processes -= 1
            self._putlock.shrink()
            self._taskqueue.put(([None], None))


class TaskPool(prefork.TaskPool):  # type: ignore[misc]
    BlockingPool = _SharedQueuePool
