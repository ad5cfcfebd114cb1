"""The clauses that Rowcall adds to a user's query."""

import math
from decimal import Decimal
from itertools import pairwise
from typing import Any

from ...config.changes import Incremental
from ...records.moments import MICROSECONDS, to_epoch
from ...records.sources import Moment

Clause = dict[str, Any]

SEQUENCE = "_seq_no"


def all_of(clauses: list[Clause]) -> Clause:
    if len(clauses) > 1:
        return {"bool": {"filter": clauses}}
    return clauses[0] if clauses else {"match_all": {}}


def mapped_name(incremental: Incremental) -> str:
    """JMESPath quotes a name such as `"@timestamp"`, and a mapping does not."""
    return (incremental.field or "").replace('"', "")


def changed_since(incremental: Incremental, since: Moment) -> Clause:
    """A number goes as text, so that the server reads it as it read the documents', whatever unit it took them in."""
    bound: dict[str, int | str]
    if isinstance(since, Decimal):
        bound = {"gte": str(math.floor(since))}  # An integer field holds 1.5 as 1.
    elif incremental.format in MICROSECONDS:
        bound = {"gte": str(to_epoch(since, incremental.format))}
    else:
        bound = {"gte": to_epoch(since, "epoch_ms"), "format": "epoch_millis"}
    field = mapped_name(incremental)
    return {"bool": {"should": [{"range": {field: bound}}, _none_of({"exists": {"field": field}})]}}


def sequence_ranges(lowest: int, highest: int, count: int) -> list[list[Clause]]:
    """For each slice, the clauses that pick it. Every document is in just one, whatever its number."""
    cuts = sorted({lowest + (highest + 1 - lowest) * number // count for number in range(1, count)})
    starts: list[Clause | None] = [{"range": {SEQUENCE: {"gte": cut}}} for cut in cuts]
    return [
        ([start] if start else []) + ([_none_of(next_start)] if next_start else [])
        for start, next_start in pairwise([None, *starts, None])
    ]


def _none_of(clause: Clause) -> Clause:
    return {"bool": {"must_not": [clause]}}
