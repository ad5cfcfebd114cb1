"""The command that copies without a project file."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..config.modes import Mode
from ..records.errors import UsageError
from ..records.wording import counted, listing
from . import options
from .options import Group
from .running import report_and_exit

if TYPE_CHECKING:
    from ..service.reports import Report
    from ..service.waiting import Watcher

commands = Group()


@commands.command()
# Counted here, since Click would quote a spare one, password and all.
@click.argument("addresses", nargs=-1, metavar="SOURCE DESTINATION", help="Each is a database's URL, or a path.")
@click.option("--table", help="The one table to read, or to load a file into.")
@click.option("--tables", multiple=True, metavar="PATTERN", help="The tables to read, such as 'sales.*'.")
@click.option(
    "--mode",
    type=click.Choice([mode.value for mode in Mode]),
    help="Default: replace, but only tables and files that a copy made.",
)
@click.option("--key", multiple=True, metavar="FIELD", help="For upsert and mirror. Default: each primary key.")
@click.option("--save", metavar="NAME", help="Once it has run, add it to the project file as this sync.")
@options.allow_mass_delete
@options.file
@options.json
def copy(
    addresses: Sequence[str],
    table: str | None,
    tables: Sequence[str],
    mode: str | None,
    key: Sequence[str],
    save: str | None,
    allow_mass_delete: bool,
    file: Path,
    json: bool,
) -> None:
    """Copy a database, a table or files. Needs no project file.

    \b
    rowcall copy postgres://localhost/shop shop.duckdb
    rowcall copy orders.csv postgres://localhost/shop
    rowcall copy shop.db 'out/{table}.parquet' --tables 'order*'
    """
    from ..engine.runs.orders import place_orders
    from ..service import waiting
    from ..service.copying import defining, saving
    from ..service.copying.addresses import read_address

    if len(addresses) != 2:
        raise UsageError(
            f"`copy` takes a source and a destination, and was given {counted(len(addresses), 'argument')}. "
            "Put quotes around a glob such as 'orders/*.csv'."
        )
    ends = read_address(addresses[0], "source"), read_address(addresses[1], "destination")
    asked = defining.Copy(*ends, table, tables, mode, [field for each in key for field in each.split(",")])
    definitions = defining.definitions_of(asked, file)
    syncs = defining.syncs_of(asked, list(definitions.values()), file)
    orders = place_orders(syncs, {}, None, allow_mass_delete=allow_mass_delete)
    if save is not None:
        saving.prepare(file, save, definitions)  # So that a name that is taken stops it before it runs.
    ended: list[Report] = []

    def start(watch: "Watcher") -> list["Report"]:
        ended.extend(waiting.run(file, orders, watch=watch))
        return ended

    def save_it() -> None:
        if save is not None and ended and not any(report.receipt["error"] for report in ended):
            saving.write(file, saved := saving.prepare(file, save, definitions))
            needs = f" Before `rowcall run`, set {listing(saved.variables)}." if saved.variables else ""
            print(f"Saved in {file} as {listing(saved.names)}.{needs}", file=sys.stderr)
        elif save is not None:
            print(f"The copy did not finish, so {file} was left as it is.", file=sys.stderr)

    report_and_exit(start, json=json, then=save_it)
