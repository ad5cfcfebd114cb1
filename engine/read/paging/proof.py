"""The proof that a paged read was whole. It claims only what it checked."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from ....records.errors import MaybePastTheEnd, StartOver, Unproven
from ....records.identity import identities
from ....records.receipt import Proof, Proven
from ....records.sources import Page, PagedSource, Paging
from .checkpoint import Checkpoint, fingerprint


def has_seams(paging: Paging, key: Sequence[str]) -> bool:
    return paging.style == "offset" and paging.overlap and bool(key)


def prove(
    source: PagedSource,
    fetch: Callable[[int], Page],
    key: Sequence[str],
    checkpoints: Sequence[bytes],
    *,
    repeated_keys: int,
    restarted: bool,
) -> Proven:
    ends = [Checkpoint.decode(checkpoint) for checkpoint in checkpoints]
    paging, ended_by = source.paging, ends[-1].ended_by
    assert ended_by, "the last slice is done only once it has met the end"
    read = sum(checkpoint.rows for checkpoint in ends)
    checks = []

    seams = has_seams(paging, key)
    if seams and any(before.tail[-1:] != [after.head] for before, after in pairwise(ends)):
        raise shifted(source)
    if repeated_keys and not seams and not restarted:
        raise repeated_key(source)
    check_cap(source, read)

    total = min(
        (checkpoint.smallest_total for checkpoint in ends if checkpoint.smallest_total is not None), default=None
    )
    if total is not None and not paging.total_is_estimate:
        if read - repeated_keys < total:
            how = "gave some keys twice, and ended after" if repeated_keys else "ended after"
            raise Unproven("count_mismatch", short_of_total(source, read - repeated_keys, total, how))
        if ends[-1].echoes and ends[-1].total == total < read:
            raise shifted(source)
        checks.append("total")
    # Unbroken seams show that the source itself holds a key twice. Anywhere else it may be one row read twice.
    if repeated_keys and restarted:
        raise repeated_key(source)
    if seams:
        checks.append("seams")
    read_in_parallel = paging.style in ("offset", "page") and not restarted
    if read_in_parallel and not checks and not _last_page_stands(paging, fetch, key, ends):
        raise shifted(source)
    is_numbered = paging.style in ("offset", "page") or ends[-1].had_positions
    return Proven(Proof(ended_by=ended_by, source_total=total, checks=checks), is_numbered and not seams)


def _last_page_stands(
    paging: Paging, fetch: Callable[[int], Page], key: Sequence[str], ends: Sequence[Checkpoint]
) -> bool:
    """Pages read out of order can lose a row to an insert with none read twice, but that moves the last page."""
    last = next((checkpoint for checkpoint in reversed(ends) if checkpoint.asked is not None), None)
    if last is None or last.asked is None or last.asked == paging.first:
        return True
    try:
        rows = fetch(last.asked).rows[: last.last_page_rows]
    except MaybePastTheEnd:
        return False
    return fingerprint(identities(rows, key) if key else rows) == last.last_page


def check_cap(source: PagedSource, rows: int) -> None:
    cap = source.paging.result_cap
    if cap is not None and rows >= cap:
        raise Unproven(
            "count_mismatch",
            f"{source.where} reached its `result_cap` of {cap:,} rows, so it may hold more than it will give. "
            "Narrow the request, for example by dates.",
        )


def short_of_total(source: PagedSource, rows: int, total: int, how: str) -> str:
    return (
        f"{source.where} {how} {rows:,} of the {total:,} rows that it says it has. Check that it sorts by a unique "
        "field and has no limit on paging; where a total is only a guess, the `http`, `odata` and `graphql` sources "
        "take `total_is_estimate: true`."
    )


def shifted(source: PagedSource) -> StartOver:
    return StartOver(
        "source_shifted",
        f"The rows of {source.where} kept moving while they were read. Have it sort by a field that never changes, "
        "give the sync a `key`, or page by cursor or keyset where it offers that.",
    )


def repeated_key(source: PagedSource) -> StartOver:
    return StartOver(
        "source_shifted",
        f"{source.where} gave the same key more than once, so its rows move between pages or `key` is not unique. "
        "Have it sort by a unique field, and check `key`.",
    )
