"""The keys of `odata`."""

import re
from typing import Any, Literal
from urllib.parse import unquote

from ...config.fields import Positive, Settings
from ...config.references import strings_in
from ...config.sync import Incremental, SyncOptions
from ..shared.http.settings import ClientSettings, Params
from ..shared.settings import PLACEHOLDER, check_declared

PROPERTY = re.compile(r"[^\W\d]\w*")


def option_name(name: str) -> str:
    """OData 4.01 takes its options in any case, with or without the `$`."""
    return name.lower().removeprefix("$")


def holds_expression(name: str) -> bool:
    return name.startswith("@") or option_name(name) in ("filter", "expand", "apply", "compute")


class NextLink(Settings, frozen=True, tag="next_link"):
    pass


class Skip(Settings, frozen=True, tag="skip"):
    pass


class OdataSourceSettings(ClientSettings, frozen=True, kw_only=True):
    params: Params = {}
    page_size: Positive = 1000
    paginate: NextLink | Skip = NextLink()
    version: Literal["2", "4"] | None = None
    count: bool = True
    total_is_estimate: bool = False
    address_keys = ("url", "params")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self.options().items():
            if option_name(name) in ("top", "skip", "skiptoken"):
                raise ValueError(f"sets `{name}`, which would cut the read short; use `page_size` or `$filter`")
            if holds_expression(name) and isinstance(value, list):
                raise ValueError(f"gives a list for `{name}`; write it as one text")

    def options(self) -> Params:
        """The query of `url`, and `params` over it."""
        pairs = (pair.partition("=") for pair in self.url.partition("?")[2].split("&") if pair)
        written: Params = {unquote(name): unquote(value) for name, _, value in pairs}
        return {name: value for name, value in (written | self.params).items() if value is not None}

    def path_and_params(self) -> tuple[str, Params]:
        return "", self.params

    def templates(self) -> list[Any]:
        return [self.options()]

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        searches = [value for name, value in self.options().items() if option_name(name) == "search"]
        if any(sync.parameters.keys() & set(PLACEHOLDER.findall(text)) for text in strings_in(searches)):
            raise ValueError("has a parameter inside `$search`, where its value would be read as syntax; use `$filter`")
        # Left as it is, a misspelt name between quotes would be a sound filter that matches nothing.
        for text in strings_in([value for name, value in self.options().items() if holds_expression(name)]):
            check_declared(PLACEHOLDER.findall(text), sync)

    def cursor_field(self, incremental: Incremental) -> str:
        if incremental.param:
            raise ValueError("reads increments by `$filter`, so it takes no `incremental.param`")
        if not incremental.field or not all(map(PROPERTY.fullmatch, incremental.field.split("."))):
            raise ValueError("needs `incremental.field` to name a property, such as ModifiedAt or Audit.ModifiedAt")
        return incremental.field
