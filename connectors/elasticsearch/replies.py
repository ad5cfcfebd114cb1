"""The reply to a search, and the signs that it holds only part of the result."""

from decimal import Decimal
from typing import Any

import msgspec

from ...records.errors import StartOver, TransientError
from ...records.rows import Row
from ..shared.http.client import Reply
from ..shared.http.results import document_or_none
from .client import Cluster, describe, error_types

_SNAPSHOT_IS_GONE = {"search_context_missing_exception", "index_not_found_exception"}


class Shards(msgspec.Struct):
    total: int
    successful: int  # Includes the skipped ones, which had nothing to match.
    failed: int = 0
    failures: list[Any] = []

    @property
    def are_whole(self) -> bool:
        return self.successful >= self.total and not self.failed and not self.failures


class Clusters(msgspec.Struct):
    total: int = 0
    successful: int = 0
    skipped: int = 0
    partial: int = 0
    failed: int = 0


class Total(msgspec.Struct):
    value: int
    relation: str


class Hit(msgspec.Struct, gc=False):
    id: str = msgspec.field(name="_id")
    index: str = msgspec.field(name="_index", default="")
    source: Row | None = msgspec.field(name="_source", default=None)
    sort: list[Any] | None = None


class Hits(msgspec.Struct):
    hits: list[Hit]
    total: Total | None = None


class Result(msgspec.Struct):
    hits: Hits
    shards: Shards = msgspec.field(name="_shards")
    timed_out: bool
    terminated_early: bool = False
    clusters: Clusters = msgspec.field(name="_clusters", default_factory=Clusters)
    pit_id: str | None = None
    aggregations: dict[str, Any] = {}


_decoder = msgspec.json.Decoder(Result, float_hook=Decimal)


def whole_result(cluster: Cluster, reply: Reply, *, counted: bool) -> Result:
    if reply.status != 200:
        types = error_types(document_or_none(reply))
        _check_snapshot_lives(cluster, types)
        cluster.check(reply)
        raise cluster.refusal(
            f"refused the search with {describe(reply.status, types)}. Check `query`, that `page_size` is within "
            "`index.max_result_window`, and that any `incremental.field` is mapped as a date or a number"
        )
    result = _decode(cluster, reply)
    _check_snapshot_lives(cluster, error_types(result.shards.failures))
    if flaw := _flaw_in(result, counted):
        raise TransientError("bad_reply", f"{cluster.where} {flaw}.")
    return result


def missing_shards(shards: Shards) -> str:
    causes = ", ".join(error_types(shards.failures)[:3])
    return (
        f"answered from {shards.successful} of its {shards.total} shards, with {shards.failed} failed"
        f"{f' ({causes})' if causes else ''}. Check the cluster's health"
    )


def _decode(cluster: Cluster, reply: Reply) -> Result:
    try:
        return _decoder.decode(reply.body)
    except (ValueError, ArithmeticError, RecursionError):
        document = cluster.client.document(reply)  # Slower, but it lets an unsound string fail only its own row.
    try:
        return msgspec.convert(document, Result)
    except msgspec.ValidationError:
        raise TransientError(
            "bad_reply", f"{cluster.where} answered with something other than a search result. Check `url`."
        ) from None


def _check_snapshot_lives(cluster: Cluster, types: list[str]) -> None:
    if _SNAPSHOT_IS_GONE.intersection(types):
        raise StartOver(
            "source_shifted",
            f"The point in time of {cluster.where} expired, or was lost with a node or an index. "
            "If pages are far apart, raise `keep_alive`.",
        )


def _flaw_in(result: Result, counted: bool) -> str | None:
    clusters, total, hits = result.clusters, result.hits.total, result.hits.hits
    if result.timed_out:
        return "answered with part of a page (`timed_out`). Lower `page_size`, or raise its search timeout"
    if not result.shards.are_whole:
        return missing_shards(result.shards)
    if result.terminated_early:
        return "answered with part of a page (`terminated_early`). Look for a proxy or pipeline that limits searches"
    if clusters.skipped or clusters.partial or clusters.failed or clusters.successful < clusters.total:
        return "left out a remote cluster, or part of one. Check its connection to them"
    if counted and (total is None or total.relation != "eq"):
        return "gave no exact total, which a read is checked against. Look for a proxy that changes searches"
    if [hit for hit in hits if not hit.sort]:
        return "sent hits without sort values, so there is no way past them. Look for a proxy that changes searches"
    if [hit for hit in hits if hit.source is None]:
        return "sent hits without `_source`. Check that the mapping keeps it"
    return None
