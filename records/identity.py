"""One 64-bit number that stands for a row, the same in every process.

Small whole keys stand for themselves, other keys are hashed above them, and rows with no key are hashed by
content below them. Seams, distinct counts and owed rows all compare these numbers.
"""

from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Any

from .columns import Columns, values_of
from .contents import contents
from .rows import Row

_SPAN = 2**62
LOWEST_KEYED = -_SPAN


class ComputedKey(tuple[str, ...]):
    """A key whose fields are not the row's own, but are worked out from it."""

    fields_of: Callable[[Row], Row]


def digest(text: str) -> int:
    """A stable hash from 0 to 2**62."""
    return int.from_bytes(blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest()) >> 2


def is_hashed(identity: int) -> bool:
    return not LOWEST_KEYED <= identity < _SPAN


def identities(rows: Sequence[Row], key: Sequence[str]) -> list[int]:
    """The `identity` of each row, with short cuts for whole-number keys and for columns."""
    if len(key) == 1 and rows and not isinstance(key, ComputedKey):
        values: list[Any] = values_of(rows, key[0])
        if set(map(type, values)) == {int} and min(values) >= LOWEST_KEYED and max(values) < _SPAN:
            return values
    if key and isinstance(rows, Columns) and not isinstance(key, ComputedKey):
        keys = keys_of(rows, key)
        rows = rows if any(None in values for values in keys.columns.values()) else keys
    return [identity(row, key) for row in rows]


def keys_of(rows: Sequence[Row], key: Sequence[str]) -> Columns:
    """The rows, with the key's fields alone."""
    return Columns({name: values_of(rows, name) for name in key}, len(rows))


def identity(row: Row, key: Sequence[str]) -> int:
    value = key_of(row, key)
    if value is None:
        return LOWEST_KEYED - 1 - contents([row], 0)[0] % _SPAN
    # 7 and "7" are one key: a destination's column cannot tell them apart.
    text = "\0".join(map(str, value)) if len(key) > 1 else str(value)
    if len(text) < 21 and text.isascii() and text.removeprefix("-").isdigit():
        number = int(text)
        if str(number) == text and not is_hashed(number):
            return number
    return _SPAN + digest(text)


def key_of(row: Row, key: Sequence[str]) -> Any:
    """The key's value, a list of them for a key of several fields, or None where any part is missing."""
    if isinstance(key, ComputedKey):
        row = key.fields_of(row)
    if len(key) == 1:
        return row.get(key[0])
    values = [row.get(field) for field in key]
    return values if values and None not in values else None
