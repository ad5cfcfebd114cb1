"""Hashing either end's rows by their values' forms, so that rows which are equal have equal hashes."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET
from xxhash import xxh3_64_intdigest

from ...config.sync import Sync
from ...records.batches import cells_of, copy_columns, fields_of, literals_of, values_of
from ...records.column_types import type_named
from ...records.destinations import HeldColumn, Reader
from ...records.errors import Side
from ...records.identity import digest
from ...records.rows import Row, to_json
from .forms import forms_of, lost_in_json


class Cells(NamedTuple):
    """One row, for telling in which columns it differs."""

    hashes: dict[str, int]  # By field, of each value that is not null.
    gaps: list[str]  # The fields that a source's row lacks, and for which the destination may hold anything.

    def differing(self, held: "Cells") -> list[str]:
        fields = self.hashes.keys() | held.hashes.keys()
        return sorted(it for it in fields if self.hashes.get(it) != held.hashes.get(it) and it not in self.gaps)


class Hasher:
    """Knows the destination's column for each field that is compared."""

    def __init__(self, sync: Sync, reader: Reader, fields: Mapping[str, str]) -> None:
        self.key = sync.key
        self.fields: dict[str, str] = {}  # Each with its declared type, or nothing.
        self.columns: dict[str, HeldColumn] = {}
        self.copied: set[str] = set()  # The floats and arrays that arrive as the source's own text.
        self._has_like_ends = sync.source.type == sync.destination.type
        self._types = sync.types
        self._reader = reader
        self.meet(dict.fromkeys(sync.key, "") | dict(fields))

    def meet(self, fields: Mapping[str, str]) -> None:
        """Compare these fields too."""
        if new := {field: kind for field, kind in fields.items() if field not in self.fields}:
            self.fields |= new
            self.columns |= self._reader.columns({field: self._types.get(field, kind) for field, kind in new.items()})
            self.copied.update(filter(self._is_copied, new))

    def _is_copied(self, field: str) -> bool:
        column = self.columns.get(field)
        if not (column and column.keeps_literals and self._has_like_ends) or field in self.key:
            return False
        can_lose = bool(column.type.element) or column.type.family == "float"
        return can_lose and type_named(self.fields[field]) == column.type

    @property
    def names(self) -> list[str]:
        """The destination's columns that must be read."""
        return [column.name for column in self.columns.values() if column.name]

    def of(self, rows: Sequence[Row], side: Side) -> "Hashed":
        return Hashed(self, rows, side)


class Hashed:
    """Some rows of one side. A null counts as a field that the row lacks, and the order of fields is ignored."""

    def __init__(self, hasher: Hasher, rows: Sequence[Row], side: Side) -> None:
        self._rows, self._is_source = rows, side == "source"
        self._key, self._columns, self._copied = hasher.key, hasher.columns, hasher.copied
        present = set(fields_of(rows))
        names = {field: field if self._is_source else column.name for field, column in sorted(self._columns.items())}
        self._names = {field: name for field, name in names.items() if name is not None and name in present}
        self._forms: dict[str, list[str | None]] = {}

    @cached_property
    def identities(self) -> list[int]:
        """A hash of each row's key, or of all its values where the sync has none."""
        return self._hashes([field for field in self._names if field in self._key]) if self._key else self.contents

    @cached_property
    def contents(self) -> list[int]:
        return self._hashes(list(self._names))

    def records(self) -> list[str]:
        """Each row's key as JSON, as its own side spells it."""
        nulls = [None] * len(self._rows)
        parts = [values_of(self._rows, self._names[it]) if it in self._names else nulls for it in self._key]
        return list(
            map(to_json, map(list, zip(*parts, strict=True)) if len(parts) > 1 else parts[0] if parts else nulls)
        )

    def cells(self) -> list[bytes]:
        """Each row's `Cells`, encoded."""
        made = [Cells({}, []) for _ in range(len(self._rows))]
        for field in self._names:
            for cells, form in zip(made, self._forms_of(field), strict=True):
                if form is not None:
                    cells.hashes[field] = xxh3_64_intdigest(form.encode("utf-8", "surrogatepass"))
        for field in (field for field, column in self._columns.items() if column.fills_gaps and self._is_source):
            for cells, value in zip(made, cells_of(self._rows, field, decode=True), strict=True):
                if value is UNSET:
                    cells.gaps.append(field)
        return list(map(msgspec.msgpack.encode, made))

    def _hashes(self, fields: list[str]) -> list[int]:
        columns = []
        for field in fields:
            # A NUL in a value is doubled, so that no text can pass for the start of the next field.
            label, forms = f"\0{digest(field):016x}", self._forms_of(field)
            if "\0" in "".join(filter(None, forms)):
                forms = [form and form.replace("\0", "\0\0") for form in forms]
            columns.append(["" if form is None else label + form for form in forms])
        lines = map("".join, zip(*columns, strict=True)) if columns else repeat("", len(self._rows))
        return [xxh3_64_intdigest(line.encode("utf-8", "surrogatepass")) - 2**63 for line in lines]

    def _forms_of(self, field: str) -> list[str | None]:
        if field not in self._forms:
            column, name = self._columns[field], self._names[field]
            values: list[Any] = values_of(self._rows, name)
            if column.spell and self._is_source:
                values = [None if value is None else column.spell(value) for value in values]
            forms = self._forms[field] = forms_of(column.type, values)
            if column.keeps_literals and column.type.family == "jsonb":
                for index, literal in self._literals(name).items():
                    if values[index] is None and literal.strip() == "null":
                        forms[index] = "null"
            elif field in self._copied:
                for index, literal in self._literals(name).items():
                    if form := forms[index]:
                        forms[index] = form + lost_in_json(column.type, literal)
        return self._forms[field]

    def _literals(self, name: str) -> Mapping[int, str]:
        cells = copy_columns(self._rows).get(name)
        return cells.literals() if cells is not None else literals_of(self._rows).get(name, {})
