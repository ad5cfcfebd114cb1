"""Puts a run's parameters and its mark into URLs and bodies, each encoded for where it stands."""

import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from urllib.parse import quote, unquote_plus, urlencode, urlsplit, urlunsplit

from ....config.references import map_strings
from ....records.notations import HOLDS_DATES, SECOND
from ....records.rows import Scalar
from ...context import Context
from ..settings import PLACEHOLDER
from .settings import ClientSettings


def as_text(value: Any) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def fill_value(template: Any, parameters: Mapping[str, Scalar]) -> Any:
    """Fill each `{name}` in a JSON value. A text that is only `{name}` takes the parameter's own type."""

    def fill(text: str) -> Any:
        whole = PLACEHOLDER.fullmatch(text)
        if whole and whole[1] in parameters:
            return parameters[whole[1]]
        return PLACEHOLDER.sub(lambda match: as_text(parameters.get(match[1], match[0])), text)

    return map_strings(template, fill)


def address(settings: ClientSettings, parameters: Mapping[str, Scalar]) -> str:
    """`url`, `path` and `params` as one URL."""
    path, params = settings.path_and_params()
    url, path = (
        PLACEHOLDER.sub(lambda match: quote(as_text(parameters.get(match[1], match[0])), safe=""), text.strip())
        for text in (settings.url, path)
    )
    parts = urlsplit(url)
    path, _, query = path.partition("?")
    joined = f"{parts.path.rstrip('/')}/{path.lstrip('/')}" if path else parts.path
    url = urlunsplit((parts.scheme, parts.netloc, joined, "&".join(filter(None, [parts.query, query])), ""))
    return with_query(url, fill_value(params, parameters))


def with_query(url: str, params: Mapping[str, Any]) -> str:
    """Set these parameters, leaving the others byte for byte. A list repeats its name, and null leaves it out."""
    if not params:
        return url
    base, _, query = url.partition("#")[0].partition("?")
    kept = [pair for pair in query.split("&") if pair and unquote_plus(pair.partition("=")[0]) not in params]
    pairs = [
        (name, as_text(item))
        for name, value in params.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    query = "&".join(filter(None, [*kept, urlencode(pairs, safe="$", quote_via=quote, errors="surrogateescape")]))
    return f"{base}?{query}" if query else base


def since_parameter(context: Context) -> str | int | None:
    """`context.since` as the API wants it written, or None to read everything.

    It is floored and one lower, because a server may drop fractions, or take it to mean "after" and not "from".
    """
    since, incremental = context.since, context.sync.incremental
    if since is None or incremental is None:
        return None
    if not isinstance(since, datetime):
        return math.floor(since) - 1
    notation = incremental.notation(of_dates=HOLDS_DATES in context.bookmarks())
    try:
        return notation.write(since - SECOND - notation.doubt(since))
    except OverflowError:  # Nothing comes before the year 1.
        return None


def with_members(body: Mapping[str, Any], members: Mapping[str, Any]) -> dict[str, Any]:
    """Set these members of a JSON body. `page.cursor` is a place inside it, unless it has a member of that name."""
    changed = dict(body)
    for name, value in members.items():
        outer, _, inner = name.partition(".")
        if outer and inner and name not in body:
            within = changed.get(outer)
            changed[outer] = with_members(within if isinstance(within, dict) else {}, {inner: value})
        else:
            changed[name] = value
    return changed
