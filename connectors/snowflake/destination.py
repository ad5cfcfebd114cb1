"""The `snowflake` destination."""

from ..context import Context
from ..shared.warehouse.sql.destination import SqlWarehouseDestination
from .client import Snowflake
from .settings import SnowflakeSettings


class SnowflakeDestination(SqlWarehouseDestination):
    def __init__(self, settings: SnowflakeSettings, context: Context) -> None:
        super().__init__(Snowflake(settings), settings, context)
