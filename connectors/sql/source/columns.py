"""Making rows of the driver's values, a column at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from operator import attrgetter, iadd
from types import NoneType
from typing import Any

import msgspec

from ....records.cells import as_cells
from ....records.column_types import UNKNOWN
from ....records.columns import Columns, in_lines, into_columns, types_in
from ....records.copy_text import CopyCells
from ....records.rows import Row
from ...shared.driver_values import plain


@dataclass(frozen=True, slots=True)
class Column:
    type: str = UNKNOWN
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
        fractions = self.type if self.type == "double precision" else "numeric"
        cells = as_cells(values, fractions) if self.convert is plain else None
        return cells or as_cells(values := self.converted(values), fractions) or values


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
