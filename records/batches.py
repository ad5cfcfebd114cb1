"""A batch's rows, in any form: a list of dicts, `Columns`, or `TextRows`, which are lines of COPY's text.

Each form is a sequence of ordinary rows. But a dict for each row costs more than all else that happens to it on its
way to a table, so callers ask the functions here for what they need, and never which form they hold.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import chain, compress, repeat
from operator import is_not, itemgetter
from typing import Any

from msgspec import UNSET

from .cells import as_cells
from .column_types import UNKNOWN, Type, type_named
from .columns import Columns, TextRows, decoded, into_columns
from .copy_text import ABSENT, BLANKS, NULL, CopyCells
from .rows import Row, RowWithLiterals, ShapedRow, copy_of

_LINES_A_ROW = 4  # A line of text takes so much less memory and time that a batch can hold this many times more.
_CELLS_IN_LINES = 500_000  # Each becomes an object, however short it is, should the lines have to be cut up.
_A_GLANCE = 20  # Rows.
_NO_LIST = re.compile(r"\n(?!\[|\\N|\0)")  # The start of a cell that is neither a list nor blank.
_SHOWN_BY = {"jsonb": re.compile(r"\n[\[{]").search, "numeric": re.compile(r"\.").search}


def as_dicts(rows: Sequence[Row]) -> Sequence[Row]:
    return list(rows) if isinstance(rows, Columns) else rows


def cut_up(rows: Sequence[Row]) -> Sequence[Row]:
    """The same rows, for a caller that will ask for most of their columns. Lines are cut once, and not for each."""
    return Columns(rows.columns, len(rows)) if isinstance(rows, TextRows) else rows


def text_of(rows: Sequence[Row]) -> TextRows | None:
    """The rows as lines of COPY's text, if that is at hand."""
    return rows if isinstance(rows, TextRows) else None


def _forms_of(rows: Sequence[Row]) -> Mapping[str, CopyCells]:
    """A column, which may be empty, for each field that is still COPY's text. It cuts no line."""
    return rows.forms if isinstance(rows, TextRows) else copy_columns(rows)


def copy_columns(rows: Sequence[Row]) -> dict[str, CopyCells]:
    """The columns whose cells are still COPY's text."""
    columns = rows.columns if isinstance(rows, Columns) else {}
    return {field: cells for field, cells in columns.items() if isinstance(cells, CopyCells)}


def fields_of(rows: Sequence[Row], declared: Iterable[str] = ()) -> list[str]:
    """Each field in order of first appearance, then those that are only declared."""
    return list(dict.fromkeys(chain(rows.fields if isinstance(rows, Columns) else chain.from_iterable(rows), declared)))


def values_of(rows: Sequence[Row], field: str) -> list[Any]:
    """A field's value in each row, with null for a row that lacks it."""
    if not isinstance(rows, Columns):
        return list(map(dict.get, rows, repeat(field)))
    if isinstance(rows, TextRows) and (numbers := rows.whole_numbers(field)):
        return numbers
    values = decoded(rows.column(field) or [None] * len(rows))
    return values if all(values) else [None if value is UNSET else value for value in values]


def columns_of(rows: Sequence[Row]) -> dict[str, list[Any]]:
    """Each field's cells, in order of first appearance."""
    if isinstance(rows, Columns):
        return rows.columns
    fields = list(rows[0]) if rows else []
    if len(fields) > 1 and set(map(len, rows)) == {len(fields)}:
        # Where all rows have the same fields, each is visited once, which is much kinder to the cache.
        try:
            return into_columns(list(chain.from_iterable(map(itemgetter(*fields), rows))), fields)
        except KeyError:
            pass
    return {field: values_of(rows, field) for field in fields_of(rows)}


def plain_numbers(rows: Sequence[Row], field: str, *, null: str) -> list[bytes] | None:
    """A field's numbers as CSV and JSON spell them, if that is at hand without decoding them."""
    cells = rows.column(field) if isinstance(rows, Columns) else None
    return cells.plain_numbers(null) if isinstance(cells, CopyCells) else None


def literals_of(rows: Sequence[Row]) -> dict[str, dict[int, str]]:
    """The source's own text for values that JSON would change, by field and then by the row's index."""
    found: dict[str, dict[int, str]] = {}
    for index, row in enumerate(() if isinstance(rows, Columns) else rows):
        if isinstance(row, RowWithLiterals):
            for field, literal in row.literals.items():
                found.setdefault(field, {})[index] = literal
    return found


def wider_than(rows: Sequence[Row], limit: int) -> list[int]:
    """The indexes of the rows that have more than `limit` fields."""
    is_narrow = isinstance(rows, Columns) and len(rows.fields) <= limit
    return [] if is_narrow else [index for index, row in enumerate(rows) if len(row) > limit]


