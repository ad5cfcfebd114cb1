"""How long a server asks its clients to wait."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

_LONGEST = timedelta(days=31)
_QUOTA_PREFIXES = ("x-ratelimit", "ratelimit", "x-rate-limit")
_EPOCH_SECONDS_FROM = 10**9
_EPOCH_MILLISECONDS_FROM = 10**12


def spent_quota(headers: Mapping[str, str]) -> str | None:
    """The prefix of the headers that say no request is left. `headers` ignores letter case."""
    return next((prefix for prefix in _QUOTA_PREFIXES if _number(headers.get(f"{prefix}-remaining")) == 0), None)


def requested_wait(headers: Mapping[str, str], now: datetime) -> timedelta | None:
    """None where the server names no usable wait. Dates are measured against its own clock."""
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
