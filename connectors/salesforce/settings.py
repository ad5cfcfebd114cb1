"""The keys of `salesforce`."""

import re
from typing import Annotated

from ...config.fields import HttpUrl, Positive, Text, checked
from ...config.sync import Incremental, SyncOptions
from ...records.rows import Scalar
from ..shared.http.settings import ClientSettings, OAuth2
from ..shared.settings import check_matching
from . import soql

LOGIN_URL = "https://login.salesforce.com"  # Stands for the address that comes with the token.
API_NAME = re.compile(r"[A-Za-z]\w*(\.[A-Za-z]\w*)*", re.ASCII)


def _check_name(name: str) -> None:
    if "${" not in name and not API_NAME.fullmatch(name):
        raise ValueError("must be an API name, such as Account or Invoice__c, and not a label")


def _check_version(version: str) -> None:
    if not re.fullmatch(r"(4[6-9]|[5-9]\d|[1-9]\d\d)\.0", version):
        raise ValueError('must be "46.0" or later, such as "62.0"')


ApiName = Annotated[str, checked(_check_name)]


class SalesforceSettings(ClientSettings, frozen=True, kw_only=True):
    """The keys of both ends. `rate_limit` has no default: Salesforce limits requests by the day, not by a rate."""

    url: HttpUrl = LOGIN_URL
    api_version: Annotated[str, checked(_check_version)] = "62.0"

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        if self.url == LOGIN_URL and not isinstance(self.auth, OAuth2):
            raise ValueError("needs `auth` of type oauth2, or a `url` such as https://example.my.salesforce.com")


class SalesforceSourceSettings(SalesforceSettings, frozen=True, kw_only=True):
    object: ApiName | None = None
    fields: tuple[ApiName, ...] = ()
    query: Annotated[Text, checked(soql.check_query)] | None = None
    include_deleted: bool = False
    page_size: Positive = 1000
    total_is_estimate: bool = False
    address_keys = ("url", "object", "query")

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.object) == bool(self.query):
            raise ValueError("needs `object` or `query`, and not both")
        if self.query and self.fields:
            raise ValueError("takes `fields` only with `object`; a query names its own")

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        for name in soql.parse(self.query or "").names:
            if name not in sync.parameters:
                raise ValueError(f"uses :{name}, which is not declared under `parameters`")

    def check_parameters(self, parameters: dict[str, Scalar]) -> None:
        super().check_parameters(parameters)
        soql.bind(self.query or "", parameters)

    def parameters_used(self) -> set[str]:
        return super().parameters_used() | set(soql.parse(self.query or "").names)

    def cursor_field(self, incremental: Incremental) -> str:
        field = incremental.field or "SystemModstamp"
        if incremental.param:
            raise ValueError("filters by `incremental.field` itself, so it takes no `incremental.param`")
        if not self.query:
            return field
        words = soql.outer_words(self.query)
        if {"LIMIT", "GROUP"} & {word[0].upper() for word in words[2:]}:
            raise ValueError("has LIMIT or GROUP BY in its query, with which `incremental` would pass rows by")
        if words and not re.search(rf"(?i)\b({re.escape(field)}\b|FIELDS\s*\()", self.query[: words[0].start()]):
            raise ValueError(f"must select {field} in its query, for `incremental` to follow it")
        return field


class SalesforceDestinationSettings(SalesforceSettings, frozen=True, kw_only=True):
    object: ApiName
    id_property: ApiName | None = None
    address_keys = ("url", "object", "id_property")

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        check_matching(sync, self.id_property, most_fields=1)
        if sync.mode.upserts and not self.id_property and not API_NAME.fullmatch(sync.key[0]):
            raise ValueError("matches records by one field; name an external ID field, or Id, in `id_property`")
