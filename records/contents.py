"""A hash of all that a row holds, whatever the order of its fields."""

from collections.abc import Sequence
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from .columns import TextRows
from .rows import to_json

_encode = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


def contents(values: Sequence[Any], salt: int) -> list[int]:
    """A 64-bit hash of all that each value holds, whatever the order of its fields."""
    if isinstance(values, TextRows):
        # The same text under other names or types is another row.
        salt ^= xxh3_64_intdigest(_encode([(field, vars(form)) for field, form in values.forms.items()]))
        return [xxh3_64_intdigest(text, salt) - 2**63 for text in values.lines]
    try:
        return [xxh3_64_intdigest(_encode(value), salt) - 2**63 for value in values]
    except ValueError:
        if len(values) == 1:
            return [xxh3_64_intdigest(to_json(values[0]).encode(), salt) - 2**63]
        return [content for value in values for content in contents([value], salt)]
