"""Cutting lines into CSV records. A quote that is never properly closed spoils only its own line."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice, pairwise, repeat
from typing import Any, NamedTuple

from ....records.columns import TextRows, decoded
from ....records.copy_text import ESCAPES, NULL, CopyCells
from ....records.limits import MAX_ROW_BYTES
from ...shared.tabular.columns import QUOTED

Cell = str | None

# The csv module reads "" and nothing alike, so this stands in for the former. No decoded text can hold it.
_QUOTED_EMPTY = "\ud800"
_BLANKS = " \t" + _QUOTED_EMPTY
_ESCAPES = [(character.encode(), escape.encode()) for character, escape in ESCAPES]
_BEFORE_AN_EMPTY_CELL = {b"\t": re.compile(rb"\t(?=[\t\n])"), b"\n": re.compile(rb"\n(?=\t)")}
_CR_AS_LF = bytes.maketrans(b"\r", b"\n")
_BUT_QUOTES_AND_LINE_ENDS = bytes(set(range(256)) - set(b'"\r\n'))
_QUOTE_WITHIN_A_CELL = re.compile(rb'"(?:[^"\t\n]|(?<=[^"\t\n]"))')
_BLANK_LINE = re.compile(rb"\n(?:[ \t]|\\[Nt])*+\n")
_BUT_TABS_AND_LINE_ENDS = bytes(set(range(256)) - set(b"\t\n"))
_LEADING_SPACES = re.compile(rb" (?<=[\t\n] ) *+")

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))


class RegularRows(NamedTuple):
    text: bytes  # As COPY has it.
    rows: int
    lines: int  # How many of the file's they fill.

    def columns(self, width: int) -> list[list[Cell]]:
        forms = dict.fromkeys(map(str, range(width)), CopyCells.of([], "text"))
        return list(map(decoded, TextRows([self.text], self.rows, forms).columns.values()))


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    spaced: bool = False  # A space follows each separator, and is not part of the cell.
    quote: str = '"'  # This and the next are empty where there is none.
    escape: str = ""
    null_values: tuple[str, ...] = ()  # A cell that has one of them in quotes is marked with QUOTED.

    @property
    def is_usual(self) -> bool:
        return self.quote == '"' and not self.escape

    def quotes_a_null(self, data: bytes) -> bool:
        return bool(self.quote and self.null_values and self._quoted_null.search(data))

    @cached_property
    def _quoted_null(self) -> re.Pattern[bytes]:
        quote, words = re.escape(self.quote), "|".join(map(re.escape, self.null_values))
        return re.compile(f"{quote}(?:{words}){quote}".encode())

    def regular_rows(self, lines: list[bytes], width: int) -> RegularRows | None:
        """The fast path, which cuts out no cell. An unfinished last row is left.

        None unless `records` would find nothing in those lines but rows of `width` cells, none of them blank.
        """
        data = b"".join(lines)
        if not data or b"\0" in data or (self.spaced and self.delimiter == " ") or not self.is_usual:
            return None
        pieces = data.split(b'"') if b'"' in data else [data]  # Every other one is inside quotes.
        if len(pieces) % 2 == 0:
            return self.regular_rows(_before_open_row(lines), width)
        data.decode()  # Raises unless it is UTF-8.
        text, quoted = self._separated(b'"'.join(pieces[::2])), pieces[1::2]
        edges = text.translate(None, _BUT_TABS_AND_LINE_ENDS)
        rows = (len(edges) - 1) // width
        if edges != b"\n" + (b"\t" * (width - 1) + b"\n") * rows:
            return None
        if quoted:
            if not set(map(str.encode, self.null_values)).isdisjoint(quoted) or _QUOTE_WITHIN_A_CELL.search(text):
                return None
            if len(lines) > rows + 1 and self._any_swallows_rows(lines, _quotes_and_line_ends(data), width):
                return None
            # Nothing between two quotes means that they are an escaped one.
            pieces[::2] = [piece or b'"' for piece in text.split(b'"')]
            pieces[1::2] = _escaped(b'"'.join(quoted), _ESCAPES).split(b'"')
            text = b"".join(pieces)
        return None if _BLANK_LINE.search(text) else RegularRows(text[1:], rows, len(lines))

    def _separated(self, outside: bytes) -> bytes:
        """The text outside quotes as COPY's, after a line end. A quote stands for each part that was inside them."""
        separator = self.delimiter.encode()
        if len(separator) > 1 or b"\\" in outside or (separator != b"\t" and b"\t" in outside):
            outside, separator = _escaped(outside.replace(separator, b"\0"), _ESCAPES[:2]), b"\0"
        outside = outside.replace(b"\r\n", b"\n") if b"\r" in outside else outside
        text = b"\n" + outside.translate(bytes.maketrans(separator + b"\r", b"\t\n"))
        text = text if text.endswith(b"\n") else text + b"\n"
        if self.spaced:
            text = _LEADING_SPACES.sub(b"", text)
        for edge, before_an_empty_cell in _BEFORE_AN_EMPTY_CELL.items():
            text = (edge + NULL.encode()).join(before_an_empty_cell.split(text))
        return text

    def _any_swallows_rows(self, lines: list[bytes], quotes: bytes, width: int) -> bool:
        """Whether `_swallows_rows` holds for any row. All have `width` cells, so it takes three lines or more."""
        if b"\n\n" not in b'"'.join(quotes.replace(b'""', b"").split(b'"')[1::2]):
            return False
        rows = (lines[start:end] for start, end in pairwise([0, *row_ends(lines)]) if end > start + 2)
        return any(self._swallows_rows(list(map(bytes.decode, row)), width, width) for row in rows)

    def records(self, lines: list[bytes], *, more: bool, width: int = 0) -> Iterator[tuple[int, int, list[str] | None]]:
        """Each record's first line, the line after its last, and its cells, or None for a line with a stray quote.

        With `more`, this stops before a record that later lines might complete. Cells must pass through `finished`.
        """
        texts = self._texts(b"".join(lines))
        start = 0
        while start < len(texts):
            first = start
            reader = self._reader(islice(texts, first, None))
            try:
                for cells in reader:
                    end = first + reader.line_num
                    if end > start + 1 and self._swallows_rows(texts[start:end], len(cells), width):
                        break
                    yield start, end, cells if self.quote == '"' else self._with_own_quotes(cells)
                    start = end
                else:
                    return
            except csv.Error:
                if more and first + reader.line_num == len(texts) and self._leaves_open(texts[start]):
                    return
            yield start, start + 1, None
            start += 1

    def closed_length(self, lines: bytes) -> int:
        """How many bytes of these whole lines come before the first quoted cell that does not close properly."""
        if not self.is_usual:
            return 0 if self.quote or self.escape else len(lines)
        if self.spaced or not self.delimiter.isascii():
            return (lines + b'"').index(b'"')
        match = self._closed_cells.match(lines)
        return match.end() if match else 0

    @cached_property
    def _closed_cells(self) -> re.Pattern[bytes]:
        edge = re.escape(self.delimiter) + r"\r\n"
        quoted, within_a_cell = rf'(?<![^{edge}])"[^"]*+(?:""[^"]*+)*+"(?=[{edge}])', rf'(?<=[^{edge}])"'
        return re.compile(rf'(?:[^"]++|{quoted}|{within_a_cell})*+'.encode())

    def _texts(self, data: bytes) -> list[str]:
        text = self._decoded(data)
        if self.quotes_a_null(data):
            text = self._quoted(self.null_values).sub(lambda match: match[0][:-1] + QUOTED + self.quote, text)
        if self.escape:
            # Before any other character it is plain text, as in \N or C:\data. The csv module would drop it.
            special = (self.escape, self.quote, self.delimiter, "\r", "\n")
            text = self._escaped.sub(lambda match: match[0] if match[1] in special else self.escape + match[0], text)
        return list(io.StringIO(text, newline=""))

    def _leaves_open(self, text: str) -> bool:
        """Whether a record's first line ends inside a cell."""
        plain = self._escaped.sub("", text) if self.escape else text
        has_escaped_end = text.endswith(("\r", "\n")) and not plain.endswith(("\r", "\n"))
        return has_escaped_end or bool(self.quote and plain.count(self.quote) % 2)

    def _with_own_quotes(self, cells: list[str]) -> list[str]:
        return [cell if cell == _QUOTED_EMPTY else cell.replace(_QUOTED_EMPTY, self.quote) for cell in cells]

    @cached_property
    def _escaped(self) -> re.Pattern[str]:
        return re.compile(f"{re.escape(self.escape)}(.)", re.DOTALL)

    def _decoded(self, data: bytes) -> str:
        text = data.decode()
        return self._quoted_empty.sub(_QUOTED_EMPTY, text) if self.quote and self.quote in text else text

    def _reader(self, texts: Iterable[str]) -> Any:
        return csv.reader(
            texts,
            delimiter=self.delimiter,
            skipinitialspace=self.spaced,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape or None,
            strict=True,
        )

    def _swallows_rows(self, texts: list[str], cells: int, width: int) -> bool:
        """Whether a record of several lines is better explained as rows that lie between two stray quotes."""
        # A line with an even number of quotes has opened no cell on purpose.
        if not self._leaves_open(texts[0]):
            return True
        whole = [text.count(self.delimiter) == width - 1 for text in texts]
        if width < 2 or not all(whole[1:]):
            return False
        is_prose = not self.spaced and any(self.delimiter + " " in text for text in texts)
        return cells != width or (len(texts) > 2 and whole[0] and not is_prose)

    @cached_property
    def _quoted_empty(self) -> re.Pattern[str]:
        return self._quoted(("",))

    def _quoted(self, words: tuple[str, ...]) -> re.Pattern[str]:
        """Matches a whole cell that is one of these words in quotes."""
        edge = re.escape(self.delimiter) + r"\r\n"
        cells = (re.escape(self.quote + word + self.quote) for word in words)
        return re.compile("|".join(rf"{cell}(?<![^{edge}{' ' * self.spaced}]{cell})(?![^{edge}])" for cell in cells))


