"""Searching a point in time: opening and closing it in either product, and refusing a partial result."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec

from ...records.errors import MaybePastTheEnd, PermanentError, StartOver, SyncError
from ...records.rows import Row
from ..shared.http.client import Reply
from .client import Cluster, describe, error_types

_SNAPSHOT_IS_GONE = {"search_context_missing_exception", "index_not_found_exception"}
# By default a pattern that matches nothing, or only closed indices, is taken for an empty one.
_EVERY_INDEX = {"allow_no_indices": "false", "expand_wildcards": "open,closed"}
_FIRST_WITH_SHARD_DOC = (7, 12)
_FIRST_WITH_SLICES = (7, 15)
_FIRST_TO_HIDE_VECTORS = (9, 2)
_FIRST_OPENSEARCH = (2, 4)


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


def whole_result(cluster: Cluster, reply: Reply, *, counted: bool, is_page: bool) -> Result:
    if reply.status != 200:
        types = error_types(reply.json_or_none())
        _check_snapshot_lives(cluster, types)
        cluster.check(reply)
        raise cluster.refusal(
            f"refused the search with {describe(reply.status, types)}. Check `query`, that `page_size` is within "
            "`index.max_result_window`, and that any `incremental.field` is mapped as a date or a number"
        )
    result = _decode(cluster, reply)
    _check_snapshot_lives(cluster, error_types(result.shards.failures))
    if flaw := _flaw_in(result, counted, is_page):
        raise cluster.bad_reply(flaw)
    return result


def _missing_shards(shards: Shards) -> str:
    causes = ", ".join(error_types(shards.failures)[:3])
    return (
        f"answered from {shards.successful} of its {shards.total} shards, with {shards.failed} failed"
        f"{f' ({causes})' if causes else ''}. Check the cluster's health"
    )


def _decode(cluster: Cluster, reply: Reply) -> Result:
    try:
        return _decoder.decode(reply.body)
    except (ValueError, ArithmeticError, RecursionError):
        document = cluster.http.document(reply)  # Slower, but it lets an unsound string fail only its own row.
    return cluster.convert(document, Result, "answered with something other than a search result. Check `url`")


def _check_snapshot_lives(cluster: Cluster, types: list[str]) -> None:
    if _SNAPSHOT_IS_GONE.intersection(types):
        raise StartOver(
            "source_shifted",
            f"The point in time of {cluster.where} expired, or was lost with a node or an index. "
            "If pages are far apart, raise `keep_alive`.",
        )


def _flaw_in(result: Result, counted: bool, is_page: bool) -> str | None:
    clusters, total, hits = result.clusters, result.hits.total, result.hits.hits
    if result.timed_out:
        return "answered with part of a page (`timed_out`). Lower `page_size`, or raise its search timeout"
    if not result.shards.are_whole:
        return _missing_shards(result.shards)
    # OpenSearch's concurrent segment search sets it whenever it can count without collecting hits.
    if result.terminated_early and is_page:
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


class Snapshot(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    is_opensearch: bool
    can_slice: bool
    opened_at: datetime
    hides_vectors: bool = False  # Whether it may leave them out of `_source` unless it is asked for them.


class _Opened(msgspec.Struct):
    id: str = ""
    pit_id: str = ""
    shards: Shards | None = msgspec.field(name="_shards", default=None)


def open_snapshot(cluster: Cluster, keep_alive: str) -> Snapshot:
    is_opensearch, version = _product(cluster)
    params, asked_at = _EVERY_INDEX | {"keep_alive": keep_alive}, datetime.now(UTC)
    if not is_opensearch:
        reply = cluster.request("POST", f"{cluster.index_path}/_pit", params)
        # A server that keeps its name to itself is known by the address that it lacks.
        is_opensearch = not version and reply.status in (400, 405) and "x-elastic-product" not in reply.headers
    if is_opensearch:
        params["allow_partial_pit_creation"] = "false"
        reply = cluster.request("POST", f"{cluster.index_path}/_search/point_in_time", params)
    opened = _opened(cluster, reply)
    snapshot = Snapshot(
        id=opened.id or opened.pit_id,
        is_opensearch=is_opensearch,
        # One that reports on its shards here is newer than that, whether or not it gave its version.
        can_slice=is_opensearch or version >= _FIRST_WITH_SLICES or opened.shards is not None,
        opened_at=reply.clock or asked_at,
        hides_vectors=not is_opensearch and (not version or version >= _FIRST_TO_HIDE_VECTORS),
    )
    if opened.shards and not opened.shards.are_whole:
        close_snapshot(cluster, snapshot)
        raise cluster.transient("source_unavailable", _missing_shards(opened.shards))
    return snapshot


def close_snapshot(cluster: Cluster, snapshot: Snapshot) -> None:
    with suppress(SyncError):  # It expires by itself.
        if snapshot.is_opensearch:
            cluster.request("DELETE", "/_search/point_in_time", body={"pit_id": [snapshot.id]})
        else:
            cluster.request("DELETE", "/_pit", body={"id": snapshot.id})


def _product(cluster: Cluster) -> tuple[bool, tuple[int, ...]]:
    """Whether it is OpenSearch, and its version. The version is empty where the server will not say."""
    reply = cluster.request("GET", "/")
    if reply.status in (403, 404):  # Asking takes a privilege that reading does not.
        return False, ()
    cluster.check(reply)
    document = cluster.http.document(reply)
    about: Any = document.get("version") if isinstance(document, dict) else None
    if not isinstance(about, dict):
        raise cluster.refusal("does not answer as Elasticsearch or OpenSearch would. Check `url`")
    if about.get("build_flavor") == "serverless":  # Its number stays at 8.11, whatever it runs.
        return False, ()
    # In its compatibility mode OpenSearch gives no `distribution`, and claims to be 7.10.
    is_opensearch = about.get("distribution") == "opensearch" or "OpenSearch" in str(document.get("tagline"))
    version = tuple(map(int, re.findall(r"[0-9]{1,4}", str(about.get("number")))[:2]))
    if version < (_FIRST_OPENSEARCH if is_opensearch else _FIRST_WITH_SHARD_DOC):
        raise cluster.refusal("is too old to be read from a point in time: Elasticsearch 7.12 or OpenSearch 2.4 can")
    return is_opensearch, version


def _opened(cluster: Cluster, reply: Reply) -> _Opened:
    try:
        cluster.check(reply)
    except PermanentError as refusal:
        if reply.status != 404:
            raise
        raise MaybePastTheEnd(404, refusal.message) from None  # For `for_each.gone_status`.
    if reply.status != 200:
        answer = describe(reply.status, error_types(reply.json_or_none()))
        raise cluster.refusal(
            f"answered {answer} when asked for a point in time. Check `url`, `index` and `keep_alive`"
        )
    flaw = "gave no id for its point in time. Check `url`"
    opened = cluster.convert(cluster.http.document(reply), _Opened, flaw)
    if not (opened.id or opened.pit_id):
        raise cluster.bad_reply(flaw)
    return opened
