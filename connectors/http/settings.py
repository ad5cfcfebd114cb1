"""The keys of the `http` source and destination."""

import re
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

import msgspec

from ...config.fields import JsonPath, Positive, Settings, Text, check_path
from ...config.references import strings_in
from ...config.sync import Incremental, SyncOptions
from ..files.settings import FileSourceSettings
from ..shared.http.settings import ClientSettings, Params

Format = Literal["json", "jsonl", "csv", "xml"]

ROW_PLACEHOLDER = re.compile(r"\{row\.([^{}]+)\}")
UNSPLIT_RECORDS = (
    "has a `records` path that slices or joins lists, so Rowcall cannot tell which list the API pages by, and rows "
    "could be lost. Start from that one list and go item by item, as `data[].lines[]` does; `where` filters rows"
)


class Rule(Settings, frozen=True, kw_only=True):
    """One entry of `on_reply`."""

    status: tuple[Annotated[int, msgspec.Meta(ge=200, le=599)], ...] = ()
    when: JsonPath | None = None
    do: Literal["retry", "wait", "fail", "end", "fail_row"]
    wait: timedelta | None = None

    def __post_init__(self) -> None:
        if not (self.status or self.when):
            raise ValueError("needs `status`, `when` or both")
        if self.wait and self.do != "wait":
            raise ValueError("takes `wait` only with `do: wait`")


class HttpSettings(ClientSettings, frozen=True, kw_only=True):
    path: str = ""
    params: Params = {}
    on_reply: tuple[Rule, ...] = ()

    def path_and_params(self) -> tuple[str, Params]:
        return self.path, self.params


class Paginate(Settings, frozen=True, kw_only=True):
    has_more: JsonPath | None = None
    end_status: tuple[Annotated[int, msgspec.Meta(ge=400, le=499)], ...] = ()


class ByParameter(Paginate, frozen=True, kw_only=True):
    param: Text
    send_in: Literal["query", "body"] = "query"


class Numbered(ByParameter, frozen=True, kw_only=True):
    size: Positive | None = None
    size_param: Text = "limit"
    first: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0
    overlap: bool = True


class Offset(Numbered, frozen=True, kw_only=True, tag="offset"):
    param: Text = "offset"


class PageNumber(Numbered, frozen=True, kw_only=True, tag="page"):
    param: Text = "page"
    size_param: Text = "per_page"
    first: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 1


class Cursor(ByParameter, frozen=True, kw_only=True, tag="cursor"):
    next: JsonPath | None = None
    next_header: Text | None = None
    param: Text = "cursor"
    one_of = ("next", "next_header")


class Keyset(ByParameter, frozen=True, kw_only=True, tag="keyset"):
    field: JsonPath


class Link(Paginate, frozen=True, tag="link"):
    pass


class NextUrl(Paginate, frozen=True, kw_only=True, tag="next_url"):
    next: JsonPath | None = None
    next_header: Text | None = None
    one_of = ("next", "next_header")


class OneReply(Paginate, frozen=True, tag="none"):
    pass


class Windows(Settings, frozen=True, kw_only=True):
    from_param: Text
    to_param: Text
    size: timedelta

    def __post_init__(self) -> None:
        if self.size < timedelta(seconds=1) or self.from_param == self.to_param:
            raise ValueError("needs two different parameters, and a `size` of a second or more")


class Csv(FileSourceSettings, frozen=True, kw_only=True):
    """How to read a reply in CSV, by the keys of the `file` source."""

    path: Text = "reply"


