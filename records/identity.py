"""One 64-bit number that stands for a row, the same in every process.

Small whole keys stand for themselves, other keys are hashed above them, and rows with no key are hashed by
content below them. Seams, distinct counts and owed rows all compare these numbers.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from hashlib import blake2b
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from .batches import dicts_at, text_of, values_of
from .moments import as_number, moment_of, to_number
from .rows import Row, encoder, parse_json, to_json

_SPAN = 2**62
LOWEST_KEYED = -_SPAN
_encode = msgspec.json.Encoder(decimal_format="number", order="sorted").encode
_IGNORES_CASE = re.compile(r"[^@\s]+@[^@\s]+|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class ComputedKey(tuple[str, ...]):
    """A key whose fields are not the row's own, but are worked out from it."""

    fields_of: Callable[[Sequence[Row]], Sequence[Row]]


def digest(text: str) -> int:
    """A stable hash from 0 to 2**62."""
    return int.from_bytes(blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest()) >> 2


def is_hashed(identity: int) -> bool:
    return not LOWEST_KEYED <= identity < _SPAN


def identities(rows: Sequence[Row], key: Sequence[str]) -> list[int]:
    """The `identity` of each row."""
    keys = _keys_of(rows, key)
    if set(map(type, keys)) == {int} and min(keys) >= LOWEST_KEYED and max(keys) < _SPAN:
        return keys
    # A row with a null in its key is known by all that it holds.
    keyless = iter(contents(dicts_at(rows, [index for index, value in enumerate(keys) if value is None]), 0))
    return [_of_content(next(keyless)) if value is None else _of_key(value, key) for value in keys]


def identity(row: Row, key: Sequence[str]) -> int:
    value = key_of(row, key)
    return _of_content(contents([row], 0)[0]) if value is None else _of_key(value, key)


def _of_content(content: int) -> int:
    return LOWEST_KEYED - 1 - content % _SPAN


def _of_key(value: Any, key: Sequence[str]) -> int:
    # 7 and "7" are one key: a destination's column cannot tell them apart.
    text = "\0".join(map(str, value)) if len(key) > 1 else str(value)
    if len(text) < 21 and text.isascii() and text.removeprefix("-").isdigit():
        number = int(text)
        if str(number) == text and not is_hashed(number):
            return number
    return _SPAN + digest(text)


def _keys_of(rows: Sequence[Row], key: Sequence[str]) -> list[Any]:
    if isinstance(key, ComputedKey) and rows:
        rows = key.fields_of(rows)
    columns = [values_of(rows, field) for field in key] or [[None] * len(rows)]
    return columns[0] if len(columns) == 1 else list(map(_whole, map(list, zip(*columns, strict=True))))


def key_of(row: Row, key: Sequence[str]) -> Any:
    """The key's value, a list of them for a key of several fields, or None where any part is missing."""
    if isinstance(key, ComputedKey):
        [row] = key.fields_of([row])
    return row.get(key[0]) if len(key) == 1 else _whole([row.get(field) for field in key])


def _whole(parts: list[Any]) -> list[Any] | None:
    return parts if parts and None not in parts else None


def records_of(rows: Sequence[Row], key: Sequence[str]) -> list[str]:
    """Each row's key, as the JSON in which the store keeps it."""
    keys = _keys_of(rows, key)
    try:
        return encoder.encode_lines(keys).decode().split("\n")[:-1]
    except ValueError:
        return list(map(to_json, keys))


def key_row(record: str, key: Sequence[str]) -> Row:
    """A row of the key's fields, from the JSON in which the store keeps a key."""
    value = parse_json(record)
    return dict(zip(key, value if len(key) > 1 else [value], strict=True))


def contents(values: Sequence[Any], salt: int) -> list[int]:
    """A 64-bit hash of all that each value holds, whatever the order of its fields."""
    if rows := text_of(values):
        # The same text under other names or types is another row.
        salt ^= xxh3_64_intdigest(_encode([(field, vars(form)) for field, form in rows.forms.items()]))
        return [xxh3_64_intdigest(text, salt) - 2**63 for text in rows.lines]
    try:
        return [xxh3_64_intdigest(_encode(value), salt) - 2**63 for value in values]
    except ValueError:
        if len(values) == 1:
            return [xxh3_64_intdigest(to_json(values[0]).encode(), salt) - 2**63]
        return [content for value in values for content in contents([value], salt)]


def loose_identity(row: Row, key: tuple[str, ...]) -> int:
    """An identity that is the same for keys that are written differently, but that most destinations take for one.

    It ignores the case of e-mail addresses and UUIDs, a number's trailing zeros, and a time's zone.
    """
    fields = key.fields_of([row])[0] if isinstance(key, ComputedKey) else row
    return identity({name: _usual_spelling(fields.get(name)) for name in key}, tuple(key))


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
