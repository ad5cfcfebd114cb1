"""What the `elasticsearch` source and destination share: addresses, and what the server's errors mean."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from ...records.errors import Side
from ...records.rows import to_json
from ..context import Context
from ..shared.http.api import SAME_METHOD_REDIRECTS, Api
from ..shared.http.client import Reply
from ..shared.http.templates import as_text, fill_value, with_query
from .settings import ElasticsearchSettings

_ERROR_TYPE = re.compile(r"[a-z_]{1,60}")
_ABOUT_THE_INDEX = {
    "index_not_found_exception": "matches no index, alias or data stream (index_not_found_exception). Check `index`",
    "invalid_index_name_exception": "is not a valid name (invalid_index_name_exception). Check `index`",
    "index_closed_exception": "includes a closed index (index_closed_exception). Open it, or leave it out of `index`",
}


class Cluster(Api):
    def __init__(self, settings: ElasticsearchSettings, context: Context, side: Side) -> None:
        super().__init__(settings, context, side)
        self.index = as_text(fill_value(settings.index, context.parameters))
        self.index_path = "/" + quote(self.index, safe=",*")
        endpoint = context.sync.source if side == "source" else context.sync.destination
        self.where = f"{self.http.where.rstrip('/')}/{endpoint.settings['index']}"
        self._action = "read" if side == "source" else "write to"
        self._base = urlsplit(self.http.own_target)
        # On this machine, compressing a page costs more than sending it.
        is_local = urlsplit(self.http.url).hostname in ("localhost", "127.0.0.1", "::1")
        chosen = "accept-encoding" in map(str.lower, settings.headers)
        self._headers = {"Accept-Encoding": "identity"} if is_local and not chosen else {}

    def request(self, method: str, path: str, params: Mapping[str, str] = {}, body: Any = None) -> Reply:
        """Make a request below `url`. Bytes are sent as lines of JSON, and any other body as JSON."""
        target = with_query(self._base._replace(path=self._base.path.rstrip("/") + path).geturl(), params)
        headers = self._headers
        if isinstance(body, bytes):
            headers = headers | {"Content-Type": "application/x-ndjson"}
        elif body is not None:
            body = to_json(body).encode()
        return self.http.request(method, target, body, headers, follow=SAME_METHOD_REDIRECTS)

    def check(self, reply: Reply) -> None:
        """Raises for outages and throttling, and for what is wrong with the credentials or the index."""
        if reply.status >= 400:
            self.check_access(reply.status, error_types(reply.json_or_none()))
            self.http.check_status(reply)

    def check_access(self, status: int, types: list[str]) -> None:
        if status == 401:
            raise self.permanent("auth_failed", "did not accept the credentials (401). Check `auth`")
        if status == 403 and "cluster_block_exception" in types:
            raise self.refusal("is blocked (cluster_block_exception). Check the `index.blocks` settings")
        for name, meaning in _ABOUT_THE_INDEX.items():
            if name in types:
                raise self.refusal(meaning)
        if status == 403 and "security_exception" in types:
            raise self.permanent(
                "auth_failed",
                f"answered 403: the user in `auth` lacks a privilege needed to {self._action} it. "
                "Check the user's roles",
            )


def error_types(document: Any) -> list[str]:
    """The server's names for an error and its causes, outermost first. Unlike its reasons, they quote no data."""
    return list(dict.fromkeys(_types_in(document, depth=8)))


def describe(status: int, types: list[str]) -> str:
    return f"{status} ({', '.join(types[:3])})" if types else str(status)


def _types_in(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(name := value.get("type"), str) and _ERROR_TYPE.fullmatch(name):
            yield name
        value = list(value.values())
    for item in value if isinstance(value, list) and depth else ():
        yield from _types_in(item, depth - 1)
