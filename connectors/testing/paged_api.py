"""A list of rows, served under every paginator."""

import ssl
from bisect import bisect_right
from collections.abc import Callable, Iterable
from datetime import timedelta
from operator import itemgetter
from typing import Any, Literal, get_args
from urllib.parse import urlencode

from .server import LoopbackServer, Reply, Request

Row = dict[str, Any]
Hook = Callable[[Request], Reply | None]
Paginator = Literal["offset", "page", "cursor", "keyset", "link", "next_url", "none"]
PAGINATORS: tuple[Paginator, ...] = get_args(Paginator)

_USUAL_PAGE_SIZE = 100
_TOKEN_PREFIX = "after-"


def numbered_rows(count: int, *, step: int = 1) -> list[Row]:
    """Rows with the ids `step`, `2 * step` and so on. A step above one leaves room to insert between them."""
    return [{"id": number, "name": f"row {number}"} for number in range(step, count * step + 1, step)]


class PagedApi(LoopbackServer):
    """Serves `rows` at `/offset`, `/page`, `/cursor` and so on, as `{"data": [...], "meta": {...}}`.

        with PagedApi(numbered_rows(500), cap=30) as api:
            api.on_request(lambda request: Reply(status=503), nth=2)
            source = api.source("offset", size=100)

    `rows`, `cap`, `gives_total` and `latency` may be changed at any time. Keysets, cursors and links name the last
    `id` served, so they need rows in ascending order of a whole-number `id`.
    """

    def __init__(
        self,
        rows: Iterable[Row] = (),
        *,
        cap: int | None = None,
        gives_total: bool = True,
        latency: timedelta = timedelta(0),
        port: int = 0,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__(self._hooked_page, port=port, tls=tls)
        self.rows = list(rows)
        self.cap = cap
        self.gives_total = gives_total
        self.latency = latency
        self._hooks: list[tuple[Hook, int | None]] = []

    def source(self, paginator: Paginator, *, size: int = _USUAL_PAGE_SIZE, **paginate: Any) -> dict[str, Any]:
        """The `source` block of a project file that reads this API. Further keywords go under `paginate`."""
        own_keys: dict[str, dict[str, Any]] = {
            "offset": {"size": size},
            "page": {"size": size},
            "cursor": {"next": "meta.next"},
            "keyset": {"field": "id", "param": "after"},
            "next_url": {"next": "meta.next"},
        }
        source: dict[str, Any] = {"type": "http", "url": self.url, "path": f"/{paginator}", "records": "data"}
        if self.gives_total:
            source["total"] = "meta.total"
        if paginator not in ("offset", "page", "none"):
            source["params"] = {"limit": size}
        return source | {"paginate": {"type": paginator, **own_keys.get(paginator, {}), **paginate}}

    def on_request(self, hook: Hook, *, nth: int | None = None) -> None:
        """Call `hook` before answering the nth request, or every one.

        It may change `rows`. If it returns a reply, that is sent in place of the page, and later hooks are not called.
        """
        self._hooks.append((hook, nth))

    def clear_hooks(self) -> None:
        self._hooks = []

    def start_of(self, request: Request) -> int:
        """The index in `rows` at which the page asked for begins."""
        arguments = request.arguments
        if "offset" in arguments:
            return int(arguments["offset"])
        if "page" in arguments:
            return (int(arguments["page"]) - 1) * self._size_of(request)
        if last_id := str(arguments.get("after", arguments.get("cursor", ""))).removeprefix(_TOKEN_PREFIX):
            return bisect_right(self.rows, int(last_id), key=itemgetter("id"))
        return 0

    def page(self, request: Request, *, start: int | None = None, at_most: int | None = None) -> Reply:
        """The proper reply, for a hook to alter. `start` serves another page, and `at_most` a shorter one."""
        paginator = _paginator_of(request)
        if paginator not in PAGINATORS:
            return Reply({"error": "not found"}, status=404)
        start = self.start_of(request) if start is None else start
        rows = self.rows[start : start + self._size_of(request)][:at_most]
        end = start + len(rows)
        meta: dict[str, Any] = {"total": len(self.rows)} if self.gives_total else {}
        reply = Reply({"data": rows, "meta": meta}, delay=self.latency)
        if paginator in ("cursor", "link", "next_url"):
            token = self._token_after(end)
            url = token and f"{self.url}{request.path}?{urlencode(request.query | {'cursor': token})}"
            if paginator != "link":
                meta["next"] = token if paginator == "cursor" else url
            elif url:
                reply.headers.append(("Link", f'<{url}>; rel="next"'))
        return reply

    def _hooked_page(self, request: Request) -> Reply:
        for hook, nth in self._hooks:
            if nth in (None, request.number) and isinstance(reply := hook(request), Reply):
                return reply
        return self.page(request)

    def _size_of(self, request: Request) -> int:
        usual = len(self.rows) if _paginator_of(request) == "none" else _USUAL_PAGE_SIZE
        asked = int(request.arguments.get("limit", request.arguments.get("per_page", usual)))
        return asked if self.cap is None else min(asked, self.cap)

    def _token_after(self, served: int) -> str | None:
        if served >= len(self.rows):
            return None
        return f"{_TOKEN_PREFIX}{self.rows[served - 1]['id'] if served else ''}"


def _paginator_of(request: Request) -> str:
    """The last part of the path, so that anything may stand before it."""
    return request.path.rpartition("/")[2]
