"""What to ask an OData service: the user's options, and those that Rowcall adds."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import msgspec

from ...records.rows import Scalar
from ..context import Context
from ..shared.http.since import as_parameter
from ..shared.http.templates import address, as_text, fill_value
from ..shared.settings import PLACEHOLDER
from .settings import PROPERTY, OdataSourceSettings, Skip, holds_expression, option_name

Options = dict[str, Any]

_MODEST_TOP = 100
_DATE_TIME_OR_GUID = re.compile(
    r"\d{4}-\d\d-\d\d(T\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d))?|[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}",
    re.ASCII,
)


@dataclass(frozen=True, slots=True)
class Wish:
    """Something that a read is better with, and the ways of asking for it, best first."""

    name: str
    ways: list[Options]


def filled(settings: OdataSourceSettings, parameters: Mapping[str, Scalar]) -> OdataSourceSettings:
    """The settings with the run's parameters in place, and every option under `params`."""
    options = {
        name: _fill_expression(str(value), parameters) if holds_expression(name) else fill_value(value, parameters)
        for name, value in settings.options().items()
    }
    # A quote in a path, as in Customers('{id}'), counts as one even when it is percent-encoded.
    escaped = {name: as_text(value).replace("'", "''") for name, value in parameters.items()}
    url = address(msgspec.structs.replace(settings, url=settings.url.partition("?")[0], params={}), escaped)
    return msgspec.structs.replace(settings, url=url, params=options)


def _fill_expression(template: str, parameters: Mapping[str, Scalar]) -> str:
    def fill(match: re.Match[str]) -> str:
        value, is_between_quotes = parameters[match[1]], template.count("'", 0, match.start()) % 2
        return as_text(value).replace("'", "''") if is_between_quotes else _literal(value)

    return PLACEHOLDER.sub(lambda match: fill(match) if match[1] in parameters else match[0], template)


def _literal(value: Scalar) -> str:
    if isinstance(value, str) and not _DATE_TIME_OR_GUID.fullmatch(value):
        return "'" + value.replace("'", "''") + "'"
    if isinstance(value, float):
        return f"{Decimal(str(value)):f}"
    return "null" if value is None else as_text(value)


def wishes(settings: OdataSourceSettings, context: Context, version: int) -> list[Wish]:
    sync, since = context.sync, as_parameter(context)
    written = {option_name(name): name for name in settings.params}
    found = []
    if settings.count:
        found.append(Wish("count", [{"$inlinecount": "allpages"} if version == 2 else {"$count": "true"}]))
    if since is not None and sync.incremental and sync.incremental.field:
        field, name = sync.incremental.field.replace(".", "/"), written.get("filter", "$filter")
        own = f"({settings.params[name]}) and " if settings.params.get(name) else ""
        tests = [f"{own}({field} ge {bound} or {field} eq null)" for bound in _spellings(since, version)]
        found.append(Wish("incremental", [{name: test} for test in tests]))
    if isinstance(settings.paginate, Skip):
        # With `columns`, the key names what is sent, and not what the service has.
        if sync.key and not sync.columns and "orderby" not in written and all(map(PROPERTY.fullmatch, sync.key)):
            found.append(Wish("order", [{"$orderby": ",".join(sync.key)}]))
        sizes = dict.fromkeys([settings.page_size, min(settings.page_size, _MODEST_TOP)])
        found.append(Wish("page_size", [{"$top": size} for size in sizes]))
    return found


def _spellings(since: str | int, version: int) -> list[str]:
    """A literal must have its property's type, which is not known here."""
    if isinstance(since, int):
        return [str(since), f"{since}L", f"{since}M"] if version == 2 else [str(since)]
    if version == 2:
        return [f"datetime'{since.removesuffix('Z')}'", f"datetimeoffset'{since}'"]
    return [since, since.partition("T")[0]]
