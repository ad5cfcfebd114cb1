"""Runs, failed records and dead letters, a page at a time. An opaque token says where the next page starts."""

import struct
from base64 import b64decode, urlsafe_b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypedDict, TypeVar
from zlib import crc32

from psycopg import Connection

from ..engine.runs.receipts import receipts
from ..engine.verify import results
from ..records.errors import Conflict, UsageError
from ..records.receipt import Difference, FailedRecordReport, Receipt
from ..store import comparisons
from ..store import runs as stored_runs
from ..store.dead_letters import by_ids, ordinals_in_run
from ..store.failure_lists import Failure
from ..store.runs import Run
from . import dead_letters, failures, runs
from .failures import Holder, Subject

_CHECKSUM_BYTES = 4

_Item = TypeVar("_Item")


class RunPage(TypedDict):
    records: list[Receipt]
    next: str | None


class FailedRecordPage(TypedDict):
    records: list[FailedRecordReport]
    next: str | None


class DeadLetterPage(TypedDict):
    records: list[dict[str, Any]]
    next: str | None


class DifferencePage(TypedDict):
    records: list[Difference]
    next: str | None


def of_differences(conn: Connection, job_run_id: str, *, size: int, token: str | None) -> DifferencePage:
    run, listing = runs.get(conn, job_run_id), f"differences of {job_run_id}"
    if run.is_live:
        raise Conflict(f"{job_run_id} has not ended, so what it has found may still change.")
    [after] = read_token(listing, token, 1) if token else [0]
    found = comparisons.page_of_differences(conn, run.id, after=after, limit=size + 1)
    return DifferencePage(
        records=[results.difference(run, sync, each) for _, sync, each in found[:size]],
        next=write_token(listing, found[size - 1][0]) if len(found) > size else None,
    )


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
    conn: Connection, job_run_id: str, *, size: int, token: str | None, follow: bool, tables: Sequence[str] = ()
) -> FailedRecordPage:
    """A page of failed records, in the order they were added. With `follow`, a live run's last page has a `next`."""

    def read(holder: Holder, after: int, limit: int) -> list[tuple[int, Failure]]:
        found = holder.failures(as_added=True).page(conn, after=("", after), limit=limit, with_rows=False)
        return [(failure.ordinal, failure) for failure in found]

    walk = _Walk(conn, "failed records", job_run_id, tables, token)
    found = walk.entries(read, size + 1)
    page = found[:size]
    if walk.has_begun:
        _check_same_read(conn, walk.run, walk.generation)
    goes_on = len(found) > size or (follow and walk.run.is_live)
    return FailedRecordPage(
        records=[failures.report(entry.item, entry.holder.table) for entry in page],
        next=walk.token_after(page) if goes_on else None,
    )


def of_dead_letters(
    conn: Connection, job_run_id: str, *, size: int, token: str | None, follow: bool, tables: Sequence[str] = ()
) -> DeadLetterPage:
    """A page of dead letters, in the order the run met them. A page of large ones is cut short."""

    def read(holder: Holder, after: int, limit: int) -> list[tuple[int, int]]:
        ordinals = ordinals_in_run(conn, holder.run_id or 0, after=after, limit=limit)
        return [(ordinal, id_) for id_, ordinal in ordinals.items()]

    walk = _Walk(conn, "dead letters", job_run_id, tables, token)
    found = walk.entries(read, size + 1)
    ids = [entry.item for entry in found[:size]]
    page = by_ids(conn, ids, max_bytes=dead_letters.PAGE_BYTES)
    if walk.has_begun and not walk.run.reads_inbox:  # An inbox's letters stay listed when its read begins again.
        _check_same_read(conn, walk.run, walk.generation)
    passed = found[: ids.index(page[-1].id) + 1 if page else len(ids)]
    labels = {entry.item: entry.holder.table for entry in passed}
    goes_on = len(found) > len(passed) or (follow and walk.run.is_live)
    return DeadLetterPage(
        records=[dead_letters.report(letter, labels[letter.id]) for letter in page],
        next=walk.token_after(passed) if goes_on else None,
    )


@dataclass(frozen=True, slots=True)
class _Entry(Generic[_Item]):
    holder: Holder
    ordinal: int
    item: _Item


class _Walk:
    """A place in one of a run's lists. For a sync of many, the list goes through its tables one after another."""

    def __init__(self, conn: Connection, what: str, job_run_id: str, tables: Sequence[str], token: str | None) -> None:
        self.run = run = runs.get(conn, job_run_id)
        self._holders = failures.holders(conn, Subject(run.sync, run, tuple(tables)), in_step=True)
        self._listing = f"{what} of {run.id}" + f" in {sorted(tables)!a}" * bool(tables)
        self._length = 3 if run.snapshot.has_tables else 2  # A run's own list need not say whose it is.
        place = read_token(self._listing, token, self._length) if token else (run.generation, 0)
        self.generation, self._after, self._run_id = (*place, run.id)[:3]

    @property
    def has_begun(self) -> bool:
        return bool(self._after)

    def entries(self, read: Callable[[Holder, int, int], list[tuple[int, _Item]]], limit: int) -> list[_Entry[_Item]]:
        """What follows this place. `read` gives so many of a holder's ordinals and items, after an ordinal."""
        found: list[_Entry[_Item]] = []
        for holder in self._holders:
            if (holder.run_id or 0) >= self._run_id and len(found) < limit:
                after = self._after if holder.run_id == self._run_id else 0
                found += (_Entry(holder, *each) for each in read(holder, after, limit - len(found)))
        return found

    def token_after(self, passed: Sequence[_Entry[Any]]) -> str:
        place = (passed[-1].ordinal, passed[-1].holder.run_id or 0) if passed else (self._after, self._run_id)
        return write_token(self._listing, *(self.run.generation, *place)[: self._length])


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
