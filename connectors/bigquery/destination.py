"""The `bigquery` destination."""

from ..context import Context
from ..shared.warehouse.sql.destination import SqlWarehouseDestination
from .client import Bigquery
from .settings import BigquerySettings


class BigqueryDestination(SqlWarehouseDestination):
    def __init__(self, settings: BigquerySettings, context: Context) -> None:
        super().__init__(Bigquery(settings, context), settings, context)
