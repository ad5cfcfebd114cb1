"""Commands for the nodes of a cluster."""

import os
import sys
from pathlib import Path

import click

from ..records.wording import counted
from . import options
from .group import Group
from .output import print_json

commands = Group()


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
