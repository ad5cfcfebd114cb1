"""Google Sheets, as a source and as a destination."""

from ..registry import Connector
from .settings import GoogleSheetsDestinationSettings, GoogleSheetsSourceSettings

SOURCE = Connector(GoogleSheetsSourceSettings, f"{__name__}.source:GoogleSheetsSource")
DESTINATION = Connector(GoogleSheetsDestinationSettings, f"{__name__}.destination:GoogleSheetsDestination")
