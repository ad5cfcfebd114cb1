"""The `graphql` source: fetches one page of a Relay connection, and finds its rows and next cursor."""

import base64
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ...records.errors import StartOver
from ...records.identity import digest
from ...records.rows import Row, parse_json, to_json
from ...records.sources import Number, Page, Paging
from ..context import Context
from ..shared.http.api import Api, ApiConnector
from ..shared.http.client import Reply
from ..shared.http.documents import Path, as_count
from ..shared.http.templates import fill_value, since_parameter
from .errors import Errors
from .settings import GraphqlSourceSettings

_SMALLER_PAGES = (250, 100, 50, 25, 10, 5, 1)
_USUAL_LIMIT = 100
_TIMED_OUT = (502, 504)  # As GitHub answers a query that takes over ten seconds.
_SMALLEST_AFTER_A_TIMEOUT = 10  # An outage looks the same, and must not slow the read to a crawl.
_ERRORS = Path("errors || message")
_DATA = Path("data")
_OFFSET = re.compile(r"(?i)((?:(?:array|simple-)?(?:connection|cursor)|offset)?:?)(0|[1-9]\d{0,14})", re.ASCII)


class _Position(NamedTuple):
    after: str | int | None  # The cursor.
    head: int | None  # A digest of the `id` that the read began with.
    origin: int | None = None  # Where cursors hold offsets: the number that stands before the first row.


_START = _Position(None, None)


class GraphqlSource(ApiConnector[Api]):
    def __init__(self, settings: GraphqlSourceSettings, context: Context) -> None:
        super().__init__(Api(settings, context, "source"))
        self._requests = context.requests(self.quota)
        self._target = self._api.http.own_target
        self._secrets = context.secrets
        self._query = settings.query
        self._written_query = str(context.sync.source.settings["query"])
        self._variables = _variables(settings, context)
        self._connection = Path(settings.connection)
        self._size = settings.page_size
        self._size_was_taken = False
        self.paging = Paging(style="token", total_is_estimate=settings.total_is_estimate)

    def fetch(self, position: int | str | None) -> Page:
        at = self._position(position) if isinstance(position, str) else _START
        page = self._page(at)
        # By the specification, a server ignores a cursor that it does not know.
        is_lost = at.head is not None and _head_of(page.rows) == at.head
        if is_lost and not (page.next and self._position(page.next).after == at.after):
            raise StartOver("no_progress", f"{self.where} lost its cursor, and went back to its first row.")
        return page

    def seek(self, link: str | None, number: int, size: int | None) -> Page:
        assert link, "only a cursor can hold an offset"
        at = self._position(link)
        assert at.after is not None and at.origin is not None
        return self._page(at._replace(after=_renumbered(at.after, at.origin + number)) if number else _START)

    def _position(self, token: str) -> _Position:
        return _Position(*parse_json(self._secrets.reveal(token)))

    def _page(self, at: _Position) -> Page:
        reply, document = self._ask(at.after)
        connection = self._connection.find(_DATA.find(document))
        if not isinstance(connection, dict):
            raise self._api.bad_reply(
                f"answered with nothing at `{self._connection.expression}` below `data`. "
                "Check `connection`, and that the object which holds it exists"
            )
        rows, cursor = _rows_of(self._api, connection), _next_cursor(self._api, connection)
        self._check_nested(rows)
        number = None if cursor is None else _number_in(cursor)
        if at.after is None:
            # Some count the rows before the next one, and some give the index of the last.
            origin = None if number is None or number - len(rows) not in (-1, 0) else number - len(rows)
            at = _Position(None, _head_of(rows), origin)
        offset = None if number is None or at.origin is None else number - at.origin
        return Page(
            rows=rows,
            size=len(reply.body),
            next=None if cursor is None else self._secrets.conceal(to_json(list(at._replace(after=cursor)))),
            next_number=None if offset is None else Number("offset", offset, can_overlap=True),
            total=as_count(connection.get("totalCount")),
            has_more=cursor is not None,
            clock=reply.clock,
        )

    def _ask(self, after: str | int | None) -> tuple[Reply, Any]:
        """Get a reply with no errors, lowering `first` until the server takes it."""
        while True:
            body = {"query": self._query, "variables": self._variables | {"first": self._size, "after": after}}
            reply = self._api.http.request("POST", self._target, to_json(body).encode())
            if reply.status < 300:
                document = self._api.http.document(reply)
                if not (isinstance(document, dict) and document.get("errors")):
                    self._size_was_taken = True
                    return reply, document
            errors = Errors(reply, _ERRORS.find(reply.json_or_none()), self.where, self._written_query)
            if errors.say_throttled:
                raise errors.throttling()
            smaller = next((size for size in _SMALLER_PAGES if size < self._size), None)
            if reply.status in _TIMED_OUT and smaller and smaller >= _SMALLEST_AFTER_A_TIMEOUT:
                self._size = smaller  # For the engine's next attempt.
            self._api.check_scope(reply)
            if smaller is None or not (errors.say_too_large or self._may_be_too_large(reply)):
                raise errors.failure(sent_cursor=after is not None)
            self._size = smaller
            self._requests.pace()

    def _may_be_too_large(self, refused: Reply) -> bool:
        """Whether to try a usual page size. Servers word that refusal in many ways, so any with no data counts."""
        is_untried = self._size > _USUAL_LIMIT and not self._size_was_taken
        return is_untried and self._connection.find(_DATA.find(refused.json_or_none())) is None

    def _check_nested(self, rows: list[Row]) -> None:
        if (path := _cut_connection(rows)) is not None:
            own = set(re.findall(r"\w+", self._written_query))
            raise self._api.permanent(
                "unproven_end",
                f"gave only part of the nested connection `{'.'.join(filter(own.__contains__, path))}`. "
                "Raise its `first`, or read it with a sync of its own. "
                "If part is all you want, select neither its `hasNextPage` nor its `totalCount`",
            )


