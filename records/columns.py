"""Rows held as columns, whose values stay in the form that they came in until something asks for them.

A dict for each row costs more than all else that happens to a row on its way to a table. To everything but a
destination that takes columns, these are a sequence of ordinary rows.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, compress, repeat
from operator import itemgetter
from typing import Any, Self, overload

from msgspec import UNSET

from .rows import Row

_MOST_CUT_ALONE = 3  # Past this many columns, it is quicker to cut out all the rest at once.


class Undecoded(list[Any]):
    """One column's values as text, which a destination may be able to take as it is."""

    def decoded(self) -> list[Any]:
        raise NotImplementedError

    def like(self, cells: list[Any]) -> Self:
        alike = type(self)(cells)
        vars(alike).update(vars(self))
        return alike


class Columns(Sequence[Row]):
    """UNSET stands in a column for a row that lacks the field."""

    def __init__(self, columns: dict[str, list[Any]], count: int) -> None:
        self._columns = columns
        self._count = count

    @property
    def columns(self) -> dict[str, list[Any]]:
        return self._columns

    @property
    def fields(self) -> Collection[str]:
        return self._columns.keys()

    def column(self, field: str) -> list[Any] | None:
        return self._columns.get(field)

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, place: int) -> Row: ...
    @overload
    def __getitem__(self, place: slice) -> "Columns": ...
    def __getitem__(self, place: int | slice) -> "Row | Columns":
        if isinstance(place, int):
            index = range(self._count)[place]
            return next(iter(self[index : index + 1]))
        return self._part(place)

    def _part(self, place: slice) -> "Columns":
        return Columns(_sliced(self._columns, place), len(range(self._count)[place]))

    def __iter__(self) -> Iterator[Row]:
        columns = list(map(decoded, self.columns.values()))
        values = zip(*columns, strict=True) if columns else repeat((), self._count)
        rows: Iterator[Row] = map(dict, map(zip, repeat(list(self.fields)), values))
        if any(type(UNSET) in types_in(column) for column in columns):
            return ({name: value for name, value in row.items() if value is not UNSET} for row in rows)
        return rows


class TextRows(Columns):
    """Rows that are still lines of text, with tabs between their cells. Lines and columns are cut out on demand.

    An object for each cell soon outgrows the processor's cache, so whatever can pass the text on whole should.
    """

    def __init__(
        self, pieces: list[bytes], count: int, forms: dict[str, Undecoded], cut: dict[str, list[Any]] | None = None
    ) -> None:
        """Each piece is whole lines. `forms` has an empty column for each field, and `cut` any that are at hand."""
        super().__init__(cut or {}, count)
        self._pieces, self.forms = pieces, forms
        self._lines: list[bytes] = []

    @classmethod
    def of(cls, lines: list[bytes], forms: dict[str, Undecoded], cut: dict[str, list[Any]] | None = None) -> Self:
        rows = cls([b"\n".join([*lines, b""])], len(lines), forms, cut)
        rows._lines = lines
        return rows

    @property
    def text(self) -> bytes:
        self._pieces = [b"".join(self._pieces)]
        return self._pieces[0]

    @property
    def lines(self) -> list[bytes]:
        """Without their ends."""
        self._lines = self._lines or self.text.split(b"\n")[:-1]
        return self._lines

    @property
    def columns(self) -> dict[str, list[Any]]:
        return self._cut(self.forms)

    @property
    def fields(self) -> Collection[str]:
        return self.forms.keys()

    @property
    def at_hand(self) -> dict[str, list[Any]]:
        return self._columns

    def column(self, field: str) -> list[Any] | None:
        return self._cut([field])[field] if field in self.forms else None

    def _cut(self, fields: Collection[str]) -> dict[str, list[Any]]:
        if missing := [field for field in fields if field not in self._columns]:
            held = list(self.forms)
            if len(missing) == 1 and len(self._columns) < _MOST_CUT_ALONE:
                line = rb"(?:[^\t]*+\t){%d}([^\t\n]*+)[^\n]*+\n" % held.index(missing[0])
                held, text = missing, b"\t".join(re.findall(line, self.text))
            else:
                text = self.text[:-1].replace(b"\n", b"\t")
            columns = dealt(text.decode().split("\t") if self._count else [], held)
            self._columns = {field: self.forms[field].like(cells) for field, cells in columns.items()} | self._columns
        return {field: self._columns[field] for field in fields}

    def only(self, verdicts: Iterable[bool]) -> "TextRows":
        return TextRows.of(list(compress(self.lines, verdicts)), self.forms)

    def _part(self, place: slice) -> "TextRows":
        return TextRows.of(self.lines[place], self.forms, _sliced(self._columns, place))

    def _is_like(self, other: "TextRows") -> bool:
        forms = [[(field, _form(cells)) for field, cells in rows.forms.items()] for rows in (self, other)]
        return forms[0] == forms[1]

    def _extended(self, later: "TextRows") -> "TextRows":
        cut = {field: cells for field, cells in self._columns.items() if field in later._columns}
        for field, cells in cut.items():
            cells += later._columns[field]
        self._pieces += later._pieces
        return TextRows(self._pieces, len(self) + len(later), self.forms, cut)


def decoded(cells: list[Any]) -> list[Any]:
    return cells.decoded() if isinstance(cells, Undecoded) else cells


def types_in(values: list[Any]) -> set[type]:
    if values and type(values[0]) is str:
        with suppress(TypeError):
            "".join(values)  # Twice as quick as asking each.
            return {str}
    return set(map(type, values))


def values_of(rows: Sequence[Row], field: str) -> list[Any]:
    """Null for a row that lacks the field."""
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
            return dealt(list(chain.from_iterable(map(itemgetter(*fields), rows))), fields)
        except KeyError:
            pass
    return {field: values_of(rows, field) for field in dict.fromkeys(chain.from_iterable(rows))}


def dealt(cells: list[Any], fields: Sequence[str]) -> dict[str, list[Any]]:
    """From all the cells, row after row."""
    return {field: cells[index :: len(fields)] for index, field in enumerate(fields)}


def extended(rows: Sequence[Row], later: Sequence[Row]) -> Sequence[Row]:
    """Changes `rows` where it can. They stay columns only if the later ones have the same fields."""
    if not (rows and later):
        return rows or later
    if isinstance(rows, TextRows) and isinstance(later, TextRows) and rows._is_like(later):
        return rows._extended(later)
    if isinstance(rows, Columns) and isinstance(later, Columns) and rows.fields == later.fields:
        columns = rows.columns
        for name, cells in later.columns.items():
            if _form(columns[name]) == _form(cells):
                columns[name] += cells
            else:
                columns[name] = decoded(columns[name]) + decoded(cells)
        return Columns(columns, len(rows) + len(later))
    plain: list[Row] = rows if isinstance(rows, list) else list(rows)
    plain.extend(later)
    return plain


def _sliced(columns: dict[str, list[Any]], place: slice) -> dict[str, list[Any]]:
    return {
        field: cells.like(cells[place]) if isinstance(cells, Undecoded) else cells[place]
        for field, cells in columns.items()
    }


def _form(cells: list[Any]) -> tuple[type, Any]:
    return type(cells), getattr(cells, "__dict__", None)
