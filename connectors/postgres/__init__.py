"""Postgres, as a source and as a destination."""

from ..registry import Connector
from .settings import PostgresDestinationSettings, PostgresSourceSettings

SOURCE = Connector(PostgresSourceSettings, f"{__name__}.source:PostgresSource")
DESTINATION = Connector(PostgresDestinationSettings, f"{__name__}.destination:PostgresDestination")
