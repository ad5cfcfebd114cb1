"""The keys of `snowflake`."""

import re
from typing import Any

from ...config.fields import Text
from ..shared.warehouse.sql.settings import SqlWarehouseSettings


def folded(name: str) -> str:
    """A name as Snowflake is to keep it: one in lower case goes to upper case, so that queries need no quotes."""
    return name.upper() if re.fullmatch(r"[a-z_][a-z0-9_$]*", name) else name


class SnowflakeSettings(SqlWarehouseSettings, frozen=True, kw_only=True):
    account: Text
    user: Text
    private_key: Text | None = None
    private_key_password: Text | None = None
    password: Text | None = None
    warehouse: Text | None = None
    database: Text
    role: Text | None = None
    address_keys = ("account", "database", "table")
    one_of = ("private_key", "password")

    def whole_name(self) -> tuple[str, str, str]:
        schema, name = self.table_parts()
        return folded(self.database), folded(schema or "public"), folded(name)

    def location(self, directory: str) -> dict[str, Any]:
        return {"account": self.account.lower(), "table": list(self.whole_name())} if self.table else self.address()
