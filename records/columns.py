"""Rows held as columns or as lines of COPY's text, whose values stay as they came until something asks for them.

Sources make these. Everything else works on rows of any form through `batches`.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import compress, islice, repeat
from typing import Any, Self, overload

from msgspec import UNSET

from .copy_text import ABSENT, NULL, WHOLE_TYPES, CopyCells
from .rows import Row, RowWithLiterals, parse_json

_MOST_CUT_ALONE = 4  # Past this many passes for one column each, it is quicker to cut out all the rest at once.
_NEAR_THE_END = 4  # Columns.
_BYTES_A_PART = 100_000
_ANY_CELL = r"[^\t]*+"
_Pick = Callable[[Sequence[Any]], Any]  # Gives some of a column's cells.


class Columns(Sequence[Row]):
    """Rows held as columns, each decoded only on demand. UNSET stands for a field that a row lacks."""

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
    def __getitem__(self, at: int) -> Row: ...
    @overload
    def __getitem__(self, at: slice) -> "Columns": ...
    def __getitem__(self, at: int | slice) -> "Row | Columns":
        if isinstance(at, int):
            index = range(self._count)[at]
            return next(iter(self[index : index + 1]))
        return self._part(lambda cells: cells[at])

    def kept(self, verdicts: Sequence[bool]) -> "Columns":
        return self._part(lambda cells: list(compress(cells, verdicts)))

    def _part(self, pick: _Pick) -> "Columns":
        return Columns(_picked(self._columns, pick), len(pick(range(self._count))))

    def __iter__(self) -> Iterator[Row]:
        columns = list(map(decoded, self.columns.values()))
        values = zip(*columns, strict=True) if columns else repeat((), self._count)
        rows: Iterator[Row] = map(dict, map(zip, repeat(list(self.fields)), values))
        if any(type(UNSET) in types_in(column) for column in columns):
            rows = ({name: value for name, value in row.items() if value is not UNSET} for row in rows)
        literals: dict[int, dict[str, str]] = {}
        for field, cells in self.columns.items():
            for index, text in cells.literals().items() if isinstance(cells, CopyCells) else ():
                literals.setdefault(index, {})[field] = text
        return map(_with_literals, rows, map(literals.get, range(self._count))) if literals else rows


class TextRows(Columns):
    """Rows that are still lines of text, with tabs between their cells. Lines and columns are cut out on demand.

    An object for each cell soon outgrows the processor's cache, so whatever can pass the text on whole should.
    """

    def __init__(
        self, pieces: list[bytes], count: int, forms: dict[str, CopyCells], cut: dict[str, list[Any]] | None = None
    ) -> None:
        """Each piece is whole lines. `forms` has an empty column for each field, and `cut` any that are at hand."""
        super().__init__(cut or {}, count)
        self._pieces, self.forms = pieces, forms
        self._lines: list[bytes] = []  # Either these or the pieces may be yet to be made from the other.
        self._numbers: dict[str, list[int]] = {}
        self._matched: set[tuple[str, str]] = set()  # Fields, with patterns that all their cells fit.
        self._passes_left = _MOST_CUT_ALONE

    @classmethod
    def of(cls, lines: list[bytes], forms: dict[str, CopyCells], cut: dict[str, list[Any]] | None = None) -> Self:
        rows = cls([], len(lines), forms, cut)
        rows._lines = lines
        return rows

    @property
    def text(self) -> bytes:
        self._pieces = [b"".join(self._pieces) if self._pieces else b"\n".join([*self._lines, b""])]
        return self._pieces[0]

    @property
    def lines(self) -> list[bytes]:
        """The lines, without their ends."""
        self._lines = self._lines or self.text.split(b"\n")[:-1]
        return self._lines

    @property
    def is_plain(self) -> bool:
        """Whether its cells are just as Postgres writes them, with none for a field that a row lacks."""
        return set(map(type, self.forms.values())) == {CopyCells} and ABSENT.encode() not in self.text

    def head(self, count: int) -> "TextRows":
        """The first rows. The others' lines stay uncut."""
        return TextRows.of(self._lines[:count] or self.text.split(b"\n", count)[:-1], self.forms)

    @property
    def columns(self) -> dict[str, Any]:
        return self._cut(self.forms)

    @property
    def fields(self) -> Collection[str]:
        return self.forms.keys()

    def column(self, field: str) -> CopyCells | None:
        return self._cut([field])[field] if field in self.forms else None

    def all_match(self, *patterns: Mapping[str, str]) -> bool:
        """Whether each of those fields' cells is blank or fits its patterns, which must not match a tab or a line end.

        One pass over all the text takes less time than cutting out a single column. A match is not made again.
        """
        asked = {pair for some in patterns for pair in some.items() if pair[0] in self.forms} - self._matched
        cells: dict[str, str] = {}
        for field, pattern in sorted(asked):
            cells[field] = rf"(?=(?:{cells[field]})[\t\n])(?:{pattern})" if field in cells else pattern
        if not self._fit({field: rf"(?:{pattern}|\\N|\0)" for field, pattern in cells.items()}):
            return False
        self._matched |= asked
        return True

    def _fit(self, cells: Mapping[str, str]) -> bool:
        if cells.keys() <= self._columns.keys():
            return all(_all_are(cells[field], "\n".join([*self._columns[field], ""]).encode()) for field in cells)
        line = [cells.get(field, _ANY_CELL) for field in self.fields]
        rest = r"\t[^\n]*+" if line[-1] is _ANY_CELL else ""
        while line[-1] is _ANY_CELL:
            line.pop()
        return _all_are("\t".join(line) + rest, self.text)

    def in_parts(self) -> Iterator[bytes]:
        """The text, as runs of whole lines whose cells stay in the processor's cache once they are cut up."""
        text, start = self.text, 0
        while start < len(text):
            end = text.find(b"\n", start + _BYTES_A_PART) + 1 or len(text)
            yield text[start:end]
            start = end

    def whole_numbers(self, field: str) -> list[int] | None:
        """The values of an integer column that is yet to be cut out, unless some row has none. Keys often are such."""
        if field in self._numbers:
            return self._numbers[field][:]
        form = self.forms.get(field)
        if form is None or type(form) is not CopyCells or form.family not in WHOLE_TYPES or field in self._columns:
            return None
        if not self._passes_left:
            return None
        listed = b",".join(self._cells(field))
        if NULL.encode() in listed or ABSENT.encode() in listed:
            return None
        self._numbers[field] = parse_json(b"[%b]" % listed)
        return self._numbers[field][:]

    def rearranged(self, columns: Mapping[str, str | CopyCells]) -> "TextRows":
        """Lines of these columns. Each is one of its own fields, by name, or has its cells given."""
        own, sources = list(self.forms), list(columns.values())
        given = {
            name: iter("\n".join(it).encode().split(b"\n")) for name, it in columns.items() if not isinstance(it, str)
        }
        if sources[: len(own)] == own and len(sources) == len(own) + len(given):  # The old lines can stay whole.
            lines = list(map(b"\t".join, zip(self.lines, *given.values(), strict=True)))
        else:
            lines = []
            for part in self.in_parts():
                cells = part[:-1].replace(b"\n", b"\t").split(b"\t")
                count = len(cells) // len(own)
                picked = (
                    cells[own.index(it) :: len(own)] if isinstance(it, str) else islice(given[name], count)
                    for name, it in columns.items()
                )
                lines += map(b"\t".join, zip(*picked, strict=True))
        forms = {name: self.forms[it] if isinstance(it, str) else it.like([]) for name, it in columns.items()}
        return TextRows.of(lines, forms)

    def _cells(self, field: str) -> list[bytes]:
        self._passes_left -= 1
        index = list(self.forms).index(field)
        if index == 0:
            return [line.partition(b"\t")[0] for line in self.lines]
        if (cuts := len(self.forms) - index) <= _NEAR_THE_END:
            return [line.rsplit(b"\t", cuts)[1] for line in self.lines]
        return re.findall(rb"(?:[^\t]*+\t){%d}([^\t\n]*+).*+\n" % index, self.text)

    def _cut(self, fields: Collection[str]) -> dict[str, Any]:
        missing = [field for field in fields if field not in self._columns]
        if len(missing) == 1 and self._passes_left:
            cells = b"\t".join(self._cells(missing[0])).decode().split("\t") if self._count else []
            self._columns = {missing[0]: self.forms[missing[0]].like(cells)} | self._columns
        elif missing:
            columns = {field: form.like([]) for field, form in self.forms.items()}
            for part in self.in_parts():
                cells = part[:-1].replace(b"\n", b"\t").decode().split("\t")
                for index, column in enumerate(columns.values()):
                    column += cells[index :: len(columns)]
            self._columns = columns | self._columns
        return {field: self._columns[field] for field in fields}

    def _part(self, pick: _Pick) -> "TextRows":
        return TextRows.of(pick(self.lines), self.forms, _picked(self._columns, pick))

    def _extended(self, later: "TextRows") -> "TextRows":
        both = TextRows([], len(self) + len(later), self.forms, _in_both(self._columns, later._columns))
        if self._lines and later._lines:
            both._lines = self._lines
            both._lines += later._lines
        else:
            both._pieces = [*(self._pieces or [self.text]), later.text]
        both._numbers, both._matched = _in_both(self._numbers, later._numbers), self._matched & later._matched
        return both


