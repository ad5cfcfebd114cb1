"""The `ingest` source. Pushed rows are already in the inbox, so it only reads each body as a row."""

from ...records.poison import ROW_PARSERS
from ...records.rows import Row
from ..context import Context
from .settings import IngestSourceSettings


class IngestSource:
    def __init__(self, settings: IngestSourceSettings, context: Context) -> None:
        self._read = ROW_PARSERS[settings.format]

    def reread(self, body: bytes, reading: bytes) -> Row:
        return self._read(body)

    def close(self) -> None:
        """Does nothing, since it holds nothing open."""
