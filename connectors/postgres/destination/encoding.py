"""Encodes rows as lines for COPY. It works a column at a time, and value by value only in a column with a bad one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, partial
from itertools import chain
from typing import Any

from msgspec import UNSET, UnsetType

from ....records.batches import columns_of, literals_of, text_of, wider_than
from ....records.changes import TIMELINE_FIELDS
from ....records.column_types import kind_of
from ....records.columns import TextRows, decoded, types_in
from ....records.copy_text import BLANKS, NULL, CopyCells, escaped
from ....records.misfits import BadValue, Unfit, blaming
from ....records.outcome import Batch, Fault, Refusal
from ....records.rows import encoder
from ....records.values import fitter
from ...shared.tables import BAD_FIELD_NAME, is_storable, null_key, too_many_fields
from . import source_rows, sparse
from .catalog import ColumnType
from .exactness import WHOLE_TYPES, all_are_plain, checker, model_of
from .layout import FIELDS, MAX_COLUMNS, SOURCE_ROW, Column, Layout
from .passthrough import JSON_TYPES, MAX_SURELY_INDEXED, cells_pass, is_native, lines_pass

_MAX_EXPONENT = 131_072  # That of Postgres' numeric.


@dataclass(slots=True)
class _Values:
    """One field of every row."""

    all: list[Any]
    present: list[Any]
    types: set[type]

    @classmethod
    def of(cls, values: list[Any]) -> "_Values":
        types = types_in(values)
        if UnsetType in types:
            return cls.of([None if value is UNSET else value for value in values])
        present = [value for value in values if value is not None] if type(None) in types else values
        return cls(values, present, types - {type(None)})


class Encoder:
    """Encodes one batch. A row that cannot be encoded is refused, and the others go on."""

    def __init__(self, batch: Batch, required: Sequence[str]) -> None:
        self._batch = batch
        self._required = required
        self.faults: dict[int, Fault] = {}  # By the index of the row.
        self._fields: dict[str, _Values] = {}
        self._passes: tuple[Layout, bool] | None = None
        self.source_types = batch.types
        self._text = text_of(batch.rows)
        # A row that no table could hold must not bring its fields into the layout.
        self._too_wide = wider_than(batch.rows, MAX_COLUMNS)
        self._literals = literals_of(batch.rows) if batch.types else {}

    @cached_property
    def _columns(self) -> dict[str, list[Any]]:
        rows = self._batch.rows
        return columns_of([row if len(row) <= MAX_COLUMNS else {} for row in rows] if self._too_wide else rows)

    @cached_property
    def kinds(self) -> dict[str, str | None]:
        own = self._columns if self._text is None else self._text.fields
        fields = dict.fromkeys(chain(self.source_types, own, self._required))
        # A value in the first line tells a column's kind, with no need to cut up the others.
        first = self._text.head(1).columns if self._text else {}
        told = {field: cells.kind for field, cells in first.items() if cells[0] not in BLANKS}
        return {field: told[field] if field in told else self._kind(field) for field in fields if is_storable(field)}

    def fits(self, layout: Layout, declared: Mapping[str, str]) -> bool:
        """Whether the layout needs no change. `declared` has the source's types that this Postgres knows."""
        if self._text is not None and self._lines_pass(layout):
            kinds = dict.fromkeys(declared) | {field: form.kind for field, form in self._text.forms.items()}
            if layout.holds(kinds, declared):
                return True
        return layout.holds(self.kinds, declared)

    @property
    def refusals(self) -> list[Refusal]:
        return self._batch.refusals(self.faults)

    def encode(self, layout: Layout) -> tuple[list[str], list[bytes], Sequence[int]]:
        """The columns' names, a line for every row, and the indexes of the rows that are fit to send."""
        rows, count = self._batch.rows, len(self._batch.rows)
        self.faults = dict(self._batch.faults)
        if (text := self.verbatim(layout)) is not None:
            return *_as_they_are(text, layout), range(count)
        self._refuse_unfit_rows()
        cells = {}
        for field in self.kinds:
            if (column := layout.columns[field]) and (found := self._field_cells(field, column)):
                cells[column.name] = found
            elif not column and field in TIMELINE_FIELDS:
                cells[field] = [NULL if value is None else str(value) for value in self._values(field).all]
        if layout.keeps_source_rows or self._has_long_key():
            cells[SOURCE_ROW] = source_rows.whole(rows)
        if notes := sparse.notes(rows, layout):
            cells[FIELDS] = notes
        cells = cells or {SOURCE_ROW: [NULL] * count}  # A line needs some cell.
        lines = list(map(str.encode, map("\t".join, zip(*cells.values(), strict=True))))
        fit = [index for index in range(count) if index not in self.faults] if self.faults else range(count)
        return list(cells), lines, fit

    def verbatim(self, layout: Layout) -> TextRows | None:
        """The rows, if they are lines that all go into the layout as they came."""
        return self._text if not self._batch.faults and self._lines_pass(layout) else None

    def note_refused(self, faults: dict[int, Fault], layout: Layout) -> None:
        """Takes the faults that COPY found. Where the type model knows the cause, its verdict stands."""
        for index, fault in faults.items():
            own = self._misfit(index, layout) if str(fault.code).startswith("22") else None
            self.faults[index] = own._replace(code=fault.code, response=fault.response) if own else fault

    def _misfit(self, index: int, layout: Layout) -> Fault | None:
        for field, column in layout.staged.items():
            value, fixed = self._values(field).all[index], column.fixed
            model = model_of(fixed) if fixed and not fixed.is_array else None
            if value is not None and model:
                try:
                    with blaming(column.name):
                        fitter(model)(value)
                except Unfit as unfit:
                    return unfit.fault
        return None

    def _lines_pass(self, layout: Layout) -> bool:
        if self._passes is None or self._passes[0] is not layout:
            text, is_known = self._text, self.source_types.keys() <= layout.columns.keys()
            self._passes = layout, is_known and text is not None and lines_pass(text, layout, self._required)
        return self._passes[1]

    def _kind(self, field: str) -> str | None:
        if isinstance(cells := self._text.column(field) if self._text else self._columns.get(field), CopyCells):
            return cells.kind if any(cell not in BLANKS for cell in cells) else None
        values = self._values(field)
        return kind_of(values.present, values.types)

    def _values(self, field: str) -> _Values:
        if field not in self._fields:
            self._fields[field] = _Values.of(decoded(self._columns.get(field) or [None] * len(self._batch.rows)))
        return self._fields[field]

    def _refuse_unfit_rows(self) -> None:
        for index in self._too_wide:
            self.faults.setdefault(index, too_many_fields(MAX_COLUMNS))
        for field in self._required:
            values = self._values(field)
            for index, value in enumerate(values.all) if len(values.present) < len(values.all) else ():
                if value is None:
                    self.faults.setdefault(index, null_key(field))
        for field in self._columns.keys() - self.kinds.keys():
            for index, row in enumerate(self._batch.rows):
                if field in row:
                    self.faults.setdefault(index, BAD_FIELD_NAME)

    def _has_long_key(self) -> bool:
        keys = map(self._values, self._required)
        return any(key.types == {str} and max(map(len, key.present)) > MAX_SURELY_INDEXED for key in keys)

    def _field_cells(self, field: str, column: Column) -> list[str]:
        """A field's cells, or an empty list where all are null."""
        if isinstance(texts := self._columns.get(field), CopyCells) and cells_pass(texts, column):
            return texts
        values, is_alike = self._values(field), is_native(self.source_types.get(field, ""), column)
        if not (values.present or field in self._literals):
            return []
        literals = self._literals.get(field) if is_alike else None
        if not literals:
            return self._cells(values, column, is_alike)
        others = _Values.of([None if index in literals else value for index, value in enumerate(values.all)])
        cells = self._cells(others, column, is_alike)
        for index, cell in zip(literals, escaped(list(literals.values())), strict=True):
            cells[index] = cell
        return cells

    def _cells(self, values: _Values, column: Column, is_alike: bool) -> list[str]:
        encode = _column_encoder(column, values.types, is_alike)
        try:
            cells = encode(values.present)
        except (ValueError, RecursionError):
            return [self._cell(index, value, encode, column) for index, value in enumerate(values.all)]
        if values.present is values.all:
            return cells
        take = iter(cells).__next__
        return [NULL if value is None else take() for value in values.all]

    def _cell(self, index: int, value: Any, encode: Callable[[list[Any]], list[str]], column: Column) -> str:
        try:
            with blaming(column.name):
                return NULL if value is None else encode([value])[0]
        except Unfit as unfit:
            self.faults.setdefault(index, unfit.fault)
            return NULL


