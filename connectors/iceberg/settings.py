"""The keys of `iceberg`."""

from typing import Any

from ...config.addresses import database_address, file_address
from ...config.fields import Text
from ...config.sync import SyncOptions
from ..shared.warehouse.settings import WarehouseSettings

_PLACES = ("file", "s3", "s3a")


class IcebergSettings(WarehouseSettings, frozen=True, kw_only=True):
    catalog: dict[str, str | int | bool]
    staging: Text | None = None
    address_keys = ("catalog", "table")

    @property
    def properties(self) -> dict[str, str]:
        return {name: str(it).lower() if isinstance(it, bool) else str(it) for name, it in self.catalog.items()}

    @property
    def is_sql(self) -> bool:
        """Whether the catalog is a database, whose `warehouse` is a path. To a REST catalog it may be a name."""
        kind, uri = (self.properties.get(name, "") for name in ("type", "uri"))
        return kind.lower() == "sql" or uri.startswith(("sqlite", "postgres"))

    def staging_path(self) -> str:
        """Raises ValueError where there is no folder to stage in."""
        warehouse = self.properties.get("warehouse", "")
        is_hidden = "${" in warehouse + self.properties.get("uri", "")
        path = self.staging or (warehouse if self.is_sql or is_hidden or "://" in warehouse else "")
        scheme, is_url, _ = path.partition("://")
        if not path or (is_url and scheme not in _PLACES and "${" not in scheme):
            raise ValueError("needs `staging`, a local or s3:// folder, since its catalog's `warehouse` is not one")
        return path

    def address(self) -> dict[str, Any]:
        catalog = {name: value for name, value in self.properties.items() if name in ("name", "uri", "warehouse")}
        return {"catalog": catalog, "table": self.table}

    def location(self, directory: str) -> dict[str, Any]:
        catalog = self.address()["catalog"]
        catalog["uri"] = database_address(catalog.get("uri", ""), directory)
        catalog["warehouse"] = file_address(catalog.get("warehouse", ""), directory).rstrip("/")
        return {"catalog": dict(sorted(catalog.items())), "table": self.table}

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        self.staging_path()
