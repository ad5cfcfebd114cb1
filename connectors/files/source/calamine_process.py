"""The program that `calamine.py` starts. It imports nothing of Rowcall's, so that it starts at once.

Pickles go each way in turn: the workbook comes in, its sheets go out, and the chosen name comes in. Then the merged
cells go out, each row with its number, and None.
"""

import io
import os
import pickle
import resource
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from defusedxml.ElementTree import iterparse
from python_calamine import CalamineWorkbook, CellError, MergedCellsNotSupported, SheetTypeEnum, SheetVisibleEnum

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OUT_OF_MEMORY = 3

Corners = tuple[int, int, int, int]  # Left, top, right and bottom, from 1.


def _serve() -> None:
    data = pickle.load(sys.stdin.buffer)
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    visible = {sheet.name: sheet.visible == SheetVisibleEnum.Visible for sheet in sheets}
    _send((visible, [name for name in visible if book.get_sheet_by_name(name, load_merged_cells=False).height]))
    sys.stdout.flush()
    name = pickle.load(sys.stdin.buffer)
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        _send([(left + 1, top + 1, right + 1, bottom + 1) for (top, left), (bottom, right) in sheet.merged_cell_ranges])
    except MergedCellsNotSupported:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        _send(list(_merged_in_ods(data, name)))
    if sheet.end:
        for line, row in enumerate(sheet.iter_rows(preserve_errors=True, empty_as_none=True), 1):
            margin = [None] * (sheet.end[1] + 1 - len(row))  # It leaves out the empty columns on the left.
            _send((line, margin + [cell.value if isinstance(cell, CellError) else cell for cell in row]))
    _send(None)


def _send(message: Any) -> None:
    pickle.dump(message, sys.stdout.buffer)


def _merged_in_ods(data: bytes, name: str) -> Iterator[Corners]:
    """The cells that span rows, which calamine does not report for this format."""
    is_chosen, line, column = False, 1, 1
    archive = zipfile.ZipFile(io.BytesIO(data))
    for event, element in iterparse(archive.open("content.xml"), ("start", "end")):
        match event, element.tag.removeprefix(_TABLE):
            case "start", "table":
                is_chosen, line = element.get(f"{_TABLE}name") == name, 1
            case "end", "table-cell" | "covered-table-cell":
                if is_chosen and (rows := _count(element, "rows-spanned")) > 1:
                    yield column, line, column, line + rows - 1
                column += _count(element, "columns-repeated")
            case "end", "table-row":
                line, column = line + _count(element, "rows-repeated"), 1
                element.clear()


def _count(element: Any, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # There is a lower limit already, or this is macOS.
        resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv[1]),) * 2)
    try:
        _serve()
    except MemoryError:
        os._exit(_OUT_OF_MEMORY)
