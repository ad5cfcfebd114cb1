"""Printing, for programs and for people."""

import sys
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

from ..records.receipt import LIVE
from ..records.wording import claims, counted

if TYPE_CHECKING:
    from ..service.reports import Report

_COLOURS = {"completed": "green", "completed_with_failures": "yellow", "failed": "red", "cancelled": "red"}


def print_json(value: Any) -> None:
    from ..records.rows import to_json

    sys.stdout.buffer.write(to_json(value).encode() + b"\n")


def print_reports(reports: Sequence["Report"], *, json: bool) -> None:
    for report in reports:
        if json:
            print_json(report.receipt)
        else:
            click.echo("\n  ".join(_describe(report)))


def _describe(report: "Report") -> list[str]:
    receipt = report.receipt
    run, status, counts = receipt["job_run_id"], receipt["status"], dict(receipt["counts"])
    state = click.style(status.replace("_", " "), fg=_COLOURS.get(status), bold=True)
    took = f"for {duration(report.duration)}" if status in LIVE else f"after {duration(report.duration)}"
    read = counts.pop("read")
    outcomes = [f"{n:,} {name.replace('_', '-')}" for name, n in counts.items() if n or name == "delivered"]
    lines = [f"{receipt['sync']}: {state} {took} (run {run})", f"{read:,} read: {', '.join(outcomes)}"]
    if receipt["poison"]:
        lines.append("Unreadable: " + ", ".join(f"{n:,} {reason}" for reason, n in receipt["poison"].items()))
    if report.doing:
        lines.append(f"Now {report.doing}")
    if receipt["proof"]:
        lines.append(f"Proof: {'; '.join(claims(receipt['proof']))}")
    if receipt["error"]:
        lines.append(f"{receipt['error']['code']}: {receipt['error']['message']}")
    if receipt["owed"]:
        lines.append(f"This sync owes {counted(receipt['owed'], 'row')}: rowcall retry --sync {receipt['sync']}")
    if counts["failed"]:
        lines.append(f"See which failed and why: rowcall failures {run}")
    if counts["dead_lettered"]:
        lines.append(f"See what could not be read: rowcall dead-letters {run}")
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
    """Control characters in a source's data must not reach the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def duration(length: timedelta) -> str:
    seconds = max(0.0, length.total_seconds())
    minutes, whole_seconds = divmod(int(seconds), 60)
    if not minutes:
        return f"{seconds:.1f}s"
    return f"{minutes}m {whole_seconds:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"
