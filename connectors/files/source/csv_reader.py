"""Reading CSV, a block of lines at a time."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

from ....records.columns import TextRows
from ....records.limits import MAX_ROW_BYTES
from ....records.poison import Unreadable
from ...shared.tabular.columns import PlainRows, plain_rows
from ...shared.tabular.header import Header
from ...shared.tabular.rereading import ReadOptions
from .checkpoints import Position
from .csv_layout import Layout, find_layout
from .csv_records import Cell, Dialect, finished, is_blank, row_ends
from .scan import PIECE_BYTES, Piece, Scan
from .tables import Block, pieces, respelt, rows_a_block, typing_of
from .text import Lines, as_saved

_MAX_LINES_A_ROW = 200_000
_STRAY_QUOTE = (
    "It has a quote that is not closed, or has text after a closing quote. If the file's quotes are plain text, set "
    "`quote: none`. If a backslash escapes them, set `escape`."
)
_ROWS_A_SEARCH_BLOCK = 5000


def read(scan: Scan) -> Iterator[Piece]:
    encoding = scan.settings.encoding
    with scan.open() as stream:
        layout = find_layout(scan, Lines(stream, scan.name, encoding, Position()))
    if layout is None:
        return
    header, first_row = respelt(scan, layout.header), layout.first_row
    types = scan.column_types(header.names) if header.names else {}
    typing = typing_of(scan, types)
    dialect = replace(layout.dialect, null_values=typing.null_values)
    layout = Layout(dialect, header, first_row)
    options = ReadOptions(
        format="csv",
        encoding=encoding,
        delimiter=dialect.delimiter,
        spaced=dialect.spaced,
        quote=dialect.quote,
        escape=dialect.escape,
        header=header,
    )
    start = max(scan.segment.start, first_row, key=lambda position: position.offset)
    searching = replace(scan, max_rows=_ROWS_A_SEARCH_BLOCK)
    plain = plain_rows(typing, header.names, types) if scan.takes_columns else None
    blocks = _blocks(scan, layout, start, scan.segment.end, plain)
    yield from pieces(scan, options, blocks, lambda: _blocks(searching, layout, first_row, None))


def cells_in(body: bytes, options: ReadOptions) -> list[Any]:
    """Cut the UTF-8 body of one row into its cells."""
    nulls = options.typing.null_values if options.typing else ()
    dialect = Dialect(options.delimiter, options.spaced, options.quote, options.escape, nulls)
    records = dialect.records(body.splitlines(keepends=True), more=False)
    found = [cells for _, _, cells in records if cells is None or not is_blank(cells)]
    if None in found:
        raise Unreadable("malformed", _STRAY_QUOTE)
    if len(found) > 1:
        raise Unreadable("malformed", "It is more than one row.")
    return finished(found[0] or []) if found else []


def _blocks(
    scan: Scan, layout: Layout, start: Position, end: int | None, plain: PlainRows | None = None
) -> Generator[Block, None, None]:
    if end is not None and start.offset >= end:
        return
    with scan.open() as stream:
        lines = Lines(stream, scan.name, scan.settings.encoding, start, end)
        while ahead := lines.peek(rows_a_block(scan, layout.header), PIECE_BYTES):
            yield _regular_block(scan, layout, lines, ahead, plain) or _careful_block(scan, layout, lines, ahead)


def _regular_block(
    scan: Scan, layout: Layout, lines: Lines, ahead: list[bytes], plain: PlainRows | None
) -> Block | None:
    width = layout.header.width
    if not (layout.header.is_plain and (found := layout.dialect.regular_rows(ahead, width))):
        return None
    columns, used = (plain and plain(found.text, found.rows)) or found.columns(width), found.lines
    return _take_block(scan, lines, ahead[:used], columns, {}, lambda: dict(pairwise([0, *row_ends(ahead[:used])])))


def _careful_block(scan: Scan, layout: Layout, lines: Lines, ahead: list[bytes]) -> Block:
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
    block = _take_block(scan, lines, ahead[: records[-1][1]], columns, faults, lambda: spans)
    return replace(block, has_marks=layout.dialect.quotes_a_null(b"".join(ahead)))


def _take_block(
    scan: Scan,
    lines: Lines,
    used: list[bytes],
    columns: list[list[Cell]] | TextRows,
    faults: dict[int, Unreadable],
    find_spans: Callable[[], dict[int, int]],
) -> Block:
    """Advance past `used` and return it as a block. `find_spans` maps each record's start to its end, on demand."""
    before, spans = lines.position, cache(find_spans)
    lines.advance(len(used))

    def starts() -> Iterator[int]:
        yield from (line for start in spans() if (line := before.line + start) not in faults)

    def body(line: int) -> bytes:
        start = line - before.line
        return as_saved(b"".join(used[start : spans()[start]]), scan.settings.encoding)

    size = lines.position.offset - before.offset
    return Block(columns=columns, lines=starts(), faults=faults, body=body, size=size, after=lines.position)


def _named(header: Header, cells: list[str]) -> list[str]:
    header.named_cells([cell and cell.strip() for cell in finished(cells)])
    return [cells[index] for index in header.indexes]


def _whole_records(
    layout: Layout, lines: Lines, ahead: list[bytes]
) -> tuple[list[bytes], list[tuple[int, int, list[str] | None]]]:
    """The records that end within `ahead`, with their lines. If none does, read on until the first one ends."""
    dialect, width = layout.dialect, layout.header.width
    records = list(dialect.records(ahead, more=True, width=width))
    while not records:
        further = lines.peek(min(4 * len(ahead), _MAX_LINES_A_ROW), MAX_ROW_BYTES)
        found = next(dialect.records(further, more=len(further) > len(ahead), width=width), None)
        ahead, records = further, [found] if found else []
    return ahead, records
