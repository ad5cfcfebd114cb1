"""Commands about rows that did not arrive, and input that could not be read."""

import sys
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from ..records.advice import without
from ..records.errors import NothingOwed, UsageError
from ..records.receipt import FailedRecordReport
from ..records.wording import SWITCHES, counted, listing
from . import options
from .options import Group
from .output import advice_lines, print_json, print_table, printable, tell_of_retries
from .running import report_and_exit

if TYPE_CHECKING:
    from ..engine.runs.orders import Order
    from ..service.failures import Holder
    from ..store.failure_lists import FailureGroup

commands = Group()

_ROWS_SHOWN = 20
_ERROR_CHARACTERS_SHOWN = 300
_LETTERS_SHOWN = 20
_BODY_CHARACTERS_SHOWN = 60


@commands.command()
@options.optional_run
@options.owing_sync
@options.table
@options.file
@click.option("--rows", is_flag=True, help="Include each row that is still kept.")
@options.json
@click.option("--csv", is_flag=True, help="Print every record as CSV.")
def failures(
    of_run: str | None, sync: str | None, tables: Sequence[str], file: Path, rows: bool, json: bool, csv: bool
) -> None:
    """List the rows that a destination refused. Also shows what a failed step said."""
    from ..service import failures, stores

    if json and csv:
        raise UsageError("Choose --json or --csv, not both.")
    with stores.open_store(file) as conn:
        about = failures.subject(conn, of_run, sync, tables)
        groups, records = failures.groups(conn, about), failures.records(conn, about, with_rows=rows)
        step, has_tables = failures.step_output(conn, about), failures.has_tables(conn, about)
        if json:
            for record in records:
                print_json(record)
            if step:
                print_json(failures.step_report(step))
        elif csv:
            _print_csv(records, with_rows=rows, with_tables=has_tables)
        else:
            _print_failures(groups)
            if rows and groups:
                print(f"\nThe rows, up to {_ROWS_SHOWN} of them:")
                columns = [*["table"] * has_tables, "record", "row"]
                print_table(columns, [[r.get(name) for name in columns] for r in islice(records, _ROWS_SHOWN)])
            if step and step.text:
                print(f"\nStep {step.step} of `then` said:")
                print("\n".join(f"  {printable(line.expandtabs())}" for line in step.text.splitlines()))
            if (groups or step) and (advice := without(failures.advise(conn, about), "failures")):
                print("", *advice_lines(advice, most=None), sep="\n")
        switches = {switch for _, found in groups for group in found for switch in group.suppressed_by}
        switches |= {step.suppressed_by} if step and step.suppressed_by else set()
        steps = failures.steps_to_keep_error_text(conn, about) if switches else []
    if switches:
        why = f"Error text was not kept: {listing([SWITCHES[switch] for switch in sorted(switches)])}. To keep it:"
        numbered = (f"  {number}. {step}" for number, step in enumerate(steps, 1))
        print("", why, *numbered, sep="\n", file=sys.stderr if json or csv else sys.stdout)


def _print_failures(groups: list[tuple["Holder", list["FailureGroup"]]]) -> None:
    if not groups:
        print("No failed rows.")
    samples = []
    for holder, found in groups:
        _print_groups(found, f"{printable(holder.table)}: " if holder.table else "")
        if holder.run and sum(group.rows for group in found) > holder.run.failed:
            samples.append(holder.table or "")
    if samples:
        which = f"Those of {printable(listing(samples))}" if any(samples) else "These"
        print(f"\n{which} are a sample, and are not owed.")


def _print_groups(groups: list["FailureGroup"], lead: str) -> None:
    for group in groups:
        cause = f" in {printable(group.field or '')}: {group.detail}" if group.detail else ""
        print(f"{lead}{counted(group.rows, 'row')}: {group.code} {group.reason}{cause}")
        if examples := [record for record in group.examples if record != "null"]:
            print(f"  {printable(', '.join(examples))}{', …' if group.rows > len(examples) else ''}")
        for error, rows in group.errors:
            text = printable(" ".join(error.split()))
            cut = "…" if len(text) > _ERROR_CHARACTERS_SHOWN else ""
            count = f"{counted(rows, 'row')}: " if rows < group.rows else ""
            print(f"  {count}{text[:_ERROR_CHARACTERS_SHOWN]}{cut}")
        if group.other_errors:
            print(f"  and {counted(group.other_errors, 'rarer text')}")


def _print_csv(records: Iterable[FailedRecordReport], *, with_rows: bool, with_tables: bool) -> None:
    import csv
    import io

    from ..records.rows import to_json
    from ..records.spreadsheet import safe_cell

    columns = ["record", "code", "reason", "error", *(["row"] if with_rows else []), "field", "detail"]
    columns += ["table"] * with_tables
    out = io.TextIOWrapper(sys.stdout.buffer, "utf-8", "backslashreplace", newline="")
    writer = csv.writer(out)
    writer.writerow(columns)
    for record in records:
        values = (dict(record).get(name) for name in columns)
        writer.writerow("" if v is None else safe_cell(v) if isinstance(v, str) else to_json(v) for v in values)
    out.detach()


