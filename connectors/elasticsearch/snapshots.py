"""Opening and closing a point in time, which the two products spell differently."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from ...records.errors import MaybePastTheEnd, PermanentError, SyncError, TransientError
from ..shared.http.client import Reply
from ..shared.http.results import document_or_none
from .client import Cluster, describe, error_types
from .replies import Shards, missing_shards

# By default a pattern that matches nothing, or only closed indices, is taken for an empty one.
_EVERY_INDEX = {"allow_no_indices": "false", "expand_wildcards": "open,closed"}
_FIRST_WITH_SHARD_DOC = (7, 12)
_FIRST_WITH_SLICES = (7, 15)
_FIRST_OPENSEARCH = (2, 4)


class Snapshot(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    is_opensearch: bool
    can_slice: bool
    opened_at: datetime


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
    )
    if opened.shards and not opened.shards.are_whole:
        close_snapshot(cluster, snapshot)
        raise TransientError("source_unavailable", f"{cluster.where} {missing_shards(opened.shards)}.")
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
    document = cluster.client.document(reply)
    about: Any = document.get("version") if isinstance(document, dict) else None
    if not isinstance(about, dict):
        raise cluster.refusal("does not answer as Elasticsearch or OpenSearch would. Check `url`")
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
        answer = describe(reply.status, error_types(document_or_none(reply)))
        raise cluster.refusal(
            f"answered {answer} when asked for a point in time. Check `url`, `index` and `keep_alive`"
        )
    with suppress(msgspec.ValidationError):
        opened = msgspec.convert(cluster.client.document(reply), _Opened)
        if opened.id or opened.pit_id:
            return opened
    raise TransientError("bad_reply", f"{cluster.where} gave no id for its point in time. Check `url`.")
