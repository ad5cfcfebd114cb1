"""What commands share: their arguments and options, and the class of their groups."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

DEFAULT_FILE = Path("rowcall.yaml")
PATH = click.Path(path_type=Path)
PORT = click.IntRange(0, 65535)


def sync_names(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    """Complete a sync's name from the project file, which need not be valid."""
    from ..config.document import Problem, read_document
    from ..config.reader import entries

    try:
        syncs = entries(entries(read_document(context.params.get("file") or DEFAULT_FILE), "").get("syncs"), "")
    except (OSError, Problem):
        return []
    return [name for name in syncs if name.startswith(start) and name.isprintable()]


sync = click.argument("sync", shell_complete=sync_names, help="A sync's name.")
run = click.argument("job_run_id", metavar="RUN", help="A job_run_id.")
optional_run = click.argument("of_run", metavar="[RUN]", required=False, help="A job_run_id.")

file = click.option("--file", "-f", type=PATH, default=DEFAULT_FILE, metavar="FILE", help="The project file.")
json = click.option("--json", is_flag=True, help="Print JSON, one object a line.")
detach = click.option("--detach", is_flag=True, help="Return once the run is queued.")
allow_mass_delete = click.option(
    "--allow-mass-delete", is_flag=True, help="Let this run empty its destination, or shrink it by over half."
)
owing_sync = click.option("--sync", shell_complete=sync_names, help="In place of a run: all that this sync owes.")
table = click.option(
    "--table", "tables", multiple=True, metavar="PATTERN", help="For a sync of many tables: only those that match."
)
param = click.option("--param", multiple=True, metavar="NAME=VALUE", help="Set a run parameter.")
job_run_id = click.option("--job-run-id", help="Name the run. If it exists, no new one is made.")
log_level = click.option(
    "--log-level", type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False), default="info"
)
log_format = click.option(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    help="Default: ROWCALL_LOG_FORMAT, or else text.",
)
_INTERRUPTED = 130  # As a shell reports it. Click's own code is 1, which says that a run failed.


def assignments(given: Iterable[str]) -> dict[str, object]:
    from ..config.parameters import parse_assignment

    return dict(map(parse_assignment, given))


class Group(click.Group):
    group_class = type  # Click's way to say that subgroups are of this class too.

    def list_commands(self, ctx: click.Context) -> list[str]:
        """List commands in the order of their definition, which is that of their use."""
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