@commands.command()
@options.optional_run
@options.owing_sync
@options.table
@options.file
@click.option(
    "--corrected",
    type=options.PATH,
    metavar="FILE",
    help="What `dead-letters --json` printed, with each `body` mended.",
)
@click.option(
    "--to-new-destination", is_flag=True, help="Also send what is owed from another source or to another destination."
)
@click.option("--explain", is_flag=True, help="Send one row for each reason from here, and show the replies.")
@options.param
@options.job_run_id
@options.detach
@options.json
def retry(
    of_run: str | None,
    sync: str | None,
    tables: Sequence[str],
    file: Path,
    corrected: Path | None,
    to_new_destination: bool,
    explain: bool,
    param: Sequence[str],
    job_run_id: str | None,
    detach: bool,
    json: bool,
) -> None:
    """Send owed rows and dead letters again.

    It is a new run, under today's definition.
    """
    from ..service import dead_letters, failures, stores, waiting

    if explain and (json or detach or corrected):
        raise UsageError("--explain cannot be used with --json, --detach or --corrected.")
    if explain and not sys.stdout.isatty():
        raise UsageError("--explain shows replies only on a terminal, since they may hold personal data.")
    with stores.open_store(file) as conn:
        about = failures.subject(conn, of_run, sync, tables)
        try:
            order = failures.order_retry(
                conn, file, about, options.assignments(param), job_run_id, to_new_destination=to_new_destination
            )
        except NothingOwed as nothing:
            if corrected:
                raise
            print(nothing, file=sys.stderr)
            return
        if explain:
            _explain(file, order)
        if corrected:
            dead_letters.correct(conn, about, corrected)
        report_and_exit(lambda watch: waiting.run(file, [order], wait=not detach, watch=watch), json=json)


def _explain(file: Path, order: "Order") -> NoReturn:
    from ..service.explaining import explain

    tell_of_retries()
    report, explanations = explain(file, order)

    def print_replies() -> None:
        for table, failed, reply in explanations:
            row = f"Row {failed.record}" if failed.record != "null" else "A row"
            own_words = f", {failed.field} {failed.detail}" if failed.field and failed.detail else ""
            print(f"\n{printable(f'{row} of {table}' if table else row)}: {failed.code} {failed.reason}", end="")
            print(printable(own_words))
            for line in reply.splitlines() or ["(The destination gave no text.)"]:
                print(f"  {printable(line.expandtabs())}")

    report_and_exit(lambda _: [report], json=False, then=print_replies)


@commands.command()
@options.optional_run
@options.owing_sync
@options.table
@options.file
@click.option("--reason", default="", help="Only the rows that failed for this reason, such as `conflict`.")
@options.json
def discard(of_run: str | None, sync: str | None, tables: Sequence[str], file: Path, reason: str, json: bool) -> None:
    """Give up owed rows and dead letters."""
    from ..service import failures, stores
    from ..store.owed_groups import Choice

    with stores.open_store(file) as conn:
        about = failures.subject(conn, of_run, sync, tables)
        discarded, owed = failures.discard(conn, about, file, choice=Choice(reason=reason))
    if json:
        print_json({"sync": about.sync, "discarded": discarded, "owed": owed})
    else:
        print(f"Discarded {counted(discarded, 'row')}. {about.sync} now owes {counted(owed, 'row')}.")


@commands.command()
@options.optional_run
@options.owing_sync
@options.table
@options.file
@options.json
def dead_letters(of_run: str | None, sync: str | None, tables: Sequence[str], file: Path, json: bool) -> None:
    """List input that could not be read as rows."""
    from ..service import dead_letters, failures, stores

    with stores.open_store(file) as conn:
        about = failures.subject(conn, of_run, sync, tables)
        letters = dead_letters.letters(conn, about)
        if json:
            for letter in letters:
                print_json(letter)
            return
        shown = list(islice(letters, _LETTERS_SHOWN + 1))
    if not shown:
        print("No dead letters.")
        return
    print_table(
        ["where", "reason", "why", "begins"],
        [
            [
                _where(letter),
                letter["reason"],
                letter["headers"]["X-DLQ-Error"],
                letter.get("body", "(not text)")[:_BODY_CHARACTERS_SHOWN],
            ]
            for letter in shown[:_LETTERS_SHOWN]
        ],
    )
    subject = about.arguments
    print(f"\n{'There are more. ' if len(shown) > _LETTERS_SHOWN else ''}To send them again, corrected:\n")
    print(f"  rowcall dead-letters {subject} --json > letters.jsonl    # then edit each `body`")
    print(f"  rowcall retry {subject} --corrected letters.jsonl")


def _where(letter: dict[str, Any]) -> str:
    position = " ".join(f"{name} {value}" for name, value in letter["position"].items()).removeprefix("file ")
    return f"{letter['table']} {position}" if "table" in letter else position
