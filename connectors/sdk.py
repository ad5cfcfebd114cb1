"""All that a plug-in imports. Rowcall itself never imports this, and other modules may move."""

from ..config.fields import HttpUrl, JsonPath, Positive, Settings, Text
from ..config.sync import Incremental, SyncOptions
from ..records.columns import Columns
from ..records.destinations import (
    Clearing,
    Deleting,
    DirectDestination,
    HeldColumn,
    Inspectable,
    Judge,
    Listing,
    Narrowing,
    Readable,
    Reader,
    StagedDestination,
    Typed,
)
from ..records.errors import PermanentError, StartOver, TransientError
from ..records.outcome import Batch, Fault, Refusal
from ..records.poison import Poison, Unreadable
from ..records.rows import Row, parse_json, to_json
from ..records.sources import (
    Bounded,
    Chunk,
    Page,
    PagedSource,
    Paging,
    Parted,
    Quota,
    Rereading,
    Searchable,
    StreamSource,
)
from .context import Context
from .registry import Connector
from .shared.http.client import HttpClient
from .shared.http.settings import ClientSettings
from .shared.settings import PluginSettings as EndpointSettings

__all__ = [
    "Batch",
    "Bounded",
    "Chunk",
    "Clearing",
    "ClientSettings",
    "Columns",
    "Connector",
    "Context",
    "Deleting",
    "DirectDestination",
    "EndpointSettings",
    "Fault",
    "HeldColumn",
    "HttpClient",
    "HttpUrl",
    "Incremental",
    "Inspectable",
    "JsonPath",
    "Judge",
    "Listing",
    "Narrowing",
    "Page",
    "PagedSource",
    "Paging",
    "Parted",
    "PermanentError",
    "Poison",
    "Positive",
    "Quota",
    "Readable",
    "Reader",
    "Refusal",
    "Rereading",
    "Row",
    "Searchable",
    "Settings",
    "StagedDestination",
    "StartOver",
    "StreamSource",
    "SyncOptions",
    "Text",
    "TransientError",
    "Typed",
    "Unreadable",
    "parse_json",
    "to_json",
]
