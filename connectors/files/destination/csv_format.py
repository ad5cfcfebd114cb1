"""Writing CSV. A part holds finished cells between two bytes that UTF-8 never uses, so joining needs no parser."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from io import TextIOWrapper
from itertools import chain, islice
from typing import IO, Any

from ....records.batches import cut_up, fields_of, plain_numbers, text_of, values_of
from ....records.columns import Columns, types_in
from ....records.copy_text import NULL, CopyCells
from ....records.errors import destination_refused
from ....records.misfits import blaming
from ....records.rows import Row, encoder
from ....records.spreadsheet import FORMULA_STARTS, safe_cell
from ....records.values import as_json, as_text
from ...shared.staging.parts import CannotAppend, Joined, Part, check_some_column
from ...shared.table_policy import ColumnSpec

_CELL, _ROW = b"\xff", b"\xfe"
# Every usual delimiter, so that no reader's guess cuts a cell in two, or finds a formula in the middle of one.
_NEED_QUOTES = '",;\t\r\n\ufeff'
_NEEDS_QUOTES = re.compile(f"[{_NEED_QUOTES}\0]")
_MAY_RUN = re.compile(rf"\0\s*[{re.escape(''.join(FORMULA_STARTS))}]")
_NEED_NO_QUOTES = bytes(set(range(1, 256)) - set(_NEED_QUOTES.encode("ascii", "ignore")))
_USUAL_ESCAPES = ((NULL.encode(), b""), (b"\\n", b"\n"), (b"\\r", b"\r"), (b"\\t", b"\t"))
# The first byte of a formula, or of any kind of space that may stand before one.
_MAY_BEGIN_A_FORMULA = re.compile(rb"\0[=+@\-\t-\x20\xc2\xe1-\xe3]")
_RECORDS_A_WRITE = 200
_DELIMITERS = ",;\t"
_QUOTED = re.compile(r'"[^"]*("|$)')
_BYTE_ORDER_MARK = "\ufeff"
_MARK = _BYTE_ORDER_MARK.encode()
_ESCAPED_BACKSLASH = re.compile(rb"\\\\")


class OldCsv:
    """An existing CSV file, read so that its records can be written again byte for byte."""

    def __init__(self, file: IO[bytes], usual_delimiter: str, *, strict: bool = True) -> None:
        csv.field_size_limit(2**31 - 1)
        self._text = TextIOWrapper(file, "utf-8", "strict" if strict else "replace", newline="")
        first = self._text.readline()
        self.bom = _BYTE_ORDER_MARK if first.startswith(_BYTE_ORDER_MARK) else ""
        first = first.removeprefix(self.bom)
        if strict and "\0" in _QUOTED.sub("", first):
            raise CannotAppend("it is not UTF-8")
        self.delimiter = max(usual_delimiter + _DELIMITERS, key=_QUOTED.sub("", first).count)
        self._lines: list[str] = []
        self._reader = csv.reader(self._noted(chain([first], self._text)), delimiter=self.delimiter, strict=strict)
        self.names, self.header, ending = next(self._records())
        self.ending = ending or "\n"
        if strict and first and (not self.names or len(set(self.names)) < len(self.names)):
            raise CannotAppend("its first line is blank, or repeats a name")

    def records(self) -> Iterator[tuple[int, str]]:
        """Each record's number of cells and its text. A blank line is a null where there is only one column."""
        blank = int(len(self.names) == 1)
        return ((len(cells) or blank, text) for cells, text, _ in self._records())

    def _records(self) -> Iterator[tuple[list[str], str, str]]:
        for cells in self._reader:
            whole = "".join(self._lines)
            self._lines.clear()
            text = whole.rstrip("\r\n")
            yield cells, text, whole[len(text) :]

    def _noted(self, lines: Iterator[str]) -> Iterator[str]:
        for line in lines:
            self._lines.append(line)
            yield line


