"""Commands that hold the whole service, or watch it."""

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
from .group import Group
from .output import print_json
from .project import warn_of_absent_syncs

if TYPE_CHECKING:
    from ..service.up import Service

commands = Group()

FLOWER_AUTH = "ROWCALL_FLOWER_AUTH"
FLOWER_PORT = 5555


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
