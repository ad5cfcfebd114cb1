"""The `iceberg` destination."""

from ..context import Context
from ..shared.warehouse.destination import WarehouseDestination
from .settings import IcebergSettings
from .table import Iceberg


class IcebergDestination(WarehouseDestination):
    def __init__(self, settings: IcebergSettings, context: Context) -> None:
        super().__init__(Iceberg(settings, context), context, settings.new_columns)