def _variables(settings: GraphqlSourceSettings, context: Context) -> dict[str, Any]:
    declared, incremental = settings.own_variables(), context.sync.incremental
    variables: dict[str, Any] = {name: value for name, value in context.parameters.items() if name in declared}
    variables |= fill_value(settings.variables, context.parameters)
    if incremental and incremental.param and (since := since_parameter(context)) is not None:
        variables[incremental.param] = since
    return variables


def _rows_of(api: Api, connection: dict[str, Any]) -> list[Row]:
    edges = connection.get("edges")
    if isinstance(edges, list) and ("nodes" not in connection or any(map(_has_node, edges))):
        rows = [_row_of(edge) if _has_node(edge) else None for edge in edges]
    elif isinstance(connection.get("nodes"), list):
        rows = connection["nodes"]
    else:
        raise api.bad_reply("answered with no list of `edges` or `nodes`. Check `query` and `connection`")
    found = [row for row in rows if isinstance(row, dict) and row]
    if len(found) < len(rows):
        raise api.bad_reply(
            "answered with a null or empty node, which stands for a row that it did not give. "
            "Check what `auth` may see, and that `query` selects fields of every type of node"
        )
    return found


def _has_node(edge: Any) -> bool:
    return isinstance(edge, dict) and isinstance(edge.get("node"), dict)


def _row_of(edge: dict[str, Any]) -> Any:
    own = {name: value for name, value in edge.items() if name not in ("node", "cursor", "__typename")}
    return edge["node"] | {"_edge": own} if own and edge["node"] else edge["node"]


def _next_cursor(api: Api, connection: dict[str, Any]) -> str | int | None:
    """The cursor of the next page. None only where `hasNextPage` is exactly false."""
    info = connection.get("pageInfo")
    if not isinstance(info, dict) or not isinstance(info.get("hasNextPage"), bool):
        raise api.bad_reply(
            "answered with no `pageInfo.hasNextPage`. Select it on the connection that `connection` names"
        )
    if not info["hasNextPage"]:
        return None
    edges = connection.get("edges")
    last = edges[-1] if isinstance(edges, list) and edges and isinstance(edges[-1], dict) else {}
    for cursor in (info.get("endCursor"), last.get("cursor")):
        if isinstance(cursor, str | int) and cursor != "":
            return cursor
    raise api.bad_reply("answered with `hasNextPage` true, but no cursor to go on from. Select `pageInfo.endCursor`")


def _head_of(rows: Sequence[Row]) -> int | None:
    return digest(to_json(rows[0]["id"])) if rows and rows[0].get("id") is not None else None


def _decoded(cursor: str | int) -> str:
    text = str(cursor)
    with suppress(ValueError):
        return text if _OFFSET.fullmatch(text) else base64.urlsafe_b64decode(text + "==").decode()
    return text


def _number_in(cursor: str | int) -> int | None:
    """The number in a cursor such as `20`, or `arrayconnection:19` in Base64."""
    found = _OFFSET.fullmatch(_decoded(cursor))
    return int(found[2]) if found else None


def _renumbered(cursor: str | int, number: int) -> str | int:
    """The cursor with another number, written in the same way."""
    if isinstance(cursor, int):
        return number
    text = _OFFSET.sub(rf"\g<1>{number}", _decoded(cursor))
    if _decoded(cursor) == cursor:
        return text
    encoded = base64.b64encode(text.encode()).decode()
    return encoded.rstrip("=") if len(cursor) % 4 else encoded


def _cut_connection(value: Any) -> list[str] | None:
    """The path to a nested connection that shows that it has more than it holds."""
    if isinstance(value, dict) and _is_cut(value):
        return []
    for name, item in value.items() if isinstance(value, dict) else ((None, item) for item in value):
        if isinstance(item, dict | list) and (path := _cut_connection(item)) is not None:
            return [name, *path] if name else path
    return None


def _is_cut(value: dict[str, Any]) -> bool:
    info, items = value.get("pageInfo"), value.get("nodes", value.get("edges"))
    if isinstance(info, dict) and info.get("hasNextPage") is True:
        return True
    return isinstance(items, list) and len(items) < (as_count(value.get("totalCount")) or 0)
