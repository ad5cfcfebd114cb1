"""Reading one sheet of a workbook. A row's line is its number in the sheet."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.styles.numbers import is_datetime

from ....records.errors import PermanentError, bad_file
from ....records.poison import Unreadable
from ....records.rows import to_json
from ...shared.tabular.header import SAMPLE_ROWS, Header, SheetRow, padded, sheet_header
from ...shared.tabular.rereading import ReadOptions
from .checkpoints import Position
from .scan import PIECE_BYTES, Piece, Scan
from .tables import Block, pieces, rows_a_block

_SPREADSHEET_DIGITS = 15
_ZERO_PADDED = re.compile("00+")
_ESCAPED_CONTROL = re.compile("_x(00[01][0-9A-F])_")
# What openpyxl lets out for a workbook that is damaged.
_DAMAGE = (zipfile.BadZipFile, zlib.error, SyntaxError, LookupError, ValueError, TypeError)

# Its warnings are about styles and extensions that it would not write back, and may quote cells.
warnings.filterwarnings("ignore", module="openpyxl")


def read(scan: Scan) -> Iterator[Piece]:
    skip_rows = scan.settings.skip_rows
    # Opening a workbook parses all its shared text, so one opening serves for the header and the rows.
    with closing(_sheet_rows(scan, (skip_rows or 0) + 1)) as rows:
        if not (top := list(islice(rows, SAMPLE_ROWS))):
            return
        header, index = sheet_header(scan.name, top, search=skip_rows is None)
        first_row = top[index][0] + 1
        start = max(first_row, scan.segment.start.line)
        blocks = _blocks(scan, header, ((line, cells) for line, cells in chain(top, rows) if line >= start))
        options = ReadOptions(format="xlsx", header=header)
        yield from pieces(scan, options, blocks, lambda: _blocks(scan, header, _sheet_rows(scan, first_row)))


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


def _sheet_rows(scan: Scan, first_line: int) -> Generator[SheetRow, None, None]:
    """Yield each row that is not blank, with its number and without its trailing empty cells."""
    with _sheet(scan, formulas=False) as sheet, ExitStack() as stack:
        formula_rows: Iterator[tuple[int, Any]] | None = None
        for line, row in enumerate(sheet.iter_rows(min_row=first_line), first_line):
            # A formula with no saved result looks like an empty cell, until the sheet is read a second way.
            gaps = [cell for cell in row if cell.value is None and cell is not EMPTY_CELL and cell.data_type == "n"]
            if gaps:
                if formula_rows is None:
                    with_formulas = stack.enter_context(_sheet(scan, formulas=True))
                    formula_rows = enumerate(with_formulas.iter_rows(min_row=line), line)
                _check_not_formulas(scan, gaps, next(cells for number, cells in formula_rows if number == line))
            values = list(map(_value, row))
            while values and (values[-1] is None or not str(values[-1]).strip()):
                values.pop()
            if values:
                yield line, values


def _check_not_formulas(scan: Scan, gaps: list[Any], formula_row: Any) -> None:
    for cell in gaps:
        if formula_row[cell.column - 1].data_type == "f":
            raise bad_file(
                scan.name,
                f"has a formula with no saved result in the cell {cell.coordinate}. "
                "Open it in a spreadsheet program and save it, so that its formulas are worked out.",
            )


def _value(cell: Any) -> Any:
    match value := cell.value:
        case str() if "_x00" in value:
            return _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), value)
        case int() if value.__class__ is int and value >= 0 and _ZERO_PADDED.fullmatch(cell.number_format):
            return str(value).zfill(len(cell.number_format))  # How postcodes and article numbers are kept.
        case float():
            # A spreadsheet shows and keeps 15 digits. Any beyond are the noise of binary fractions.
            text = f"{value:.{_SPREADSHEET_DIGITS}g}" if abs(value) < 10**_SPREADSHEET_DIGITS else repr(value)
            number = Decimal(text)
            return int(number) if number.is_finite() and number == number.to_integral_value() else number
        case datetime() if value.time() == time() and is_datetime(cell.number_format.lower()) == "date":
            return value.date().isoformat()
        case date() | time():
            return value.isoformat()
        case timedelta():
            return f"{Decimal(value // timedelta(milliseconds=1)) / 1000:f} seconds"
    return value


@contextmanager
def _sheet(scan: Scan, *, formulas: bool) -> Iterator[Any]:
    with scan.open() as stream:
        try:
            with closing(openpyxl.load_workbook(stream, read_only=True, data_only=not formulas)) as book:
                for sheet in book.worksheets:
                    sheet.reset_dimensions()  # Some programs understate them, which would end the read early.
                yield _chosen(scan, book.worksheets)
        except _DAMAGE:
            raise bad_file(
                scan.name, "is cut short, damaged, locked with a password or not xlsx. Save it again as xlsx."
            ) from None


def _chosen(scan: Scan, sheets: list[Any]) -> Any:
    wanted = scan.settings.sheet
    if wanted:
        found = [sheet for sheet in sheets if sheet.title == wanted]
        found = found or [sheet for sheet in sheets if sheet.title.strip().casefold() == wanted.strip().casefold()]
    elif len(sheets) > 1:
        filled = [sheet for sheet in sheets if any(cell is not None for row in sheet.values for cell in row)]
        found = [sheet for sheet in filled if sheet.sheet_state == "visible"] or filled or sheets[:1]
    else:
        found = sheets
    if len(found) != 1:
        what = f"no sheet named {wanted!r}" if wanted else "several sheets with cells in them"
        names = ", ".join(repr(sheet.title) for sheet in sheets[:20])
        raise PermanentError("bad_file", f"The file {scan.name} has {what}. Set `sheet` to one of {names}.")
    return found[0]
