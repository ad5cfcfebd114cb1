"""How each sync stands: whether it needs attention, and why. It takes the same few queries for one sync as for all."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

from psycopg import Connection

from ...records.advice import ProblemKind
from ...records.receipt import Lag
from ...records.wording import counted, findings
from ...store import change_capture, comparisons, overview
from ...store.comparisons import Standing
from ...store.overview import AppliedSync, RunLine
from ...store.runs import Run, RunKind

_GRACE = timedelta(minutes=2)


class Trouble(NamedTuple):
    kind: ProblemKind
    message: str
    run: RunLine | None = None


@dataclass(frozen=True, kw_only=True)
class SyncSummary(AppliedSync):
    deciding: list[RunLine]  # Its latest runs, and its latest that read the source. Newest first.
    verdict: Standing | None  # That of its latest verify.
    lag: Lag | None  # For a sync with `cdc`.

    @property
    def owed(self) -> int:
        return self.owed_rows + self.dead_letters

    @property
    def live(self) -> RunLine | None:
        return next((run for run in self.deciding if run.is_live), None)

    @property
    def last(self) -> RunLine | None:
        """The run whose status is the sync's: the live one, else one that is unfinished, else the last to end."""
        return self.live or next(iter(self._unfinished or self._ended), None)

    @property
    def is_overdue(self) -> bool:
        """Whether a scheduled run should have started. With no live run to wait for, that means beat is down."""
        return not self.live and self.next_tick_at is not None and self.next_tick_at < self.as_of - _GRACE

    @cached_property
    def troubles(self) -> list[Trouble]:
        """Why it needs attention, gravest first. Neither a live run nor a good retry hides an unfinished read."""
        found = [Trouble("stopped", how_it_stopped(run), run) for run in self._unfinished]
        if self.verdict and self.verdict.differences:
            found.append(
                Trouble("different", f"The destination differs from the source. {findings(self.verdict.tally)}.")
            )
        if self.owed:
            found.append(Trouble("owed", f"The sync owes {amount(self.owed_rows, self.dead_letters)}."))
        if run := next((run for run in self._ended if run.dropped), None):
            rows = counted(run.dropped, "unreadable row")
            found.append(Trouble("dropped", f"The run {run.job_run_id} dropped {rows}, as `dead_letters` is off.", run))
        if self.is_overdue:
            found.append(Trouble("overdue", "A scheduled run is overdue. Check that `rowcall beat` is running."))
        return found

    @cached_property
    def _ended(self) -> list[RunLine]:
        """The run that ended last, and the last to read the source."""
        ended = [run for run in self.deciding if not run.is_live]
        latest = sorted(ended, key=lambda run: (run.ended_at or run.created_at, run.id))[-1:]
        return list(dict.fromkeys(latest + [run for run in ended if RunKind(run.kind).reads_source][:1]))

    @cached_property
    def _unfinished(self) -> list[RunLine]:
        """Those of them that stopped, the read first. A retry has nothing left to finish once nothing is owed."""
        stopped = [run for run in reversed(self._ended) if run.error_code]
        return [run for run in stopped if self.owed or not RunKind(run.kind).sends_owed]


def how_it_stopped(run: Run | RunLine) -> str:
    name = f"The {'run' if RunKind(run.kind).reads_source else run.kind} {run.job_run_id}"
    so_far = f" after {counted(run.read, 'row')}" if run.read else ""
    if run.status == "cancelled":
        return f"{name} was cancelled{so_far}, and is unfinished."
    return f"{name} failed{so_far}, and is unfinished. {run.error_message}"


def amount(rows: int, letters: int) -> str:
    """What is owed, as in "3 rows and 1 dead letter"."""
    return " and ".join(counted(number, noun) for number, noun in ((rows, "row"), (letters, "dead letter")) if number)


def summary(conn: Connection, sync: str) -> SyncSummary:
    [found] = summaries(conn, only=sync)
    return found


def summaries(conn: Connection, *, only: str | None = None) -> list[SyncSummary]:
    applied = overview.applied_syncs(conn, only=only)
    deciding = defaultdict(list)
    for run in overview.deciding_runs(conn, [each.sync.name for each in applied]):
        deciding[run.sync].append(run)
    verdicts, lags = comparisons.standings(conn, only=only), change_capture.lags(conn, only)
    return [
        SyncSummary(
            **vars(it), deciding=deciding[it.sync.name], verdict=verdicts.get(it.sync.name), lag=lags.get(it.sync.name)
        )
        for it in applied
    ]
