"""Printing receipts, tables and progress, for programs and for people."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

from ..records.advice import Problem, instruction
from ..records.receipt import LIVE, Counts, Receipt
from ..records.schema_changes import sentences
from ..records.wording import claims, counted, findings

if TYPE_CHECKING:
    from ..service.reports import Report
    from ..service.waiting import Watcher

_COLOURS = {"completed": "green", "completed_with_failures": "yellow", "failed": "red", "cancelled": "red"}
_QUIET_FOR = timedelta(seconds=10)
_TABLES_SHOWN = 40
_ACTIONS_SHOWN = 3


def print_json(value: Any) -> None:
    from ..records.rows import to_json

    sys.stdout.buffer.write(to_json(value).encode() + b"\n")


def print_reports(reports: Sequence["Report"], *, json: bool, advises: bool = True) -> None:
    for report in reports:
        if json:
            print_json(report.receipt)
        else:
            advice = advice_lines(report.receipt.get("advice", []), report.receipt["job_run_id"]) if advises else []
            click.echo("\n  ".join([*_describe(report), *advice]))


def _describe(report: "Report") -> list[str]:
    receipt = report.receipt
    if "verification" in receipt:
        return _describe_verify(report)
    run, status, counts = receipt["job_run_id"], receipt["status"], receipt["counts"]
    state = _styled(status)
    took = f"for {duration(report.duration)}" if status in LIVE else f"after {duration(report.duration)}"
    lines = [f"{receipt['sync']}: {state} {took} (run {run})", _in_words(counts), *_of_tables(receipt)]
    if receipt["poison"]:
        lines.append("Unreadable: " + ", ".join(f"{n:,} {reason}" for reason, n in receipt["poison"].items()))
    if report.doing:
        lines.append(f"Now {report.doing}")
    if receipt["proof"]:
        lines.append(f"Proof: {'; '.join(claims(receipt['proof']))}")
    if lag := receipt.get("lag"):
        lines.append(f"Lag: {duration(timedelta(seconds=lag['seconds']))}, with {lag['bytes']:,} bytes of log held")
    lines += [f"Schema: {printable(sentence)}" for sentence in sentences(receipt["schema_changes"])]
    lines += [f"Notice: {printable(notice)}" for notice in receipt["notices"]]
    if receipt["error"]:
        lines.append(f"{receipt['error']['code']}: {receipt['error']['message']}")
    return lines


def advice_lines(problems: Sequence[Problem], own_run: str = "", *, most: int | None = _ACTIONS_SHOWN) -> list[str]:
    """Each problem with its best actions as commands. The error of `own_run` has been printed already."""
    lines = []
    for problem in problems:
        lines += [problem["message"]] * (problem.get("job_run_id") != own_run)
        lines += [f"  {instruction(action)}" for action in problem["actions"][:most]]
    return list(map(printable, lines))


def print_timing(report: "Report") -> None:
    from ..records.timing import PARTS

    if timing := report.receipt["timing"]:
        parts = ", ".join(f"{duration(timedelta(seconds=timing[part]))} {part}" for part in PARTS)
        requests = f"; {counted(timing['requests'], 'request')}, {counted(timing['retries'], 'retry', 'retries')}"
        click.echo(f"  Time: {parts}{requests * bool(timing['requests'] or timing['retries'])}\n  {report.bottleneck}")


def _styled(status: str) -> str:
    return click.style(status.replace("_", " "), fg=_COLOURS.get(status), bold=True)


def _in_words(counts: Counts) -> str:
    numbers = {name: n for name, n in counts.items() if name != "read" and (n or name == "delivered")}
    outcomes = (f"{n:,} {name.replace('_', '-')}" for name, n in numbers.items())
    return f"{counts['read']:,} read: {', '.join(outcomes)}"


def _of_tables(receipt: Receipt) -> list[str]:
    """A line for each table, as far as they fit on a screen."""
    from ..service.reports import tables_to_show

    shown, rest = tables_to_show(receipt, _TABLES_SHOWN)
    width = max((len(printable(label)) for label in shown), default=0)
    lines, told = [], receipt["error"]["message"] if receipt["error"] else ""
    for label, table in shown.items():
        summary = _in_words(table["counts"]) + f", {table['status']}" * (table["status"] in LIVE)
        if error := table["error"]:
            # A whole group can fail with one message, which the run's own error may give too.
            news = "" if error["message"] in told else f": {printable(error['message'])}"
            code = "" if error["code"] == table["status"] else f" ({error['code']})"
            summary, told = f"{_styled(table['status'])}{code}{news}", told + error["message"]
        lines.append(f"  {printable(label):{width}}  {summary}")
    return lines + [f"  {rest}. --json lists all."] * bool(rest)


def _describe_verify(report: "Report") -> list[str]:
    receipt, result = report.receipt, report.receipt["verification"]
    state = click.style(result["status"], fg=_COLOURS.get(receipt["status"]), bold=True)
    took = f"{'for' if receipt['status'] in LIVE else 'after'} {duration(report.duration)}"
    lines = [f"{receipt['sync']}: {state} {took} (verify {receipt['job_run_id']})", findings(result)]
    for label, table in result.get("tables", {}).items():
        if table["status"] in ("different", "failed") or table.get("repaired"):
            lines.append(f"{printable(label)} is {table['status']}. {findings(table)}")
    lines += [f"Notice: {printable(notice)}" for notice in receipt["notices"]]
    if receipt["error"]:
        lines.append(f"{receipt['error']['code']}: {receipt['error']['message']}")
    return lines


def print_table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    table = [[_cell(value) for value in row] for row in [columns, *rows]]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _cell(value: Any) -> str:
    from ..records.rows import to_json

    return printable(to_json(value) if isinstance(value, dict | list | bool | None) else str(value))


def printable(text: str) -> str:
    """The text with its control characters escaped, since a source's data must not steer the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def duration(length: timedelta) -> str:
    seconds = max(0.0, length.total_seconds())
    minutes, whole_seconds = divmod(int(seconds), 60)
    if not minutes:
        return f"{seconds:.1f}s"
    return f"{minutes}m {whole_seconds:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def tell_of_retries() -> None:
    """Put the waits of a read in this process into words, on standard error. A worker logs them as events."""
    import logging

    told = ""

    def tell(record: logging.LogRecord) -> bool:
        nonlocal told
        fields = vars(record)
        if "seconds" in fields and fields["why"] != told:
            told = fields["why"]
            print(f"Waiting {duration(timedelta(seconds=fields['seconds']))}: {printable(told)}", file=sys.stderr)
        return False

    handler = logging.StreamHandler()
    handler.addFilter(tell)
    logging.getLogger("rowcall.engine").addHandler(handler)


