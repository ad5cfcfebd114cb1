"""The geometry of the drawings. Templates turn it into SVG attributes, since no inline style is allowed."""

from collections.abc import Sequence
from typing import NamedTuple

from ...records.receipt import Timing
from ...records.timing import PARTS
from ...service.reports import Report
from ...store.overview import RunLine

_NARROWEST_PERCENT = 1.2  # One failed row in a million must still be seen.
_LOWEST_COLUMN, _TALLEST_COLUMN = 3, 22


class Segment(NamedTuple):
    kind: str
    rows: int
    start: float  # Both in percent of the bar.
    width: float


class Column(NamedTuple):
    run: RunLine
    slot: int
    height: int


class Bar(NamedTuple):
    run: RunLine
    amount: float
    start: float  # All three in percent of the chart.
    width: float
    height: float


def where_rows_went(report: Report) -> list[Segment]:
    counts = report.receipt["counts"]
    settled = {"delivered": counts["delivered"], "unchanged": counts["unchanged"], "filtered": counts["filtered"]}
    missing = {"failed": counts["failed"], "dead_lettered": counts["dead_lettered"], "dropped": counts["dropped"]}
    staged = counts["read"] - sum(settled.values()) - sum(missing.values())
    unread = 0 if report.receipt["proof"] else (report.expected_rows or 0) - counts["read"]
    parts = {kind: n for kind, n in (settled | {"staged": staged} | missing | {"unread": unread}).items() if n > 0}
    return _segments(parts)


def where_time_went(timing: Timing) -> list[Segment]:
    """A segment for each part that took any time. Its `rows` are milliseconds."""
    return _segments({part: round(timing[part] * 1000) for part in PARTS if timing[part]})


def _segments(parts: dict[str, int]) -> list[Segment]:
    widths = {kind: max(_NARROWEST_PERCENT, 100 * rows / sum(parts.values())) for kind, rows in parts.items()}
    segments, start = [], 0.0
    for kind, rows in parts.items():
        width = 100 * widths[kind] / sum(widths.values())
        segments.append(Segment(kind, rows, round(start, 3), round(width, 3)))
        start += width
    return segments


def columns(newest_first: Sequence[RunLine], slots: int) -> list[Column]:
    """One column for each run, with the newest at the right. Its height shows the rows read."""
    most = max((run.read for run in newest_first), default=0) or 1
    return [
        Column(run, slots - 1 - age, max(_LOWEST_COLUMN, round(_TALLEST_COLUMN * run.read / most)))
        for age, run in enumerate(newest_first)
    ]


def over_time(newest_first: Sequence[RunLine], measure: str) -> tuple[list[Bar], float]:
    """A bar for each run, oldest first, of its rows `read` or its `duration` in seconds. Also the greatest."""
    runs = newest_first[::-1]
    amounts = [run.read if measure == "read" else run.duration.total_seconds() for run in runs]
    most, width = max(amounts), 100 / len(runs)
    heights = [max(_NARROWEST_PERCENT * 2, 100 * amount / (most or 1)) for amount in amounts]
    return [
        Bar(run, amount, round((nth + 0.125) * width, 3), round(width * 0.75, 3), round(height, 2))
        for nth, (run, amount, height) in enumerate(zip(runs, amounts, heights, strict=True))
    ], most
