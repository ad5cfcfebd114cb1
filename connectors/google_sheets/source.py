"""The `google_sheets` source. The API has no snapshot, so what takes several requests is read twice and compared."""

from collections.abc import Generator, Iterator
from itertools import chain, islice
from typing import Any

import msgspec

from ...records.errors import PermanentError, Unproven
from ...records.identity import digest
from ...records.poison import Poison, Unreadable
from ...records.rows import Row, to_json
from ...records.sources import Chunk
from ..context import Context
from ..shared.tabular.columns import BYTES_A_CELL, CELLS_A_BLOCK, Typing, converted_row, kind_of
from ..shared.tabular.header import SAMPLE_ROWS, Header, SheetRow, cell_text, padded, sheet_header
from ..shared.tabular.rereading import ReadOptions, reread
from .client import Sheet, SheetsApi
from .settings import GoogleSheetsSourceSettings

_CELLS_A_WINDOW = 500_000


class _Checkpoint(msgspec.Struct, kw_only=True):
    sheet: Sheet | None = None
    header: Header | None = None
    line: int = 1
    digests: list[int] = []  # Of each window that has been read.


class GoogleSheetsSource:
    def __init__(self, settings: GoogleSheetsSourceSettings, context: Context) -> None:
        self._settings = settings
        self._context = context
        self._api = SheetsApi(settings, context, "source")
        self._api.make = self._with_retries
        self._may_park = True

    def plan(self, lanes: int) -> list[bytes]:
        return [msgspec.json.encode(_Checkpoint(line=(self._settings.skip_rows or 0) + 1))]

    def read(self, checkpoint: bytes, chunk_rows: int) -> Generator[Chunk, None, None]:
        at = msgspec.json.decode(checkpoint, type=_Checkpoint)
        sheet = at.sheet = at.sheet or self._api.sheet()
        lines = self._lines(sheet, at)
        if at.header is None and (top := list(islice(lines, SAMPLE_ROWS))):
            at.header, head = self._header(sheet, top)
            lines = chain(top[head + 1 :], lines)
        if header := at.header:
            kinds = {name: kind_of(kind) for name, kind in self._context.column_types(header.names).items()}
            typing = Typing(kinds={name: kind for name, kind in kinds.items() if kind != "text"})
            while some := list(islice(lines, max(1, min(chunk_rows, CELLS_A_BLOCK // header.max_width)))):
                at.line = some[-1][0] + 1
                yield _chunk(sheet, header, typing, some, msgspec.json.encode(at))
        self._check_nothing_moved(sheet, at)
        yield Chunk(rows=[], size=0, checkpoint=msgspec.json.encode(at), done=True)

    def reread(self, body: bytes, reading: bytes) -> Row:
        return reread(body, reading)

    def close(self) -> None:
        """Connections stay in the process's pool."""

    def _with_retries(self, request: Any) -> Any:
        """Make a request. Only the first may end the turn, or a tight quota could keep a window from ever ending."""
        may_park, self._may_park = self._may_park, False
        return self._context.requests(self._api.quota).make(request, may_park=may_park)

    def _starts(self, sheet: Sheet) -> range:
        """The first line of each window. They cover the whole grid, since data may follow any gap."""
        rows = self._settings.page_size or max(1, _CELLS_A_WINDOW // sheet.grid.column_count)
        return range(1, sheet.grid.row_count + 1, rows)

    def _lines(self, sheet: Sheet, at: _Checkpoint) -> Iterator[SheetRow]:
        starts, first = self._starts(sheet), at.line
        for number in range(min((first - 1) // starts.step, len(at.digests)), len(starts)):
            for line, cells in enumerate(self._window(sheet, at, number), starts[number]):
                while cells and not cell_text(cells[-1]):
                    cells.pop()
                if cells and line >= first:
                    yield line, cells

    def _window(self, sheet: Sheet, at: _Checkpoint, number: int) -> list[list[Any]]:
        starts = self._starts(sheet)
        last = min(starts[number] + starts.step - 1, sheet.grid.row_count)
        rows = self._api.values(sheet.range(f"{starts[number]}:{last}" if len(starts) > 1 else ""), with_dates=True)
        seen = digest(to_json(rows))
        if number == len(at.digests):
            at.digests.append(seen)
        if at.digests[number] != seen:
            raise self._api.moved()
        return rows

    def _check_nothing_moved(self, sheet: Sheet, at: _Checkpoint) -> None:
        """Read all windows but the last again. If they are unchanged, the read shows the sheet at one moment."""
        earlier = range(len(self._starts(sheet)) - 1)
        if earlier and self._api.sheet().grid.row_count != sheet.grid.row_count:
            raise self._api.moved()
        for number in earlier:
            self._window(sheet, at, number)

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
