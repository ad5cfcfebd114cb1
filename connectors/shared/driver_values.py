"""Converts a database driver's values to JSON-like ones, with nothing lost."""

from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

from ...records.values import shortest_single


def plain(value: Any) -> Any:
    """The value as JSON can hold it. Bytes, NaN and infinity become text, as Postgres writes them."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | Decimal):
        number = Decimal(str(value))
        return number if number.is_finite() else str(number)
    if isinstance(value, bytes | bytearray | memoryview):
        return "\\x" + value.hex()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return _clock(value)
    if isinstance(value, dict):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return str(value)


def single_precision(value: float) -> Any:
    """The fewest digits that give the same 32-bit float."""
    return plain(shortest_single(value))


def _clock(duration: timedelta) -> str:
    hours, rest = divmod(abs(duration), timedelta(hours=1))
    fraction = f".{rest.microseconds:06}" if rest.microseconds else ""
    return (
        f"{'-' if duration < timedelta(0) else ''}{hours:02}:{rest.seconds // 60:02}:{rest.seconds % 60:02}{fraction}"
    )
