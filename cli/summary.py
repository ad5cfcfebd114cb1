"""Printing the outcome of many runs on one screen."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..records.wording import counted
from .output import duration, print_reports, print_table

if TYPE_CHECKING:
    from ..service.reports import Report


def print_summary(reports: Sequence["Report"]) -> None:
    """The receipts that need reading, in full, and then a line for every run."""
    if notable := list(filter(_is_notable, reports)):
        print_reports(notable, json=False)
        print()
    print_table(["sync", "status", "read", "delivered", "unchanged", "failed", "took", "run"], [*map(_line, reports)])
    statuses = Counter(report.receipt["status"].replace("_", " ") for report in reports)
    outcomes = ", ".join(f"{number} {status}" for status, number in statuses.most_common())
    delivered = counted(sum(report.receipt["counts"]["delivered"] for report in reports), "row")
    print(f"\n{len(reports)} syncs: {outcomes}. {delivered} delivered.")


def _is_notable(report: "Report") -> bool:
    receipt = report.receipt
    has_news = receipt.get("advice") or receipt["notices"] or receipt["schema_changes"]
    return bool(has_news) or receipt["status"] == "completed_with_failures"


def _line(report: "Report") -> list[str]:
    receipt, counts = report.receipt, report.receipt["counts"]
    lost = counts["failed"] + counts["dead_lettered"] + counts["dropped"]
    numbers = (f"{number:,}" for number in (counts["read"], counts["delivered"], counts["unchanged"], lost))
    return [receipt["sync"], receipt["status"], *numbers, duration(report.duration), receipt["job_run_id"]]
