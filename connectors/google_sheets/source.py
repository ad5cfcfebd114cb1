"""The `google_sheets` source. The API has no snapshot, so what takes several requests is read twice and compared."""

from collections.abc import Generator, Iterator
from itertools import chain, islice
from typing import Any

import msgspec

from ...records.errors import PermanentError, StartOver, Unproven
from ...records.identity import digest
from ...records.poison import Poison, Unreadable
from ...records.rows import Row, to_json
from ...records.sources import Chunk
from ..context import Context
from ..shared.tabular.columns import BYTES_A_CELL, CELLS_A_BLOCK, Typing, converted_row, kind_of
from ..shared.tabular.header import SAMPLE_ROWS, Header, SheetRow, cell_text, padded, sheet_header
from ..shared.tabular.rereading import ReadOptions, reread
from .client import Moved, Sheet, SheetsApi
from .settings import GoogleSheetsSourceSettings

_CELLS_A_WINDOW = 500_000


class _Place(msgspec.Struct, kw_only=True):
    sheet: Sheet | None = None
    header: Header | None = None
    line: int = 1
    digests: list[int] = []  # Of each window that has been read.


class GoogleSheetsSource:
    def __init__(self, settings: GoogleSheetsSourceSettings, context: Context) -> None:
        self._settings = settings
        self._context = context
        self._api = SheetsApi(settings, context, "source")
        self._api.make = self._patiently
        self._may_park = True

    def plan(self, lanes: int) -> list[bytes]:
        return [msgspec.json.encode(_Place(line=(self._settings.skip_rows or 0) + 1))]

    def read(self, checkpoint: bytes, chunk_rows: int) -> Generator[Chunk, None, None]:
        try:
            yield from self._chunks(msgspec.json.decode(checkpoint, type=_Place), chunk_rows)
        except Moved as error:
            raise StartOver(error.code, error.message) from None

    def reread(self, body: bytes, reading: bytes) -> Row:
        return reread(body, reading)

    def close(self) -> None:
        """Connections stay in the process's pool."""

    def _patiently(self, request: Any) -> Any:
        """Only the first request may end the turn, or a tight quota could keep a window from ever being finished."""

        def attempt() -> Any:
            try:
                return request()
            except Moved as error:  # Asking again for a range that has gone cannot help.
                raise StartOver(error.code, error.message) from None

        may_park, self._may_park = self._may_park, False
        return self._context.requests(self._api.quota).make(attempt, may_park=may_park)

    def _chunks(self, place: _Place, chunk_rows: int) -> Iterator[Chunk]:
        sheet = place.sheet = place.sheet or self._api.sheet()
        lines = self._lines(sheet, place)
        if place.header is None and (top := list(islice(lines, SAMPLE_ROWS))):
            place.header, head = self._header(sheet, top)
            lines = chain(top[head + 1 :], lines)
        if header := place.header:
            kinds = {name: kind_of(kind) for name, kind in self._context.column_types(header.names).items()}
            typing = Typing(kinds={name: kind for name, kind in kinds.items() if kind != "text"})
            while some := list(islice(lines, max(1, min(chunk_rows, CELLS_A_BLOCK // header.max_width)))):
                place.line = some[-1][0] + 1
                yield _chunk(sheet, header, typing, some, msgspec.json.encode(place))
        self._check_nothing_moved(sheet, place)
        yield Chunk(rows=[], size=0, checkpoint=msgspec.json.encode(place), done=True)

    def _starts(self, sheet: Sheet) -> range:
        """Data may follow any gap, so windows cover the whole grid."""
        rows = self._settings.page_size or max(1, _CELLS_A_WINDOW // sheet.grid.column_count)
        return range(1, sheet.grid.row_count + 1, rows)

    def _lines(self, sheet: Sheet, place: _Place) -> Iterator[SheetRow]:
        starts, first = self._starts(sheet), place.line
        for number in range(min((first - 1) // starts.step, len(place.digests)), len(starts)):
            for line, cells in enumerate(self._window(sheet, place, number), starts[number]):
                while cells and not cell_text(cells[-1]):
                    cells.pop()
                if cells and line >= first:
                    yield line, cells

    def _window(self, sheet: Sheet, place: _Place, number: int) -> list[list[Any]]:
        starts = self._starts(sheet)
        last = min(starts[number] + starts.step - 1, sheet.grid.row_count)
        rows = self._api.values(sheet.range(f"{starts[number]}:{last}" if len(starts) > 1 else ""), with_dates=True)
        seen = digest(to_json(rows))
        if number == len(place.digests):
            place.digests.append(seen)
        if place.digests[number] != seen:
            raise self._api.moved()
        return rows

    def _check_nothing_moved(self, sheet: Sheet, place: _Place) -> None:
        """If the other windows are as they were, what was read is the sheet as it stood at the last one."""
        earlier = range(len(self._starts(sheet)) - 1)
        if earlier and self._api.sheet().grid.row_count != sheet.grid.row_count:
            raise self._api.moved()
        for number in earlier:
            self._window(sheet, place, number)

    def _header(self, sheet: Sheet, top: list[SheetRow]) -> tuple[Header, int]:
        name = f"{self._api.spreadsheet} (sheet {sheet.title!r})"
        try:
            return sheet_header(name, top, search=self._settings.skip_rows is None)
        except PermanentError as error:
            # Whoever mends the header changes the sheet, so a resumed run must read it from the start.
            raise Unproven(error.code, error.message.replace("The file", "The spreadsheet", 1)) from None


def _chunk(sheet: Sheet, header: Header, typing: Typing, lines: list[SheetRow], checkpoint: bytes) -> Chunk:
    rows: list[Row] = []
    poison: list[Poison] = []
    names, size = header.names, 0
    for line, cells in lines:
        cells = padded(cells, header.width)
        size += BYTES_A_CELL * len(cells) + sum(len(cell) for cell in cells if isinstance(cell, str))
        try:
            named = header.named_cells(cells)
            rows.append(converted_row(typing, names, named) if typing.kinds else dict(zip(names, named, strict=True)))
        except Unreadable as fault:
            options = ReadOptions(format="xlsx", header=header, typing=typing)  # Its bodies are arrays of cells too.
            poison.append(fault.at({"sheet": sheet.title, "line": line}, to_json(cells).encode(), bytes(options)))
    return Chunk(rows=rows, poison=poison, size=size, checkpoint=checkpoint, done=False, slow_to_resume=True)
