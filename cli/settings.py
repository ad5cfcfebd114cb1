"""Commands for the operator's settings."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from . import options
from .options import Group
from .output import print_json, print_table

if TYPE_CHECKING:
    from ..config.operator import OperatorSettings

commands = Group()


@commands.group("settings", invoke_without_command=True)
@options.file
@options.json
@click.pass_context
def show(context: click.Context, file: Path, json: bool) -> None:
    """Show or set the operator's settings.

    They hold for every sync in the store.
    """
    from ..service import stores
    from ..store import operator_settings

    context.obj = (file, json)  # They may stand before `set` as well as after it.
    if context.invoked_subcommand is None:
        with stores.open_store(file) as conn:
            _print(operator_settings.read(conn), json=json)


@show.command("set")
@click.argument("name")
@click.argument("value", help="Lists are comma-separated; '' empties one.")
@options.file
@options.json
@click.pass_context
def change(context: click.Context, name: str, value: str, file: Path, json: bool) -> None:
    """Change one setting. Workers follow within two seconds, with no restart."""
    from ..service import stores
    from ..store import operator_settings

    earlier_file, earlier_json = context.obj
    with stores.open_store(earlier_file if file == options.DEFAULT_FILE else file) as conn:
        operator_settings.change(conn, name, value)
        _print(operator_settings.read(conn), json=json or earlier_json)


def _print(settings: "OperatorSettings", *, json: bool) -> None:
    values = settings.as_written()
    if json:
        print_json(values)
    else:
        print_table(["setting", "value"], [[k, ",".join(v) if isinstance(v, tuple) else v] for k, v in values.items()])
