"""Turning blocks of a table's cells into rows, a column at a time. CSV and workbooks share this."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from ....records.columns import Columns, TextRows
from ....records.errors import PermanentError
from ....records.poison import Unreadable
from ....records.rows import Row
from ...shared.tabular.columns import (
    BYTES_A_CELL,
    CELLS_A_BLOCK,
    NULL_WORDS,
    Converter,
    Typing,
    holds_no_words,
    kind_of,
    unmarked,
)
from ...shared.tabular.header import Header
from ...shared.tabular.locales import AmbiguousValue, Hints
from ...shared.tabular.rereading import ReadOptions
from .checkpoints import Position
from .scan import Piece, Scan


@dataclass(frozen=True, slots=True, kw_only=True)
class Block:
    # One for each of the header's names, or none where there are no rows. Or rows that need no converting.
    columns: Sequence[Sequence[Any]] | TextRows
    lines: Iterable[int]  # Where each row starts. Gone through once at most.
    faults: dict[int, Unreadable]  # By line.
    body: Callable[[int], bytes]  # Of the row or fault that starts on a line.
    size: int
    after: Position
    has_marks: bool = False  # Whether any cell may end in QUOTED.


def rows_a_block(scan: Scan, header: Header) -> int:
    return max(1, min(scan.max_rows, CELLS_A_BLOCK // header.max_width))


def respelt(scan: Scan, header: Header) -> Header:
    """The header, with each name spelt as the sync or its table spells it."""
    spellings = scan.spellings(header.names)
    return replace(header, names=tuple(spellings.get(name, name) for name in header.names))


def typing_of(scan: Scan, types: Mapping[str, str]) -> Typing:
    chosen = scan.settings.null_values
    wordless = tuple(name for name, type_name in types.items() if holds_no_words(type_name))
    return Typing(
        kinds={name: kind_of(type_name) for name, type_name in types.items()},
        null_values=tuple(dict.fromkeys(chosen)) if chosen is not None else NULL_WORDS if wordless else (),
        null_in=wordless if chosen is None and wordless else None,
        decimal=scan.settings.decimal,
        thousands=scan.settings.thousands,
        date_format=scan.settings.date_format,
        hints=scan.segment.start.hints,
    )


def pieces(
    scan: Scan, options: ReadOptions, blocks: Iterator[Block], whole_file: Callable[[], Generator[Block, None, None]]
) -> Iterator[Piece]:
    """Convert each block. `whole_file` reads the table again from its start, to search it for hints."""
    assert options.header
    names = options.header.names

    def search() -> Hints:
        found = Hints.NONE
        with closing(whole_file()) as everything:
            for block in everything:
                assert not isinstance(block.columns, TextRows)
                found = converter.hints_in(dict(zip(names, block.columns, strict=False)), found)
        return found

    typing = typing_of(scan, scan.column_types(names) if names else {})
    converter = Converter(typing, search)
    for block in blocks:
        if isinstance(block.columns, TextRows):
            yield Piece(rows=block.columns, size=block.size, after=replace(block.after, hints=typing.hints))
            continue
        columns, null_words = {}, {}
        for name, written in zip(names, block.columns, strict=False):
            given, count = typing.with_nulls(name, written)
            columns[name] = _converted(scan, converter, name, unmarked(given) if block.has_marks else given, block)
            if count and scan.settings.null_values is None:
                null_words[name] = count
        rows: Sequence[Row] = Columns(columns, len(block.columns[0]) if columns else 0)
        faults = block.faults
        json_columns = [cells for name, cells in columns.items() if typing.kinds.get(name) == "json"]
        if any(Unreadable in map(type, cells) for cells in json_columns):
            lines = list(block.lines)
            cells = (pair for column in json_columns for pair in zip(lines, column, strict=True))
            faults = faults | {line: cell for line, cell in cells if isinstance(cell, Unreadable)}
            rows = [row for line, row in zip(lines, rows, strict=True) if line not in faults]
        reading = b""
        if faults:
            reading = bytes(replace(options, typing=converter.for_rereading(), folder_columns=scan.folder_columns))
        yield Piece(
            rows=rows if scan.takes_columns else list(rows),
            poison=[scan.poison(faults[line], line, block.body(line), reading) for line in sorted(faults)],
            size=block.size + BYTES_A_CELL * len(rows) * len(names) + len(reading) * len(faults),
            null_words=null_words,
            after=replace(block.after, hints=typing.hints),
        )


def _converted(scan: Scan, converter: Converter, name: str, cells: Sequence[Any], block: Block) -> list[Any]:
    try:
        return converter.column(name, cells)
    except AmbiguousValue as doubt:
        line = list(block.lines)[[str(cell).strip() for cell in cells].index(doubt.value)]
        where = f"On line {line} of the file {scan.name}, the value {doubt.value!r} of the column {name!r}"
        raise PermanentError("ambiguous_value", f"{where} {doubt}") from None
