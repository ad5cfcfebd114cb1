"""Making rows of the driver's values, a column at a time."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import reduce
from operator import attrgetter, iadd
from types import NoneType
from typing import Any

import msgspec

from ....records.columns import Columns, in_lines, into_columns, types_in
from ....records.copy_text import Bigint, CopyCells, bigint_cells, flag_cells, number_cells, text_cells
from ....records.rows import Row, encoder
from ...shared.driver_values import plain

_ALIKE: dict[type, tuple[Any, Callable[[list[Any]], CopyCells]]] = {
    str: (list[str | None], text_cells),
    int: (list[Bigint | None], bigint_cells),
    bool: (list[bool | None], flag_cells),
}
_MINUS_ZERO = re.compile(r"-0\.0+\n")


@dataclass(frozen=True, slots=True)
class Column:
    type: str = "unknown"  # The values then decide.
    convert: Callable[[Any], Any] = plain  # Never given a null.

    @property
    def is_time(self) -> bool:
        return self.type.startswith(("timestamp", "date"))

    def converted(self, values: list[Any]) -> list[Any]:
        """The driver's values as rows hold them."""
        found = types_in(values) if self.convert is plain else {object}
        if found <= {int, str, NoneType}:
            return values
        if found <= {datetime, NoneType} and not any(map(attrgetter("tzinfo"), filter(None, values))):
            return list(msgspec.to_builtins(values))  # It spells them as `isoformat` does, in a third of the time.
        return [None if value is None else self.convert(value) for value in values]

    def as_cells(self, values: list[Any]) -> list[Any]:
        """What `converted` gives, as COPY's text where that decodes to just the same."""
        cells = self._cells(values) if self.convert is plain else None
        return cells or self._cells(values := self.converted(values)) or values

    def _cells(self, values: list[Any]) -> CopyCells | None:
        if (first := next((value for value in values if value is not None), None)) is None:
            return flag_cells(values, "")
        if type(first) in _ALIKE:
            alike, cells = _ALIKE[type(first)]
            with suppress(ValueError):
                return cells(msgspec.convert(values, alike))  # It checks them far sooner than Python could.
        with suppress(ValueError):
            return self._fractions(values)
        return None

    def _fractions(self, values: list[Any]) -> CopyCells | None:
        if not (found := types_in(values)) <= {int, float, Decimal, NoneType}:
            return None
        lines = encoder.encode_lines(values).decode()
        nulls = values.count(None)
        # JSON writes a float's NaN as null, and a Decimal with no point would come back as an int.
        is_changed = lines.count("n") != nulls or (Decimal in found and lines.count(".") + nulls != len(values))
        if is_changed or "e" in lines or "E" in lines or _MINUS_ZERO.search(lines):
            return None
        return number_cells(lines, self.type if self.type == "double precision" else "numeric")


class RowMaker:
    """Makes the rows of one result. With `takes_columns`, they are lines of COPY's text where their values allow."""

    def __init__(self, columns: Mapping[str, Column], *, takes_columns: bool) -> None:
        self._columns = columns
        self._takes_columns = takes_columns
        self._types: dict[str, str] = {}

    def rows(self, records: Iterable[Sequence[Any]]) -> Sequence[Row]:
        if not (values := reduce(iadd, records, list[Any]())):
            return []
        count, given = len(values) // len(self._columns), into_columns(values, list(self._columns))
        if not self._takes_columns:
            return list(Columns({name: it.converted(given[name]) for name, it in self._columns.items()}, count))
        columns = {name: column.as_cells(given[name]) for name, column in self._columns.items()}
        for name, cells in columns.items():
            if isinstance(cells, CopyCells):  # Nulls take the last type, since only lines of equal types are joined.
                cells.type = self._types[name] = cells.type or self._types.get(name, "")
        return in_lines(columns, count)
