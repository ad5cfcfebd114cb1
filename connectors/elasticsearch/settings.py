"""The keys of `elasticsearch`."""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, Any

import msgspec

from ...config.fields import Positive, Text
from ...config.references import strings_in
from ...config.sync import Incremental, SyncOptions
from ...records.rows import Scalar
from ..shared.http.settings import ClientSettings
from ..shared.settings import PLACEHOLDER, check_declared

_PART_OF_A_NAME = re.compile(r"(?![-_.]*$|[-_+])[^*,:<>/\\?\"|#\s]+")
_KEYS_OF_A_SEARCH = {"query", "size", "from", "sort", "_source", "aggs", "collapse", "terminate_after", "timeout"}
# Where a text is parsed again, as a query or a program.
_CODE = {"query_string": "query", "simple_query_string": "query", "script": "source"}


class ElasticsearchSettings(ClientSettings, frozen=True, kw_only=True):
    index: Text

    def templates(self) -> list[Any]:
        return [self.index]

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        check_declared(PLACEHOLDER.findall(self.index), sync)

    def check_parameters(self, parameters: dict[str, Scalar]) -> None:
        super().check_parameters(parameters)
        for name in PLACEHOLDER.findall(self.index):
            if parameters[name] is None or not _PART_OF_A_NAME.fullmatch(str(parameters[name])):
                raise ValueError(
                    f"The parameter {name!r} is part of `index`, so it must be a plain name: not null or empty, "
                    "with no `*`, comma, colon, slash or space, and no `-` or `_` at its start"
                )


class ElasticsearchSourceSettings(ElasticsearchSettings, frozen=True, kw_only=True):
    query: dict[str, Any] = {}
    page_size: Positive = 1000
    keep_alive: timedelta = timedelta(minutes=10)
    address_keys = ("url", "index", "query")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.query) > 1 or self.query.keys() & _KEYS_OF_A_SEARCH:
            raise ValueError("takes one clause as its `query`, such as `{term: {status: paid}}`, not a whole search")
        if not timedelta(seconds=1) <= self.keep_alive <= timedelta(hours=24):
            raise ValueError("needs a `keep_alive` from 1s to 24h")

    def templates(self) -> list[Any]:
        return [self.index, self.query]

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        for clause, code in _code_in(self.query):
            if sync.parameters.keys() & set(PLACEHOLDER.findall(code)):
                raise ValueError(
                    f"has a parameter inside `{clause}`, where its value would be read as syntax; "
                    "use `term`, `match`, `range` or a script's `params`"
                )

    def cursor_field(self, incremental: Incremental) -> str:
        if incremental.param:
            raise ValueError("is filtered by a range query, so it takes no `incremental.param`")
        if not incremental.field:
            raise ValueError("needs `incremental.field`: a date or number that rises whenever a document is written")
        return incremental.field


class ElasticsearchDestinationSettings(ElasticsearchSettings, frozen=True, kw_only=True):
    id_property: Text | None = None
    batch_size: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 500
    address_keys = ("url", "index", "id_property")

    def __post_init__(self) -> None:
        super().__post_init__()
        if "*" in self.index or "," in self.index:
            raise ValueError("writes to one index, alias or data stream, so `index` cannot hold `*` or a comma")

    def implied_key(self) -> tuple[str, ...]:
        return (self.id_property,) if self.id_property else ()

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        if sync.mode.replaces:
            raise ValueError("cannot swap all its documents at once, so its `mode` is `append`, `upsert` or `mirror`")
        if sync.mode.mirrors and self.id_property and sync.key != (self.id_property,):
            raise ValueError("deletes by `_id`, so `mode: mirror` needs `key` to be just the `id_property`")


def _code_in(query: Any) -> Iterator[tuple[str, str]]:
    if isinstance(query, list | tuple):
        for item in query:
            yield from _code_in(item)
    elif isinstance(query, dict):
        for clause, body in query.items():
            if clause in _CODE:
                code = body.get(_CODE[clause]) if isinstance(body, dict) else body
                yield from ((clause, text) for text in strings_in(code))
            yield from _code_in(body)
