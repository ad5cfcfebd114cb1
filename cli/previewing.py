"""The command that shows what a run would do."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..records.wording import counted
from . import options
from .options import Group
from .output import print_json, print_table

if TYPE_CHECKING:
    from ..records.rows import Row
    from ..service.previews import Forecast

commands = Group()

_WORDS = {"send": "to send", "delete": "to delete"}


@commands.command()
@options.sync
@click.option("--rows", type=click.IntRange(min=0), default=10, help="How many rows to show.")
@click.option("--stop-after", type=click.IntRange(min=1), help="Stop once this many rows are read.")
@options.param
@options.file
@options.json
def preview(sync: str, rows: int, stop_after: int | None, param: Sequence[str], file: Path, json: bool) -> None:
    """Show the rows as they would be sent, and count what would be sent, filtered and deleted. Writes nothing."""
    from contextlib import closing

    from ..service import previews, projects

    chosen, has_shown_rows = projects.one_sync(file, sync), False
    with closing(previews.forecasts(file, chosen, options.assignments(param), shown=rows)) as forecasts:
        for forecast in forecasts:
            is_last = forecast.is_complete or (stop_after is not None and forecast.counts["read"] >= stop_after)
            if not (json or has_shown_rows) and (is_last or len(forecast.rows) == rows):
                has_shown_rows = True  # Early, since counting a large source takes as long as reading it.
                _print_rows(forecast.rows)
            if is_last:
                break
    if json:
        shown = {"rows": forecast.rows, "deletes": forecast.deletes}
        print_json({"sync": chosen.name, "whole": forecast.is_complete, "counts": forecast.counts} | shown)
    else:
        _print_summary(chosen.name, forecast)


def _print_rows(rows: list["Row"]) -> None:
    if rows:
        names = list(dict.fromkeys(name for row in rows for name in row))
        print_table(names, [[row.get(name) for name in names] for row in rows])
        print()
        sys.stdout.flush()


def _print_summary(sync: str, forecast: "Forecast") -> None:
    counts = dict(forecast.counts)
    read = counted(counts.pop("read"), "row")
    outcomes = (f"{number:,} {_WORDS.get(name, name)}" for name, number in counts.items() if number or name == "send")
    print(
        f"{sync}: {read} read{'' if forecast.is_complete else ' so far'}: {', '.join(outcomes)}. Nothing was written."
    )
    if forecast.deletes:
        print("\nTo delete, once two runs in a row have missed them:" if forecast.deletes_wait else "\nTo delete:")
        _print_rows(forecast.deletes)
