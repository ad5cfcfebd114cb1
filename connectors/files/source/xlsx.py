"""Reading a sheet of an xlsx workbook with openpyxl, which streams its rows and knows their number formats."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime, time
from typing import Any

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.styles.numbers import is_datetime

from ....records.errors import bad_file
from ...shared.tabular.header import SheetRow
from ..settings import CellRange, parse_range
from .scan import Scan
from .sheets import Sheet, cell_value, chosen
from .text import BLOCK_BYTES

_ZERO_PADDED = re.compile("00+")
_ESCAPED_CONTROL = re.compile("_x(00[01][0-9A-F])_")
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3}\d{1,7}:[A-Z]{1,3}\d{1,7})["']\s*(?:/>|></(?:\w+:)?merge)""")
_LONGEST_MERGED = 100
# What openpyxl lets out for a workbook that is damaged.
_DAMAGE = (zipfile.BadZipFile, zlib.error, SyntaxError, LookupError, ValueError, TypeError)

# Its warnings are about styles and extensions that it would not write back, and may quote cells.
warnings.filterwarnings("ignore", module="openpyxl")


@contextmanager
def opened(scan: Scan, cells: CellRange) -> Iterator[Sheet]:
    with _sheet(scan, formulas=False) as sheet, closing(_rows(scan, sheet, cells)) as rows:
        yield Sheet(rows, _merged(scan, sheet))


def _rows(scan: Scan, sheet: Any, cells: CellRange) -> Generator[SheetRow, None, None]:
    with _damage(scan), ExitStack() as stack:
        formula_rows: Iterator[tuple[int, Any]] | None = None
        for line, row in enumerate(sheet.iter_rows(min_row=cells.top), cells.top):
            if cells.bottom and line > cells.bottom:
                return
            row = row[cells.left - 1 : cells.right]
            # A formula with no saved result looks like an empty cell, until the sheet is read a second way.
            gaps = [cell for cell in row if cell.value is None and cell is not EMPTY_CELL and cell.data_type == "n"]
            if gaps:
                if formula_rows is None:
                    with_formulas = stack.enter_context(_sheet(scan, formulas=True))
                    formula_rows = enumerate(with_formulas.iter_rows(min_row=line), line)
                _check_not_formulas(scan, gaps, next(found for number, found in formula_rows if number == line))
            yield line, list(map(_value, row))


def _merged(scan: Scan, sheet: Any) -> Iterator[CellRange]:
    """The merged cells. They are listed after the rows, and searching the XML is far quicker than parsing it twice."""
    with _damage(scan), sheet._get_source() as source:
        text = b""
        while block := source.read(BLOCK_BYTES):
            text, end = text + block, 0
            for match in _MERGED.finditer(text):
                end = match.end()
                yield parse_range(match[1].decode())
            text = text[end:][-_LONGEST_MERGED:]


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
        case str():
            return _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), value) if "_x00" in value else value
        case int() if value.__class__ is int and value >= 0 and _ZERO_PADDED.fullmatch(shown := _format_of(cell)):
            return str(value).zfill(len(shown))  # How postcodes and article numbers are kept.
        case datetime() if value.time() == time() and is_datetime(_format_of(cell).lower()) == "date":
            return value.date().isoformat()
    return cell_value(value)


def _format_of(cell: Any) -> str:
    try:
        return cell.number_format or ""
    except IndexError:  # Some exports refer to styles that they do not have.
        return ""


@contextmanager
def _sheet(scan: Scan, *, formulas: bool) -> Iterator[Any]:
    def has_cells(name: str) -> bool:
        return any(cell is not None for row in book[name].values for cell in row)

    with scan.open() as stream, ExitStack() as stack:
        with _damage(scan):
            book = stack.enter_context(closing(openpyxl.load_workbook(stream, read_only=True, data_only=not formulas)))
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs understate them, which would end the read early.
            name = chosen(scan, {sheet.title: sheet.sheet_state == "visible" for sheet in book.worksheets}, has_cells)
        yield book[name]


@contextmanager
def _damage(scan: Scan) -> Iterator[None]:
    try:
        yield
    except _DAMAGE:
        raise bad_file(
            scan.name, "is cut short, damaged, locked with a password or not xlsx. Save it again, or check `format`."
        ) from None