class Csv:
    def __init__(self, declared: Iterable[str], *, delimiter: str, spreadsheet_safe: bool) -> None:
        self._declared = list(declared)
        self._delimiter = delimiter
        self._spreadsheet_safe = spreadsheet_safe

    def inspect(self, old: IO[bytes]) -> bytes:
        OldCsv(old, self._delimiter)
        return b""

    def encode(self, rows: Sequence[Row], types: Mapping[str, str], notes: bytes) -> tuple[dict[str, Any], bytes]:
        text = text_of(rows)
        if text and text.is_plain and types.keys() <= text.forms.keys():
            parts = [self._lines(part, text.forms, types) for part in text.in_parts()]
            return dict.fromkeys(text.forms), b"".join(parts)
        rows = cut_up(rows)
        columns = {name: self._column(rows, name, types.get(name, "")) for name in fields_of(rows, types)}
        lines = map(_CELL.join, zip(*columns.values(), strict=True)) if columns else [b""] * len(rows)
        return dict.fromkeys(columns), _ROW.join([*lines, b""])

    def columns(self, old: IO[bytes]) -> Mapping[str, ColumnSpec]:
        return dict.fromkeys(OldCsv(old, self._delimiter, strict=False).names, ColumnSpec())

    def count(self, old: IO[bytes]) -> int:
        return sum(cells > 0 for cells, _ in OldCsv(old, self._delimiter, strict=False).records())

    def join(
        self, out: IO[bytes], old: IO[bytes] | None, parts: Sequence[Part], notes: bytes, inferred: Mapping[str, str]
    ) -> Joined:
        fields = dict.fromkeys(name for part in parts for name in part.header().columns)
        before = OldCsv(old, self._delimiter) if old else None
        before = before if before and before.names else None
        kept = before.names if before else []
        headings = self._headings([*fields, *self._declared], kept)
        added = [heading for heading in headings.values() if heading not in kept]
        delimiter, ending = (before.delimiter, before.ending) if before else (self._delimiter, "\n")
        if header := ([before.bom + before.header] if before else []) + list(map(_quoted, added)):
            out.write((delimiter.join(header) + ending).encode())
        if before:
            _copy(before, out, len(added))
        indexes = {heading: index for index, heading in enumerate(kept + added)}
        rows = 0
        for part in parts:
            head, _, payload = part.read()
            check_some_column(len(indexes), head.rows)
            payload = _arranged(payload, [indexes[headings[name]] for name in head.columns], len(indexes))
            payload = payload.replace(_ROW, ending[:-1].encode() + _ROW) if ending[:-1] else payload
            out.write(payload.translate(bytes.maketrans(_CELL + _ROW, (delimiter + ending[-1]).encode())))
            rows += head.rows
        return Joined(rows, dict.fromkeys(headings.values(), ColumnSpec()))

    def _headings(self, fields: Iterable[str], kept: Sequence[str]) -> dict[str, str]:
        headings = {}
        for field in fields:
            safe = safe_cell(field)
            headings[field] = safe if field not in kept and (self._spreadsheet_safe or safe in kept) else field
        if len(set(headings.values())) < len(headings):
            raise destination_refused(
                "Two fields differ only by a leading apostrophe, so they would share a heading once it is made safe "
                "for spreadsheets. Set `spreadsheet_safe: false`."
            )
        return headings

    def _lines(self, text: bytes, forms: Mapping[str, CopyCells], types: Mapping[str, str]) -> bytes:
        """Lines of COPY's text as records. Only a column with JSON or a rare value is decoded."""
        cells, width = text.replace(b"\n", b"\t").split(b"\t")[:-1], len(forms)
        for index, (name, form) in enumerate(forms.items()):
            column, declared = cells[index::width], types.get(name, "")
            spelt = None if _is_json(declared) else form.spelt(column)
            if spelt is None or (spelt := self._written(spelt, is_text=form.spells_text)) is None:
                alone = Columns({name: form.like(b"\t".join(column).decode().split("\t"))}, len(column))
                spelt = self._column(alone, name, declared)
            if spelt is not column:
                cells[index::width] = spelt
        return (_CELL.join([b"%b"] * width) + _ROW) * (len(cells) // width) % tuple(cells)

    def _written(self, cells: list[bytes], *, is_text: bool) -> list[bytes] | None:
        """What `_cells` would make of cells with COPY's escapes. None if one is empty, rare or may be a formula."""
        joined = before = b"\0".join([b"", *cells])
        if b"\\" in joined and _ESCAPED_BACKSLASH.search(joined):
            return None
        for escape, character in _USUAL_ESCAPES:
            if b"\\" in joined:
                joined = character.join(joined.rsplit(escape))  # Quicker than `replace`.
        if not is_text:
            return cells if joined is before else joined.split(b"\0")[1:]
        may_run = self._spreadsheet_safe and _MAY_BEGIN_A_FORMULA.search(joined)
        has_mark = _MARK[:1] in joined and _MARK in joined  # One byte is found far sooner.
        if may_run or has_mark or b"\\" in joined or not all(cells):
            return None
        if len(reasons := joined.translate(None, _NEED_NO_QUOTES)) == len(cells):
            return cells if joined is before else joined.split(b"\0")[1:]
        doubled = zip(joined.replace(b'"', b'""').split(b"\0"), reasons.split(b"\0"), strict=True)
        return [b'"%b"' % cell if reason else cell for cell, reason in doubled][1:]

    def _column(self, rows: Sequence[Row], name: str, declared: str) -> list[bytes]:
        if numbers := plain_numbers(rows, name, null=""):
            return numbers
        values = values_of(rows, name)
        with blaming(name):
            return self._cells(list(map(_string_as_json, values)) if _is_json(declared) else values)

    def _cells(self, values: list[Any]) -> list[bytes]:
        types = types_in(values)
        if types and types <= {int, bool, type(None)}:
            return encoder.encode(values)[1:-1].replace(b"null", b"").split(b",")
        if types - {type(None)} == {str} and (all(values) or "" not in values):
            texts = [value or "" for value in values] if len(types) > 1 else values
            joined = "\0".join(["", *texts])
            if joined.count("\0") == len(texts) and not (self._spreadsheet_safe and _MAY_RUN.search(joined)):
                if any(character in joined for character in _NEED_QUOTES):
                    joined = "\0".join(["", *[text and _quoted(text) for text in texts]])
                return joined.encode().split(b"\0")[1:]
        return [b"" if value is None else self._cell(value).encode() for value in values]

    def _cell(self, value: Any) -> str:
        return _quoted(safe_cell(value) if self._spreadsheet_safe and isinstance(value, str) else as_text(value))


def _is_json(type_name: str) -> bool:
    return type_name.lower() in ("json", "jsonb")


def _string_as_json(value: Any) -> Any:
    """Quote a string of a JSON column, since a bare "7" would be read back as a number."""
    return as_json(value) if isinstance(value, str) else value


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if not text or _NEEDS_QUOTES.search(text) else text


def _arranged(payload: bytes, indexes: list[int], width: int) -> bytes:
    """The part's rows, with each cell moved to its index among `width`."""
    if indexes == list(range(len(indexes))):
        padding = _CELL * (width - max(1, len(indexes)))
        return payload.replace(_ROW, padding + _ROW) if padding else payload
    cells = payload.replace(_ROW, _CELL).split(_CELL)[:-1]
    columns = [[b""] * (len(cells) // len(indexes))] * width
    for own, index in enumerate(indexes):
        columns[index] = cells[own :: len(indexes)]
    return _ROW.join([*map(_CELL.join, zip(*columns, strict=True)), b""])


def _copy(old: OldCsv, out: IO[bytes], added: int) -> None:
    records, padding = old.records(), old.delimiter * added
    while chunk := list(islice(records, _RECORDS_A_WRITE)):
        if added and any(cells > len(old.names) for cells, _ in chunk):
            raise CannotAppend("a row has more cells than the header, and they would fall under the new columns")
        out.write("".join(f"{text}{padding if cells else ''}{old.ending}" for cells, text in chunk).encode())
