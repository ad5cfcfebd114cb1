"""Judging a second look: what each suspect key's rows amount to."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice, zip_longest
from operator import attrgetter

import msgspec

from ...records.receipt import DifferenceKind
from ...store import comparisons, database, row_hashes
from ...store.comparisons import Found
from ...store.row_hashes import SuspectRow
from ..worker.turn import Turn
from .hashing import Cells
from .pending import pending_keys

_DIFFERENCES_A_COMMIT = 5000


def judge(turn: Turn, *, keeps_extra: bool) -> Counter[str]:
    """Store the differences in place of any earlier ones, and return how many there are of each kind and excuse."""
    tally, pending = Counter[str](), pending_keys(turn)
    with turn.fenced() as (conn, run):
        comparisons.remove_differences(conn, run.id, keeps_extra=keeps_extra)
    with database.connection() as reader:
        keys = groupby(row_hashes.suspect_rows(reader, turn.run.id), attrgetter("identity"))
        found = chain.from_iterable(
            differences(rows, tally, upserts=turn.sync.mode.upserts, is_behind=key in pending) for key, rows in keys
        )
        while some := list(islice(found, _DIFFERENCES_A_COMMIT)):
            with turn.fenced() as (conn, run):
                comparisons.add_differences(conn, run.id, some)
    return tally


def differences(
    rows: Iterable[SuspectRow], tally: Counter[str], *, upserts: bool, is_behind: bool = False
) -> Iterator[Found]:
    """Yield the differences among one key's rows, and count them. Where rows are upserted, the source's last stands."""
    sent, held = Counter[SuspectRow](), Counter[SuspectRow]()
    for row in rows:
        if row.is_source and upserts:
            sent.clear()
        (sent if row.is_source else held)[row._replace(position=0)] += 1
    _cancel_the_equal(sent, held)
    for own, other in zip_longest(sent.elements(), held.elements()):
        columns = _cells(own).differing(_cells(other)) if own and other else []
        if own and other and not columns:
            continue
        if excuse := (own and own.excuse) or (is_behind and "behind"):
            tally[excuse] += 1
            continue
        kind: DifferenceKind = "changed" if columns else "missing" if own else "extra"
        tally[kind] += 1
        yield Found((own or other).identity, (own or other).record, kind, json.dumps(columns))


def _cancel_the_equal(sent: Counter[SuspectRow], held: Counter[SuspectRow]) -> None:
    """Take out the rows that both sides have. Of identical rows, those with an excuse are the last to be matched."""
    by_content: dict[int, list[SuspectRow]] = {}
    for row in held:
        by_content.setdefault(row.content, []).append(row)
    for row in sorted(sent, key=lambda row: row.excuse is not None):
        for other in by_content.get(row.content, ()):
            both = min(sent[row], held[other])
            sent[row] -= both
            held[other] -= both


def _cells(row: SuspectRow) -> Cells:
    return msgspec.msgpack.decode(row.cells, type=Cells)
