"""Commands that preview, start and stop runs."""

import sys
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from ..records.errors import UsageError
from ..records.wording import counted
from . import options
from .options import Group
from .output import print_json, print_reports, print_table, printable, tell_of_retries, watching
from .summary import print_summary
from .verifying import print_difference

if TYPE_CHECKING:
    from ..config.sync import Sync
    from ..records.rows import Row
    from ..service.previews import Forecast
    from ..service.reports import Report
    from ..service.waiting import Watcher

commands = Group()

_MOST_IN_FULL = 3  # More receipts than this are summed up in a table.
_FORECAST_WORDS = {"send": "to send", "delete": "to delete"}


@commands.command()
@options.sync
@click.option("--rows", type=click.IntRange(min=0), default=10, help="How many rows to show.")
@click.option("--stop-after", type=click.IntRange(min=1), help="Stop once this many rows are read.")
@options.table
@options.param
@options.file
@options.json
def preview(
    sync: str, rows: int, stop_after: int | None, tables: Sequence[str], param: Sequence[str], file: Path, json: bool
) -> None:
    """Show what a run would send, and write nothing.

    It also counts what would be filtered and deleted. For a sync of many tables, it lists them, unless --table picks
    some.
    """
    from ..service import previews, projects

    tell_of_retries()
    chosen, parameters = projects.one_sync(file, sync), options.assignments(param)
    syncs, notices = (
        previews.tables(file, chosen, parameters, tables) if tables or chosen.has_tables else ([chosen], [])
    )
    if chosen.has_tables and not tables:
        _print_tables(chosen.name, list(map(previews.outline, syncs)), notices, json=json)
        return
    for each in syncs:
        _show_forecasts(each, previews.forecasts(file, each, parameters, shown=rows), rows, stop_after, json=json)
    for notice in notices:
        print(f"Notice: {printable(notice)}", file=sys.stderr if json else sys.stdout)


def _print_tables(sync: str, outlines: list[dict[str, Any]], notices: list[str], *, json: bool) -> None:
    if json:
        print_json({"sync": sync, "tables": outlines, "notices": notices})
        return
    _print_rows([outline | {"key": ", ".join(outline["key"])} for outline in outlines])
    print(f"{sync}: {counted(len(outlines), 'table')}. To see the rows of one: rowcall preview {sync} --table NAME")
    for notice in notices:
        print(f"Notice: {printable(notice)}")


def _show_forecasts(
    sync: "Sync", forecasts: Generator["Forecast", None, None], rows: int, stop_after: int | None, *, json: bool
) -> None:
    has_shown_rows = False
    with closing(forecasts):
        for forecast in forecasts:
            is_last = forecast.is_complete or (stop_after is not None and forecast.counts["read"] >= stop_after)
            if not (json or has_shown_rows) and (is_last or len(forecast.rows) == rows):
                has_shown_rows = True  # Early, since counting a large source takes as long as reading it.
                _print_rows(forecast.rows)
            if is_last:
                break
    if json:
        shown = {"rows": forecast.rows, "deletes": forecast.deletes, "notices": forecast.notices}
        named = {"sync": sync.own_name} | ({"table": sync.table.label} if sync.table else {})
        print_json(named | {"whole": forecast.is_complete, "counts": forecast.counts} | shown)
    else:
        _print_forecast(printable(sync.table.label) if sync.table else sync.name, forecast)


def _print_rows(rows: list["Row"]) -> None:
    if rows:
        names = list(dict.fromkeys(name for row in rows for name in row))
        print_table(names, [[row.get(name) for name in names] for row in rows])
        print()
        sys.stdout.flush()


def _print_forecast(sync: str, forecast: "Forecast") -> None:
    counts = dict(forecast.counts)
    read = counted(counts.pop("read"), "row")
    outcomes = (
        f"{number:,} {_FORECAST_WORDS.get(name, name)}" for name, number in counts.items() if number or name == "send"
    )
    so_far = "" if forecast.is_complete else " so far"
    print(f"{sync}: {read} read{so_far}: {', '.join(outcomes)}. Nothing was written.")
    for notice in forecast.notices:
        print(f"Notice: {printable(notice)}")
    if forecast.deletes:
        print("\nTo delete, unless a second look finds them:" if forecast.would_look_again else "\nTo delete:")
        _print_rows(forecast.deletes)


@commands.command()
@click.argument(
    "syncs",
    nargs=-1,
    required=True,
    metavar="SYNC...",
    shell_complete=options.sync_names,
    help="Names, or globs such as 'shop_*'.",
)
@options.table
@options.file
@options.param
@options.job_run_id
@options.detach
@options.allow_mass_delete
@click.option("--full-refresh", is_flag=True, help="Forget the state, read everything and rebuild the table.")
@click.option("--from", "start", metavar="VALUE", help="Backfill from this value of the cursor field.")
@click.option("--to", "end", metavar="VALUE", help="Backfill up to this value, which is left out.")
@click.option("--follow", is_flag=True, help="With `cdc`, keep applying changes until Ctrl-C or a failure.")
@options.json
def run(
    syncs: Sequence[str],
    tables: Sequence[str],
    file: Path,
    param: Sequence[str],
    job_run_id: str | None,
    detach: bool,
    allow_mass_delete: bool,
    full_refresh: bool,
    start: str | None,
    end: str | None,
    follow: bool,
    json: bool,
) -> None:
    """Run syncs, and print their receipts.

    They run in the order that `after` gives. Exits with 0 when every row arrived, 3 when some failed, 1 when a run
    failed, and 2 when none was made.
    """
    from ..engine.runs.orders import backfill_of, in_sequence, place_orders
    from ..service import projects, waiting

    parameters = options.assignments(param)
    project = projects.load_what_is_valid(file)
    if follow and (tables or job_run_id or detach or full_refresh or start or end):
        raise UsageError("--follow makes many runs, and takes only --allow-mass-delete, --file and --json.")
    if follow:
        _follow(file, project.select(syncs), parameters, allow_mass_delete=allow_mass_delete, json=json)
    chosen, left_out = project.select_usable(syncs)
    orders = place_orders(
        chosen,
        parameters,
        job_run_id,
        allow_mass_delete=allow_mass_delete,
        full_refresh=full_refresh,
        backfill=backfill_of(start, end),
        tables=tables,
    )
    orders = in_sequence(orders, project.after)

    def tell_what_is_left_out() -> None:
        if left_out:
            sys.stdout.flush()
            print("Some syncs were not run:", *left_out, sep="\n", file=sys.stderr)
            sys.exit(1)

    report_and_exit(
        lambda watch: waiting.run(file, orders, wait=not detach, watch=watch), json=json, then=tell_what_is_left_out
    )


