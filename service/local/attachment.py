"""A command's hold on the local stack: reaching the home's supervisor, or starting one."""

import os
import selectors
import socket
import subprocess
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ...records.errors import RunFailed, Unavailable, UsageError
from .binaries import find_postgres
from .home import Home, take_lock
from .messages import LocalStack, Request, receive, send
from .sockets import SocketFolder

JOIN_SECONDS = 120
RETRY_SECONDS = 0.02


@contextmanager
def attach(home: Path, *, worker: bool, variables: Collection[str] = ()) -> Iterator[LocalStack]:
    """Hold the stack kept under `home`, starting it if need be. With `worker`, it has a broker and a worker too.

    `variables` names what the worker must see as this process does; if it is busy and does not, that is a UsageError.
    If nothing else needs the stack when the block ends, all of it has stopped by the time this returns.
    """
    with hold(Home(home.resolve()), worker=worker, variables=variables) as (stack, _):
        yield stack


@contextmanager
def hold(
    home: Home, *, worker: bool, variables: Collection[str], service: bool = False
) -> Iterator[tuple[LocalStack, "Attachment"]]:
    """As `attach`, for a caller that must notice the stack's end without using it."""
    with home.being_set_up():
        home.prepare()
        request = Request(
            worker=worker,
            service=service,
            variables=list(variables),
            directory=str(Path.cwd()),
            environment=dict(os.environ) if worker else {},
        )
        attachment, stack = _join(home, request)
    try:
        yield stack, attachment
    except (UsageError, RunFailed):
        raise
    except Exception as error:
        # If the stack went away, that is the cause, and the lost connection only its symptom.
        if failure := attachment.failure():
            raise failure from error
        raise
    finally:
        attachment.leave()


class Attachment:
    def __init__(self, home: Home, connection: socket.socket) -> None:
        self._home = home
        self._connection = connection
        self._stream = connection.makefile("rb", buffering=0)  # Unbuffered, so that `failure` can see what is unread.

    def ask(self, request: Request) -> LocalStack | None:
        """Send the request, and return the stack. None if the supervisor went away without an answer."""
        try:
            send(self._connection, request)
            answer = receive(self._stream)
        except BaseException:
            self._close()
            raise
        if isinstance(answer, LocalStack):
            return answer
        self.leave()
        if isinstance(answer, Exception):
            raise answer
        return None

    def failure(self) -> Unavailable | None:
        """Why the stack has stopped, if it has."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._connection, selectors.EVENT_READ)
            if not selector.select(0):
                return None
        reason = receive(self._stream)
        return reason if isinstance(reason, Unavailable) else _supervisor_lost(self._home)

    def leave(self) -> None:
        """Let go, and wait for the supervisor to close the connection: at once if the stack stays, else by exiting."""
        try:
            with suppress(OSError):
                self._connection.shutdown(socket.SHUT_WR)
                self._stream.read()
        finally:
            self._close()

    def _close(self) -> None:
        self._stream.close()
        self._connection.close()


def _join(home: Home, request: Request) -> tuple[Attachment, LocalStack]:
    deadline = time.monotonic() + JOIN_SECONDS
    while time.monotonic() < deadline:
        if lock := take_lock(home.lock("supervisor")):
            with lock:
                connection: socket.socket | None = _launch(home, lock)
        else:
            connection = _connect(home)
        if connection:
            attachment = Attachment(home, connection)
            if stack := attachment.ask(request):
                return attachment, stack
            if lock:
                raise _supervisor_lost(home)
        time.sleep(RETRY_SECONDS)  # The supervisor is starting or stopping.
    raise Unavailable(
        f"The local stack's supervisor did not answer in {JOIN_SECONDS} seconds. End whatever has "
        f"{home.lock('supervisor')} open, and try again. The log is {home.log('supervisor')}."
    )


def _supervisor_lost(home: Home) -> Unavailable:
    return Unavailable(
        "The local stack's supervisor ended unexpectedly. Run the command again to carry on. "
        f"The log is {home.log('supervisor')}."
    )


def _connect(home: Home) -> socket.socket | None:
    """A connection to the running supervisor, if there is one."""
    if sockets := SocketFolder.recall(home):
        connection = socket.socket(socket.AF_UNIX)
        with suppress(OSError):
            connection.connect(str(sockets.supervisor))
            if sockets.is_private():  # The request holds secrets.
                connection.settimeout(None)
                return connection
        connection.close()
    return None


def _launch(home: Home, lock: BinaryIO) -> socket.socket:
    """Start a supervisor that inherits `lock`, and return a connection to it.

    The connection is made first, so the supervisor never has to guess whether its first command is still to come.
    """
    programs = find_postgres(home)
    sockets = SocketFolder.create(home)
    with socket.socket(socket.AF_UNIX) as listener, home.log("supervisor").open("ab") as log:
        listener.bind(str(sockets.supervisor))
        listener.listen(socket.SOMAXCONN)
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(sockets.supervisor))
        connection.settimeout(None)
        arguments = [str(argument) for argument in (home.path, sockets.path, programs, listener.fileno())]
        subprocess.run(
            [sys.executable, "-P", "-m", f"{__package__}.supervisor", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=(lock.fileno(), listener.fileno()),
            start_new_session=True,
            check=False,  # A failure shows as a connection that closes unanswered.
        )
    return connection