def surely_complete(rows: Sequence[Row]) -> bool:
    """Whether there are rows, and it is plain without visiting each that none lacks a field."""
    if not (rows and isinstance(rows, Columns)):
        return False
    if isinstance(rows, TextRows):
        return ABSENT.encode() not in rows.text
    return not any((ABSENT if isinstance(cells, CopyCells) else UNSET) in cells for cells in rows.columns.values())


def common_fields(rows: Sequence[Row]) -> Collection[str] | None:
    """The rows' fields, if all have the same ones."""
    if isinstance(rows, Columns):
        return rows.fields if surely_complete(rows) else None
    fields = set[str]().union(*rows)
    return fields if set(map(len, rows)) <= {len(fields)} else None


def batch_limit(rows: Sequence[Row], dicts: int) -> int:
    """How many such rows fit a batch that would hold that many dicts."""
    return min(dicts * _LINES_A_ROW, _CELLS_IN_LINES // len(rows.fields)) if isinstance(rows, TextRows) else dicts


def rows_kept(rows: Sequence[Row], verdicts: Iterable[bool]) -> Sequence[Row]:
    return rows.kept(list(verdicts)) if isinstance(rows, Columns) else list(compress(rows, verdicts))


def dicts_at(rows: Sequence[Row], indexes: Sequence[int]) -> Sequence[Row]:
    """The rows at these indexes, which rise."""
    if len(indexes) == len(rows):
        return as_dicts(rows)
    return as_dicts(rows_kept(rows, map(set(indexes).__contains__, range(len(rows))))) if indexes else []


def copies_of(rows: Sequence[Row]) -> Sequence[Row]:
    """Rows that `with_converted` leaves as they are now."""
    return rows if isinstance(rows, Columns) else list(map(dict, rows))


def has_field(rows: Sequence[Row], field: str) -> bool:
    """Whether any row has the field."""
    if not isinstance(rows, Columns):
        return any(field in row for row in rows)
    starts_with_it = bool(rows) and cells_of(rows[:1], field)[0] not in (ABSENT, UNSET)
    return starts_with_it or any(map(is_not, cells_of(rows, field, decode=True), repeat(UNSET)))


def with_own_types(rows: Sequence[Row], declared: Mapping[str, str]) -> Sequence[Row]:
    """The rows, with no column said to hold JSON or fractions only because rows that are not among them did."""
    forms = _forms_of(rows)
    typed = {field for field, type_name in declared.items() if type_name != UNKNOWN}
    doubted = [field for field, form in forms.items() if form.type in _SHOWN_BY and field not in typed]
    for some in (rows[:_A_GLANCE], rows) if doubted else ():
        cells = {field: cells_of(some, field) for field in doubted}
        doubted = [field for field in doubted if not _shows_its_type(forms[field].type, cells[field], some is rows)]
    plain = {field: cells_of(rows, field, decode=True) for field in doubted}
    return with_fields(rows, plain, copied={}, without=()) if plain else rows


def _shows_its_type(type_name: str, cells: list[str], may_be_blank: bool) -> bool:
    return bool(_SHOWN_BY[type_name]("\n".join(["", *cells]))) or (may_be_blank and BLANKS.keys() >= set(cells))


def narrowed(rows: Sequence[Row], fields: Iterable[str]) -> Sequence[Row]:
    """Rows in which only these fields need be present, so that the others are not decoded."""
    return Columns({name: values_of(rows, name) for name in fields}, len(rows)) if isinstance(rows, Columns) else rows


def with_converted(rows: Sequence[Row], field: str, convert: Callable[[Any], Any]) -> Sequence[Row]:
    """Converts one field's values, in place for dicts. Others are not decoded, which could lose a JSON null."""
    if not isinstance(rows, Columns):
        for row in rows:
            if field in row:
                row[field] = convert(row[field])
    elif cells := rows.columns.get(field):
        return Columns(rows.columns | {field: list(map(convert, decoded(cells)))}, len(rows))
    return rows


def with_values(rows: Sequence[Row], changed: Mapping[str, list[Any]]) -> Sequence[Row]:
    """Copies of the rows, with other values for these fields. A row that lacks one of them still does."""
    if not changed:
        return rows
    if isinstance(rows, Columns):
        columns = dict(rows.columns)
        for field, values in changed.items():
            absent = ABSENT if isinstance(columns[field], CopyCells) else UNSET
            pairs = zip(columns[field], values, strict=True)
            columns[field] = (
                [UNSET if cell == absent else v for cell, v in pairs] if absent in columns[field] else values
            )
        return Columns(columns, len(rows))
    made = list(map(copy_of, rows))
    for field, values in changed.items():
        for row, value in zip(made, values, strict=True):
            if row.get(field, value) is not value:
                row[field] = value
                if isinstance(row, RowWithLiterals) and field in row.literals:
                    row.literals = {name: text for name, text in row.literals.items() if name != field}
    return made


def may_hold_objects(rows: Sequence[Row], field: str) -> bool:
    """False where COPY's text shows that the field's values are all lists, or are not JSON."""
    if (form := _forms_of(rows).get(field)) is None or form.kind != "jsonb":
        return form is None
    cells = "\n".join(["", *cells_of(rows, field)])
    return "\n[" not in cells or bool(_NO_LIST.search(cells))


def is_all_of_type(rows: Sequence[Row], field: str, wanted: Type) -> bool:
    """Whether it is plain without visiting them that all of a field's values have this type."""
    forms = _forms_of(rows)
    return field in forms and type_named(forms[field].type) == wanted


def cells_of(rows: Sequence[Row], field: str, *, decode: bool = False, absent_is_null: bool = False) -> list[Any]:
    """A field's cells for `with_fields`, with UNSET for a row that lacks it. They may still be COPY's text."""
    if not isinstance(rows, Columns):
        return list(map(dict.get, rows, repeat(field), repeat(None if absent_is_null else UNSET)))
    cells = rows.column(field) or [UNSET] * len(rows)
    if absent_is_null and (ABSENT if isinstance(cells, CopyCells) else UNSET) in cells:
        return values_of(rows, field)
    return decoded(cells) if decode else cells


def with_fields(
    rows: Sequence[Row],
    added: Mapping[str, list[Any]],
    *,
    copied: Mapping[str, str],
    without: Collection[str] | None,
    like: Sequence[Row] | None = None,
) -> Sequence[Row]:
    """New rows with the `added` cells, and all their own fields but those `without`. None leaves out all their own.

    `copied` has the field that each added column is a copy of, in `like` or else in the rows, for its literals.
    """
    if isinstance(rows, Columns):
        kept = {} if without is None else {name: cells for name, cells in rows.columns.items() if name not in without}
        # Each column is a list of its own, since joining two batches extends them in place.
        new = {name: _copy(cells) for name, cells in added.items() if any(map(is_not, cells, repeat(UNSET)))}
        return Columns(kept | new, len(rows))
    made = [ShapedRow({}) for _ in rows] if without is None else list(map(ShapedRow, rows))
    for name in without or ():
        for row in made:
            row.pop(name, None)
    for name, cells in added.items():
        for row, cell in zip(made, cells, strict=True):
            if cell is not UNSET:
                row[name] = cell
    for row, own, source in zip(made, rows, like or rows, strict=True):
        if isinstance(own, RowWithLiterals) and own.literals:
            row.literals = {name: text for name, text in own.literals.items() if name in row and name not in added}
        if isinstance(source, RowWithLiterals) and (literals := source.literals):
            row.literals |= {name: literals[field] for name, field in copied.items() if field in literals}
    return made


def rearranged_lines(
    rows: Sequence[Row], added: Mapping[str, str | list[Any]], *, without: Collection[str] | None
) -> Sequence[Row] | None:
    """What `with_fields` gives, as lines. A column that is a copy is given by the name of its field.

    None unless the rows are lines, each has the fields that are copied, and COPY's text can hold all new values.
    """
    if not (rows and isinstance(rows, TextRows)):
        return None
    copied = {source for source in added.values() if isinstance(source, str)}
    if copied and not (copied <= set(rows.fields) and surely_complete(rows)):
        return None
    columns: dict[str, str | CopyCells] = {} if without is None else {it: it for it in rows.fields if it not in without}
    for name, source in added.items():
        if (column := source if isinstance(source, str) else as_cells(source)) is None:
            return None
        if isinstance(column, str) or column.type or NULL in column:  # Or no row has it.
            columns[name] = column
    return rows.rearranged(columns) if columns else None


def renamed(rows: Sequence[Row], names: Mapping[str, str]) -> Sequence[Row]:
    """New rows, in which each field has its new name."""
    if isinstance(rows, TextRows):
        return TextRows.of(rows.lines[:], {names[field]: form for field, form in rows.forms.items()})
    if isinstance(rows, Columns):
        return Columns({names[field]: cells for field, cells in rows.columns.items()}, len(rows))
    made = [ShapedRow(dict(zip(map(names.__getitem__, row), row.values(), strict=True))) for row in rows]
    for row, source in zip(made, rows, strict=True):
        if isinstance(source, RowWithLiterals) and source.literals:
            row.literals = {names[field]: text for field, text in source.literals.items() if field in source}
    return made


def _copy(cells: list[Any]) -> list[Any]:
    return cells.like(cells[:]) if isinstance(cells, CopyCells) else cells[:]
