"""The keys that `snowflake` and `bigquery` share."""

from .....config.fields import HttpUrl, Text
from ..settings import WarehouseSettings


class SqlWarehouseSettings(WarehouseSettings, frozen=True, kw_only=True):
    url: HttpUrl | None = None
    staging: Text = "."
    can_keep_up = False

    def __post_init__(self) -> None:
        scheme, is_url, _ = self.staging.partition("://")
        if is_url and scheme != "s3" and "${" not in scheme:
            raise ValueError("needs a local or s3:// folder in `staging`")
