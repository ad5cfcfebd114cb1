"""How to ask a GraphQL server for one page of a connection."""

import re
from typing import Any

from ...records.errors import PermanentError, StartOver, TransientError
from ...records.identity import digest
from ...records.rows import Row, parse_json, to_json
from ...records.sources import Page, Paging
from ..context import Context
from ..shared.http.client import HttpClient, Reply
from ..shared.http.complaints import check_access, found_in
from ..shared.http.documents import Path, as_count
from ..shared.http.since import as_parameter
from ..shared.http.templates import fill_value
from .connections import Unsound, cut_connection, is_offset, next_cursor, rows_of
from .errors import Errors
from .settings import GraphqlSourceSettings

_SMALLER_PAGES = (250, 100, 50, 25, 10, 5, 1)
_USUAL_LIMIT = 100
_TIMED_OUT = (502, 504)  # As GitHub answers a query that takes over ten seconds.
_SMALLEST_AFTER_A_TIMEOUT = 10  # An outage looks the same, and must not slow the read to a crawl.
_ERRORS = Path("errors || message")
_DATA = Path("data")


class GraphqlSource:
    def __init__(self, settings: GraphqlSourceSettings, context: Context) -> None:
        self._client = HttpClient(settings, context, "source")
        self._requests = context.requests(self._client.quota)
        self._target = self._client.target(self._client.url, self._client.url)
        self._secrets = context.secrets
        self._query = settings.query
        self._written_query = str(context.sync.source.settings["query"])
        self._variables = _variables(settings, context)
        self._connection = Path(settings.connection)
        self._size = settings.page_size
        self._size_was_taken = False
        self.where = self._client.where
        self.quota = self._client.quota
        self.paging = Paging(style="token", total_is_estimate=settings.total_is_estimate)

    def fetch(self, position: int | str | None) -> Page:
        """A position holds the cursor, and a digest of the `id` that the read began with."""
        after, head = parse_json(self._secrets.reveal(position)) if isinstance(position, str) else (None, None)
        reply, document = self._ask(after)
        connection = self._connection.find(_DATA.find(document))
        try:
            if not isinstance(connection, dict):
                raise Unsound(
                    f"nothing at `{self._connection.expression}` below `data`. "
                    "Check `connection`, and that the object which holds it exists"
                )
            rows, cursor = rows_of(connection), next_cursor(connection)
        except Unsound as fault:
            raise TransientError("bad_reply", f"{self.where} answered with {fault}.") from None
        self._check_nested(rows)
        first = digest(to_json(rows[0]["id"])) if rows and rows[0].get("id") is not None else None
        # By the specification, a server ignores a cursor that it does not know.
        if head is not None and first == head and cursor != after:
            raise StartOver("no_progress", f"{self.where} lost its cursor, and went back to its first row.")
        return Page(
            rows=rows,
            size=len(reply.body),
            next=None if cursor is None else self._secrets.conceal(to_json([cursor, first if after is None else head])),
            next_is_position=cursor is not None and is_offset(cursor),
            total=as_count(connection.get("totalCount")),
            has_more=cursor is not None,
            clock=reply.clock,
        )

    def close(self) -> None:
        """Connections stay in the process's pool."""

    def _ask(self, after: str | int | None) -> tuple[Reply, Any]:
        """A reply with no errors, to the largest `first` that the server takes."""
        while True:
            body = {"query": self._query, "variables": self._variables | {"first": self._size, "after": after}}
            reply = self._client.request("POST", self._target, to_json(body).encode())
            if reply.status < 300:
                document = self._client.document(reply)
                if not (isinstance(document, dict) and document.get("errors")):
                    self._size_was_taken = True
                    return reply, document
            errors = Errors(reply, found_in(reply, _ERRORS), self.where, self._written_query)
            if errors.say_throttled:
                raise errors.throttling()
            smaller = next((size for size in _SMALLER_PAGES if size < self._size), None)
            if reply.status in _TIMED_OUT and smaller and smaller >= _SMALLEST_AFTER_A_TIMEOUT:
                self._size = smaller  # For the engine's next attempt.
            check_access(self._client, reply)
            if smaller is None or not (errors.say_too_large or self._may_be_too_large(reply)):
                raise errors.failure(sent_cursor=after is not None)
            self._size = smaller
            self._requests.pace()

    def _may_be_too_large(self, refused: Reply) -> bool:
        """Servers word that refusal in many ways, so any that brings no connection is tried at a usual size."""
        is_untried = self._size > _USUAL_LIMIT and not self._size_was_taken
        return is_untried and self._connection.find(found_in(refused, _DATA)) is None

    def _check_nested(self, rows: list[Row]) -> None:
        if (path := cut_connection(rows)) is not None:
            own = set(re.findall(r"\w+", self._written_query))
            raise PermanentError(
                "unproven_end",
                f"{self.where} gave only part of the nested connection `{'.'.join(filter(own.__contains__, path))}`. "
                "Raise its `first`, or read it with a sync of its own. "
                "If part is all you want, select neither its `hasNextPage` nor its `totalCount`.",
            )


def _variables(settings: GraphqlSourceSettings, context: Context) -> dict[str, Any]:
    declared, incremental = settings.own_variables(), context.sync.incremental
    variables: dict[str, Any] = {name: value for name, value in context.parameters.items() if name in declared}
    variables |= fill_value(settings.variables, context.parameters)
    if incremental and incremental.param and (since := as_parameter(context)) is not None:
        variables[incremental.param] = since
    return variables
