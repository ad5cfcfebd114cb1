"""What the readers of workbooks share: a sheet, the choice of one, and the values of its cells."""

from collections.abc import Callable, Iterable, Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from ....records.errors import PermanentError
from ...shared.tabular.header import SheetRow
from ..settings import CellRange
from .scan import Scan

_SPREADSHEET_DIGITS = 15


class Sheet(NamedTuple):
    rows: Iterator[SheetRow]  # The cells in the range that was asked for. Rows may be blank.
    merged: Iterable[CellRange]


def chosen(scan: Scan, visible: dict[str, bool], has_cells: Callable[[str], bool]) -> str:
    """The name of the sheet to read. `visible` has every sheet, in order."""
    wanted, names = scan.settings.sheet, list(visible)
    if wanted:
        found = [name for name in names if name == wanted]
        found = found or [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    elif len(names) > 1:
        filled = list(filter(has_cells, names))
        found = [name for name in filled if visible[name]] or filled or names[:1]
    else:
        found = names
    if len(found) != 1:
        what = f"no sheet named {wanted!r}" if wanted else "several sheets with cells in them"
        shown = ", ".join(map(repr, names[:20]))
        raise PermanentError("bad_file", f"The file {scan.name} has {what}. Set `sheet` to one of {shown}.")
    return found[0]


def cell_value(value: Any) -> Any:
    match value:
        case float():
            # A spreadsheet shows and keeps 15 digits. Any beyond are the noise of binary fractions.
            text = f"{value:.{_SPREADSHEET_DIGITS}g}" if abs(value) < 10**_SPREADSHEET_DIGITS else repr(value)
            number = Decimal(text)
            return int(number) if number.is_finite() and number == number.to_integral_value() else number
        case date() | time():
            return value.isoformat()
        case timedelta():
            return f"{Decimal(value // timedelta(milliseconds=1)) / 1000:f} seconds"
    return value