@contextmanager
def watching() -> Iterator["Watcher"]:
    """Show live runs on standard error: bars on a terminal, and otherwise only a word about long waits."""
    if sys.stderr.isatty():
        with _bars() as watch:
            yield watch
        return
    told: set[str] = set()

    def tell_of_waits(reports: list["Report"]) -> None:
        for report in reports:
            sync, doing = report.receipt["sync"], report.doing or ""
            kind = f"{sync} {doing.partition(':')[2] or doing}"  # Less the seconds left, which keep changing.
            if doing.startswith("waiting") and report.duration > _QUIET_FOR and kind not in told:
                told.add(kind)
                print(f"{sync} is {doing}", file=sys.stderr)

    yield tell_of_waits


@contextmanager
def _bars() -> Iterator["Watcher"]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TextColumn

    columns = (TextColumn("{task.description}"), BarColumn(24), TextColumn("{task.fields[note]}", markup=False))
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        tasks: dict[str, TaskID] = {}

        def draw(reports: list["Report"]) -> None:
            for report in reports:
                sync, read, expected = report.receipt["sync"], report.receipt["counts"]["read"], report.expected_rows
                if sync not in tasks:
                    tasks[sync] = bars.add_task(sync, total=None, completed=read, note="")
                # Each of many tables is read and then published, and nobody has counted their rows.
                tally = report.tally
                done, total = (tally.read + tally.ended, 2 * tally.total) if tally else (read, expected)
                bars.update(tasks[sync], completed=done, total=total)
                bars.update(tasks[sync], note=_note(report, bars.tasks[tasks[sync]].speed))

        yield draw


def _note(report: "Report", rate: float | None) -> str:
    read, expected = report.receipt["counts"]["read"], report.expected_rows
    parts = [f"{read:,} of {expected:,} rows" if expected else f"{read:,} rows"]
    if report.receipt["status"] not in LIVE:
        parts.append(report.receipt["status"].replace("_", " "))
    elif report.doing:
        parts.append(report.doing)
    elif rate:
        parts.append(f"{rate:,.0f}/s")
        if expected and expected > read:
            parts.append(f"{duration(timedelta(seconds=(expected - read) / rate))} left")
    return "  ".join(parts)
