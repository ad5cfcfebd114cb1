"""Commands that run the service: one node of a cluster, or all of them on this machine."""

import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..records.errors import UsageError
from ..records.wording import counted
from . import options
from .options import Group
from .output import print_json
from .project import warn_of_absent_syncs

if TYPE_CHECKING:
    from ..service.up import Service

commands = Group()
FLOWER_AUTH = "ROWCALL_FLOWER_AUTH"
FLOWER_PORT = 5555


@commands.command()
@options.file
@options.json
def migrate(file: Path, json: bool) -> None:
    """Bring the store's tables up to date. Safe to run from several nodes at once."""
    from ..service import stores

    with stores.store_url(file) as url:
        applied = stores.migrate(url)
    if json:
        print_json({"applied": applied})
    else:
        print(f"Applied {counted(applied, 'migration')}." if applied else "The store is up to date.")


@commands.command()
@options.file
@click.option("--processes", "--concurrency", "-c", type=click.IntRange(min=1), help="Default: one for each core.")
@click.option(
    "--requests",
    type=click.IntRange(min=1),
    help="The most that a process keeps in flight. Default: ROWCALL_REQUESTS, or no limit.",
)
@options.log_level
@options.log_format
def worker(file: Path, processes: int | None, requests: int | None, log_level: str, log_format: str | None) -> None:
    """Run a worker.

    It works for the cluster that ROWCALL_DATABASE_URL and ROWCALL_BROKER_URL name, and needs no project file.
    """
    from ..tasks.worker import run_worker

    processes = processes or os.cpu_count() or 2
    sys.exit(run_worker(processes=processes, requests=requests, log_level=log_level, log_format=log_format))


@commands.command()
@options.file
@options.log_level
@options.log_format
def beat(file: Path, log_level: str, log_format: str | None) -> None:
    """Run the cluster's timer.

    It starts the applied syncs on their schedules, and has the workers remove aged decisions, error text and runs.
    A second beat does no harm.
    """
    from ..tasks.beat import run_beat

    run_beat(log_level=log_level, log_format=log_format)


@commands.command()
@options.file
@click.option("--port", type=options.PORT, default=8000, help="For the API and the pages. 0 takes any.")
@click.option("--flower-port", type=options.PORT, default=FLOWER_PORT, help="For Flower. 0 takes any.")
@options.json
def up(file: Path, port: int, flower_port: int, json: bool) -> None:
    """Run the whole service on this machine, until Ctrl-C.

    It applies the project file, and keeps up a worker, beat, the API and Flower: on the local stack, or for the
    cluster that ROWCALL_DATABASE_URL and ROWCALL_BROKER_URL name.
    """
    from ..service.up import start

    _flower_credentials()  # Refused here, and not ten times over in Flower's log.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), start(file, api_port=port, flower_port=flower_port) as service:
        if service.absent:
            warn_of_absent_syncs(service.absent, file)
        service.keep_up(on_ready=lambda: _announce(service, json=json), on_death=_report_death)


def _announce(service: "Service", *, json: bool) -> None:
    if json:
        print_json({"api": service.api_url, "flower": service.flower_url, "token": service.token})
    else:
        store = "on the local stack" if service.attachment else "for the cluster"
        print(f"Rowcall is up {store}, with {counted(len(service.syncs), 'sync')}.\n")
        print(f"  Pages and API  {service.api_url}")
        print(f"  Flower         {service.flower_url}")
        print(f"  Logs           {service.home.stack}\n")
        print("Sign in to the pages with this admin token, or send it to the API as a bearer token.")
        print(f"It is shown only now, and is revoked when this command ends.\n\n  {service.token}\n")
        print("Press Ctrl-C to stop.")
    sys.stdout.flush()


def _report_death(name: str, log: Path) -> None:
    print(f"The {name} process ended, and was started again. Its log is {log}.", file=sys.stderr)


@commands.command()
@options.file
@click.option("--host", default="127.0.0.1", help="The address to listen on. Any but loopback needs a password.")
@click.option("--port", type=options.PORT, default=FLOWER_PORT)
@click.option("--basic-auth", metavar="USER:PASSWORD", help=f"Ask for this password. Better: set {FLOWER_AUTH}.")
@options.log_level
def flower(file: Path, host: str, port: int, basic_auth: str | None, log_level: str) -> None:
    """Watch the cluster's workers and tasks in Flower, read-only."""
    if basic_auth is not None:
        # Anyone on the machine can read a process's arguments, so start again with the password in the environment.
        arguments = ["flower", f"--host={host}", f"--port={port}", f"--log-level={log_level}"]
        variables = os.environ | {FLOWER_AUTH: _checked(basic_auth)}
        os.execve(sys.executable, [sys.executable, "-P", "-m", "rowcall", *arguments], variables)
    credentials = _flower_credentials()
    from ..tasks.flower import run_flower

    run_flower(host=host, port=port, credentials=credentials, log_level=log_level)


def _flower_credentials() -> str | None:
    return _checked(os.environ[FLOWER_AUTH]) if os.environ.get(FLOWER_AUTH) else None


def _checked(credentials: str) -> str:
    if not (credentials.isascii() and re.fullmatch(r"[^:]+:.+", credentials)):
        raise UsageError(f"--basic-auth and {FLOWER_AUTH} take USER:PASSWORD, in ASCII, with neither part empty.")
    return credentials
