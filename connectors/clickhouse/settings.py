"""The keys of `clickhouse`."""

import re
from typing import Annotated, Any
from urllib.parse import unquote

from ...config.addresses import web_address
from ...config.fields import checked
from ..shared.warehouse.settings import WarehouseSettings

URL = re.compile(r"(?P<server>(?P<scheme>clickhouse|https?)://[^/?#]+)/?(?P<database>[^/?#]*)/?(?P<options>\?[^#]*)?")


def _check_url(url: str) -> None:
    if "${" not in url and not URL.fullmatch(url):
        raise ValueError("must be the address of ClickHouse's HTTP interface, such as https://user@host:8443/shop")


class ClickhouseSettings(WarehouseSettings, frozen=True, kw_only=True):
    url: Annotated[str, checked(_check_url)]
    address_keys = ("url", "table")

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

    def keeps_schemas(self) -> bool:
        return not self.database
