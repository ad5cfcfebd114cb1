"""Staged rows: pieces, and a summary of their fields from which the columns are chosen."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import pairwise
from typing import Any, NamedTuple, Self

import msgspec
from msgspec.structs import replace

from ....config.sync import Sync
from ....records.batches import cells_of, fields_of, rows_kept, surely_complete, text_of, values_of, wider_than
from ....records.column_types import KINDS, NUMERIC, TEXT, Type, kind_of, type_named, widest
from ....records.columns import Columns, TextRows
from ....records.copy_text import CopyCells, RawJson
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
_LINES = b"\t"  # No JSON starts with it.
_NUMBERS = ("bigint", "numeric")
_A_GLANCE = 20  # Rows.
_AS_ONES = str.maketrans("23456789", "11111111")


class Piece(NamedTuple):
    """Rows with consecutive positions, in the form that their batch had.

    The body is a JSON list of rows, a JSON object of columns, or a line with each field's type and then COPY's lines.
    """

    position: int
    rows: int
    body: bytes

    def opened(self) -> Sequence[Row]:
        if self.body.startswith(_LINES):
            head, _, text = self.body.partition(b"\n")
            return TextRows([text], self.rows, {name: CopyCells.of([], it) for name, it in parse_json(head).items()})
        found: list[Row] | dict[str, list[Any]] = parse_json(self.body)
        return found if isinstance(found, list) else Columns(found, self.rows)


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
        if kind not in _NUMBERS:
            is_flat = (type(value) is list and {list, dict}.isdisjoint(map(type, value)) for value in present)
            return cls(kind, are_flat_lists=all(is_flat))
        some = (min(present), max(present)) if kind == "bigint" else _few_alike(list(map(str, present)))
        numbers = list(map(number, some))
        if not all(map(Decimal.is_finite, numbers)):
            return cls("text")
        digits = max(0, max(map(Decimal.adjusted, numbers)) + 1)
        scale = max(0, -min(int(each.as_tuple().exponent) for each in numbers))
        is_long = digits > DOUBLE_DIGITS and any(2**53 < each.copy_abs() <= 2**63 for each in numbers)
        return cls(kind, digits, scale, digits + scale <= DOUBLE_DIGITS or _are_doubles(numbers), is_long)

    @classmethod
    def of_field(cls, rows: Sequence[Row], field: str, *, as_numbers: bool) -> Self:
        """Of COPY's numbers it decodes only as many as tell the shape."""
        cells = cells_of(rows, field, absent_is_null=True)
        if isinstance(cells, CopyCells):
            cells = (cells.like(_few_alike(cells.present())) if cells.kind in _NUMBERS else cells).decoded()
        return cls.of(cells, as_numbers=as_numbers)


class Summary(msgspec.Struct, frozen=True):
    shapes: dict[str, Shape] = {}
    source_types: dict[str, str] = {}
    undeclared: set[str] = set()  # The fields for which some batch had values and no type.
    unmeasured: set[str] = set()  # Numbers of a declared type, whose shapes are those of only some rows.

    def __or__(self, other: "Summary") -> "Summary":
        shapes = {field: self.shapes.get(field, Shape()) | shape for field, shape in other.shapes.items()}
        types = dict(merged_types(self.source_types, other.source_types))
        return Summary(
            self.shapes | shapes, types, self.undeclared | other.undeclared, self.unmeasured | other.unmeasured
        )

    def taken_by(self, column: ColumnSpec, field: str) -> ColumnSpec:
        """The column once it has taken all of a field's values."""
        declared, kind = self.source_types.get(field), self.shapes.get(field, Shape()).kind
        column = column.taking(declared if declared and _is_known(declared) else None, kind)
        return column.taking(None, kind) if field in self.undeclared else column

    @classmethod
    def of(cls, batch: Batch, refusals: Sequence[Refusal], sync: Sync) -> Self:
        rows, refused = batch.rows, {refusal.position - batch.position for refusal in refusals}
        rows = (rows_kept(rows, [index not in refused for index in range(len(rows))]) if refused else rows) or []
        types = {field: name for field, name in batch.types.items() if is_storable(field)}
        numeric = _numeric_among(types, sync)
        known = {field: name for field, name in types.items() if _is_known(name)}
        glanced = {field: shape for field, shape in _at_a_glance(rows, known).items() if field not in numeric}
        fields = fields_of(rows, types)
        shapes = {it: glanced.get(it) or Shape.of_field(rows, it, as_numbers=it in numeric) for it in fields}
        undeclared = {field for field, shape in shapes.items() if shape.kind and field not in known}
        return cls(shapes, known, undeclared, {field for field in glanced if _is_number(known, field)})

    def measured(self, fields: Collection[str], chunks: Iterable[Sequence[Row]], sync: Sync) -> "Summary":
        """The summary once these `unmeasured` fields have been looked at in all rows."""
        numeric, shapes = _numeric_among(self.source_types, sync), dict.fromkeys(fields, Shape())
        for rows in chunks:
            for field in fields:
                shapes[field] |= Shape.of_field(rows, field, as_numbers=field in numeric)
        return replace(self, shapes=self.shapes | shapes, unmeasured=self.unmeasured.difference(fields))


