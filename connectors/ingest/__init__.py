"""The `ingest` source: rows that are pushed to Rowcall's API."""

from ..registry import Connector
from .settings import IngestSourceSettings

SOURCE = Connector(IngestSourceSettings, f"{__name__}.source:IngestSource")
