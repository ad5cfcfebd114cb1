"""The command that compares a destination with its source."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..records.advice import without
from . import options
from .options import Group
from .output import advice_lines, print_json, print_reports, printable, watching

if TYPE_CHECKING:
    from ..records.receipt import Difference

commands = Group()

_EXIT_CODES = {"failed": 1, "different": 3}


@commands.command()
@options.sync
@click.option("--keys", is_flag=True, help="List the key and the columns of each row that differs.")
@click.option("--repair", is_flag=True, help="Send or delete the rows that differ, then verify them.")
@options.table
@options.file
@options.param
@options.job_run_id
@options.detach
@options.allow_mass_delete
@options.json
def verify(
    sync: str,
    keys: bool,
    repair: bool,
    tables: Sequence[str],
    file: Path,
    param: Sequence[str],
    job_run_id: str | None,
    detach: bool,
    allow_mass_delete: bool,
    json: bool,
) -> None:
    """Compare a sync's destination with its source, row by row.

    Exits with 0 when they are equal, 3 when they differ, 1 when the verify failed, and 2 when none was made.
    """
    from ..engine.runs.orders import order_verify
    from ..service import projects, verifying, waiting

    order = order_verify(
        projects.one_sync(file, sync),
        options.assignments(param),
        job_run_id,
        repair=repair,
        allow_mass_delete=allow_mass_delete,
        tables=tables,
    )
    try:
        with watching() as watch:
            reports = waiting.run(file, [order], wait=not detach, watch=watch)
    except waiting.Interrupted as interruption:
        reports = interruption.reports
    if not reports:
        sys.exit(1)
    result = reports[0].receipt["verification"]
    if json:
        print_json(result)
    else:
        print_reports(reports, json=False, advises=False)
    for difference in verifying.differences(file, order.job_run_id) if keys else ():
        print_difference(difference, json=json)
    if not json:
        advice = without(reports[0].receipt.get("advice", []), *["differences"] * keys)
        for line in advice_lines(advice, order.job_run_id):
            print(f"  {line}")
    sys.exit(_EXIT_CODES.get(result["status"], 0))


def print_difference(difference: "Difference", *, json: bool) -> None:
    from ..records.rows import to_json

    if json:
        print_json(difference)
        return
    record = "a row" if difference["record"] is None else to_json(difference["record"])
    columns = f" in {', '.join(difference['columns'])}" if difference["columns"] else ""
    print(printable(f"  {difference['table']}: {record} is {difference['kind']}{columns}"))
