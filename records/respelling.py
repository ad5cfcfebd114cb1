"""Keys that are written differently, but that nearly any destination takes for one."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from .identity import identity
from .moments import as_number, moment_of, to_number
from .rows import Row

_IGNORES_CASE = re.compile(r"[^@\s]+@[^@\s]+|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def loose_identity(row: Row, key: tuple[str, ...]) -> int:
    """An identity that is the same for keys that are written differently, but that most destinations take for one.

    It ignores the case of e-mail addresses and UUIDs, a number's trailing zeros, and a time's zone.
    """
    return identity({name: _usual_spelling(row.get(name)) for name in key}, key)


def _usual_spelling(value: Any) -> Any:
    if isinstance(value, Decimal) and as_number(value) is not None:
        digits = f"{value:f}"
        return digits.rstrip("0").removesuffix(".") if "." in digits else digits
    if isinstance(value, str):
        if _IGNORES_CASE.fullmatch(value):
            return value.lower()
        with suppress(ValueError):
            if _DATE.match(value) and (moment := moment_of(value, "iso")):
                return f"at {to_number(moment)}"
    return value
