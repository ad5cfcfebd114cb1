"""Staged rows: pieces of JSON, and a summary of their fields from which the columns are chosen."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import pairwise
from typing import Any, NamedTuple, Self

import msgspec

from ....config.sync import Sync
from ....records.batches import fields_of, values_of
from ....records.column_types import KINDS, NUMERIC, Type, kind_of, type_named, widest
from ....records.inference import values_as
from ....records.misfits import BadValue
from ....records.outcome import Batch, Fault, Refusal, merged_types
from ....records.rows import Row, kept_json, parse_json, to_json
from ....records.values import number
from ...shared.table_policy import ColumnSpec
from ...shared.tables import BAD_FIELD_NAME, is_storable, null_key, too_many_fields
from .conversion import sqlite_number

MAX_FIELDS = 1000
DOUBLE_DIGITS = 15


class Piece(NamedTuple):
    """Rows with consecutive positions."""

    position: int
    rows: int
    body: bytes

    def opened(self) -> Iterator[tuple[int, Row]]:
        return enumerate(parse_json(self.body), self.position)


class Shape(msgspec.Struct, frozen=True, array_like=True):
    """What one field's values ask of a column."""

    kind: str | None = None
    digits: int = 0  # Before the point.
    scale: int = 0
    are_doubles: bool = True  # Whether each number is a 64-bit integer, or survives as a 64-bit float.
    has_long_integers: bool = False  # Which a float might not keep.
    are_flat_lists: bool = True

    @property
    def fits_floats(self) -> bool:
        return self.are_doubles and not self.has_long_integers

    def fits(self, stored: Type) -> bool:
        """Whether a column of numbers holds these as it is."""
        if stored.family == "numeric":
            places = stored.scale or 0
            return self.kind == "numeric" and self.scale <= places and self.digits + places <= (stored.size or 0)
        return self.kind == "numeric" and (self.fits_floats if stored.family == "float" else self.are_doubles)

    def __or__(self, other: "Shape") -> "Shape":
        return Shape(
            widest(self.kind, other.kind),
            max(self.digits, other.digits),
            max(self.scale, other.scale),
            self.are_doubles and other.are_doubles,
            self.has_long_integers or other.has_long_integers,
            self.are_flat_lists and other.are_flat_lists,
        )

    @classmethod
    def of(cls, values: Sequence[Any], *, as_numbers: bool = False) -> Self:
        present = [value for value in values if value is not None]
        if as_numbers:
            present = list(_numbers_among(present))
        kind = kind_of(present, set(map(type, present)))
        if kind not in ("bigint", "numeric"):
            is_flat = (type(value) is list and {list, dict}.isdisjoint(map(type, value)) for value in present)
            return cls(kind, are_flat_lists=all(is_flat))
        numbers = list(map(number, (min(present), max(present)) if kind == "bigint" else present))
        if not all(map(Decimal.is_finite, numbers)):
            return cls("text")
        digits = max(0, max(map(Decimal.adjusted, numbers)) + 1)
        scale = max(0, -min(int(each.as_tuple().exponent) for each in numbers))
        is_long = digits > DOUBLE_DIGITS and any(2**53 < each.copy_abs() <= 2**63 for each in numbers)
        return cls(kind, digits, scale, digits + scale <= DOUBLE_DIGITS or _are_doubles(numbers), is_long)