def _numeric_among(types: Mapping[str, str], sync: Sync) -> set[str]:
    return {field for field, name in {**types, **sync.types}.items() if type_named(name) == NUMERIC}


def _at_a_glance(rows: Sequence[Row], declared: Mapping[str, str]) -> dict[str, Shape]:
    """The shapes that the first lines of COPY's text show: those of text and booleans, and of declared numbers."""
    if not (text := text_of(rows)):
        return {}
    first = text.head(_A_GLANCE)
    kinds = ((field, form.kind) for field, form in text.forms.items())
    alike = (it for it, kind in kinds if kind in ("text", "boolean") or (kind in _NUMBERS and _is_number(declared, it)))
    return {field: shape for field in alike if (shape := Shape.of(values_of(first, field))).kind}


def _is_number(types: Mapping[str, str], field: str) -> bool:
    return (type_named(types.get(field, "")) or TEXT).is_number


def with_inferred_types(summary: Summary, types: Mapping[str, str], chunks: Iterable[Sequence[Row]]) -> Summary:
    """The summary that the rows would have had with these types. The rows are read only to measure their numbers."""
    moments = {field: name for field, name in types.items() if name not in KINDS}
    shapes = {field: Shape(name) for field, name in types.items() if name in KINDS and field in summary.shapes}
    numbers = [field for field, shape in shapes.items() if shape.kind != "boolean"]
    for rows in chunks if numbers else ():
        for field in numbers:
            shapes[field] |= Shape.of(values_as("numeric", values_of(rows, field)))
    declared, undeclared = summary.source_types | moments, summary.undeclared - moments.keys()
    return Summary(summary.shapes | shapes, declared, undeclared, summary.unmeasured - shapes.keys())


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
        rows = batch.rows if end - start == len(batch.rows) else batch.rows[start:end]
        body = _body(rows, with_sources=sync.makes_rows and sync.keeps_source_rows)
        if len(body) > max_bytes and end - start == 1:
            body = _body(rows, with_sources=False)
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
    """The rows' sources let a retry shape anew any that fail at publishing."""
    if with_sources:
        return f"[{','.join(map(kept_json, rows))}]".encode()
    if not surely_complete(rows):
        return to_json(list(rows)).encode()
    text = text_of(rows)
    if text is not None and {CopyCells, RawJson}.issuperset(map(type, text.forms.values())):
        types = to_json({field: form.type for field, form in text.forms.items()})
        return b"".join([_LINES, types.encode(), b"\n", text.text])
    return to_json({field: values_of(rows, field) for field in fields_of(rows)}).encode()


def _unfit(rows: Sequence[Row], key: Sequence[str]) -> Iterator[tuple[int, Fault]]:
    """A row's last fault is the one that counts."""
    if bad_names := {field for field in fields_of(rows) if not is_storable(field)}:
        yield from ((index, BAD_FIELD_NAME) for index, row in enumerate(rows) if not bad_names.isdisjoint(row))
    yield from ((index, too_many_fields(MAX_FIELDS)) for index in wider_than(rows, MAX_FIELDS))
    for field in key:
        if None in (values := values_of(rows, field)):
            yield from ((index, null_key(field)) for index, value in enumerate(values) if value is None)


def _few_alike(numbers: list[str]) -> list[str]:
    """Far fewer numbers that have the same shape. In a short one it matters only where the digits and zeros are."""
    short, others = "\n".join(numbers), []
    if "e" in short or "E" in short or max(map(len, numbers), default=0) > DOUBLE_DIGITS:
        others = [text for text in numbers if len(text) > DOUBLE_DIGITS or "e" in text or "E" in text]
        short = "\n".join(set(numbers).difference(others))
    return [*set(short.translate(_AS_ONES).split()), *others]


def _numbers_among(values: Sequence[Any]) -> Iterator[Decimal]:
    """The values that are numbers. The others fail their rows at publishing."""
    for value in values:
        with suppress(BadValue):
            yield number(value)


def _are_doubles(numbers: Sequence[Decimal]) -> bool:
    try:
        return all(repr(float(it)) == str(it) or Decimal(repr(sqlite_number(it))) == it for it in numbers)
    except (BadValue, ArithmeticError):
        return False
