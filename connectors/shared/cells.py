"""Values as text and JSON, exactly, and the refusal of those that cannot be."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from itertools import chain, repeat
from typing import Any

import msgspec

from ...records.outcome import Fault, Reason
from ...records.rows import Row, encoder

_MAX_SPELT_OUT = 1000  # Zeros; a number with more keeps its exponent.
_CODES: dict[Reason, str] = {
    "inexact_value": "22000",
    "invalid_text": "22021",
    "invalid_value": "22P02",
    "out_of_range": "22003",
}


class BadValue(Exception):
    def __init__(self, reason: Reason, why: str) -> None:
        self.reason: Reason = reason
        self.why = why


class Unfit(Exception):
    """A row cannot be written. The codes are the SQLSTATEs that Postgres gives such values."""

    def __init__(self, column: str, reason: Reason, why: str) -> None:
        self.fault = Fault(_CODES[reason], reason, f"The column {column!r} cannot hold the value: {why}.")


@contextmanager
def blaming(column: str) -> Iterator[None]:
    try:
        column.encode()
        yield
    except BadValue as error:
        raise Unfit(column, error.reason, error.why) from None
    except UnicodeError:
        raise Unfit(column, "invalid_text", "it, or the column's name, has half a surrogate pair") from None
    except ArithmeticError:
        raise Unfit(column, "out_of_range", "it is out of range") from None
    except (ValueError, TypeError, RecursionError):
        raise Unfit(column, "invalid_value", "it is not of the column's type") from None


def columns_of(rows: Sequence[Row], types: Mapping[str, str]) -> Iterator[tuple[str, list[Any]]]:
    """Each field in order of first appearance, then those that are only declared."""
    for name in dict.fromkeys(chain(chain.from_iterable(rows), types)):
        yield name, list(map(dict.get, rows, repeat(name)))


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float):
        value = Decimal(repr(value))
    if isinstance(value, Decimal):
        return format(value, "f") if value.is_finite() and abs(value.adjusted()) < _MAX_SPELT_OUT else str(value)
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    if isinstance(value, dict | list):
        return as_json(value)
    return as_text(msgspec.to_builtins(value))


def as_json(value: Any) -> str:
    return json_lines([value])[:-1].decode()


def json_lines(values: Sequence[Any]) -> bytes:
    try:
        lines = encoder.encode_lines(values)
        # msgspec writes a float that JSON lacks as null.
        if b"null" not in lines or _floats_are_finite(values):
            return lines
    except UnicodeError:
        raise
    except (ValueError, TypeError, RecursionError):
        pass
    raise BadValue("invalid_value", "JSON has no way to write it, as with NaN and infinity")


def _floats_are_finite(values: Sequence[Any]) -> bool:
    while any(issubclass(each, float | dict | list) for each in set(map(type, values))):
        if not all(math.isfinite(value) for value in values if isinstance(value, float)):
            return False
        nested = (v.values() if isinstance(v, dict) else v for v in values if isinstance(v, dict | list))
        values = list(chain.from_iterable(nested))
    return True
