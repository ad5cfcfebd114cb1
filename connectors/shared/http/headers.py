"""Parses the headers of a reply: how long to wait, the server's clock, and the link to the next page."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from urllib.parse import urljoin

_LONGEST = timedelta(days=31)
_QUOTA_PREFIXES = ("x-ratelimit", "ratelimit", "x-rate-limit")
_EPOCH_SECONDS_FROM = 10**9
_EPOCH_MILLISECONDS_FROM = 10**12
_TARGET = re.compile(r"[\s,]*<([^>]*)>\s*")
_PARAMETER = re.compile(r""";\s*(?:([^\s;,="<>]+)\s*(?:=\s*(?:"((?:[^"\\]|\\.)*)"|([^;,"<>]*)))?)?\s*""")


def spent_quota(headers: Mapping[str, str]) -> str | None:
    """The prefix of the headers that say no request is left. `headers` ignores letter case."""
    return next((prefix for prefix in _QUOTA_PREFIXES if _number(headers.get(f"{prefix}-remaining")) == 0), None)


def requested_wait(headers: Mapping[str, str], now: datetime) -> timedelta | None:
    """How long the server asks clients to wait, or None. A date is measured against the server's own clock."""
    prefix = spent_quota(headers)
    text = headers.get("retry-after") or (headers.get(f"{prefix}-reset") if prefix else None)
    server_now = (parse_date(headers.get("date")) or now).timestamp()
    seconds = _number(text)
    if seconds is None:
        date = parse_date(text)
        seconds = date.timestamp() - server_now if date else 0
    elif seconds >= _EPOCH_SECONDS_FROM:
        seconds = (seconds / 1000 if seconds >= _EPOCH_MILLISECONDS_FROM else seconds) - server_now
    return timedelta(seconds=min(seconds, _LONGEST.total_seconds())) if seconds > 0 else None


def _number(text: str | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def parse_date(text: str | None) -> datetime | None:
    try:
        date = parsedate_to_datetime(text or "")
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)


def next_link(header_lines: Iterable[str], url: str) -> str | None:
    """The absolute `next` target in the Link headers (RFC 8288) of the reply from `url`.

    Raises ValueError for a broken header, since a missed `next` would look like the last page.
    """
    for line in header_lines:
        for target, parameters in _links(line):
            about_this_page = urljoin(url, parameters.get("anchor", "")) == urljoin(url, "")
            if about_this_page and "next" in parameters.get("rel", "").strip("' ").lower().split():
                return urljoin(url, target.strip())
    return None


def _links(line: str) -> Iterator[tuple[str, dict[str, str]]]:
    line, at = line.rstrip(", \t"), 0
    while at < len(line):
        link = _TARGET.match(line, at)
        if not link:
            raise ValueError("a link does not start with <")
        at = link.end()
        parameters: dict[str, str] = {}
        while parameter := _PARAMETER.match(line, at):
            name, quoted, bare = parameter.groups(default="")
            value = re.sub(r"\\(.)", r"\1", quoted) or bare.strip()
            parameters.setdefault(name.lower(), value)  # The first one counts.
            at = parameter.end()
        if line[at : at + 1] not in ("", ","):
            raise ValueError("a link does not end with a comma")
        yield link[1], parameters
