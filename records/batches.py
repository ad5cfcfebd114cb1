"""A batch's rows, in any form: a list of dicts, `Columns`, or `TextRows`, which are lines of COPY's text.

Each form is a sequence of ordinary rows. But a dict for each row costs more than all else that happens to it on its
way to a table, so callers ask the functions here for what they need, and never which form they hold.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain, compress, repeat
from operator import itemgetter
from typing import Any

from msgspec import UNSET

from .columns import Columns, TextRows, decoded, into_columns
from .copy_text import ABSENT, CopyCells
from .rows import Row, RowWithLiterals

_LINES_A_ROW = 4  # A line of text takes so much less memory and time that a batch can hold this many times more.
_CELLS_IN_LINES = 500_000  # Each becomes an object, however short it is, should the lines have to be cut up.


def as_dicts(rows: Sequence[Row]) -> Sequence[Row]:
    return list(rows) if isinstance(rows, Columns) else rows


def text_of(rows: Sequence[Row]) -> TextRows | None:
    """The rows as lines of COPY's text, if that is at hand."""
    return rows if isinstance(rows, TextRows) else None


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
    if isinstance(rows, TextRows):
        return TextRows.of(list(compress(rows.lines, verdicts)), rows.forms)
    return list(compress(rows, verdicts))


def narrowed(rows: Sequence[Row], fields: Sequence[str]) -> Sequence[Row]:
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
