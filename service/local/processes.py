"""The stack's processes. None can outlive the supervisor, or run beside its own predecessor."""

import logging
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ...records.errors import Unavailable
from .account import Account
from .home import Home, take_lock

PREDECESSOR_SECONDS = 30
STOP_SECONDS = 60
log = logging.getLogger(__name__)
MAX_DEATHS = 10
DEATH_WINDOW_SECONDS = 300


def outlast_predecessor(home: Home, name: str) -> BinaryIO:
    """Wait until every earlier process of this name has ended, and return the lock that they held."""
    if lock := take_lock(home.lock(name), wait_seconds=PREDECESSOR_SECONDS):
        return lock
    raise Unavailable(
        f"An earlier {name} process of the local stack is still running. "
        f"End whatever has {home.lock(name)} open, and try again. Its log is {home.log(name)}."
    )


class Child:
    """A program and all that it forks, in a process group of their own.

    The group's leader is a shell that waits on a pipe from the supervisor, and signals the group when that closes.
    It is reaped last, so the group's id cannot pass to a stranger while signals may still be sent to it.

    The program's forks all inherit one lock, which is therefore free exactly when the last of them has ended.
    """

    def __init__(
        self,
        home: Home,
        name: str,
        command: Sequence[str | Path],
        *,
        environment: Mapping[str, str],
        stop_signal: signal.Signals = signal.SIGKILL,
        directory: str = "/",
        account: Account | None = None,
        descriptors: Sequence[int] = (),
        script: bytes = b"",
    ) -> None:
        """Start `command` with `script` as its input."""
        self._lock_path = home.lock(name)
        self._stop_signal = stop_signal
        with outlast_predecessor(home, name) as lock, home.log(name).open("ab") as log:
            self._leader = subprocess.Popen(
                ["/bin/sh", "-c", f"read _; kill -s {stop_signal.name.removeprefix('SIG')} 0"],
                stdin=subprocess.PIPE,
                env={},
                process_group=0,
            )
            try:
                self._program = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    cwd=directory,
                    env=environment,
                    pass_fds=(lock.fileno(), *descriptors),
                    process_group=self._leader.pid,
                    **(account or Account()),
                )
            except OSError:
                self._leader.communicate()
                raise
        assert self._program.stdin
        with suppress(BrokenPipeError), self._program.stdin as stdin:
            stdin.write(script)

    def is_running(self) -> bool:
        return self._program.poll() is None

    def finish(self) -> bool:
        """Wait for the program to end by itself, and say whether it succeeded."""
        status = self._program.wait()
        self.stop()
        return status == 0

    def stop(self) -> None:
        """End the whole group and wait for it. Stopping twice is harmless."""
        if self._leader.returncode is not None:
            return
        self._signal(self._stop_signal)
        if lock := take_lock(self._lock_path, wait_seconds=STOP_SECONDS):
            lock.close()
        self._signal(signal.SIGKILL)
        self._program.wait()
        self._leader.communicate()

    def _signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group that holds only zombies.
            os.killpg(self._leader.pid, number)


class Server:
    """A long-lived process that is started again when it dies, a bounded number of times."""

    def __init__(self, home: Home, name: str, launch: Callable[[], Child]) -> None:
        """`launch` starts the process, without waiting for it to be ready."""
        self.home = home
        self.name = name
        self._launch = launch
        self._child: Child | None = None
        self._deaths: deque[float] = deque(maxlen=MAX_DEATHS)

    def is_running(self) -> bool:
        return self._child is not None and self._child.is_running()

    def keep_up(self) -> None:
        if self.is_running():
            return
        if self._child:
            self.stop()
            self._count_death()
        self._child = self._launch()
        log.info("%s.started", self.name)

    def stop(self) -> None:
        if self._child:
            self._child.stop()
            self._child = None

    def _count_death(self) -> None:
        log.info("%s.died", self.name)
        self._deaths.append(time.monotonic())
        if len(self._deaths) == MAX_DEATHS and self._deaths[-1] - self._deaths[0] < DEATH_WINDOW_SECONDS:
            raise Unavailable(
                f"The local stack's {self.name} process ended {MAX_DEATHS} times, so the stack has stopped. "
                f"Mend the cause shown in {self.home.log(self.name)}, and try again."
            )


def node(home: Home, name: str, arguments: Sequence[str], environment: Mapping[str, str], directory: str) -> Server:
    """One of Rowcall's own long-lived commands: a worker, beat, the API or Flower.

    It is stopped by SIGKILL: every fact is in the store, and a live run resumes from its checkpoint.
    """

    def launch() -> Child:
        command = [sys.executable, "-P", "-m", "rowcall", *arguments]
        return Child(
            home, name, command, environment=environment, directory=directory if Path(directory).is_dir() else "/"
        )

    return Server(home, name, launch)
