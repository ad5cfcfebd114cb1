"""Runs, failed records and dead letters, a page at a time, for a reader who holds only a token in between."""

from typing import Any, TypedDict

from psycopg import Connection

from ..engine.runs.receipts import receipts
from ..records.errors import Conflict, UsageError
from ..records.receipt import FailedRecordReport, Receipt
from ..store import run_lists
from ..store import runs as stored_runs
from ..store.failure_lists import FailureList
from ..store.runs import Run
from . import dead_letters, failures, page_tokens, runs


class RunPage(TypedDict):
    records: list[Receipt]
    next: str | None


class FailedRecordPage(TypedDict):
    records: list[FailedRecordReport]
    next: str | None


class DeadLetterPage(TypedDict):
    records: list[dict[str, Any]]
    next: str | None


def of_runs(conn: Connection, sync: str | None, *, size: int, token: str | None) -> RunPage:
    """Newest first."""
    if sync is not None and not sync.isprintable():
        raise UsageError("`sync` is not the name of a sync.")
    listing = f"runs of {sync or ''}"
    [before] = page_tokens.read(listing, token, 1) if token else [stored_runs.AFTER_EVERY_RUN]
    found = stored_runs.latest(conn, sync=sync, limit=size + 1, before=before)
    return RunPage(
        records=receipts(conn, found[:size]),
        next=page_tokens.write(listing, found[size - 1].id) if len(found) > size else None,
    )


def of_failed_records(
    conn: Connection, job_run_id: str, *, size: int, token: str | None, follow: bool
) -> FailedRecordPage:
    """In the order they were added. With `follow`, a live run's last page has a `next` too."""
    run = runs.get(conn, job_run_id)
    listing = f"failed records of {run.id}"
    generation, after = page_tokens.read(listing, token, 2) if token else (run.generation, 0)
    found = FailureList.of_run(run, as_added=True).page(conn, after=("", after), limit=size + 1, with_rows=False)
    page = found[:size]
    if after:
        _check_same_read(conn, run, generation)
    else:
        generation = run.generation
    after = page[-1].bookmark[1] if page else after
    goes_on = len(found) > size or (follow and run.is_live)
    return FailedRecordPage(
        records=[failures.report(failure) for failure in page],
        next=page_tokens.write(listing, generation, after) if goes_on else None,
    )


def of_dead_letters(conn: Connection, job_run_id: str, *, size: int, token: str | None, follow: bool) -> DeadLetterPage:
    """In the order the run met them. A page of large ones is cut short."""
    run = runs.get(conn, job_run_id)
    listing = f"dead letters of {run.id}"
    generation, after = page_tokens.read(listing, token, 2) if token else (run.generation, 0)
    places = run_lists.letter_places(conn, run.id, after=after, limit=size + 1)
    ids = list(places)[:size]
    page = run_lists.letters(conn, ids, max_bytes=dead_letters.PAGE_BYTES)
    if after and not run.reads_inbox:  # An inbox's letters stay listed when its read begins again.
        _check_same_read(conn, run, generation)
    if ids:
        after = places[page[-1].id if page else ids[-1]]
    goes_on = max(places.values(), default=after) > after or (follow and run.is_live)
    return DeadLetterPage(
        records=[dead_letters.report(letter) for letter in page],
        next=page_tokens.write(listing, run.generation, after) if goes_on else None,
    )


def _check_same_read(conn: Connection, run: Run, generation: int) -> None:
    """Asked after the page was read, so that a restart just before it cannot slip by."""
    if runs.get(conn, run.job_run_id).generation != generation:
        raise Conflict(f"{run.job_run_id} began its read again, which emptied this list. Start from its first page.")
