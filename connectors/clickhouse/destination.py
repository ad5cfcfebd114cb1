"""The `clickhouse` destination."""

from ..context import Context
from ..shared.warehouse.destination import WarehouseDestination
from .settings import ClickhouseSettings
from .table import Clickhouse


class ClickhouseDestination(WarehouseDestination):
    def __init__(self, settings: ClickhouseSettings, context: Context) -> None:
        super().__init__(Clickhouse(settings, context), context, settings.new_columns)
