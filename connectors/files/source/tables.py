"""From a table's cells to rows, a column at a time. CSV and xlsx share this."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from ....records.columns import Columns, TextRows
from ....records.errors import PermanentError
from ....records.poison import Unreadable
from ....records.rows import Row
from .checkpoints import Place
from .columns import Converter, Typing, kind_of
from .faults import AmbiguousValue
from .header import Header
from .locales import Evidence
from .scan import Job, Piece, Recipe

CELLS_A_BLOCK = 100_000
BYTES_A_CELL = 16  # An empty cell takes memory too.


@dataclass(frozen=True, slots=True, kw_only=True)
class Block:
    # One for each of the header's names, or none where there are no rows. Or rows that need no converting.
    columns: Sequence[Sequence[Any]] | TextRows
    lines: Iterable[int]  # Where each row starts. Gone through once at most.
    faults: dict[int, Unreadable]  # By line.
    body: Callable[[int], bytes]  # Of the row or fault that starts on a line.
    size: int
    after: Place


def rows_a_block(job: Job, header: Header) -> int:
    return max(1, min(job.max_rows, CELLS_A_BLOCK // header.max_width))


def typing_of(job: Job, header: Header) -> Typing:
    return Typing(
        kinds={name: kind_of(type_name) for name, type_name in job.column_types(header.names).items()},
        decimal=job.settings.decimal,
        thousands=job.settings.thousands,
        date_format=job.settings.date_format,
        evidence=job.part.start.evidence,
    )


def pieces(
    job: Job, recipe: Recipe, blocks: Iterator[Block], whole_file: Callable[[], Generator[Block, None, None]]
) -> Iterator[Piece]:
    assert recipe.header
    names = recipe.header.names

    def search() -> Evidence:
        found = Evidence.NONE
        with closing(whole_file()) as everything:
            for block in everything:
                assert not isinstance(block.columns, TextRows)
                found = converter.evidence_in(dict(zip(names, block.columns, strict=False)), found)
        return found

    typing = typing_of(job, recipe.header)
    converter = Converter(typing, search)
    for block in blocks:
        if isinstance(block.columns, TextRows):
            yield Piece(rows=block.columns, size=block.size, after=replace(block.after, evidence=typing.evidence))
            continue
        columns = {
            name: _converted(job, converter, name, cells, block)
            for name, cells in zip(names, block.columns, strict=False)
        }
        rows: Sequence[Row] = Columns(columns, len(block.columns[0]) if columns else 0)
        faults = block.faults
        json_columns = [cells for name, cells in columns.items() if typing.kinds.get(name) == "json"]
        if any(Unreadable in map(type, cells) for cells in json_columns):
            lines = list(block.lines)
            cells = (pair for column in json_columns for pair in zip(lines, column, strict=True))
            faults = faults | {line: cell for line, cell in cells if isinstance(cell, Unreadable)}
            rows = [row for line, row in zip(lines, rows, strict=True) if line not in faults]
        reading = bytes(replace(recipe, typing=converter.for_rereading())) if faults else b""
        yield Piece(
            rows=rows if job.takes_columns else list(rows),
            poison=[job.poison(faults[line], line, block.body(line), reading) for line in sorted(faults)],
            size=block.size + BYTES_A_CELL * len(rows) * len(names) + len(reading) * len(faults),
            after=replace(block.after, evidence=typing.evidence),
        )


def _converted(job: Job, converter: Converter, name: str, cells: Sequence[Any], block: Block) -> list[Any]:
    try:
        return converter.column(name, cells)
    except AmbiguousValue as doubt:
        line = list(block.lines)[[str(cell).strip() for cell in cells].index(doubt.value)]
        raise PermanentError(
            "ambiguous_value", f"On line {line} of the file {job.name}, {doubt.in_column(name)}"
        ) from None
