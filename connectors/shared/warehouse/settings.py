"""The keys of a warehouse whose tables have names."""

from typing import Annotated, Literal, Self

import msgspec

from ....config.fields import Text, checked
from ....config.sync import SyncOptions
from ....records.tables import Table, split_name
from ..database_settings import TableSettings, check_one_table, name_among_many
from . import check_can_serve


class WarehouseSettings(TableSettings, frozen=True, kw_only=True):
    table: Annotated[str, checked(split_name)] | None = None
    schema: Text | None = None
    new_columns: Literal["add", "fail", "ignore"] | None = None
    is_table = True

    def of_table(self, table: Table) -> Self:
        return msgspec.structs.replace(self, table=name_among_many(self.table, self.schema, table), schema=None)

    def check_against(self, sync: SyncOptions) -> None:
        check_one_table(self.table, self.schema)
        check_can_serve(sync)
