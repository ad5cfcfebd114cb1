"""The servers of one home, started and stopped together: Postgres, the broker and the Celery worker."""

import os
import shutil
import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from ...config.environment import LOCAL_SOCKETS, SECRET_KEY
from ...records.errors import UsageError
from .binaries import version_of
from .home import Home, secret_key
from .messages import LocalStack, Request
from .postgres import Postgres
from .processes import Child, Server, node
from .sockets import SocketFolder

OLDEST_REDIS = (6, 2)  # kombu's recovery sweep uses ZRANGE ... BYSCORE.
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
# No sync names these, yet they decide where its requests go and whom they trust.
NETWORK_VARIABLES = (
    *_PROXY_VARIABLES,
    *(name.lower() for name in _PROXY_VARIABLES),
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
)
STORE_PATIENCE_SECONDS = 60
NOTIFYING_PATIENCE = timedelta(seconds=30)  # What is unsent by then waits in the outbox for the next worker.


class Stack:
    def __init__(self, home: Home, sockets: SocketFolder, postgres_programs: Path) -> None:
        self._home = home
        self._sockets = sockets
        self._postgres = Postgres(home, sockets, postgres_programs)
        self._urls = self._postgres.urls
        self._live_runs = LiveRuns(self._urls.database_url)
        self._redis: Server | None = None
        self._worker: Server | None = None
        self._worker_environment: Mapping[str, str] = {}  # Of the command that started the worker.

    def provide(self, request: Request, *, worker_is_awaited: bool) -> LocalStack:
        """Have running what the command asks for. `worker_is_awaited` says that another command uses the worker."""
        if request.worker:
            self._provide_worker(request, worker_is_awaited=worker_is_awaited)
        self.keep_up()
        return self._urls

    def keep_up(self) -> None:
        # Postgres comes last as only it is waited for: the worker loads its code in the meantime.
        for server in (self._redis, self._worker, self._postgres):
            if server:
                server.keep_up()

    def is_working(self) -> bool:
        """Whether there is a worker and a live run. A run without a worker gets no further, so it does not count."""
        return self._worker is not None and self._live_runs.exist()

    def stop(self) -> None:
        for server in (self._worker, self._redis, self._postgres):
            if server:
                server.stop()

    def _provide_worker(self, request: Request, *, worker_is_awaited: bool) -> None:
        if self._worker:
            names = {*request.variables, *NETWORK_VARIABLES}.difference(self._urls.variables())
            differing = sorted(n for n in names if request.environment.get(n) != self._worker_environment.get(n))
            if not differing:
                return
            if worker_is_awaited or self.is_working():
                raise UsageError(
                    f"The local worker is in use, and was started with a different value of {', '.join(differing)}. "
                    "Wait for its runs to end or cancel them, stop `rowcall up` if that holds it, use the same value, "
                    "or set ROWCALL_HOME to another folder for a separate stack."
                )
            self._worker.stop()
        self._urls = replace(self._urls, broker_url=self._provide_broker(request))
        # A killed worker cannot remove its temporary files, so they go in a folder that the stack removes.
        folder = dict.fromkeys(("TMPDIR", LOCAL_SOCKETS), str(self._sockets.path))
        own = self._urls.variables() | folder | {SECRET_KEY: secret_key(self._home)}
        self._worker = node(self._home, "worker", worker_arguments(), request.environment | own, request.directory)
        self._worker_environment = request.environment

    def _provide_broker(self, request: Request) -> str:
        """The broker's URL: Redis where it is installed, else kombu's file transport, which needs no server."""
        socket, messages = self._sockets.path / "redis", self._sockets.path / "messages"
        self._redis = self._redis or _find_redis(self._home, socket, request.environment)
        if self._redis:
            return f"redis+socket://{socket}"
        messages.mkdir(exist_ok=True)
        return f"filesystem://{messages}"


def _find_redis(home: Home, socket: Path, environment: Mapping[str, str]) -> Server | None:
    program = shutil.which("redis-server", path=environment.get("PATH"))
    if not program or version_of(Path(program), {}) < OLDEST_REDIS:
        return None
    # Messages only wake workers, so nothing is saved. Redis then never forks, and the fork bug is no concern.
    settings = {
        "port": "0",
        "unixsocket": str(socket),
        "unixsocketperm": "600",
        "dir": str(socket.parent),
        "save": "",
        "ignore-warnings": "ARM64-COW-BUG",
    }
    script = "".join(f'{name} "{value}"\n' for name, value in settings.items()).encode()
    return Server(home, "redis", lambda: Child(home, "redis", [program, "-"], environment={}, script=script))


def worker_arguments() -> list[str]:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return ["worker", "--processes", str(min(max(cores, 2), 8))]


class LiveRuns:
    """Asks the store whether a run, or its notification, still needs the stack."""

    def __init__(self, database_url: str) -> None:
        self._database_url = database_url
        self._failing_since: float | None = None

    def exist(self) -> bool:
        """Whether there is one. A store that gives no answer is taken to hold a live run, but not for ever."""
        # Imported late: psycopg is slow to import, and the servers should start first.
        import psycopg

        from ...store.notifications import any_younger_than
        from ...store.runs import any_live

        try:
            with psycopg.connect(
                self._database_url, autocommit=True, connect_timeout=5, options="-c statement_timeout=5s"
            ) as conn:
                live = any_live(conn) or any_younger_than(conn, NOTIFYING_PATIENCE)
        except psycopg.errors.UndefinedTable:
            live = False
        except psycopg.Error:
            self._failing_since = self._failing_since or time.monotonic()
            return time.monotonic() - self._failing_since < STORE_PATIENCE_SECONDS
        self._failing_since = None
        return live
