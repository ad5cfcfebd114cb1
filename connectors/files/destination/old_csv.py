"""An existing CSV file, read so that its records can be written again byte for byte."""

import csv
import re
from collections.abc import Iterator
from io import TextIOWrapper
from itertools import chain
from typing import IO

from .formats import Unreadable

_DELIMITERS = ",;\t"
_QUOTED = re.compile(r'"[^"]*("|$)')
_BYTE_ORDER_MARK = "\ufeff"


class OldCsv:
    def __init__(self, file: IO[bytes], usual_delimiter: str, *, strict: bool = True) -> None:
        csv.field_size_limit(2**31 - 1)
        self._text = TextIOWrapper(file, "utf-8", "strict" if strict else "replace", newline="")
        first = self._text.readline()
        self.mark = _BYTE_ORDER_MARK if first.startswith(_BYTE_ORDER_MARK) else ""
        first = first.removeprefix(self.mark)
        if strict and "\0" in _QUOTED.sub("", first):
            raise Unreadable("it is not UTF-8")
        self.delimiter = max(usual_delimiter + _DELIMITERS, key=_QUOTED.sub("", first).count)
        self._lines: list[str] = []
        self._reader = csv.reader(self._noted(chain([first], self._text)), delimiter=self.delimiter, strict=strict)
        self.names, self.header, ending = next(self._records())
        self.ending = ending or "\n"
        if strict and first and (not self.names or len(set(self.names)) < len(self.names)):
            raise Unreadable("its first line is blank, or repeats a name")

    def records(self) -> Iterator[tuple[int, str]]:
        """The number of cells and the text of each. A blank line is a null where there is only one column."""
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
