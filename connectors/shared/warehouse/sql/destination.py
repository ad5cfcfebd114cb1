"""The destination that a warehouse with transactions is, given its `Client`."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .....records.misfits import BadValue
from ....context import Context
from ..destination import WarehouseDestination
from .client import Client
from .settings import SqlWarehouseSettings
from .table import SqlWarehouse


class SqlWarehouseDestination(WarehouseDestination):
    def __init__(self, client: Client, settings: SqlWarehouseSettings, context: Context) -> None:
        super().__init__(SqlWarehouse(client, settings.staging, context), context, settings.new_columns)
        self._client = client

    def check_values(self, name: str, array: Any) -> None:
        if pa.types.is_floating(array.type) and name in self._key and pc.any(pc.is_nan(array)).as_py():
            raise BadValue("out_of_range", "NaN cannot be a key, since it equals nothing")
        if pa.types.is_string(array.type) or pa.types.is_large_string(array.type) or pa.types.is_binary(array.type):
            most = self._client.most_bytes(array.type)
            if array.nbytes > most and (pc.max(pc.binary_length(array)).as_py() or 0) > most:
                raise BadValue("too_large", f"the destination holds at most {most:,} bytes in a value")