def _follow(
    file: Path, syncs: list["Sync"], parameters: Mapping[str, object], *, allow_mass_delete: bool, json: bool
) -> NoReturn:
    """Ctrl-C is the ordinary way to stop, so it exits with 0."""
    from ..service import change_capture

    try:
        for report in change_capture.follow(file, syncs, parameters, allow_mass_delete=allow_mass_delete):
            print_reports([report], json=json)
            sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(0)
    sys.exit(1)


@commands.command()
@options.run
@options.file
@options.detach
@options.allow_mass_delete
@options.json
def resume(job_run_id: str, file: Path, detach: bool, allow_mass_delete: bool, json: bool) -> None:
    """Continue a failed or cancelled run, or wait for one."""
    from ..service import waiting

    go_on = partial(waiting.resume, file, job_run_id, allow_mass_delete=allow_mass_delete, wait=not detach)
    report_and_exit(lambda watch: go_on(watch=watch), json=json)


@commands.command()
@options.run
@options.file
@options.json
def cancel(job_run_id: str, file: Path, json: bool) -> None:
    """Stop a live run. It can be resumed."""
    from ..service import reports, runs, stores

    with stores.open_store(file) as conn:
        print_reports([reports.report(conn, runs.cancel(conn, runs.get(conn, job_run_id)))], json=json)


@commands.command()
@options.file
@click.option("--serve", is_flag=True, help="Only serve the demo's API, for `rowcall init`.")
@options.json
def demo(file: Path, serve: bool, json: bool) -> None:
    """See Rowcall at work. Loads a misbehaving API into the local Postgres, damages the table and repairs it."""
    from ..service import demo

    if serve:
        return _serve_demo()
    if not json:
        print(f"A bundled API holds {demo.ROWS:,} orders. Asked for 1,000 a page, it gives {demo.PAGE_CAP}. ", end="")
        print("It also throttles once,\nand one order is dated 30 February.\n")
    with ExitStack() as showing:

        def loaded(report: "Report") -> None:
            showing.close()
            print_reports([report], json=json, advises=False)

        played = demo.run_demo(file, showing.enter_context(watching()), loaded)
    if played and not json:
        print("\nSomeone deletes an order, and adds a cent to another. `rowcall verify --keys` finds both:\n")
        print_reports([played.verify], json=False, advises=False)
        for difference in played.differences:
            print_difference(difference, json=False)
        print("\nAnd `rowcall verify --repair` mends them:\n")
        print_reports([played.repair], json=False, advises=False)
    if not (played and demo.was_mended(played)):
        sys.exit(1)
    if not json:
        flag = "" if file == options.DEFAULT_FILE else f" -f {file}"
        print("\nEvery order is accounted for. Look at those that arrived, and at the one that could not:\n")
        print(f'  {_own_command()} sql "select * from {demo.NAME} limit 5"{flag}')
        print(f"  {_own_command()} failures {played.load.receipt['job_run_id']} --rows{flag}")
    return None


def _own_command() -> str:
    """How the user can call this program again. `make demo` runs a copy that is not on the PATH."""
    import shutil

    return "rowcall" if shutil.which("rowcall") or not sys.argv[0].endswith("rowcall") else sys.argv[0]


def _serve_demo() -> None:
    from ..service import demo

    try:
        api = demo.demo_api(demo.SERVE_PORT)
    except OSError as error:
        raise UsageError(f"Cannot serve on port {demo.SERVE_PORT}: {error.strerror}.") from None
    with api, suppress(KeyboardInterrupt):
        print(f"Serving {demo.ROWS:,} orders at {api.url}/orders/offset. Ctrl-C stops it.", flush=True)
        threading.Event().wait()


def report_and_exit(
    start: Callable[["Watcher"], list["Report"]], *, json: bool, then: Callable[[], None] | None = None
) -> NoReturn:
    from ..service.waiting import Interrupted

    try:
        with watching() as watch:
            reports = start(watch)
    except Interrupted as interruption:
        reports = interruption.reports
    if len(reports) > _MOST_IN_FULL and not json:
        print_summary(reports)
    else:
        print_reports(reports, json=json)
    for report in reports if sys.stdout.isatty() and not json else ():
        if report.raised:
            print(f"\nWhat the function of {report.receipt['sync']} raised, which is not stored:")
            print("\n".join(f"  {printable(line)}" for line in report.raised.splitlines()))
    if then and reports:
        then()
    statuses = {report.receipt["status"] for report in reports}
    if not reports or statuses & {"failed", "cancelled"}:
        sys.exit(1)
    sys.exit(3 if "completed_with_failures" in statuses else 0)
