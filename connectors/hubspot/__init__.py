"""HubSpot's CRM objects, as a source and as a destination. Its batch limit and its errors are in `client.py`."""

from ..registry import Connector
from .settings import HubspotDestinationSettings, HubspotSourceSettings

SOURCE = Connector(HubspotSourceSettings, f"{__name__}.source:HubspotSource")
DESTINATION = Connector(HubspotDestinationSettings, f"{__name__}.destination:HubspotDestination")
