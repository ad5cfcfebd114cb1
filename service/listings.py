"""Runs, failed records and dead letters, a page at a time. An opaque token says where the next page starts."""

import struct
from base64 import b64decode, urlsafe_b64encode
from typing import Any, TypedDict
from zlib import crc32

from psycopg import Connection

from ..engine.runs.receipts import receipts
from ..records.errors import Conflict, UsageError
from ..records.receipt import FailedRecordReport, Receipt
from ..store import runs as stored_runs
from ..store.dead_letters import by_ids, ordinals_in_run
from ..store.failure_lists import FailureList
from ..store.runs import Run
from . import dead_letters, failures, runs

_CHECKSUM_BYTES = 4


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
    """A page of receipts, newest first."""
    if sync is not None and not sync.isprintable():
        raise UsageError("`sync` is not the name of a sync.")
    listing = f"runs of {sync or ''}"
    [before] = read_token(listing, token, 1) if token else [stored_runs.AFTER_EVERY_RUN]
    found = stored_runs.latest(conn, sync=sync, limit=size + 1, before=before)
    return RunPage(
        records=receipts(conn, found[:size]),
        next=write_token(listing, found[size - 1].id) if len(found) > size else None,
    )


def of_failed_records(
    conn: Connection, job_run_id: str, *, size: int, token: str | None, follow: bool
) -> FailedRecordPage:
    """A page of failed records, in the order they were added. With `follow`, a live run's last page has a `next`."""
    run = runs.get(conn, job_run_id)
    listing = f"failed records of {run.id}"
    generation, after = read_token(listing, token, 2) if token else (run.generation, 0)
    found = FailureList.of_run(run, as_added=True).page(conn, after=("", after), limit=size + 1, with_rows=False)
    page = found[:size]
    if after:
        _check_same_read(conn, run, generation)
    else:
        generation = run.generation
    after = page[-1].ordinal if page else after
    goes_on = len(found) > size or (follow and run.is_live)
    return FailedRecordPage(
        records=[failures.report(failure) for failure in page],
        next=write_token(listing, generation, after) if goes_on else None,
    )


def of_dead_letters(conn: Connection, job_run_id: str, *, size: int, token: str | None, follow: bool) -> DeadLetterPage:
    """A page of dead letters, in the order the run met them. A page of large ones is cut short."""
    run = runs.get(conn, job_run_id)
    listing = f"dead letters of {run.id}"
    generation, after = read_token(listing, token, 2) if token else (run.generation, 0)
    ordinals = ordinals_in_run(conn, run.id, after=after, limit=size + 1)
    ids = list(ordinals)[:size]
    page = by_ids(conn, ids, max_bytes=dead_letters.PAGE_BYTES)
    if after and not run.reads_inbox:  # An inbox's letters stay listed when its read begins again.
        _check_same_read(conn, run, generation)
    if ids:
        after = ordinals[page[-1].id if page else ids[-1]]
    goes_on = max(ordinals.values(), default=after) > after or (follow and run.is_live)
    return DeadLetterPage(
        records=[dead_letters.report(letter) for letter in page],
        next=write_token(listing, run.generation, after) if goes_on else None,
    )


def _check_same_read(conn: Connection, run: Run, generation: int) -> None:
    """Refuse a token from before the run began its read again.

    Call it after the page was read, so that a restart just before the page cannot slip by.
    """
    if runs.get(conn, run.job_run_id).generation != generation:
        raise Conflict(f"{run.job_run_id} began its read again, which emptied this list. Start from its first page.")


def write_token(listing: str, *numbers: int) -> str:
    """A position in the list named `listing`, as an opaque and URL-safe token."""
    position = struct.pack(f">{len(numbers)}q", *numbers)
    return urlsafe_b64encode(_checksum(listing, position) + position).decode().rstrip("=")


def read_token(listing: str, token: str, length: int) -> tuple[int, ...]:
    try:
        data = b64decode(token + "=" * (-len(token) % 4), b"-_", validate=True)
        if data[:_CHECKSUM_BYTES] == _checksum(listing, data[_CHECKSUM_BYTES:]):
            return struct.unpack(f">{length}q", data[_CHECKSUM_BYTES:])
    except (ValueError, struct.error):
        pass
    raise UsageError("The page_token is not one of this list. Pass the `next` of its last page, unchanged.")


def _checksum(listing: str, position: bytes) -> bytes:
    """Catches a token that was damaged, or taken from another list. It is no secret, since a token grants nothing."""
    return crc32(listing.encode() + position).to_bytes(_CHECKSUM_BYTES)
