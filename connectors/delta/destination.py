"""The `delta` destination."""

from ...records.errors import bad_configuration
from ..context import Context
from ..files.filesystems import locate
from ..files.settings import check_scheme
from ..shared.warehouse.destination import WarehouseDestination
from .settings import DeltaSettings
from .table import Delta


class DeltaDestination(WarehouseDestination):
    def __init__(self, settings: DeltaSettings, context: Context) -> None:
        try:
            check_scheme(settings.path)
        except ValueError as error:
            raise bad_configuration(f"The destination {error}.") from None
        super().__init__(Delta(locate(settings, context, "destination")), context, settings.new_columns)
