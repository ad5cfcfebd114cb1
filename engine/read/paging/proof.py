"""The proof that a paged read was whole. It claims only what was checked."""

from collections.abc import Sequence
from itertools import pairwise

from ....records.errors import CapReached, StartOver, Unproven
from ....records.receipt import Proof, Proven
from ....records.sources import PagedSource
from .checkpoint import Checkpoint
from .pages import Pager


def prove(pager: Pager, slices: Sequence[Checkpoint], *, repeated_keys: int, can_reread: bool) -> Proven:
    """Check the seams between slices and the count, given the last checkpoint of each slice."""
    source, last = pager.source, slices[-1]
    assert last.ended_by, "the last slice is done only once it has met the end"
    has_seams = all(each.numbering and each.numbering.overlaps for each in slices)
    is_volatile = any(each.is_volatile for each in slices)
    for before, after in pairwise(slices) if has_seams else ():
        is_edited = None not in (before.version, after.head_version) and before.version != after.head_version
        if before.tail[-1:] != [after.head] or (is_edited and not is_volatile):
            raise pager.shifted()
    # Unbroken seams show that the source itself holds a key twice. Anywhere else it may be one row read twice.
    if repeated_keys and not has_seams:
        raise pager.repeated_key()
    read = sum(each.rows for each in slices) - repeated_keys
    check_cap(source, read if last.rewinds == 0 else 0)

    total = min((each.smallest_total for each in slices if each.smallest_total is not None), default=None)
    is_exact = total is not None and not source.paging.total_is_estimate
    hinted = min((each.hinted_total for each in slices if each.hinted_total), default=None)
    if hinted and read + sum(each.unpacked for each in slices) >= hinted[0]:
        hinted = None  # It may count the rows inside the items.
    expected = total if is_exact else hinted[0] if hinted and total is None else None
    if expected is not None and read < expected:
        failure = _short(pager, last, read, expected, hinted[1] if hinted and total is None else None, repeated_keys)
        # Rows that came and went can explain one short count, so it fails only if it falls short again.
        raise StartOver(failure.code, failure.message) if can_reread and not last.is_careful else failure
    # Rows that looked alike where two pages met were one row read twice, if they have made the count too high.
    if last.echoes and is_exact and last.total == total and read > (total or 0):
        raise pager.shifted()
    has_seams = has_seams and last.numbering is not None and last.numbering.has_seams_up_to(last.position)
    checks = ["total"] * is_exact + ["seams"] * has_seams
    proof = Proof(ended_by=last.ended_by, source_total=total, checks=checks)
    return Proven(proof, (last.numbering is not None or last.had_positions) and not has_seams)


def _short(pager: Pager, last: Checkpoint, read: int, total: int, hint: str | None, repeated_keys: int) -> Unproven:
    where = pager.source.where
    if hint:
        cause = "It may have a limit on paging: narrow the request, for example by dates"
        if last.ended_by == "single_reply":
            cause = "It may have more pages: choose a `paginate.type`"
        return Unproven(
            "unproven_end",
            f"{where} ended after {read:,} rows, but {hint} says {total:,}. {cause}. If that number is no count of "
            "these rows, set `total: false`.",
        )
    unit = "items of its outermost list" if pager.paging.is_nested else "rows"
    how = "refused the next page after" if last.ended_by == "end_status" else "ended after"
    return Unproven(
        "count_mismatch",
        f"{where} {'gave some keys twice, and ' * bool(repeated_keys)}{how} {read:,} of the {total:,} {unit} that it "
        "says it has. Check that it sorts by a unique field, and that `key` is unique. If it has a limit on paging, "
        "narrow the request, for example by dates.",
    )


def check_cap(source: PagedSource, rows: int) -> None:
    cap = source.paging.result_cap
    if cap is not None and rows >= cap:
        raise CapReached(
            "count_mismatch",
            f"{source.where} reached its `result_cap` of {cap:,} rows, so it may hold more than it will give. "
            "Narrow the request, for example by dates.",
        )
