"""Salesforce, as a source and as a destination."""

from ..registry import Connector
from .settings import SalesforceDestinationSettings, SalesforceSourceSettings

SOURCE = Connector(SalesforceSourceSettings, f"{__name__}.source:SalesforceSource")
DESTINATION = Connector(SalesforceDestinationSettings, f"{__name__}.destination:SalesforceDestination")
