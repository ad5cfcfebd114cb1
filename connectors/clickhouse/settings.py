"""The keys of `clickhouse`."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote

import msgspec

from ...config.addresses import web_address
from ...config.fields import Text, checked
from ...config.sync import SyncOptions
from ...records.tables import Table, split_name
from ..shared.database_settings import TableSettings, check_one_table, name_among_many
from ..shared.warehouse import check_can_serve

URL = re.compile(r"(?P<server>(?P<scheme>clickhouse|https?)://[^/?#]+)/?(?P<database>[^/?#]*)/?(?P<options>\?[^#]*)?")


def _check_url(url: str) -> None:
    if "${" not in url and not URL.fullmatch(url):
        raise ValueError("must be the address of ClickHouse's HTTP interface, such as https://user@host:8443/shop")


class ClickhouseSettings(TableSettings, frozen=True, kw_only=True):
    url: Annotated[str, checked(_check_url)]
    table: Annotated[str, checked(split_name)] | None = None
    schema: Text | None = None
    new_columns: Literal["add", "fail", "ignore"] | None = None
    address_keys = ("url", "table")
    is_table = True

    @property
    def database(self) -> str:
        """The one that the URL names, if any."""
        parts = URL.fullmatch(self.url)
        return unquote(parts["database"]) if parts else ""

    def whole_name(self) -> tuple[str, str]:
        database, name = self.table_parts()
        return database or self.database or "default", name

    def location(self, directory: str) -> dict[str, Any]:
        if not (parts := URL.fullmatch(self.url)) or not self.table:
            return self.address()
        server = web_address(re.sub("^clickhouse", "http", parts["server"]))[0]
        return {"url": server, "table": list(self.whole_name())}

    def of_table(self, table: Table) -> Self:
        return msgspec.structs.replace(self, table=name_among_many(self.table, self.schema, table), schema=None)

    def keeps_schemas(self) -> bool:
        return not self.database

    def check_against(self, sync: SyncOptions) -> None:
        check_one_table(self.table, self.schema)
        check_can_serve(sync)