class Summary(msgspec.Struct, frozen=True):
    shapes: dict[str, Shape] = {}
    source_types: dict[str, str] = {}
    undeclared: set[str] = set()  # The fields for which some batch had values and no type.

    def __or__(self, other: "Summary") -> "Summary":
        shapes = {field: self.shapes.get(field, Shape()) | shape for field, shape in other.shapes.items()}
        types = dict(merged_types(self.source_types, other.source_types))
        return Summary(self.shapes | shapes, types, self.undeclared | other.undeclared)

    def taken_by(self, column: ColumnSpec, field: str) -> ColumnSpec:
        """The column once it has taken all of a field's values."""
        declared, kind = self.source_types.get(field), self.shapes.get(field, Shape()).kind
        column = column.taking(declared if declared and _is_known(declared) else None, kind)
        return column.taking(None, kind) if field in self.undeclared else column

    @classmethod
    def of(cls, batch: Batch, refusals: Sequence[Refusal], sync: Sync) -> Self:
        refused = {refusal.position for refusal in refusals}
        rows = [row for position, row in enumerate(batch.rows, batch.position) if position not in refused]
        types = {field: name for field, name in batch.types.items() if is_storable(field)}
        numeric = {field for field, name in (types | sync.types).items() if type_named(name) == NUMERIC}
        fields = fields_of(rows, types)
        shapes = {field: Shape.of(values_of(rows, field), as_numbers=field in numeric) for field in fields}
        known = {field: name for field, name in types.items() if _is_known(name)}
        return cls(shapes, known, {field for field, shape in shapes.items() if shape.kind and field not in known})


def with_inferred_types(summary: Summary, types: Mapping[str, str], chunks: Iterable[Sequence[Row]]) -> Summary:
    """The summary that the rows would have had with these types. The rows are read only to measure their numbers."""
    moments = {field: name for field, name in types.items() if name not in KINDS}
    shapes = {field: Shape(name) for field, name in types.items() if name in KINDS and field in summary.shapes}
    numbers = [field for field, shape in shapes.items() if shape.kind != "boolean"]
    for rows in chunks if numbers else ():
        for field in numbers:
            shapes[field] |= Shape.of(values_as("numeric", values_of(rows, field)))
    return Summary(summary.shapes | shapes, summary.source_types | moments, summary.undeclared - moments.keys())


def cut(batch: Batch, sync: Sync, max_bytes: int) -> tuple[list[Piece], list[Refusal]]:
    """The batch as pieces, less the rows that no table could take."""
    faults = dict(_unfit(batch.rows, sync.key if sync.mode.upserts else ())) | dict(batch.faults)
    pieces = []
    gaps = [-1, *sorted(faults), len(batch.rows)]
    spans = [(before + 1, end) for before, end in pairwise(gaps)]
    while spans:
        start, end = spans.pop()
        if start == end:
            continue
        body = _body(batch.rows[start:end], with_sources=sync.makes_rows and sync.keeps_source_rows)
        if len(body) > max_bytes and end - start == 1:
            body = _body(batch.rows[start:end], with_sources=False)
        if len(body) <= max_bytes:
            pieces.append(Piece(batch.position + start, end - start, body))
        elif end - start > 1:
            spans += [(start, (start + end) // 2), ((start + end) // 2, end)]
        else:
            faults[start] = Fault("54000", "too_large", f"The row is over the {max_bytes:,} bytes that can be sent.")
    return pieces, batch.refusals(faults)


def _is_known(type_name: str) -> bool:
    """Whether a source's type can be mapped, and its name is safe to write in a column's comment."""
    return bool(type_named(type_name) and re.fullmatch(r"[\w (),.\[\]-]+", type_name))


def _body(rows: Sequence[Row], *, with_sources: bool) -> bytes:
    """The rows as JSON. Their source rows let a retry shape anew any that fail at publishing."""
    return (f"[{','.join(map(kept_json, rows))}]" if with_sources else to_json(list(rows))).encode()


def _unfit(rows: Sequence[Row], key: Sequence[str]) -> Iterator[tuple[int, Fault]]:
    bad_names = {field for field in set().union(*rows) if not is_storable(field)}
    for index, row in enumerate(rows):
        if len(row) > MAX_FIELDS:
            yield index, too_many_fields(MAX_FIELDS)
        elif bad_names and not bad_names.isdisjoint(row):
            yield index, BAD_FIELD_NAME
        for field in key:
            if row.get(field) is None:
                yield index, null_key(field)


def _numbers_among(values: Sequence[Any]) -> Iterator[Decimal]:
    """The values that are numbers. The others fail their rows at publishing."""
    for value in values:
        with suppress(BadValue):
            yield number(value)


def _are_doubles(numbers: Sequence[Decimal]) -> bool:
    try:
        return all(Decimal(repr(sqlite_number(each))) == each for each in numbers)
    except (BadValue, ArithmeticError):
        return False