def _as_they_are(rows: TextRows, layout: Layout) -> tuple[list[str], list[bytes]]:
    names = [column.name for field in rows.fields if (column := layout.columns[field])]
    more: dict[str, Iterable[bytes]] = {}
    if layout.keeps_source_rows:
        more[SOURCE_ROW] = source_rows.short_forms(rows, layout) or map(str.encode, source_rows.whole(rows))
    if notes := sparse.notes(rows, layout):
        more[FIELDS] = map(str.encode, notes)
    return [*names, *more], list(map(b"\t".join, zip(rows.lines, *more.values(), strict=True))) if more else rows.lines


def _column_encoder(column: Column, types: set[type], is_alike: bool) -> Callable[[list[Any]], list[str]]:
    """The function from a column's values to its cells. Values of the column's own type need no check."""
    fixed = column.fixed
    name = fixed.name if fixed else column.type
    check = checker(fixed) if fixed and not is_alike else None
    if fixed and fixed.is_array:
        return lambda values: escaped([_array(value, name in JSON_TYPES, check) for value in values])
    if name in JSON_TYPES:
        return _json
    if fixed and check and not ((types == {int} and name in WHOLE_TYPES) or (types == {bool} and name == "bool")):
        return partial(_checked, fixed, check, types)
    if types == {str}:
        return escaped
    if types <= {int, bool} or (types <= {int, Decimal} and name in ("numeric", "float4", "float8")):
        return _plain
    return lambda values: escaped(list(map(_text, values)))


