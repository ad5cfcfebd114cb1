"""What a person looks at: the syncs, and pages of their runs, failed records and dead letters."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar, get_args

from psycopg import Connection

from ..config.ordering import in_order
from ..engine.runs import health
from ..engine.runs.health import SyncSummary
from ..engine.verify import results
from ..records.advice import ProblemKind
from ..records.receipt import Difference
from ..store import comparisons, overview, owed_groups, workers
from ..store import runs as stored_runs
from ..store.failure_lists import Failure, ReasonCount, SortKey, reason_counts
from ..store.overview import DatedChange, RunLine
from ..store.owed_groups import Choice
from . import dead_letters
from .failures import Subject, holders

RECENT_RUNS = 20
PAGE_SIZE = 50
LONGEST_TEXT = 4000
FILTERS: dict[str, Callable[[SyncSummary], object]] = {
    "all": lambda summary: True,
    "attention": lambda summary: summary.troubles,
    "live": lambda summary: summary.live,
    "owing": lambda summary: summary.owed,
    "scheduled": lambda summary: summary.schedule,
}
_FEW = 10

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class Page(Generic[Item]):
    items: list[Item]
    has_more: bool


def syncs(conn: Connection) -> list[SyncSummary]:
    """Every sync's summary, those in trouble first, and then in the order that `after` gives.

    A pruned sync is shown only while it owes rows or runs.
    """
    by_name = {it.sync.name: it for it in health.summaries(conn) if not it.is_pruned or it.owed or it.live}
    names = in_order(by_name, {name: summary.sync.after for name, summary in by_name.items()})
    return sorted((by_name[name] for name in names), key=_urgency)


def _urgency(summary: SyncSummary) -> tuple[int, bool, bool]:
    kinds = get_args(ProblemKind)
    gravest = kinds.index(summary.troubles[0].kind) if summary.troubles else len(kinds)
    return gravest, not summary.live, not summary.last


def matching(summaries: Sequence[SyncSummary], search: str) -> list[SyncSummary]:
    """Those that have each word of the search in their name, workspace, mode, or the type of an end."""

    def text_of(summary: SyncSummary) -> str:
        sync = summary.sync
        return f"{sync.name} {sync.workspace} {sync.mode} {sync.source.type} {sync.destination.type}".casefold()

    return [it for it in summaries if all(word in text_of(it) for word in search.casefold().split())]


def sync(conn: Connection, about: Subject) -> SyncSummary:
    return health.summary(conn, about.sync)


def recent_runs(conn: Connection, summaries: Sequence[SyncSummary]) -> dict[str, list[RunLine]]:
    """The latest runs of each of these syncs, newest first."""
    recent = defaultdict(list)
    for run in overview.recent_runs(conn, [summary.sync.name for summary in summaries], limit=RECENT_RUNS):
        recent[run.sync].append(run)
    return recent


def started_since(conn: Connection, name: str, moment: datetime, kinds: Collection[str]) -> str | None:
    """The id of the sync's latest run of one of these kinds, if that began after the moment."""
    recent = overview.recent_runs(conn, [name], limit=RECENT_RUNS)
    return next((run.job_run_id for run in recent if run.kind in kinds and run.created_at > moment), None)


def schema_changes(conn: Connection, name: str) -> Page[DatedChange]:
    found = overview.schema_changes(conn, name, limit=_FEW + 1)
    return Page(found[:_FEW], len(found) > _FEW)


def owed_keys(conn: Connection, about: Subject, choice: Choice) -> list[tuple[str, str]]:
    """The first few keys among the chosen owed rows, each with its table or ""."""
    found: list[tuple[str, str]] = []
    for holder in holders(conn, about):
        if limit := _FEW - len(found):
            keys = owed_groups.examples(conn, holder.sync, holder.run_id, choice, limit=limit, characters=LONGEST_TEXT)
            found += ((holder.table or "", key) for key in keys)
    return found


def letters_left_by(conn: Connection, about: Subject) -> tuple[int, int] | None:
    """For a whole run: how many of its dead letters still wait, and how many were discarded."""
    return owed_groups.letters_left_by(conn, about.run.job_run_id) if about.run and not about.tables else None


def differences(conn: Connection, job_run_id: str | None) -> Page[Difference]:
    """The first few that a verify found. There are none once its run has been cleaned up."""
    run = stored_runs.find(conn, job_run_id) if job_run_id else None
    if run is None or run.is_live:
        return Page([], False)
    found = comparisons.page_of_differences(conn, run.id, after=0, limit=PAGE_SIZE + 1)
    return _page([results.difference(run, sync, each) for _, sync, each in found])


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
