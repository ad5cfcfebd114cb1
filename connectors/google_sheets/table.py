"""A sheet as a table, found afresh for each batch, since people edit it in between."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby, zip_longest
from typing import Any
from urllib.parse import quote

import msgspec

from ...records.errors import PermanentError
from ...records.rows import Row
from .cells import column_letters, text_of
from .client import Cells, SheetsApi

Key = tuple[str, ...]

_TOP_ROWS = 50
_CELLS_A_TAIL = 100_000
_MAX_COLUMNS = 18_278
_START = re.compile(r"!([A-Z]+)(\d+)(:[A-Z]+\d+)?$")


class _Written(msgspec.Struct, rename="camel"):
    updated_range: str
    updated_rows: int


class _Appended(msgspec.Struct):
    updates: _Written


class _Done(msgspec.Struct, rename="camel"):
    spreadsheet_id: str


class Table:
    def __init__(self, api: SheetsApi, fields: Collection[str]) -> None:
        """The header is the first row that names the most of `fields`, so a title may stand above it."""
        self._api = api
        self._sheet = api.sheet()
        top = api.values(self._sheet.range(f"1:{min(_TOP_ROWS, self._sheet.grid.row_count)}"))
        named = [[text_of(cell).strip() for cell in row] for row in top] or [[]]
        self._names = max(named, key=lambda row: len(set(row).intersection(fields)))
        self._header_line = named.index(self._names) + 1
        self._width = max(map(len, named))  # A new column must not claim values that have no name.
        self._is_blank = not top and not self.last_line()
        if not self._is_blank and not set(self._names).intersection(fields):
            raise self._unfit(f"has no header in its first {_TOP_ROWS} rows that names a field. Add one, or empty it")
        for name in fields:
            if self._names.count(name) > 1:
                raise self._unfit(f"has the name {name!r} twice in its header. Rename one of the two columns")

    def add_columns(self, fields: Sequence[str]) -> None:
        new = [name for name in fields if name not in self._names]
        if not new:
            return
        first, self._width = self._width, self._width + len(new)
        if self._width > _MAX_COLUMNS:
            raise PermanentError("limit_exceeded", f"A sheet holds {_MAX_COLUMNS:,} columns. Choose some in `columns`.")
        if (missing := self._width - self._sheet.grid.column_count) > 0:
            self._change([self._growth("COLUMNS", missing)])
        self._put({f"{column_letters(first)}{self._header_line}": [new]})
        self._names += [""] * (first - len(self._names)) + new

    def cells(self, row: Row) -> list[Any]:
        """A row in the header's order. Other columns get null, which keeps their notes and formulas."""
        return list(map(row.get, self._names))

    def keys(self, fields: Sequence[str], *, with_dates: bool) -> dict[int, Key]:
        """The key of each line that has one."""
        if self._is_blank:
            return {}
        columns = []
        for name in fields:
            if name not in self._names:
                raise self._unfit(f"has no column {name!r}, which is part of `key`. Add it, or empty the sheet")
            letters = column_letters(self._names.index(name))
            rows = self._api.values(self._sheet.range(f"{letters}:{letters}"), with_dates=with_dates)
            columns.append([text_of(row[0]) if row else "" for row in rows])
        keys = enumerate(zip_longest(*columns, fillvalue=""), 1)
        return {line: key for line, key in keys if line > self._header_line and any(key)}

    def last_line(self) -> int:
        """The number of the last line that holds anything, in any column."""
        step = max(1, _CELLS_A_TAIL // self._sheet.grid.column_count)
        for end in range(self._sheet.grid.row_count, 0, -step):
            start = max(1, end - step + 1)
            if rows := self._api.values(self._sheet.range(f"{start}:{end}")):
                return start + len(rows) - 1
        return 0

    def holds(self, rows: Cells, after: int) -> bool:
        """Whether these rows stand together somewhere below that line."""
        if after >= self._sheet.grid.row_count:
            return False
        below = self._api.values(self._sheet.range(f"{after + 1}:{self._sheet.grid.row_count}"))
        return any(all(map(_holds, below[start:], rows)) for start in range(len(below) - len(rows) + 1))

    def update(self, rows: Mapping[int, list[Any]]) -> None:
        self._put({f"A{run[0]}": [rows[line] for line in run] for run in _runs(rows)})

    def append(self, rows: Cells, after: int) -> None:
        """Insert rows below that line. None is overwritten, not even one that somebody has just added."""
        table = quote(self._sheet.range(f"{after}:{after}"), safe="")
        path = f"/values/{table}:append?valueInputOption=RAW&insertDataOption=INSERT_ROWS"
        written = self._api.call("POST", path, _Appended, {"values": rows}).updates
        start = _START.search(written.updated_range)
        if not start or written.updated_rows != len(rows):
            raise PermanentError(
                "unconfirmed_rows", f"{self._api.where} confirmed {written.updated_rows:,} of {len(rows):,} new rows."
            )
        # Sheets starts at the first column of what it takes for the table, which a blank cell can shift.
        if start[1] != "A":
            shift = next(index for index in range(_MAX_COLUMNS) if column_letters(index) == start[1])
            self._put({f"A{start[2]}": [["" if cell is None else cell for cell in row] + [""] * shift for row in rows]})

    def remove(self, lines: Collection[int]) -> None:
        grid = self._sheet.grid
        # Sheets refuses to delete every row that is not frozen.
        spare = [self._growth("ROWS", 1)] if grid.row_count - len(lines) <= grid.frozen_row_count else []
        ranges = [
            {"sheetId": self._sheet.sheet_id, "dimension": "ROWS", "startIndex": run[0] - 1, "endIndex": run[-1]}
            for run in reversed(_runs(lines))
        ]
        self._change(spare + [{"deleteDimension": {"range": rows}} for rows in ranges])

    def _put(self, blocks: Mapping[str, Cells]) -> None:
        data = [{"range": self._sheet.range(corner), "values": rows} for corner, rows in blocks.items()]
        self._api.call("POST", "/values:batchUpdate", _Done, {"valueInputOption": "RAW", "data": data})

    def _growth(self, dimension: str, length: int) -> dict[str, Any]:
        return {"appendDimension": {"sheetId": self._sheet.sheet_id, "dimension": dimension, "length": length}}

    def _change(self, requests: list[dict[str, Any]]) -> None:
        self._api.call("POST", ":batchUpdate", _Done, {"requests": requests})

    def _unfit(self, what: str) -> PermanentError:
        where = f"The sheet {self._sheet.title!r} of the spreadsheet {self._api.spreadsheet}"
        return PermanentError("destination_refused", f"{where} {what}.")


def _holds(found: list[Any], sent: list[Any]) -> bool:
    return all(cell is None or text_of(cell) == text_of(there) for cell, there in zip_longest(sent, found))


def _runs(lines: Collection[int]) -> list[list[int]]:
    neighbours = groupby(enumerate(sorted(lines)), lambda pair: pair[1] - pair[0])
    return [[line for _, line in run] for _, run in neighbours]
