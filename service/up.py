"""The whole service on one machine: a worker, beat, the API and Flower, on the local stack or for a cluster."""

import os
import shutil
import signal
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from ..config import environment
from ..config.sync import Sync
from ..records.errors import UsageError
from ..store import sealing
from . import projects, stores, tokens
from .local.attachment import Attachment, hold
from .local.home import Home, secret_key, take_lock, trim_logs
from .local.processes import Server, node
from .local.stack import worker_arguments

_TICK_SECONDS = 0.1
_PREDECESSOR_SECONDS = 1  # One that was killed a moment ago is still revoking its token.
HOST = "127.0.0.1"


@dataclass(frozen=True, kw_only=True)
class Service:
    syncs: Sequence[Sync]
    absent: Sequence[str]  # Applied earlier, and no longer in the file.
    api_port: int
    flower_port: int
    token: str = field(repr=False)
    home: Home
    servers: Sequence[Server]
    attachment: Attachment | None  # None for a cluster.

    @property
    def api_url(self) -> str:
        return f"http://{HOST}:{self.api_port}"

    @property
    def flower_url(self) -> str:
        return f"http://{HOST}:{self.flower_port}"

    def keep_up(self, *, on_ready: Callable[[], None], on_death: Callable[[str, Path], None]) -> None:
        """Restart whatever dies. Ends only by an interrupt, or as Unavailable when a process cannot be kept up."""
        ready = False
        while True:
            if self.attachment and (failure := self.attachment.failure()):
                raise failure
            for server in self.servers:
                if not server.is_running():
                    server.keep_up()
                    on_death(server.name, self.home.log(server.name))
            if not ready and (ready := is_listening(self.api_port) and is_listening(self.flower_port)):
                on_ready()
            if not self.attachment:  # Otherwise the stack's supervisor does it.
                trim_logs(self.home)
            time.sleep(_TICK_SECONDS)


@contextmanager
def start(file: Path, *, api_port: int, flower_port: int) -> Iterator[Service]:
    """Apply the project file and start every part. All of them have stopped when the block has ended."""
    syncs = list(projects.load(file).syncs.values())
    projects.require_variables(syncs)
    environment.log_format()  # Like the lease, refused here and not ten times over in a part's log.
    environment.lease_duration()
    home = Home(environment.home(file).resolve())
    with ExitStack() as held:
        held.enter_context(_as_the_only_one(home))
        api_port, flower_port = free_ports({"--port": api_port, "--flower-port": flower_port})
        commands = {
            "api": ["api", f"--host={HOST}", f"--port={api_port}"],
            "flower": ["flower", f"--host={HOST}", f"--port={flower_port}"],
            "beat": ["beat"],
        }
        if environment.cluster_database_url():
            environment.required(environment.BROKER_URL)
            attachment, variables = None, os.environ | {"TMPDIR": str(held.enter_context(_scratch(home)))}
            commands["cluster-worker"] = worker_arguments()  # This home's local stack may have a worker too.
        else:
            stack, attachment = held.enter_context(
                hold(home, worker=True, variables=projects.variables(syncs), service=True)
            )
            variables = os.environ | stack.variables() | {environment.SECRET_KEY: secret_key(home)}
            held.enter_context(sealing.with_key(lambda: secret_key(home)))
            stores.migrate(stack.database_url)
        url = variables[environment.DATABASE_URL]
        with stores.connect(url) as conn:
            absent = stores.apply_project(conn, syncs, prune=False)
        token = held.enter_context(_admin_token(url, home))
        servers = [node(home, name, arguments, variables, str(Path.cwd())) for name, arguments in commands.items()]
        for server in servers:
            held.callback(server.stop)
            server.keep_up()
        yield Service(
            syncs=syncs,
            absent=absent,
            api_port=api_port,
            flower_port=flower_port,
            token=token,
            home=home,
            servers=servers,
            attachment=attachment,
        )


@contextmanager
def _as_the_only_one(home: Home) -> Iterator[None]:
    with home.being_set_up():
        home.prepare()
        lock = take_lock(home.lock("up"), wait_seconds=_PREDECESSOR_SECONDS)
    if not lock:
        raise UsageError(
            f"`rowcall up` is already running for {home.path}. Stop that one, or set ROWCALL_HOME to another folder."
        )
    with lock:
        yield


@contextmanager
def _scratch(home: Home) -> Iterator[Path]:
    """A folder for the temporary files of processes that are stopped by SIGKILL, and so cannot remove them."""
    folder = home.stack / "scratch"
    folder.mkdir(exist_ok=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _admin_token(url: str, home: Home) -> Iterator[str]:
    # Several machines and homes may serve one cluster, and each revokes only its own.
    name = f"rowcall up on {socket.gethostname()[:64]} ({sha256(bytes(home.path)).hexdigest()[:8]})"

    def revoke() -> None:
        with stores.connect(url) as conn:
            for token in tokens.every(conn):
                if token.name == name and not token.revoked_at:
                    tokens.revoke(conn, token.id)

    revoke()  # One is left only if the store was out of reach at the end, or the machine went down.
    with afterwards(revoke):
        with stores.connect(url) as conn:
            _, secret = tokens.create(conn, "admin", name)
        yield secret


def free_ports(wanted: Mapping[str, int]) -> list[int]:
    """Check the port given for each option, all at once so that none is given twice. For 0, choose one."""
    ports = []
    with ExitStack() as held:
        for option, port in wanted.items():
            try:
                ports.append(held.enter_context(socket.create_server((HOST, port))).getsockname()[1])
            except OSError as error:
                reason = os.strerror(error.errno or 0).lower()
                raise UsageError(f"Port {port} cannot be used: {reason}. Choose another with {option}.") from None
    return ports


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def afterwards(tidy: Callable[[], object]) -> Iterator[None]:
    """Have a fork call `tidy` once the block has ended, even if this process is killed.

    The fork shares all that is open now, so a hold on the stack lasts until it is done. Enter this before starting
    any `Child`, which would otherwise be kept alive by it.
    """
    watched, held = os.pipe()
    if not (fork := os.fork()):
        try:
            os.setsid()  # Out of reach of the terminal, and of a signal to the group.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A service manager sends it to every process.
            os.close(held)
            os.read(watched, 1)
            tidy()
        finally:
            os._exit(0)
    os.close(watched)
    try:
        yield
    finally:
        os.close(held)
        os.waitpid(fork, 0)
