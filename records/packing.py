"""A batch's rows as bytes and back, in the form that they had."""

from collections.abc import Sequence
from typing import Literal, Self

import msgspec

from .batches import copy_columns
from .columns import Columns, TextRows
from .copy_text import CopyCells
from .rows import Row, kept_form, parse_json, restored, to_json


class Packed(msgspec.Struct, frozen=True):
    """Rows of a database, so that none lacks a field."""

    form: Literal["lines", "columns", "dicts"]
    count: int
    body: bytes
    copy_types: dict[str, str] = {}  # Of the columns that are still COPY's text.

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self:
        if isinstance(rows, TextRows):
            return cls("lines", len(rows), rows.text, {name: form.type for name, form in rows.forms.items()})
        if isinstance(rows, Columns):
            types = {name: cells.type for name, cells in copy_columns(rows).items()}
            return cls("columns", len(rows), to_json(rows.columns).encode(), types)
        return cls("dicts", len(rows), to_json(list(map(kept_form, rows))).encode())

    def rows(self) -> Sequence[Row]:
        if self.form == "lines":
            return lines_as_rows(self.body, self.count, self.copy_types)
        held = parse_json(self.body)
        if self.form == "dicts":
            return list(map(restored, held))
        return Columns(held | {name: CopyCells.of(held[name], it) for name, it in self.copy_types.items()}, self.count)


def lines_as_rows(text: bytes, count: int, types: dict[str, str]) -> Sequence[Row]:
    return TextRows([text], count, {name: CopyCells.of([], kind) for name, kind in types.items()})
