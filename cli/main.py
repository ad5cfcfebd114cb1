"""The `rowcall` command. Commands import what they need when they run, so that starting stays quick."""

import gc
import os
import sys

import click

from ..records.errors import RowcallError, UsageError
from . import copying, failures, nodes, probing, project, reporting, running, serving, settings, state, verifying
from .options import Group

_LOGGING_COMMANDS = ("worker", "beat", "api", "flower")  # Their output is a log, which a traceback belongs in.
_MODULES = (project, probing, copying, running, verifying, reporting, failures, state, settings, serving, nodes)
_SECTIONS = {
    "Get started": "copy demo init probe",
    "Write syncs": "check preview schema completion",
    "Run them": "run resume cancel",
    "See what happened": "runs show verify trace state sql",
    "Mend rows that did not arrive": "failures dead-letters retry discard",
    "Run a service": "up apply settings token migrate worker beat api flower",
}


class _Sections(Group):
    """Lists its commands by what a person is doing."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        room = formatter.width - width - 4
        for title, names in _SECTIONS.items():
            lines = [(name.ljust(width), self.commands[name].get_short_help_str(room)) for name in names.split()]
            with formatter.section(title):
                formatter.write_dl(lines)


@click.group(
    cls=_Sections,
    commands=[command for module in _MODULES for command in module.commands.commands.values()],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="rowcall", message="%(prog)s %(version)s", is_eager=False, help="Print the version.")
def app() -> None:
    """Move rows between APIs, databases, files and warehouses, and account for every one."""


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] in (["-f"], ["--file"]):  # It belongs to the command, but reads well before it too.
        arguments = arguments[2:] + arguments[:2]
    is_logging = bool(arguments) and arguments[0] in _LOGGING_COMMANDS
    if not is_logging:
        gc.set_threshold(100_000)  # More objects than the imports make, which leave next to nothing to collect.
    try:
        app(arguments, prog_name="rowcall")
    except RowcallError as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except Exception as error:
        if os.environ.get("ROWCALL_DEBUG") or is_logging:
            raise
        print(f"Rowcall hit a bug ({type(error).__name__}). Set ROWCALL_DEBUG=1 to see where.", file=sys.stderr)
        sys.exit(1)
    finally:
        gc.freeze()  # Spares the collection at exit, a tenth of a short command's time.
