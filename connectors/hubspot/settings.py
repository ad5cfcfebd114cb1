"""The keys of `hubspot`."""

from typing import Annotated, Any

from ...config.fields import HttpUrl, Positive, Rate, Text, checked
from ...config.schedules import check_timezone
from ...config.sync import Incremental, SyncOptions
from ..shared.http.settings import ClientSettings
from ..shared.settings import check_matching


class HubspotSettings(ClientSettings, frozen=True, kw_only=True):
    url: HttpUrl = "https://api.hubapi.com"
    rate_limit: Rate | None = "100/10s"
    object: Text
    timezone: Annotated[str, checked(check_timezone)] | None = None  # The account's, whose midnight ends its day.

    def templates(self) -> list[Any]:
        return [self.object]


class HubspotSourceSettings(HubspotSettings, frozen=True, kw_only=True):
    properties: tuple[Text, ...] = ()
    page_size: Positive = 1000
    search_rate_limit: Rate = "5/s"
    address_keys = ("url", "object")

    def cursor_field(self, incremental: Incremental) -> str:
        if incremental.param:
            raise ValueError("asks HubSpot's search for what changed, so `incremental` takes no `param`")
        if incremental.field in ("id", "archived"):
            raise ValueError("follows `updatedAt`, `createdAt` or a property in `incremental.field`")
        return incremental.field or "updatedAt"


class HubspotDestinationSettings(HubspotSettings, frozen=True, kw_only=True):
    id_property: Text | None = None
    address_keys = ("url", "object", "id_property")

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        check_matching(sync, self.id_property, most_fields=1)

    def folds_key(self, sync: SyncOptions) -> bool:
        """Whether the key is an e-mail address. In `upsert` a key of another name need not be; in `mirror` it is."""
        matched_on = (self.id_property,) if self.id_property else sync.key
        return sync.mode.upserts and matched_on == ("email",) and (sync.key == matched_on or sync.mode.mirrors)
