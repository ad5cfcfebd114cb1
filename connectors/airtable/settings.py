"""The keys of `airtable`."""

import re
from typing import Any

from ...config.fields import HttpUrl, Positive, Rate, Text
from ...config.sync import PARAMETER_NAME, Incremental, SyncOptions
from ..shared.http.settings import ClientSettings
from ..shared.settings import PLACEHOLDER, check_matching

# Braces name fields in a formula, so a parameter is `:name`. Texts and fields are matched only to be passed over.
FORMULA_PART = re.compile(
    rf"""(?s)(?P<text>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|\{{(?:\\.|[^}}\\])*\}}|:(?P<parameter>{PARAMETER_NAME})"""
)
_FIELD_ID = re.compile(r"fld[A-Za-z0-9]{14}")


class AirtableSettings(ClientSettings, frozen=True, kw_only=True):
    url: HttpUrl = "https://api.airtable.com"
    rate_limit: Rate | None = "5/s"
    base: Text
    table: Text

    def templates(self) -> list[Any]:
        return [self.base, self.table]


class AirtableSourceSettings(AirtableSettings, frozen=True, kw_only=True):
    view: Text | None = None
    fields: tuple[Text, ...] = ()
    filter: Text | None = None
    page_size: Positive = 1000
    address_keys = ("url", "base", "table", "view", "filter")

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(map(_FIELD_ID.fullmatch, self.fields)):
            raise ValueError("has a field's id in `fields`; rows hold fields by name, so give the name")

    def templates(self) -> list[Any]:
        return [*super().templates(), self.view]

    def parameters_used(self) -> set[str]:
        return super().parameters_used() | set(self._in_filter("parameter"))

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        for name in self._in_filter("parameter"):
            if name not in sync.parameters:
                raise ValueError(f"uses :{name} in `filter`, which is not declared under `parameters`")
        for name in PLACEHOLDER.findall("".join(self._in_filter("text"))):
            if name in sync.parameters:
                raise ValueError(f"has {{{name}}} inside quotes in `filter`; write :{name}, without quotes")

    def cursor_field(self, incremental: Incremental) -> str:
        if incremental.param:
            raise ValueError("asks for what changed in a formula, so `incremental` takes no `param`")
        if incremental.field in (None, "id"):
            raise ValueError('needs `incremental.field` to name a field of the type "Last modified time"')
        return str(incremental.field)

    def _in_filter(self, kind: str) -> list[str]:
        return [part[kind] for part in FORMULA_PART.finditer(self.filter or "") if part[kind]]


class AirtableDestinationSettings(AirtableSettings, frozen=True, kw_only=True):
    id_property: Text | None = None
    typecast: bool = False
    address_keys = ("url", "base", "table", "id_property")

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        check_matching(sync, self.id_property, most_fields=3)
        if sync.mode.mirrors and any(map(_FIELD_ID.fullmatch, [self.id_property] if self.id_property else sync.key)):
            raise ValueError("cannot find the records to delete by a field's id; give the field's name")
