"""The words in which the commands and the web pages describe proofs, counts and missing error text."""

from collections.abc import Mapping, Sequence
from typing import Any

from .receipt import Proof

SWITCHES = {
    "capture_error_detail": "`capture_error_detail` was off",
    "capture_errors": "the sync did not have `capture_errors: true`",
    "blocked_connections": "the sync's connection was in `blocked_connections`",
    "blocked_workspaces": "the sync's workspace was in `blocked_workspaces`",
}
_ENDS = {
    "empty_page": "read to an empty page",
    "no_next": "read to the last page",
    "has_more": "read until the source said it had no more",
    "single_reply": "read in one reply",
    "end_status": "read to the page past the end",
    "repeated_page": "read until the last page came again",
    "live_total": "caught up with a source that is still growing",
    "last_row": "read to the last row",
    "empty_queue": "read until the queue was empty",
    "log_marker": "read the log up to the run's own marker",
    "backlog": "read all that the queue held at the start",
}


def findings(tally: Mapping[str, Any]) -> str:
    """What a verify found, as in "1,000 compared: 2 missing, 1 changed"."""
    names = ("repaired", "missing", "extra", "changed", "owed", "behind")
    found = ", ".join(f"{tally[name]:,} {name}" for name in names if tally.get(name))
    return f"{tally['compared']:,} compared{': ' * bool(found)}{found}"


def claims(proof: Proof) -> list[str]:
    """What a proof shows, as phrases for people."""
    said = [_ENDS[proof["ended_by"]]]
    if "total" in proof["checks"]:
        said.append(f"reached the source's total of {proof['source_total']:,}")
    if "seams" in proof["checks"]:
        said.append("each page joined the one before")
    if "snapshot" in proof["checks"]:
        said.append("all tables in one snapshot")
    return said


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listing(names: Sequence[str], *, most: int = 10) -> str:
    """The names as words in a sentence, such as "a, b and 3 more"."""
    *others, last = names if len(names) <= most else [*names[:most], f"{len(names) - most:,} more"]
    return f"{', '.join(others)} and {last}" if others else last
