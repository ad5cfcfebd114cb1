"""Reading a Relay connection."""

import base64
import re
from contextlib import suppress
from typing import Any

from ...records.rows import Row
from ..shared.http.documents import as_count

_OFFSET = re.compile(r"(?i)((array|simple-)?(connection|cursor)|offset)?:?\d+")


class Unsound(Exception):
    """Says what the connection came with, and what to try."""


def rows_of(connection: dict[str, Any]) -> list[Row]:
    edges = connection.get("edges")
    if isinstance(edges, list) and ("nodes" not in connection or any(map(_has_node, edges))):
        rows = [_row_of(edge) if _has_node(edge) else None for edge in edges]
    elif isinstance(connection.get("nodes"), list):
        rows = connection["nodes"]
    else:
        raise Unsound("no list of `edges` or `nodes`. Check `query` and `connection`")
    found = [row for row in rows if isinstance(row, dict) and row]
    if len(found) < len(rows):
        raise Unsound(
            "a null or empty node, which stands for a row that it did not give. "
            "Check what `auth` may see, and that `query` selects fields of every type of node"
        )
    return found


def _has_node(edge: Any) -> bool:
    return isinstance(edge, dict) and isinstance(edge.get("node"), dict)


def _row_of(edge: dict[str, Any]) -> Any:
    own = {name: value for name, value in edge.items() if name not in ("node", "cursor", "__typename")}
    return edge["node"] | {"_edge": own} if own and edge["node"] else edge["node"]


def next_cursor(connection: dict[str, Any]) -> str | int | None:
    """None only where `hasNextPage` is exactly false."""
    info = connection.get("pageInfo")
    if not isinstance(info, dict) or not isinstance(info.get("hasNextPage"), bool):
        raise Unsound("no `pageInfo.hasNextPage`. Select it on the connection that `connection` names")
    if not info["hasNextPage"]:
        return None
    edges = connection.get("edges")
    last = edges[-1] if isinstance(edges, list) and edges and isinstance(edges[-1], dict) else {}
    for cursor in (info.get("endCursor"), last.get("cursor")):
        if isinstance(cursor, str | int) and cursor != "":
            return cursor
    raise Unsound("`hasNextPage` true, but no cursor to go on from. Select `pageInfo.endCursor`")


def is_offset(cursor: str | int) -> bool:
    text = str(cursor)
    with suppress(ValueError):
        text = text if text.isdigit() else base64.urlsafe_b64decode(text + "==").decode()
    return bool(_OFFSET.fullmatch(text))


def cut_connection(value: Any) -> list[str] | None:
    """The path to a nested connection that shows that it has more than it holds."""
    if isinstance(value, dict) and _is_cut(value):
        return []
    for name, item in value.items() if isinstance(value, dict) else ((None, item) for item in value):
        if isinstance(item, dict | list) and (path := cut_connection(item)) is not None:
            return [name, *path] if name else path
    return None


def _is_cut(value: dict[str, Any]) -> bool:
    info, items = value.get("pageInfo"), value.get("nodes", value.get("edges"))
    if isinstance(info, dict) and info.get("hasNextPage") is True:
        return True
    return isinstance(items, list) and len(items) < (as_count(value.get("totalCount")) or 0)
