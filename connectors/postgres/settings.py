"""The keys of `postgres`."""

import re
from typing import Annotated, Literal

from ...config.fields import checked
from ...config.sync import EndpointSettings, SyncOptions
from ..shared.database_settings import DatabaseSourceSettings, split_name
from ..shared.queries import Syntax

MAX_NAME_BYTES = 63


def split_table(table: str) -> tuple[str | None, str]:
    schema, name = split_name(table)
    if max(len(name.encode()), len((schema or "").encode())) > MAX_NAME_BYTES:
        raise ValueError(f"is longer than the {MAX_NAME_BYTES} bytes that Postgres allows a name")
    return schema, name


def _check_url(url: str) -> None:
    if not re.match(r"postgres(ql)?://|\$\{|\w+ ?=", url):
        raise ValueError("must start with postgresql://")


PostgresUrl = Annotated[str, checked(_check_url)]
TableName = Annotated[str, checked(split_table)]


class PostgresSourceSettings(DatabaseSourceSettings, frozen=True, kw_only=True):
    url: PostgresUrl
    table: TableName | None = None
    address_keys = ("url", "table", "query")

    def syntaxes(self) -> tuple[Syntax, ...]:
        return ("postgres",)


class PostgresDestinationSettings(EndpointSettings, frozen=True, kw_only=True):
    url: PostgresUrl
    table: TableName
    new_columns: Literal["add", "fail", "ignore"] | None = None
    address_keys = ("url", "table")

    def check_against(self, sync: SyncOptions) -> None:
        if sync.on_delete == "clear":
            raise ValueError("deletes rows; `on_delete: clear` is for HTTP and SaaS destinations")
