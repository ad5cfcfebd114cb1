"""Airtable: records of a table, as a source and as a destination."""

from ..registry import Connector
from .settings import AirtableDestinationSettings, AirtableSourceSettings

SOURCE = Connector(AirtableSourceSettings, f"{__name__}.source:AirtableSource")
DESTINATION = Connector(AirtableDestinationSettings, f"{__name__}.destination:AirtableDestination")
