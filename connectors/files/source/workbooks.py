"""Reading one sheet of a workbook as a table. A row's line is its number in the sheet."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import chain, islice
from typing import Any

from ....records.poison import Unreadable
from ....records.rows import to_json
from ...shared.tabular.header import SAMPLE_ROWS, Header, SheetRow, make_header, padded, sheet_header
from ...shared.tabular.rereading import ReadOptions
from ..settings import CellRange, parse_range
from . import calamine
from .checkpoints import Position
from .scan import PIECE_BYTES, Piece, Scan
from .sheets import Sheet
from .tables import Block, pieces, respelt, rows_a_block


def read(scan: Scan) -> Iterator[Piece]:
    settings = scan.settings
    cells = parse_range(settings.range) if settings.range else CellRange(top=(settings.skip_rows or 0) + 1)
    # Opening a workbook parses all its shared text, so one opening serves for the header and the rows.
    with _opened(scan, cells) as sheet:
        rows = _not_blank(sheet.rows)
        if not (top := list(islice(rows, SAMPLE_ROWS))):
            return
        if settings.header:
            header, first_row = make_header(scan.name, settings.header, []), top[0][0]
        else:
            header, index = sheet_header(scan.name, top, search=settings.skip_rows is None and not settings.range)
            first_row = top[index][0] + 1
        header, table = respelt(scan, header), cells._replace(top=first_row)
        start = max(first_row, scan.segment.start.line)
        filled = _filled(chain(top, rows), sheet.merged if scan.fills_merged_cells else (), table)

        def whole_table() -> Generator[Block, None, None]:
            with _opened(scan, table) as again:
                yield from _blocks(scan, header, _not_blank(again.rows))

        blocks = _blocks(scan, header, (row for row in filled if row[0] >= start))
        yield from pieces(scan, ReadOptions(format="xlsx", header=header), blocks, whole_table)


def _opened(scan: Scan, cells: CellRange) -> AbstractContextManager[Sheet]:
    if scan.format != "xlsx":
        return calamine.opened(scan, cells)
    from . import xlsx  # On demand, since openpyxl is optional.

    return xlsx.opened(scan, cells)


def _not_blank(rows: Iterable[SheetRow]) -> Iterator[SheetRow]:
    """Yield each row that is not blank, without its trailing empty cells."""
    for line, values in rows:
        while values and (values[-1] is None or not str(values[-1]).strip()):
            values.pop()
        if values:
            yield line, values


def _filled(rows: Iterable[SheetRow], merged: Iterable[CellRange], table: CellRange) -> Iterator[SheetRow]:
    """Give a merged cell's value to each row of the table that it spans.

    It stays in its first column, since an amount that spans two columns is still one amount.
    """
    starts = defaultdict[int, list[tuple[int, int]]](list)
    for left, top, _, bottom in merged:
        if bottom and table.top <= top < bottom and left >= table.left:
            starts[top].append((left - table.left, bottom))
    spanning: dict[int, tuple[Any, int]] = {}
    for line, cells in rows:
        if spanning:
            spanning = {index: span for index, span in spanning.items() if line <= span[1]}
            for index, (value, _) in spanning.items():
                cells = padded(cells, index + 1)
                cells[index] = value if cells[index] is None else cells[index]
        for index, bottom in starts.pop(line, ()):
            if index < len(cells) and cells[index] is not None:
                spanning[index] = cells[index], bottom
        yield line, cells


def _blocks(scan: Scan, header: Header, rows: Iterable[SheetRow]) -> Generator[Block, None, None]:
    gathered: dict[int, list[Any]] = {}
    size = 0
    for line, cells in rows:
        gathered[line] = cells
        size += sum(len(cell) for cell in cells if isinstance(cell, str))
        if len(gathered) >= rows_a_block(scan, header) or size >= PIECE_BYTES:
            yield _block(header, gathered, size)
            gathered, size = {}, 0
    if gathered:
        yield _block(header, gathered, size)


def _block(header: Header, gathered: dict[int, list[Any]], size: int) -> Block:
    rows, faults = {}, {}
    for line, cells in gathered.items():
        try:
            rows[line] = header.named_cells(padded(cells, header.width))
        except Unreadable as fault:
            faults[line] = fault
    return Block(
        columns=list(zip(*rows.values(), strict=True)),
        lines=list(rows),
        faults=faults,
        body=lambda line: to_json(padded(gathered[line], header.width)).encode(),
        size=size,
        after=Position(max(gathered), max(gathered) + 1),
    )
