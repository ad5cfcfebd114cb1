"""Any HTTP API, as a source and as a destination. The client that it shares with others is in `shared/http`."""

from ..registry import Connector
from .settings import HttpDestinationSettings, HttpSourceSettings

SOURCE = Connector(HttpSourceSettings, f"{__name__}.source:HttpSource")
DESTINATION = Connector(HttpDestinationSettings, f"{__name__}.destination:HttpDestination")
