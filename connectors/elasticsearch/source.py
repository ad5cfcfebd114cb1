"""The `elasticsearch` source: reads one point in time, as a `search_after` chain for each slice."""

import math
from datetime import timedelta
from decimal import Decimal
from itertools import pairwise
from typing import Any

import msgspec
from msgspec.structs import replace

from ...config.sync import Incremental
from ...records.errors import PermanentError, SyncError
from ...records.moments import MICROSECONDS, to_epoch
from ...records.rows import Row
from ...records.sources import Moment, Page, Paging
from ..context import Context
from ..shared.http.api import ApiConnector
from ..shared.http.templates import fill_value
from .client import Cluster
from .search import Hit, Result, Snapshot, close_snapshot, open_snapshot, whole_result
from .settings import ElasticsearchSourceSettings

MAX_PAGE_SIZE = 10_000
# A write is searchable only after a refresh, so a snapshot can lack the last ones made before it.
REFRESH_ALLOWANCE = timedelta(minutes=1)
Clause = dict[str, Any]
_SEQUENCE = "_seq_no"


class Position(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    snapshot: Snapshot
    shards: int
    slice: dict[str, int] | None = None
    clauses: list[Clause] = []
    after: list[Any] | None = None

    @property
    def can_tie(self) -> bool:
        """Whether hits can share a sort value. `_doc` numbers each shard's documents, so one from each can."""
        return self.snapshot.is_opensearch and self.shards > 1

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


class ElasticsearchSource(ApiConnector[Cluster]):
    def __init__(self, settings: ElasticsearchSourceSettings, context: Context) -> None:
        super().__init__(Cluster(settings, context, "source"))
        self._page_size = min(settings.page_size, MAX_PAGE_SIZE)
        self._keep_alive = f"{settings.keep_alive // timedelta(seconds=1)}s"
        self._needs_one_chain = context.keeps_order and context.sync.key not in (("_id",), ("_index", "_id"))
        self._clauses: list[Clause] = [fill_value(settings.query, context.parameters)] if settings.query else []
        self._aggregations: dict[str, Clause] = {}
        if (incremental := context.sync.incremental) and context.since is not None:
            self._clauses.append(_changed_since(incremental, context.since))
            # The server refuses this for a text field, whose range would put 1000 before 999 and lose rows.
            self._aggregations["mark"] = {"max": {"field": _mapped_name(incremental)}}
        self.paging = Paging(style="token", has_total=True)

    def parts(self, lanes: int) -> list[str]:
        snapshot = open_snapshot(self._api, self._keep_alive)
        try:
            return [start.encode() for start in self._cut(snapshot, lanes)]
        except SyncError:
            close_snapshot(self._api, snapshot)
            raise

    def fetch(self, position: int | str | None) -> Page:
        assert isinstance(position, str), "every chain starts at one of `parts`"
        at = msgspec.json.decode(position, type=Position)
        size = max(self._page_size, at.shards + 1) if at.can_tie else self._page_size
        order = "_doc" if at.snapshot.is_opensearch else "_shard_doc"
        search: dict[str, Any] = {"size": size, "sort": [{order: "asc"}]}
        if at.slice:
            search["slice"] = at.slice
        if at.after:
            search["search_after"] = at.after
        result, reply_bytes = self._search(at.snapshot, at.clauses, search, counted=at.after is None)
        hits = result.hits.hits
        if at.can_tie and len(hits) >= size:
            # The page may have cut these off from others that they tie with, so the next one starts with them all.
            hits = [hit for hit in hits if hit.sort != hits[-1].sort]
        return Page(
            rows=self._rows(hits),
            size=reply_bytes,
            label=[(hit.index, hit.id) for hit in hits[:1] + hits[-1:]],
            next=replace(at, snapshot=_renewed(at.snapshot, result), after=hits[-1].sort).encode() if hits else None,
            total=result.hits.total.value if result.hits.total and at.after is None else None,
            clock=at.snapshot.opened_at - REFRESH_ALLOWANCE,
        )

    def release(self, position: str) -> None:
        """Close the point in time. `close` leaves it open, for the other slices and for `resume`."""
        close_snapshot(self._api, msgspec.json.decode(position, type=Position).snapshot)

    def _cut(self, snapshot: Snapshot, lanes: int) -> list[Position]:
        """Split the snapshot into slices: by `slice` in Elasticsearch, and by sequence numbers in OpenSearch.

        OpenSearch's own `slice` goes through every `_id` for each page, and scatters a page across the disk.
        """
        aggregations = dict(self._aggregations)
        if snapshot.is_opensearch:
            aggregations |= {end: {end: {"field": _SEQUENCE}} for end in ("min", "max")}
        search = {"size": 0} | ({"aggs": aggregations} if aggregations else {})
        try:
            result, _ = self._search(snapshot, [], search, counted=True)
        except PermanentError as refusal:
            if not (snapshot.hides_vectors and refusal.code == "source_refused"):
                raise
            # A server that gave no version may be too old to know the option.
            return self._cut(replace(snapshot, hides_vectors=False), lanes)
        if not result.shards.total:
            raise self._api.refusal("matches no index, alias or data stream. Check `index`")
        whole = Position(snapshot=_renewed(snapshot, result), shards=result.shards.total)
        count = min(lanes, math.ceil(result.hits.total.value / self._page_size) if result.hits.total else 1)
        if count < 2 or self._needs_one_chain or not snapshot.can_slice:
            return [whole]
        if not snapshot.is_opensearch:
            return [replace(whole, slice={"id": number, "max": count}) for number in range(count)]
        lowest, highest = (int(result.aggregations.get(end, {}).get("value") or 0) for end in ("min", "max"))
        if lowest == highest:
            return [whole]
        return [replace(whole, clauses=clauses) for clauses in _sequence_ranges(lowest, highest, count)]

    def _search(
        self, snapshot: Snapshot, clauses: list[Clause], search: dict[str, Any], *, counted: bool
    ) -> tuple[Result, int]:
        body = search | {
            "pit": {"id": snapshot.id, "keep_alive": self._keep_alive},
            "query": _all_of(self._clauses + clauses),
            "track_total_hits": counted,
        }
        if snapshot.hides_vectors:
            body["_source"] = {"exclude_vectors": False}
        # No `filter_path`: with it the server parses each `_source` and writes it again, rounding long decimals.
        reply = self._api.request("POST", "/_search", {"allow_partial_search_results": "false"}, body)
        return whole_result(self._api, reply, counted=counted, is_page=search["size"] > 0), len(reply.body)

    def _rows(self, hits: list[Hit]) -> list[Row]:
        rows, named = [], ("", self._api.index)
        for hit in hits:
            row = hit.source or {}
            row["_id"] = hit.id
            if hit.index not in named:  # Behind a pattern, an alias or a data stream, `_id` alone may repeat.
                row["_index"] = hit.index
            rows.append(row)
        return rows


def _renewed(snapshot: Snapshot, result: Result) -> Snapshot:
    return replace(snapshot, id=result.pit_id or snapshot.id)


def _all_of(clauses: list[Clause]) -> Clause:
    if len(clauses) > 1:
        return {"bool": {"filter": clauses}}
    return clauses[0] if clauses else {"match_all": {}}


def _mapped_name(incremental: Incremental) -> str:
    """The cursor field as a mapping names it, without the quotes that JMESPath needs in `"@timestamp"`."""
    return (incremental.field or "").replace('"', "")


def _changed_since(incremental: Incremental, since: Moment) -> Clause:
    """The clause for an incremental read. A number goes as text, so the server reads it as it read the documents'."""
    bound: dict[str, int | str]
    if isinstance(since, Decimal):
        bound = {"gte": str(math.floor(since))}  # An integer field holds 1.5 as 1.
    elif incremental.format in MICROSECONDS:
        bound = {"gte": str(to_epoch(since, incremental.format))}
    else:
        bound = {"gte": to_epoch(since, "epoch_ms"), "format": "epoch_millis"}
    field = _mapped_name(incremental)
    return {"bool": {"should": [{"range": {field: bound}}, _none_of({"exists": {"field": field}})]}}


def _sequence_ranges(lowest: int, highest: int, count: int) -> list[list[Clause]]:
    """For each slice, the clauses that pick it. Every document is in just one, whatever its number."""
    cuts = sorted({lowest + (highest + 1 - lowest) * number // count for number in range(1, count)})
    starts: list[Clause | None] = [{"range": {_SEQUENCE: {"gte": cut}}} for cut in cuts]
    return [
        ([start] if start else []) + ([_none_of(next_start)] if next_start else [])
        for start, next_start in pairwise([None, *starts, None])
    ]


def _none_of(clause: Clause) -> Clause:
    return {"bool": {"must_not": [clause]}}
