"""The keys of the `ingest` source."""

from typing import Literal

from ...config.fields import Positive
from ...config.sync import EndpointSettings, SyncOptions


class IngestSourceSettings(EndpointSettings, frozen=True, kw_only=True):
    format: Literal["auto", "envelopes", "json"] = "auto"
    max_inbox_mb: Positive = 1024
    address_keys = ()

    def check_against(self, sync: SyncOptions) -> None:
        if sync.mode.removes_rows:
            raise ValueError("is `ingest`, which holds only what is new, so its `mode` is `append` or `upsert`")
