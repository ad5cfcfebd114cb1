"""The rules that a row must pass for a warehouse, beyond those of its columns' types."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ....records.batches import common_fields
from ....records.misfits import BadValue, Unfit, in_column
from ....records.outcome import Fault
from ....records.rows import Row
from ..parquet.columns import Column
from ..parquet.types import by_name
from ..tables import is_storable, null_key

_NO_NAME = Fault("22021", "invalid_text", "A field's name is empty, or holds NUL or half a surrogate pair.")
_NULL = Fault("23502", "null_value", "A column that cannot be null has no value.")


class RowChecks:
    """Refuses what a Parquet file would take by changing the column's type, and what the table's own rules forbid."""

    def __init__(
        self, key: Sequence[str], not_null: Sequence[str], years: range | None, check: Callable[[str, Any], None]
    ) -> None:
        self._check_values = check
        self._required = {name: in_column(_NULL, name) for name in not_null} | {name: null_key(name) for name in key}
        self._years = years

    def check_fields(self, rows: Sequence[Row], fields: Collection[str]) -> None:
        """`fields` are those that some row has."""
        if not all(name and is_storable(name) for name in fields):
            raise Unfit(_NO_NAME)
        for name in self._required if rows else ():
            if name not in fields:
                raise Unfit(self._required[name])

    def check_column(self, name: str, column: Column, array: Any) -> None:
        if array.null_count and name in self._required:
            raise Unfit(self._required[name])
        if column.has_nanoseconds:
            raise BadValue("inexact_value", "it is finer than a microsecond, and would be rounded")
        if column.needs_text and column.declared and by_name(column.declared).arrow is not None:
            raise BadValue("out_of_range", "the destination's type for it has no such value")
        if self._years and not lies_in(self._years, array):
            raise BadValue(
                "out_of_range", f"the destination holds only the years {self._years[0]} to {self._years[-1]}"
            )
        self._check_values(name, array)


def lies_in(years: range, array: Any) -> bool:
    """Whether a column has no date outside these years."""
    if not (pa.types.is_date(array.type) or pa.types.is_timestamp(array.type)):
        return True
    return all(year is None or year in years for year in pc.min_max(pc.year(array)).as_py().values())


def gaps_in(rows: Sequence[Row], columns: Collection[str]) -> list[str]:
    """The columns for which some row has no field."""
    if (common := common_fields(rows)) is None:
        common = set(columns).intersection(*rows)
    return [name for name in columns if name not in common]
