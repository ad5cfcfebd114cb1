"""The one process that owns a home's stack: it admits commands, and stops when nothing needs it."""

import logging
import os
import selectors
import signal
import socket
import sys
from pathlib import Path

from ...records.errors import Unavailable, UsageError
from .home import Home, trim_logs
from .messages import Request, receive, send
from .sockets import SocketFolder
from .stack import Stack

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
REQUEST_SECONDS = 10


class Supervisor:
    def __init__(self, home: Home, sockets: SocketFolder, stack: Stack, listener: socket.socket) -> None:
        self._home = home
        self._sockets = sockets
        self._stack = stack
        self._listener = listener
        self._selector = selectors.DefaultSelector()
        self._attached: dict[socket.socket, bool] = {}  # Each command, and whether it was given the worker.
        self._service: socket.socket | None = None
        self._leaving: list[socket.socket] = []
        self._told_to_stop = False

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        try:
            self._serve()
        except Unavailable as error:
            log.error("stack.given_up: %s", error)
            for connection in self._attached:
                send(connection, error)
        finally:
            self._listener.close()  # A command that arrives from now on waits for the lock, and starts a new stack.
            self._stack.stop()
            self._sockets.remove()
            log.info("stack.stopped")
            # Left for the kernel to close, so that a command's wait ends no sooner than this process.
            for connection in (*self._attached, *self._leaving):
                connection.detach()

    def _serve(self) -> None:
        self._listener.setblocking(False)
        self._selector.register(self._listener, selectors.EVENT_READ)
        while not self._told_to_stop:
            self._selector.select(TICK_SECONDS)
            self._note_departures()
            self._admit_arrivals()
            if not self._attached and (self._service in self._leaving or not self._stack.is_working()):
                return
            while self._leaving:
                self._leaving.pop().close()
            self._stack.keep_up()
            trim_logs(self._home)
        raise Unavailable("The local stack was stopped by a signal. Run the command again to carry on.")

    def _note_departures(self) -> None:
        """Find the commands that have left. They say nothing after a request, so a readable connection is closed."""
        readable = {key.fileobj for key, _ in self._selector.select(0)}
        for connection in self._attached.keys() & readable:
            self._selector.unregister(connection)
            del self._attached[connection]
            self._leaving.append(connection)

    def _admit_arrivals(self) -> None:
        while True:
            try:
                connection, _ = self._listener.accept()
            except BlockingIOError:
                return
            connection.settimeout(REQUEST_SECONDS)
            with connection.makefile("rb") as stream:
                request = receive(stream)
            if isinstance(request, Request):
                self._admit(connection, request)
            else:
                connection.close()

    def _admit(self, connection: socket.socket, request: Request) -> None:
        self._attached[connection] = False
        self._selector.register(connection, selectors.EVENT_READ)
        try:
            send(connection, self._stack.provide(request, worker_is_awaited=any(self._attached.values())))
        except UsageError as error:
            send(connection, error)
        else:
            self._attached[connection] = request.worker
            if request.service:
                self._service = connection
            if request.worker:
                self._stack.is_working()  # The first call is slow, and would otherwise delay the command's exit.

    def _on_signal(self, *_: object) -> None:
        self._told_to_stop = True


def main(home_path: str, sockets_path: str, postgres_programs: str, listener: str) -> None:
    """The program that a command starts: `python -m … HOME SOCKETS POSTGRES_PROGRAMS LISTENER`."""
    # The parent exits, so the supervisor is nobody's child: a long-lived caller has nothing to reap.
    if os.fork():
        os._exit(0)
    os.chdir("/")
    for name in [name for name in os.environ if name.startswith("PG")]:
        del os.environ[name]  # libpq would apply them to the supervisor's own connections.
    logging.basicConfig(level=logging.INFO, format="%(asctime)s [%(process)d] %(levelname)s %(message)s")
    home, sockets = Home(Path(home_path)), SocketFolder(Path(sockets_path))
    stack = Stack(home, sockets, Path(postgres_programs))
    Supervisor(home, sockets, stack, socket.socket(fileno=int(listener))).run()
    os._exit(0)  # A command is waiting for this, and tidying the interpreter only takes time.


if __name__ == "__main__":
    main(*sys.argv[1:])
