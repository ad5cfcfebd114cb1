"""What becomes of poison, and of the stored messages and dead letters that a run has read."""

import logging
from collections import Counter
from collections.abc import Sequence

from psycopg import Connection

from ...records.outcome import Outcome, Progress
from ...records.poison import Poison
from ...store import dead_letters, inbox, metrics, runs
from ...store.runs import Run
from ..worker.turn import Turn

_LOGGED_SINGLY = 100
_OVERTAKEN = (
    "Some corrected dead letters were given up, since the source has given a later version of their rows or no longer "
    "has them. They count as filtered."
)

log = logging.getLogger(__name__)


def _disposition(run: Run) -> str:
    """Whether poison is parked or dropped. In a retry it stays parked, whatever the definition says today."""
    return "parked" if run.snapshot.dead_letters or run.kind.sends_owed else "dropped"


def store(conn: Connection, run: Run, outcome: Outcome) -> None:
    """Park or drop a batch's poison, and count it."""
    poison = outcome.progress.placed_poison(after=outcome.position)
    if not poison:
        return
    disposition, reasons = _disposition(run), Counter[str](p.reason for p in poison)
    if disposition == "parked":
        dead_letters.park(conn, run, poison, str(run.snapshot.destination.settings.get("table", run.sync)))
    runs.count_poison(conn, run, reasons, parked=disposition == "parked")
    for reason, count in sorted(reasons.items()):
        labels = {"sync": run.snapshot.own_name, "reason": reason, "disposition": disposition}
        metrics.increase(conn, "rowcall_ingest_poison_total", labels, count)


def log_each(turn: Turn, poison: Sequence[Poison]) -> None:
    event = f"poison.{_disposition(turn.run)}"
    for p in poison[:_LOGGED_SINGLY]:
        log.error(event, extra=turn.log_fields | {"reason": p.reason, "position": p.position, "why": p.description})
    for reason, count in Counter(p.reason for p in poison[_LOGGED_SINGLY:]).items():
        log.error(event, extra=turn.log_fields | {"reason": reason, "more": count})


def consume(conn: Connection, run: Run, progress: Progress, *, at_once: bool) -> None:
    """Remove the inbox messages or dead letters that a batch came from: at once, or when it is published."""
    if progress.findings and progress.findings.overtaken:
        runs.add_notice(conn, run.id, "overtaken_letters", _OVERTAKEN)
    if progress.findings and progress.findings.bookmarks:  # A file that could not be read before now has been.
        dead_letters.remove_files(conn, run, [name for _, name, _ in progress.findings.bookmarks])
    if progress.consumed:
        origin = dead_letters if run.kind.sends_owed else inbox
        (origin.remove if at_once else origin.mark_consumed)(conn, run, progress.consumed)
    if run.reads_inbox and progress.poison and not at_once:  # It is accounted for, whatever becomes of this run.
        inbox.remove(conn, run, [int(p.position["message"]) for p in progress.poison])


def settle_published(conn: Connection, run: Run) -> None:
    """Remove what a published run has consumed, and the dead letters that a `replace` has superseded."""
    (dead_letters if run.kind.sends_owed else inbox).remove_consumed(conn, run)
    if run.snapshot.clears:
        dead_letters.remove_superseded(conn, run)
