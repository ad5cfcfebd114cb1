"""Reading one sheet of a workbook. A row's line is its number in the sheet."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Any

from ....records.poison import Unreadable
from ....records.rows import to_json
from .checkpoints import Place
from .header import Header, make_header
from .reading import PIECE_BYTES, Job, Piece, Recipe
from .tables import Block, pieces, rows_a_block
from .titles import SAMPLE_ROWS, SampleRow, check_is_header, header_index
from .xlsx_cells import SheetRow, sheet_rows


def read(job: Job) -> Iterator[Piece]:
    # Opening a workbook parses all its shared text, so one opening serves for the header and the rows.
    with closing(sheet_rows(job, (job.settings.skip_rows or 0) + 1)) as rows:
        yield from _pieces(job, rows)


def _pieces(job: Job, rows: Iterator[SheetRow]) -> Iterator[Piece]:
    skip_rows = job.settings.skip_rows
    top = list(islice(rows, SAMPLE_ROWS))
    if not top:
        return
    width = max(len(cells) for _, cells in top)
    sample = [
        SampleRow(line=line, next_line=line + 1, cells=[_as_name(cell) for cell in _padded(cells, width)])
        for line, cells in top
    ]
    head, *below = sample[header_index(job.name, sample) if skip_rows is None else 0 :]
    if skip_rows is None:
        check_is_header(job.name, head, below)
    header = make_header(job.name, head.cells, [row.cells for row in below])
    first_line = max(head.next_line, job.part.start.line)
    blocks = _blocks(job, header, ((line, cells) for line, cells in chain(top, rows) if line >= first_line))
    recipe = Recipe(format="xlsx", header=header)
    yield from pieces(job, recipe, blocks, lambda: _blocks(job, header, sheet_rows(job, head.next_line)))


def _blocks(job: Job, header: Header, rows: Iterable[SheetRow]) -> Generator[Block, None, None]:
    gathered: dict[int, list[Any]] = {}
    size = 0
    for line, cells in rows:
        gathered[line] = cells
        size += sum(len(cell) for cell in cells if isinstance(cell, str))
        if len(gathered) >= rows_a_block(job, header) or size >= PIECE_BYTES:
            yield _block(header, gathered, size)
            gathered, size = {}, 0
    if gathered:
        yield _block(header, gathered, size)


def _block(header: Header, gathered: dict[int, list[Any]], size: int) -> Block:
    rows, faults = {}, {}
    for line, cells in gathered.items():
        try:
            rows[line] = header.named_cells(_padded(cells, header.width))
        except Unreadable as fault:
            faults[line] = fault
    return Block(
        columns=list(zip(*rows.values(), strict=True)),
        lines=list(rows),
        faults=faults,
        body=lambda line: to_json(_padded(gathered[line], header.width)).encode(),
        size=size,
        after=Place(max(gathered), max(gathered) + 1),
    )


def _padded(cells: list[Any], width: int) -> list[Any]:
    return cells + [None] * (width - len(cells))


def _as_name(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()
