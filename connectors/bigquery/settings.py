"""The keys of `bigquery`."""

import msgspec

from ...config.fields import Text
from ...config.sync import SyncOptions
from ..shared.http.settings import Bearer, ServiceAccount
from ..shared.warehouse.sql.settings import SqlWarehouseSettings

NEEDS_DATASET = "needs a dataset: write `table: dataset.name`, or with many `tables`, `schema: dataset`"


class BigquerySettings(SqlWarehouseSettings, frozen=True, kw_only=True):
    project: Text
    auth: ServiceAccount | Bearer
    region: Text | None = msgspec.field(default=None, name="location")
    address_keys = ("project", "table")

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        if "${" not in (self.table or "") and not self.table_parts()[0]:
            raise ValueError(NEEDS_DATASET)
