"""Commands that look at what has happened."""

from pathlib import Path

import click

from . import options
from .options import Group
from .output import duration, print_json, print_reports, print_table, print_timing

commands = Group()


@commands.command()
@options.file
@click.option("--sync", shell_complete=options.sync_names, help="Only this sync's runs.")
@click.option("--limit", type=click.IntRange(1, 100_000), default=50, help="How many.")
@options.json
def runs(file: Path, sync: str | None, limit: int, json: bool) -> None:
    """List runs, newest first."""
    from ..service import reports, stores

    with stores.open_store(file) as conn:
        found = reports.latest(conn, sync=sync, limit=limit)
    if json:
        print_reports(found, json=True)
    elif not found:
        print("No runs yet.")
    else:
        print_table(
            ["run", "sync", "status", "read", "delivered", "failed", "started", "took"],
            [
                [
                    *(report.receipt[name] for name in ("job_run_id", "sync", "status")),
                    *(f"{report.receipt['counts'][name]:,}" for name in ("read", "delivered", "failed")),
                    f"{report.started_at.astimezone():%Y-%m-%d %H:%M}",
                    duration(report.duration),
                ]
                for report in found
            ],
        )


@commands.command()
@options.run
@options.file
@options.json
def show(job_run_id: str, file: Path, json: bool) -> None:
    """Print a run's receipt, and where its time went."""
    from ..service import reports, runs, stores

    with stores.open_store(file) as conn:
        report = reports.report(conn, runs.get(conn, job_run_id))
    print_reports([report], json=json)
    if not json:
        print_timing(report)


@commands.command()
@click.argument("statement", help="For example: select * from orders limit 5")
@options.file
@options.json
def sql(statement: str, file: Path, json: bool) -> None:
    """Query your rows in the local Postgres."""
    from ..service import warehouse

    with warehouse.query(file, statement) as cursor:
        if cursor.description is None:
            print(cursor.statusmessage or "")
        elif json:
            for row in cursor:
                print_json(row)
        else:
            print_table([column.name for column in cursor.description], [list(row.values()) for row in cursor])
