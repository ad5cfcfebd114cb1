"""Decoding a reply's rows straight into columns, with their nested values left as they came."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from ...records.columns import Columns
from ...records.rows import Row, parse_input
from ..shared.json_columns import ColumnsDecoder

_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class RecordsDecoder:
    """Decodes pages of rows. It learns their fields anew from each page that does not fit the earlier ones."""

    def __init__(self, path: Sequence[str], watched: Collection[str] = ()) -> None:
        self._path = path
        self._columns = ColumnsDecoder(in_a_list=True, watched=watched)

    def decode(self, body: bytes) -> tuple[Any, Sequence[Row], str] | None:
        """The document with an empty list in place of its rows, the rows, and a hash of them. None if it is unsound."""
        try:
            document, listed = _without_rows(msgspec.Raw(body), self._path)
            rows = self._columns.decode([listed]) or parse_input(bytes(listed))
        except (ValueError, KeyError, ArithmeticError, RecursionError):
            return None
        if not isinstance(rows, Columns):
            if not isinstance(rows, list) or set(map(type, rows)) - {dict}:
                return None
            if self._columns.learn(rows):  # One page of dicts would turn its whole batch into them.
                rows = self._columns.decode([listed]) or rows
        return document, rows, xxh3_64_hexdigest(listed)


def _without_rows(text: msgspec.Raw, path: Sequence[str]) -> tuple[Any, msgspec.Raw]:
    if not path:
        return [], text
    members = _split(text)
    inner, listed = _without_rows(members[path[0]], path[1:])
    return {name: inner if name == path[0] else parse_input(bytes(part)) for name, part in members.items()}, listed
