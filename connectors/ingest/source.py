"""Rows that were pushed to the API. They are already in the inbox, so all that is left is to read each body."""

from ...records.poison import row_from_either, row_from_envelope, row_from_json
from ...records.rows import Row
from ..context import Context
from .settings import IngestSourceSettings

_READERS = {"auto": row_from_either, "envelopes": row_from_envelope, "json": row_from_json}


class IngestSource:
    def __init__(self, settings: IngestSourceSettings, context: Context) -> None:
        self._read = _READERS[settings.format]

    def reread(self, body: bytes, reading: bytes) -> Row:
        return self._read(body)

    def close(self) -> None:
        """It holds nothing open."""
