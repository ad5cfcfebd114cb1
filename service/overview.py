"""What a person looks at: how each sync stands, and pages of its runs, failed records and dead letters."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from functools import cached_property
from typing import Any, Generic, TypeVar

from psycopg import Connection

from ..config.ordering import in_order
from ..engine.verify import results
from ..records.receipt import Difference, Lag
from ..store import change_capture, comparisons, overview, workers
from ..store import runs as stored_runs
from ..store.comparisons import Standing
from ..store.failure_lists import Failure, ReasonCount, SortKey, reason_counts
from ..store.overview import AppliedSync, RunLine
from ..store.runs import Run, RunKind
from . import dead_letters
from .failures import Subject, holders

RECENT_RUNS = 20
PAGE_SIZE = 50
LONGEST_TEXT = 4000
_GRACE = timedelta(minutes=2)

Item = TypeVar("Item")


class Health(IntEnum):
    """In the order that they deserve attention."""

    FAILED = 0
    CANCELLED = 1
    DIFFERENT = 2
    ROWS_MISSING = 3
    OVERDUE = 4
    LIVE = 5
    WELL = 6
    IDLE = 7


@dataclass(frozen=True, kw_only=True)
class SyncSummary(AppliedSync):
    recent: list[RunLine]  # Newest first.
    verdict: Standing | None  # That of its latest verify.
    lag: Lag | None  # For a sync with `cdc`.

    @property
    def owed(self) -> int:
        return self.owed_rows + self.dead_letters

    @property
    def last(self) -> RunLine | None:
        """The live run, which may be an older one that was resumed, or else the newest."""
        return next((run for run in self.recent if run.is_live), self.recent[0] if self.recent else None)

    @property
    def is_live(self) -> bool:
        return self.last is not None and self.last.is_live

    @cached_property
    def health(self) -> Health:
        """How the sync stands. Neither a live run nor a good retry hides that the last read of its source failed."""
        ended = [run for run in self.recent if not run.is_live]
        deciding = ended[:1] + [run for run in ended if RunKind(run.kind).reads_source][:1]
        if any(run.status == "failed" for run in deciding):
            return Health.FAILED
        if any(run.status == "cancelled" for run in deciding):
            return Health.CANCELLED
        if self.verdict and self.verdict.differences:
            return Health.DIFFERENT
        if self.owed or any(run.dropped for run in deciding):
            return Health.ROWS_MISSING
        if self.is_overdue:
            return Health.OVERDUE
        if self.is_live:
            return Health.LIVE
        return Health.WELL if ended else Health.IDLE

    @property
    def is_overdue(self) -> bool:
        """Whether a scheduled run should have started. With no live run to wait for, that means beat is down."""
        return not self.is_live and self.next_tick_at is not None and self.next_tick_at < datetime.now(UTC) - _GRACE

    @property
    def in_trouble(self) -> bool:
        return self.health < Health.LIVE

    @property
    def last_failure(self) -> RunLine | None:
        """The run that makes its health FAILED."""
        return next(run for run in self.recent if run.status == "failed") if self.health is Health.FAILED else None


@dataclass(frozen=True, slots=True)
class Page(Generic[Item]):
    items: list[Item]
    has_more: bool


def syncs(conn: Connection) -> list[SyncSummary]:
    """Every sync's summary, those in trouble first, and then in the order that `after` gives.

    A pruned sync is shown only while it owes rows or runs.
    """
    shown = [s for s in _summaries(conn, only=None) if not s.is_pruned or s.owed or s.is_live]
    by_name = {summary.sync.name: summary for summary in shown}
    names = in_order(by_name, {name: summary.sync.after for name, summary in by_name.items()})
    return sorted((by_name[name] for name in names), key=lambda summary: summary.health)


def sync(conn: Connection, about: Subject) -> SyncSummary:
    [summary] = _summaries(conn, only=about.sync)
    return summary


def _summaries(conn: Connection, *, only: str | None) -> list[SyncSummary]:
    applied = overview.applied_syncs(conn, only=only)
    recent = defaultdict(list)
    for run in overview.recent_runs(conn, [each.sync.name for each in applied], limit=RECENT_RUNS):
        recent[run.sync].append(run)
    verdicts, lags = comparisons.standings(conn, only=only), change_capture.lags(conn, only)
    return [
        SyncSummary(
            **vars(it), recent=recent[it.sync.name], verdict=verdicts.get(it.sync.name), lag=lags.get(it.sync.name)
        )
        for it in applied
    ]


def differences(conn: Connection, job_run_id: str | None) -> Page[Difference]:
    """The first few that a verify found. There are none once its run has been cleaned up."""
    run = stored_runs.find(conn, job_run_id) if job_run_id else None
    if run is None or run.is_live:
        return Page([], False)
    found = comparisons.page_of_differences(conn, run.id, after=0, limit=PAGE_SIZE + 1)
    return _page([results.difference(run, sync, each) for _, sync, each in found])


def successor(conn: Connection, run: Run) -> Run | None:
    """The later run that keeps this one from being resumed, if any does."""
    return stored_runs.successor(conn, run)


def worker_processes(conn: Connection) -> int:
    return workers.live_processes(conn)


def runs(conn: Connection, name: str, *, before: int | None) -> Page[RunLine]:
    return _page(overview.recent_runs(conn, [name], limit=PAGE_SIZE + 1, before=before))


def reasons(conn: Connection, about: Subject) -> list[ReasonCount]:
    rows = Counter[str]()
    for holder in holders(conn, about):
        rows.update(dict(reason_counts(conn, holder.sync, holder.run)))
    return sorted(map(ReasonCount._make, rows.items()), key=lambda count: (-count.rows, count.reason))


def failures(
    conn: Connection, about: Subject, *, reason: str | None, after: SortKey | None, of_table: str = ""
) -> Page[tuple[str, Failure]]:
    """A page of failures, each with its table or "". `after` is a place among those `of_table`.

    A key or a row longer than LONGEST_TEXT is cut just past it.
    """
    found: list[tuple[str, Failure]] = []
    for holder in holders(conn, about):
        if (table := holder.table or "") >= of_table and (limit := PAGE_SIZE + 1 - len(found)):
            start = after if table == of_table else None
            page = holder.failures(as_added=True).page(
                conn, after=start, limit=limit, with_rows=True, reason=reason, characters=LONGEST_TEXT + 1
            )
            found += ((table, failure) for failure in page)
    return _page(found)


def letters(conn: Connection, about: Subject, *, after: int) -> Page[dict[str, Any]]:
    # Large letters make a page short, so its length does not tell whether it is the last.
    found = dead_letters.page(conn, about, after=after, limit=PAGE_SIZE)
    return Page(found, bool(found and dead_letters.page(conn, about, after=found[-1]["id"], limit=1)))


def _page(one_too_many: list[Item]) -> Page[Item]:
    return Page(one_too_many[:PAGE_SIZE], len(one_too_many) > PAGE_SIZE)
