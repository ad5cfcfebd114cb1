"""The stack's Postgres server, and its data directory."""

import locale
import os
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from ...records.disk import sync_folder
from ...records.errors import Unavailable
from .account import lend, postgres_account
from .home import POLL_SECONDS, Home
from .messages import LocalStack
from .processes import Child, Server, outlast_predecessor
from .sockets import SocketFolder

PORT = 5432  # Only a part of the socket's name. URLs state it, so that PGPORT cannot mislead a client.
READY_SECONDS = 600  # Long enough to replay a full write-ahead log after a crash.
ROLE = "rowcall"
STORE = "rowcall"
WAREHOUSE = "warehouse"
_SETTINGS = """
# Rowcall's settings, for bulk loads on a machine that has other work too.
max_connections = 200
shared_buffers = 256MB
work_mem = 16MB
maintenance_work_mem = 256MB
wal_level = minimal
max_wal_senders = 0
max_wal_size = 2GB
checkpoint_timeout = 15min
jit = off

# The text of an error or a statement can quote a user's rows, so neither is logged.
log_min_messages = log
log_min_error_statement = panic
log_error_verbosity = terse
log_checkpoints = off
logging_collector = off
"""


class Postgres(Server):
    def __init__(self, home: Home, sockets: SocketFolder, programs: Path) -> None:
        super().__init__(home, "postgres", self._start)
        self._programs = programs
        self._socket_folder = sockets.path / "pg"
        self._pid_file = home.cluster / "postmaster.pid"
        self.urls = LocalStack(database_url=self._url(STORE), warehouse_url=self._url(WAREHOUSE))

    def _start(self) -> Child:
        if not self.home.cluster.exists():
            _create_cluster(self.home, self._programs)
        # Postgres would take these for a live server's if the dead one's process id had been given out again.
        with outlast_predecessor(self.home, self.name):
            self._pid_file.unlink(missing_ok=True)
            (self._socket_folder / f".s.PGSQL.{PORT}.lock").unlink(missing_ok=True)
        account = postgres_account()
        with (
            lend(self.home.cluster, account) as (data, data_descriptor),
            lend(self._socket_folder, account) as (sockets, sockets_descriptor),
        ):
            return Child(
                self.home,
                self.name,
                [self._programs / "postgres", "-D", data, "-k", sockets, "-p", str(PORT), "-h", ""],
                environment=_environment(),
                stop_signal=signal.SIGINT,  # A fast shutdown: sessions end and a checkpoint is written.
                account=account,
                descriptors=[data_descriptor, sockets_descriptor],
            )

    def keep_up(self) -> None:
        """Start the server if it is down, and wait until it accepts connections."""
        deadline = time.monotonic() + READY_SECONDS
        while time.monotonic() < deadline:
            super().keep_up()
            if self._is_ready():
                return
            time.sleep(POLL_SECONDS)
        raise Unavailable(
            f"The local Postgres was not ready after {READY_SECONDS} seconds. "
            f"Look for the cause in {self.home.log(self.name)}, and try again."
        )

    def _is_ready(self) -> bool:
        """Read the server's status from the eighth line of its pid file, as `pg_ctl` does."""
        try:
            lines = self._pid_file.read_bytes().splitlines()
        except FileNotFoundError:
            return False
        return len(lines) >= 8 and lines[7].strip() == b"ready"

    def _url(self, database: str) -> str:
        return f"postgresql://{ROLE}@/{database}?host={quote(str(self._socket_folder))}&port={PORT}"


def _environment() -> dict[str, str]:
    """Postgres' environment, which holds none of the user's secrets or PG* settings."""
    inherited = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    return {**inherited, "LC_ALL": "C", "TZ": "UTC"}


def _create_cluster(home: Home, programs: Path) -> None:
    """Make the data directory, whole or not at all: build it aside, sync it once, and only then give it its name."""
    draft = home.cluster.with_suffix(".new")
    with outlast_predecessor(home, "postgres"), suppress(FileNotFoundError):
        shutil.rmtree(draft)
    account = postgres_account()
    with lend(draft, account) as (data, descriptor):

        def run(program: str, *arguments: str, script: str = "") -> None:
            child = Child(
                home,
                "postgres",
                [programs / program, *arguments],
                environment=_environment(),
                account=account,
                descriptors=[descriptor],
                script=script.encode(),
            )
            if not child.finish():
                raise Unavailable(
                    f"Postgres could not create its data in {home.stack}. Check that the disk is local and has room, "
                    f"or set ROWCALL_HOME to another folder. The log is {home.log('postgres')}."
                )

        # Trust is safe: there is no TCP port, and the socket is in a folder that only this user can enter.
        access = (f"--username={ROLE}", "--auth-local=trust", "--auth-host=reject")
        text = ("--encoding=UTF8", "--locale=C", f"--lc-ctype={_utf8_locale()}")
        run("initdb", "--no-sync", "-D", data, *access, *text)
        databases = f"CREATE DATABASE {STORE}\nCREATE DATABASE {WAREHOUSE}\n"
        run("postgres", "--single", "-F", "-c", "exit_on_error=on", "-D", data, "postgres", script=databases)
        with (draft / "postgresql.conf").open("a") as configuration:
            configuration.write(_SETTINGS)
        run("initdb", "--sync-only", "-D", data)
    draft.rename(home.cluster)
    sync_folder(home.stack)


def _utf8_locale() -> str:
    """A locale in which `upper`, `lower` and ILIKE know letters beyond ASCII, if the machine has one."""
    for name in ("C.UTF-8", "en_US.UTF-8"):
        with suppress(locale.Error):
            locale.setlocale(locale.LC_CTYPE, name)
            return name
    return "C"
