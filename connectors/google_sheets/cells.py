"""A cell's value, read and written without regard to the spreadsheet's locale."""

import re
from datetime import datetime, timedelta
from decimal import Context, Decimal
from typing import Any

from ...records.rows import to_json

_DIGITS = 15  # What a spreadsheet keeps of a number. Any beyond are the noise of binary fractions.
_ROUNDING = Context(prec=_DIGITS)
_DAY_ZERO = datetime(1899, 12, 30)
_MILLISECONDS_A_DAY = 86_400_000


def is_number(cell: Any) -> bool:
    return type(cell) in (int, Decimal)


def value_of(cell: Any, shown: Any) -> Any:
    """A cell as a row's value. `shown` is the same cell with dates as text, the only sign that a number is a date."""
    if isinstance(cell, str):
        return cell or None
    if is_number(cell) and isinstance(shown, str):
        return _moment(cell, shown)
    if isinstance(cell, Decimal):
        number = cell.normalize(_ROUNDING) if abs(cell) < 10**_DIGITS else cell
        return int(number) if number == number.to_integral_value() else number
    return cell


def _moment(days: int | Decimal, shown: str) -> Any:
    milliseconds = round(days * _MILLISECONDS_A_DAY)
    seconds, fraction = divmod(abs(milliseconds), 1000)
    hours, minutes = divmod(seconds // 60, 60)
    is_duration = [int(digits) for digits in re.findall(r"\d+", shown)[:2]] == [hours, minutes]
    if is_duration or 0 <= days < 1:
        return f"{'-' * (days < 0)}{hours:02}:{minutes:02}:{seconds % 60:02}" + f".{fraction:03}" * bool(fraction)
    try:
        moment = _DAY_ZERO + timedelta(milliseconds=milliseconds)
    except OverflowError:
        return days
    return (moment if milliseconds % _MILLISECONDS_A_DAY or ":" in shown else moment.date()).isoformat()


def cell_for(value: Any) -> Any:
    """A value as a cell. Null becomes "", which clears it, and a number that Sheets would round goes as text."""
    match value:
        case None:
            return ""
        case bool() | str():
            return value
        case int() | float() | Decimal():
            number = Decimal(str(value))
            fits = number.is_finite() and -300 < number.adjusted() < _DIGITS and _ROUNDING.plus(number) == number
            return value if fits else str(number)
        case dict() | list():
            return to_json(value)
    return str(value)


def text_of(cell: Any) -> str:
    """For comparing cells: 7, 7.0 and "7" are one key."""
    if isinstance(cell, Decimal | float):
        return f"{Decimal(str(cell)).normalize():f}"
    return "" if cell is None else str(cell)


def column_letters(index: int) -> str:
    before, letter = divmod(index, 26)
    return (column_letters(before - 1) if before else "") + chr(ord("A") + letter)