def _in_both(columns: dict[str, list[Any]], later: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """The columns that both have, each extended in place by the later one."""
    shared = {field: cells for field, cells in columns.items() if field in later}
    for field, cells in shared.items():
        cells += later[field]
    return shared


def _with_literals(row: Row, literals: dict[str, str] | None) -> Row:
    if literals:
        row = RowWithLiterals(row)
        row.literals = literals
    return row


def decoded(cells: list[Any]) -> list[Any]:
    return cells.decoded() if isinstance(cells, CopyCells) else cells


def types_in(values: list[Any]) -> set[type]:
    if values and type(values[0]) is str:
        with suppress(TypeError):
            "".join(values)  # Twice as quick as asking each.
            return {str}
    return set(map(type, values))


def into_columns(cells: list[Any], fields: Sequence[str]) -> dict[str, list[Any]]:
    """Splits a list of all the cells, row after row, into columns."""
    return {field: cells[index :: len(fields)] for index, field in enumerate(fields)}


def in_lines(columns: dict[str, list[Any]], count: int, kept: Collection[str] = ()) -> Columns:
    """The rows as lines if every column is COPY's text, and else as they are. The `kept` columns stay at hand.

    Call this while the cells are new. Once they have left the processor's cache, it takes twice as long.
    """
    forms = {name: cells.like([]) for name, cells in columns.items() if isinstance(cells, CopyCells)}
    if len(forms) < len(columns):
        return Columns(columns, count)
    lines = list(map(str.encode, map("\t".join, zip(*columns.values(), strict=True))))
    return TextRows.of(lines, forms, {name: columns[name] for name in kept if name in columns})


def extended(rows: Sequence[Row], later: Sequence[Row]) -> Sequence[Row]:
    """Both runs of rows as one. It may change `rows`. They stay columns only if all have the same fields."""
    if not (rows and later):
        return rows or later
    if isinstance(rows, TextRows) and isinstance(later, TextRows) and _forms(rows) == _forms(later):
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


def _picked(columns: dict[str, list[Any]], pick: _Pick) -> dict[str, list[Any]]:
    return {
        field: cells.like(pick(cells)) if isinstance(cells, CopyCells) else pick(cells)
        for field, cells in columns.items()
    }


def _form(cells: list[Any]) -> tuple[type, Any]:
    return type(cells), getattr(cells, "__dict__", None)


def _forms(rows: TextRows) -> list[tuple[str, Any]]:
    return [(field, _form(cells)) for field, cells in rows.forms.items()]


def _all_are(line: str, text: bytes) -> bool:
    return re.fullmatch(f"(?:{line}\n)*+".encode(), text) is not None
