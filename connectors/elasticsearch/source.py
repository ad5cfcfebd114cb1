"""Reading one point in time, as a `search_after` chain for each slice."""

import math
from datetime import timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from ...records.errors import SyncError
from ...records.rows import Row
from ...records.sources import Page, Paging
from ..context import Context
from ..shared.http.templates import fill_value
from .client import Cluster
from .queries import SEQUENCE, Clause, all_of, changed_since, mapped_name, sequence_ranges
from .replies import Hit, Result, whole_result
from .settings import ElasticsearchSourceSettings
from .snapshots import Snapshot, close_snapshot, open_snapshot

MAX_PAGE_SIZE = 10_000
# A write is searchable only after a refresh, so a snapshot can lack the last ones made before it.
REFRESH_ALLOWANCE = timedelta(minutes=1)


class Position(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    snapshot: Snapshot
    shards: int
    slice: dict[str, int] | None = None
    clauses: list[Clause] = []
    after: list[Any] | None = None

    @property
    def can_tie(self) -> bool:
        """`_doc` numbers the documents of each shard, so as many can share a value as there are shards."""
        return self.snapshot.is_opensearch and self.shards > 1

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


class ElasticsearchSource:
    def __init__(self, settings: ElasticsearchSourceSettings, context: Context) -> None:
        self._cluster = Cluster(settings, context, "source")
        self._page_size = min(settings.page_size, MAX_PAGE_SIZE)
        self._keep_alive = f"{settings.keep_alive // timedelta(seconds=1)}s"
        self._needs_one_chain = context.keeps_order and context.sync.key not in (("_id",), ("_index", "_id"))
        self._clauses: list[Clause] = [fill_value(settings.query, context.parameters)] if settings.query else []
        self._aggregations: dict[str, Clause] = {}
        if (incremental := context.sync.incremental) and context.since is not None:
            self._clauses.append(changed_since(incremental, context.since))
            # The server refuses this for a text field, whose range would put 1000 before 999 and lose rows.
            self._aggregations["mark"] = {"max": {"field": mapped_name(incremental)}}
        self.where = self._cluster.where
        self.quota = self._cluster.client.quota
        self.paging = Paging(style="token", has_total=True)

    def parts(self, lanes: int) -> list[str]:
        snapshot = open_snapshot(self._cluster, self._keep_alive)
        try:
            return [start.encode() for start in self._cut(snapshot, lanes)]
        except SyncError:
            close_snapshot(self._cluster, snapshot)
            raise

    def fetch(self, position: int | str | None) -> Page:
        assert isinstance(position, str), "every chain starts at one of `parts`"
        at = msgspec.json.decode(position, type=Position)
        size = max(self._page_size, at.shards + 1) if at.can_tie else self._page_size
        search: dict[str, Any] = {
            "size": size,
            "sort": [{"_doc" if at.snapshot.is_opensearch else "_shard_doc": "asc"}],
        }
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
        close_snapshot(self._cluster, msgspec.json.decode(position, type=Position).snapshot)

    def close(self) -> None:
        """The point in time stays open for the other slices, and for `resume`."""

    def _cut(self, snapshot: Snapshot, lanes: int) -> list[Position]:
        """OpenSearch's own `slice` goes through every `_id` for each page, and scatters a page across the disk.

        Ranges of sequence numbers do neither.
        """
        aggregations = dict(self._aggregations)
        if snapshot.is_opensearch:
            aggregations |= {end: {end: {"field": SEQUENCE}} for end in ("min", "max")}
        search = {"size": 0} | ({"aggs": aggregations} if aggregations else {})
        result, _ = self._search(snapshot, [], search, counted=True)
        if not result.shards.total:
            raise self._cluster.refusal("matches no index, alias or data stream. Check `index`")
        whole = Position(snapshot=_renewed(snapshot, result), shards=result.shards.total)
        count = min(lanes, math.ceil(result.hits.total.value / self._page_size) if result.hits.total else 1)
        if count < 2 or self._needs_one_chain or not snapshot.can_slice:
            return [whole]
        if not snapshot.is_opensearch:
            return [replace(whole, slice={"id": number, "max": count}) for number in range(count)]
        lowest, highest = (int(result.aggregations.get(end, {}).get("value") or 0) for end in ("min", "max"))
        if lowest == highest:
            return [whole]
        return [replace(whole, clauses=clauses) for clauses in sequence_ranges(lowest, highest, count)]

    def _search(
        self, snapshot: Snapshot, clauses: list[Clause], search: dict[str, Any], *, counted: bool
    ) -> tuple[Result, int]:
        body = search | {
            "pit": {"id": snapshot.id, "keep_alive": self._keep_alive},
            "query": all_of(self._clauses + clauses),
            "track_total_hits": counted,
        }
        # No `filter_path`: with it the server parses each `_source` and writes it again, rounding long decimals.
        reply = self._cluster.request("POST", "/_search", {"allow_partial_search_results": "false"}, body)
        return whole_result(self._cluster, reply, counted=counted), len(reply.body)

    def _rows(self, hits: list[Hit]) -> list[Row]:
        rows, named = [], ("", self._cluster.index)
        for hit in hits:
            row = hit.source or {}
            row["_id"] = hit.id
            if hit.index not in named:  # Behind a pattern, an alias or a data stream, `_id` alone may repeat.
                row["_index"] = hit.index
            rows.append(row)
        return rows


def _renewed(snapshot: Snapshot, result: Result) -> Snapshot:
    return replace(snapshot, id=result.pit_id or snapshot.id)
