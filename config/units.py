"""Durations, rates and allowances as users write them. Each parser raises ValueError with what it expected."""

import re
from datetime import timedelta

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"\d{1,9}(?:\.\d{1,20})?"
_UNIT = "|".join(_SECONDS)
_LONGEST = timedelta(days=36500)


def parse_duration(text: str) -> timedelta:
    """A duration such as `2s` or `30d`. A bare number is seconds."""
    match = re.fullmatch(rf"({_NUMBER}) ?({_UNIT})?", text.strip().lower())
    seconds = float(match[1]) * _SECONDS[match[2] or "s"] if match else None
    if seconds is None or seconds > _LONGEST.total_seconds():
        raise ValueError("must be a duration such as 500ms, 2s, 15m, 24h or 30d")
    return timedelta(seconds=seconds)


def parse_rate(text: str) -> float:
    """Requests a second, from `20/s` or `100/10s`."""
    match = re.fullmatch(rf"({_NUMBER}) ?/ ?({_NUMBER})?({_UNIT}|sec|second|min|minute|hour|day)", text.strip().lower())
    if not match or not float(match[1]) or not float(match[2] or 1):
        raise ValueError("must be a rate such as 20/s, 600/m or 100/10s")
    unit = match[3] if match[3] in _SECONDS else match[3][0]
    rate = float(match[1]) / (float(match[2] or 1) * _SECONDS[unit])
    if rate * _LONGEST.total_seconds() < 1:
        raise ValueError("must be a rate of at least one request in a hundred years")
    return rate


def parse_allowance(text: str, whole: int = 0) -> float:
    """How many of `whole` rows a share (`10%`) or a count (`50`) allows."""
    if re.fullmatch(r"\d{1,18}", text):
        return int(text)
    match = re.fullmatch(rf"({_NUMBER}) ?%", text)
    if not match or float(match[1]) > 100:
        raise ValueError("must be a share such as 10%, or a whole number of rows")
    return float(match[1]) * whole / 100


def format_duration(duration: timedelta) -> str:
    """A duration in the largest unit that loses nothing, but in hours up to three days."""
    seconds = duration.total_seconds()
    whole = [unit for unit, length in _SECONDS.items() if seconds % length == 0 and (unit != "d" or duration.days > 3)]
    unit = whole[-1] if whole else "ms"
    return f"{seconds / _SECONDS[unit]:.0f}{unit}"
