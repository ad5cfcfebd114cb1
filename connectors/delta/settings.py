"""The keys of `delta`."""

from typing import Any, Literal, Self

import msgspec

from ...config.sync import SyncOptions
from ...records.tables import Table
from ..files.settings import FileSettings, check_scheme, path_among_many
from ..shared.warehouse import check_can_serve


class DeltaSettings(FileSettings, frozen=True, kw_only=True):
    new_columns: Literal["add", "fail", "ignore"] | None = None
    address_keys = ("path",)
    is_table = True

    def location(self, directory: str) -> dict[str, Any]:
        return {"path": super().location(directory)["path"].rstrip("/")}

    def of_table(self, table: Table) -> Self:
        return msgspec.structs.replace(self, path=path_among_many(self.path, table))

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        check_scheme(self.path)
        check_can_serve(sync)
