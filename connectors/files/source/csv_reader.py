"""Reading CSV, a block of lines at a time."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

from ....records.columns import TextRows
from ....records.poison import Unreadable
from .checkpoints import Place
from .columns import PlainRows, plain_rows
from .csv_layout import Layout, find_layout
from .csv_records import Cell, Dialect, finished, is_blank, row_ends
from .faults import MAX_ROW_BYTES, wrong_encoding
from .header import Header
from .scan import PIECE_BYTES, Job, Piece, Recipe
from .tables import Block, pieces, rows_a_block, typing_of
from .text import Lines, as_saved

_MAX_LINES_A_ROW = 200_000
_STRAY_QUOTE = "It has a quote that is not closed, or has text after a closing quote."
_ROWS_A_SEARCH_BLOCK = 5000


def read(job: Job) -> Iterator[Piece]:
    encoding = job.settings.encoding
    try:
        with job.open() as stream:
            layout = find_layout(job, Lines(stream, job.name, encoding, Place()))
        if layout is None:
            return
        dialect, first_row = layout.dialect, layout.first_row
        recipe = Recipe(
            format="csv", encoding=encoding, delimiter=dialect.delimiter, spaced=dialect.spaced, header=layout.header
        )
        start = max(job.part.start, first_row, key=lambda place: place.offset)
        searching = replace(job, max_rows=_ROWS_A_SEARCH_BLOCK)
        whole = plain_rows(typing_of(job, layout.header), layout.header.names) if job.takes_columns else None
        blocks = _blocks(job, layout, start, job.part.end, whole)
        yield from pieces(job, recipe, blocks, lambda: _blocks(searching, layout, first_row, None))
    except UnicodeDecodeError:
        raise wrong_encoding(job.name, encoding) from None


def cells_in(body: bytes, recipe: Recipe) -> list[Any]:
    """Of one row, as UTF-8."""
    records = Dialect(recipe.delimiter, recipe.spaced).records(body.splitlines(keepends=True), more=False)
    found = [cells for _, _, cells in records if cells is None or not is_blank(cells)]
    if None in found:
        raise Unreadable("malformed", _STRAY_QUOTE)
    if len(found) > 1:
        raise Unreadable("malformed", "It is more than one row.")
    return finished(found[0] or []) if found else []


def _blocks(
    job: Job, layout: Layout, start: Place, end: int | None, whole: PlainRows | None = None
) -> Generator[Block, None, None]:
    if end is not None and start.offset >= end:
        return
    with job.open() as stream:
        lines = Lines(stream, job.name, job.settings.encoding, start, end)
        while ahead := lines.peek(rows_a_block(job, layout.header), PIECE_BYTES):
            yield _regular_block(job, layout, lines, ahead, whole) or _careful_block(job, layout, lines, ahead)


def _regular_block(job: Job, layout: Layout, lines: Lines, ahead: list[bytes], whole: PlainRows | None) -> Block | None:
    found = layout.dialect.regular_columns(ahead, layout.header.width, whole) if layout.header.is_plain else None
    if found is None:
        return None
    columns, used = found
    return _passed(job, lines, ahead[:used], columns, {}, lambda: dict(pairwise([0, *row_ends(ahead[:used])])))


def _careful_block(job: Job, layout: Layout, lines: Lines, ahead: list[bytes]) -> Block:
    header = layout.header
    ahead, records = _whole_records(layout, lines, ahead)
    rows, spans, faults = [], {}, {}
    plain_width = header.width if header.is_plain else -1
    for start, end, cells in records:
        try:
            if cells is None:
                raise Unreadable("malformed", _STRAY_QUOTE)
            if is_blank(cells):
                continue
            rows.append(cells if len(cells) == plain_width else _named(header, cells))
        except Unreadable as fault:
            faults[lines.number + start] = fault.with_traceback(None)
        spans[start] = end
    columns = [finished(list(cells)) for cells in zip(*rows, strict=True)]
    return _passed(job, lines, ahead[: records[-1][1]], columns, faults, lambda: spans)


def _passed(
    job: Job,
    lines: Lines,
    used: list[bytes],
    columns: list[list[Cell]] | TextRows,
    faults: dict[int, Unreadable],
    find_spans: Callable[[], dict[int, int]],
) -> Block:
    """`find_spans` gives the end of each row or fault in `used`, by its start. Few blocks are ever asked for those."""
    before, spans = lines.place, cache(find_spans)
    lines.advance(len(used))

    def starts() -> Iterator[int]:
        yield from (line for start in spans() if (line := before.line + start) not in faults)

    def body(line: int) -> bytes:
        start = line - before.line
        return as_saved(b"".join(used[start : spans()[start]]), job.settings.encoding)

    size = lines.place.offset - before.offset
    return Block(columns=columns, lines=starts(), faults=faults, body=body, size=size, after=lines.place)


def _named(header: Header, cells: list[str]) -> list[str]:
    header.named_cells([cell and cell.strip() for cell in finished(cells)])
    return [cells[place] for place in header.places]


def _whole_records(
    layout: Layout, lines: Lines, ahead: list[bytes]
) -> tuple[list[bytes], list[tuple[int, int, list[str] | None]]]:
    """The records in `ahead`. Where not even the first ends there, just that one, from as many lines as it takes."""
    dialect, width = layout.dialect, layout.header.width
    records = list(dialect.records(ahead, more=True, width=width))
    while not records:
        further = lines.peek(min(4 * len(ahead), _MAX_LINES_A_ROW), MAX_ROW_BYTES)
        found = next(dialect.records(further, more=len(further) > len(ahead), width=width), None)
        ahead, records = further, [found] if found else []
    return ahead, records