class HttpSourceSettings(HttpSettings, frozen=True, kw_only=True):
    paginate: Offset | PageNumber | Cursor | Keyset | Link | NextUrl | OneReply
    method: Literal["GET", "POST"] = "GET"
    body: Any = None
    format: Format | None = None
    csv: Csv = Csv()
    records: JsonPath | None = None
    key_as: Text | None = None
    windows: Windows | None = None
    total: JsonPath | bool | None = None
    total_header: Text | None = None
    total_is_estimate: bool = False
    result_cap: Positive | None = None
    error_when: JsonPath | None = None
    address_keys = ("url", "path", "params", "body")
    takes_notation = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(rule.do == "fail_row" for rule in self.on_reply):
            raise ValueError("cannot have `do: fail_row` in `on_reply`, which is for a destination")
        if self.format in ("csv", "jsonl") and (self.records or self.key_as):
            raise ValueError(f"takes no `records` or `key_as` with `format: {self.format}`, where each line is a row")
        if self.format == "xml" and (self.key_as or not self.records):
            raise ValueError("needs `records`, from the root element on, and no `key_as`, for `format: xml`")
        if self.total is True:
            raise ValueError("takes a path for `total`, or `false` if the API gives none")
        if self.total and self.total_header:
            raise ValueError("takes `total` or `total_header`, not both")
        in_body = isinstance(self.paginate, ByParameter) and self.paginate.send_in == "body"
        if in_body and not isinstance(self.body, dict | None):
            raise ValueError("needs a `body` that is a mapping, for `send_in: body`")

    def templates(self) -> list[Any]:
        return [*super().templates(), self.body]

    def check_against(self, sync: SyncOptions) -> None:
        if self.records and isinstance(self.paginate, Numbered | Keyset):
            from .records import Records  # JMESPath is slow to import.

            if not Records(self.records).is_split:
                raise ValueError(UNSPLIT_RECORDS)
        if self.windows:
            _check_windows(sync.incremental)
            edges = dict.fromkeys((self.windows.from_param, self.windows.to_param), "edge")
            sync = msgspec.structs.replace(sync, parameters=sync.parameters | edges)
        since = sync.incremental.param if sync.incremental else None
        if since and sync.incremental and since in self.parameters_used():
            if sync.incremental.start is None:
                raise ValueError(f"uses {{{since}}}, so `incremental` needs a `start` for the first run")
            sync = msgspec.structs.replace(sync, parameters=sync.parameters | {since: since})
        super().check_against(sync)

    def cursor_field(self, incremental: Incremental) -> str:
        if incremental.field is None:
            raise ValueError("needs `incremental.field`: the field of a row that rises whenever the row changes")
        return incremental.field


def _check_windows(incremental: Incremental | None) -> None:
    if not (incremental and incremental.start and isinstance(incremental.moment(incremental.start, ""), datetime)):
        raise ValueError("needs `incremental` for `windows`, with a `field` and a time as its `start`")
    if incremental.param:
        raise ValueError("sends the mark in `windows.from_param`, so it takes no `incremental.param`")


class Results(Settings, frozen=True):
    path: JsonPath | None = None
    ok: JsonPath | None = None
    error: JsonPath | None = None
    key: JsonPath | None = None
    index: JsonPath | None = None
    first: Annotated[int, msgspec.Meta(ge=0, le=1)] = 0
    lists: Literal["rows", "failures"] = "rows"

    def __post_init__(self) -> None:
        if self.lists == "failures" and not ((self.key or self.index) and self.path):
            raise ValueError("needs `path`, and `key` or `index`, for `lists: failures`")
        if self.key and self.index:
            raise ValueError("takes `key` or `index`, not both")
        names_errors = re.search(r"(?i)(errors|failed|failures|rejected)$", self.path or "")
        if self.lists == "rows" and not self.ok and names_errors:
            raise ValueError("would count the rows in a list of errors as delivered; set `lists: failures`, or `ok`")


class HttpDestinationSettings(HttpSettings, frozen=True, kw_only=True):
    method: Literal["POST", "PUT", "PATCH"] = "POST"
    batch_size: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 1
    all_or_nothing: bool = False
    wrap: Text | None = None
    results: Results | None = None
    delete_path: Text | None = None
    address_keys = ("url", "path", "params")

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(rule.do == "end" for rule in self.on_reply):
            raise ValueError("cannot have `do: end` in `on_reply`, which is for a source")

    def implied_key(self) -> tuple[str, ...]:
        """The fields in a row's own address. A PUT or PATCH there overwrites, so its versions must stay in order."""
        address = (self.url + self.path).partition("?")[0].rstrip("/")
        fields = ROW_PLACEHOLDER.findall(address)
        is_own = self.method != "POST" and fields and address.endswith(f"{{row.{fields[-1]}}}")
        return tuple(dict.fromkeys(fields)) if is_own and all(map(str.isidentifier, fields)) else ()

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        fields = [field for text in strings_in([self.url, self.path]) for field in ROW_PLACEHOLDER.findall(text)]
        for field in fields:
            check_path(field)
        if sync.mode.mirrors and sync.on_delete == "delete":
            self._check_deletes(sync.key)
        if fields and self.batch_size > 1:
            raise ValueError("names a row in its path, so `batch_size` must be 1")
        if any(map(ROW_PLACEHOLDER.search, strings_in([self.params, self.headers, self.url.split("/")[:3]]))):
            raise ValueError("can use {row.…} only in its path")
        if sync.mode.replaces:
            raise ValueError("cannot swap all its rows at once, so use `mode: mirror`, `upsert` or `append`")
        if self.results and self.results.key and not sync.key:
            raise ValueError("matches `results.key` to the sync's `key`, which is not set")

    def _check_deletes(self, key: tuple[str, ...]) -> None:
        if set(ROW_PLACEHOLDER.findall(self.url + (self.delete_path or self.path))) != set(key):
            example = "/".join(f"{{row.{name}}}" for name in key)
            raise ValueError(
                f"needs a `delete_path` that names the fields of `key` and no others, such as /contacts/{example}, "
                "for `mode: mirror`; or set `on_delete: clear`"
            )
