"""Comparing two tables that can hash their own rows: whether these two can, and which groups of rows differ.

Equal sums prove rows equal. Unequal sums prove nothing, so those rows are fetched and compared like any others. That is
why the result is the same with and without sums.
"""

from collections.abc import Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import msgspec

from ...connectors.capabilities import Source
from ...records.checksums import Checksums, KeyRange, Summing, TableFacts
from ...records.column_types import type_named
from ...records.destinations import Reader
from ...records.errors import StartOver
from ...records.sources import Chunk
from ...store.comparisons import Comparison
from ..worker.execution import Execution

ROWS_A_RANGE = 1_000_000
_RANGES_A_LANE = 8
_ROWS_A_GROUP = 32
_MOST_GROUPS = 2**16
_HOLDS_ALL = {"whole": "bigint", "numeric": "numeric", "text": "text"}  # By family: a type that changes no value.


def plan(execution: Execution, source: Checksums, held: Checksums, reader: Reader) -> Comparison | None:
    """A comparison by sums, with all its ranges. None unless each column that is compared arrives as it is."""
    sync, shaper = execution.sync, execution.shaper
    computes = sync.where or sync.unnest or sync.flatten or sync.folds_key or sync.epochs
    if computes or any("." in path for path in sync.drop) or (sync.incremental and sync.incremental.start):
        return None
    facts, held_facts = source.facts(), held.facts()
    origins = {field: name for name, field in shaper.new_names(list(facts.types)).items()}
    sent = [*origins, *map(sync.shaping.name_of, sync.columns or sync.add)]
    if set(sent) - shaper.varying(sent) != origins.keys() or not origins.keys() >= set(sync.key):
        return None
    # Where a key may come twice, only the source's order tells which row the destination should have.
    if sync.mode.upserts and not (facts.unique_key and set(facts.unique_key) <= {origins[it] for it in sync.key}):
        return None
    fields = {field: facts.types[name] for field, name in origins.items()}
    columns = reader.columns(fields)
    types = {field: _common(fields[field], held_facts.types.get(it.name or "")) for field, it in columns.items()}
    rounds = any(rule != "fail" for rule in sync.on_inexact.values()) and bool(sync.types)
    if rounds or not (types and all(types.values()) and types.keys() >= set(sync.key)):
        return None
    whole = KeyRange(types=types, key=sync.key)
    return Comparison(
        stage="sums", fields=fields, origins=origins, ranges=_cut(execution, source, facts, whole, origins)
    )


def _common(own: str, held: str | None) -> str:
    """The type in which both ends can hash a column with no value changed, or nothing."""
    if own == held:
        return own
    one, other = type_named(own), type_named(held or "")
    is_padded = any(kind.startswith(("character(", "bpchar")) for kind in (own, held or ""))
    return _HOLDS_ALL.get(one.family, "") if one and other and one.family == other.family and not is_padded else ""


def _cut(
    execution: Execution, source: Checksums, facts: TableFacts, whole: KeyRange, origins: Mapping[str, str]
) -> list[KeyRange]:
    """Ranges that cover every row. They are few where no index finds one, so that each would scan the whole table."""
    key, lanes = whole.key, execution.pacing.lanes
    first = type_named(whole.types[key[0]]) if key else None
    is_indexed = execution.sync.mode.upserts and first and not first.is_text
    count = min(round(facts.rows / ROWS_A_RANGE), lanes * (_RANGES_A_LANE if is_indexed else 1))
    bounds = source.bounds(origins[key[0]], count) if key and count > 1 else []
    groups = min(_MOST_GROUPS, 1 << max(3, (facts.rows // (len(bounds) + 1) // _ROWS_A_GROUP).bit_length()))
    return [
        msgspec.structs.replace(whole, after=after, through=through, groups=groups)
        for after, through in pairwise([None, *bounds, None])
    ]


def summed(source: Checksums, own: KeyRange, held: Checksums, theirs: KeyRange) -> tuple[bytes, int]:
    """Sum a range at both ends at once. Returns the groups that differ, or nothing, and how many rows the rest have."""
    with ThreadPoolExecutor(1, thread_name_prefix="sums") as thread:
        coming = thread.submit(source.sums, own)
        there, here = held.sums(theirs), coming.result()
    differing = bytearray(own.groups // 8)
    for group in {group for group, _ in here.items() ^ there.items()}:
        differing[group // 8] |= 1 << group % 8
        here.pop(group, None)
    return bytes(differing) if any(differing) else b"", sum(each.rows for each in here.values())


def checksums_of(end: Summing | None) -> Checksums:
    if not (end and (checksums := end.checksums())):
        raise StartOver("source_shifted", "A table was dropped or swapped for a view while it was being verified.")
    return checksums


class DifferingRows:
    """A stream source of just the source's rows in the groups that differ. Each range is a slice."""

    def __init__(self, comparison: Comparison, source: Source) -> None:
        self._checksums = checksums_of(source.summing)
        self._comparison = comparison

    def plan(self, lanes: int) -> list[bytes]:
        return list(map(msgspec.msgpack.encode, self._comparison.ranges or ()))

    def read(self, checkpoint: bytes, chunk_rows: int) -> Generator[Chunk, None, None]:
        return self._checksums.fetch(range_in(checkpoint).renamed(self._comparison.origins), chunk_rows)

    def close(self) -> None:
        """The source is its opener's to close."""


def range_in(checkpoint: bytes) -> KeyRange:
    return msgspec.msgpack.decode(checkpoint, type=KeyRange)