def _escaped(text: bytes, escapes: Iterable[tuple[bytes, bytes]]) -> bytes:
    for character, escape in escapes:
        text = text.replace(character, escape) if character in text else text  # Looking is far quicker.
    return text


def row_ends(lines: list[bytes]) -> Iterator[int]:
    """The index after each row's last line, where every quote belongs to a quoted cell."""
    quotes = accumulate(map(bytes.count, lines, repeat(b'"')))
    return (end for end, count in enumerate(quotes, 1) if count % 2 == 0)


def _quotes_and_line_ends(data: bytes) -> bytes:
    """Strip all but the quotes and line ends, and make each line end an LF."""
    data = data.replace(b"\r\n", b"\n") if b"\r" in data else data
    return data.translate(_CR_AS_LF, _BUT_QUOTES_AND_LINE_ENDS)


def _before_open_row(lines: list[bytes]) -> list[bytes]:
    """Drop the last row, which is unfinished: the lines hold an odd number of quotes."""
    return lines[: next(index for index in reversed(range(len(lines))) if lines[index].count(b'"') % 2)]


def finished(cells: list[str]) -> list[Cell]:
    """Give cells their final values: an empty cell is null, and "" is empty text."""
    if _QUOTED_EMPTY in "".join(cells):
        # Inside a longer quoted cell, the two quotes were an escaped one.
        return ["" if cell == _QUOTED_EMPTY else cell.replace(_QUOTED_EMPTY, '"') or None for cell in cells]
    return [cell or None for cell in cells]


def is_blank(cells: list[str]) -> bool:
    """Whether a record holds nothing. A lone "" does not count: a one-column file writes empty text so."""
    if "".join(cells).strip(_BLANKS) or cells == [_QUOTED_EMPTY]:
        return False
    return not any(_QUOTED_EMPTY in cell for cell in cells if cell != _QUOTED_EMPTY)  # There it is an escaped quote.
