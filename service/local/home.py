"""The stack's home folder, and the locks, logs and secret key that it holds."""

import fcntl
import os
import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ...records.errors import Unavailable

POLL_SECONDS = 0.005
MAX_LOG_BYTES = 5 * 1024 * 1024


@dataclass(frozen=True)
class Home:
    path: Path

    @property
    def stack(self) -> Path:
        """A folder of the stack's own, as `ROWCALL_HOME` may name one that holds other things."""
        return self.path / "stack"

    @property
    def cluster(self) -> Path:
        return self.stack / "postgres"

    def log(self, process: str) -> Path:
        return self.stack / f"{process}.log"

    def lock(self, process: str) -> Path:
        return self.stack / f"{process}.lock"

    @contextmanager
    def being_set_up(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(
                f"The local stack cannot be set up in {self.path}: {error}. "
                "Set ROWCALL_HOME to a folder you can write to."
            ) from error

    def prepare(self) -> None:
        for folder in (self.path, self.stack):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A folder that already holds something may be the user's, and is left as it is.
            if _is_mine(folder) and not any(folder.iterdir()):
                folder.chmod(0o700)
                (folder / ".gitignore").write_text("*\n")
        if not _is_mine(self.stack):
            raise Unavailable(
                f"The local stack in {self.path} belongs to another user. "
                "Run the command as that user, or set ROWCALL_HOME to a folder of your own."
            )
        self.stack.chmod(0o700)


def _is_mine(path: Path) -> bool:
    return path.stat().st_uid == os.geteuid()


def take_lock(path: Path, *, wait_seconds: float = 0) -> BinaryIO | None:
    """The open file that holds the lock, or None if others still hold it after the wait.

    A child can inherit the lock, and the kernel frees it when the last holder dies, however it dies.
    """
    deadline = time.monotonic() + wait_seconds
    file = path.open("ab")
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                file.close()
                return None
            time.sleep(POLL_SECONDS)
        else:
            return file


def trim_logs(home: Home) -> None:
    with suppress(OSError):  # A full disk or a deleted log is no reason to stop.
        for log in home.stack.glob("*.log"):
            _trim(log)


def _trim(log: Path) -> None:
    """Move the end of a full log to NAME.log.1. The file is emptied and not renamed, as its writers keep it open."""
    size = log.stat().st_size
    if size > MAX_LOG_BYTES:
        with log.open("r+b") as file:
            file.seek(size - MAX_LOG_BYTES)
            tail = file.read()
            file.truncate(0)
        log.with_suffix(".log.1").write_bytes(tail[-MAX_LOG_BYTES:])


def secret_key(home: Home) -> str:
    """The key under which the stack's worker stores granted tokens, and commands seal secrets. It is made once."""
    path = home.stack / "secret.key"
    with home.being_set_up():
        if not path.exists():
            with tempfile.NamedTemporaryFile("w", dir=home.stack) as draft:  # Its mode is 0600.
                draft.write(secrets.token_hex(32) + "\n")
                draft.flush()
                os.fsync(draft.fileno())
                with suppress(FileExistsError):  # Of two that make one at once, the first wins.
                    os.link(draft.name, path)
        return path.read_text().strip()