def _checked(fixed: ColumnType, check: Callable[[str], str], types: set[type], values: list[Any]) -> list[str]:
    texts = _plain(values) if types <= {int, Decimal} else values if types == {str} else list(map(_text, values))
    return escaped(texts if all_are_plain(fixed, texts) else [check(_text(value)) for value in values])


def _plain(values: list[Any]) -> list[str]:
    """Cells for numbers and booleans, whose JSON needs no escaping."""
    try:
        return encoder.encode(values)[1:-1].decode().split(",") if values else []
    except ValueError:  # NaN and Infinity, which numeric holds and JSON does not.
        return list(map(_text, values))


def _json(values: list[Any]) -> list[str]:
    return encoder.encode_lines(values)[:-1].decode().replace("\\", "\\\\").split("\n")


def _text(value: Any) -> str:
    """A value's text. Numbers are written as numeric prints them, so widening gives the same text in any order."""
    if isinstance(value, str):
        return value
    if isinstance(value, Decimal):
        expands = value.is_finite() and abs(value.adjusted()) < _MAX_EXPONENT
        return format(value, "f") if expands else str(value)
    return encoder.encode(value).decode()


def _array(value: Any, of_json: bool, check: Callable[[str], str] | None) -> str:
    if not isinstance(value, list):
        if check:
            raise BadValue("inexact_value", "it is not a list, so its elements cannot be checked")
        return _text(value)

    def element(item: Any) -> str:
        if item is None:
            return "NULL"
        if isinstance(item, list) and not of_json:
            return _array(item, of_json, check)
        text = encoder.encode(item).decode() if of_json else _text(item)
        return '"' + (check(text) if check else text).replace("\\", "\\\\").replace('"', '\\"') + '"'

    return "{" + ",".join(map(element, value)) + "}"
