"""Matching rows by their keys, a column at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ....records.batches import values_of
from ....records.rows import Row
from ..arrow import declared_type
from ..parquet.appending import own_spec
from ..parquet.columns import Column, converted, staged
from ..parquet.types import by_source

_MISFITS = (ValueError, ArithmeticError, TypeError, NotImplementedError)

Bounds = Callable[[str], tuple[int, int] | None]  # The least and the greatest value of a column of integers, if known.


def joined(keys: Any) -> Any:
    """One value for each row of a table of keys, equal only where the keys are. Null where any part is."""
    if keys.num_columns == 1:
        return keys.column(0)
    pieces = []
    for column in keys.columns:
        data = (column if pa.types.is_binary(column.type) else column.cast(pa.large_string())).cast(pa.large_binary())
        pieces += [pc.binary_length(data).cast(pa.large_string()).cast(pa.large_binary()), data]
    return pc.binary_join_element_wise(*pieces, pa.scalar(b":", pa.large_binary()))


def among(values: Any, others: Any) -> Any:
    """Whether each of these `joined` keys is one of the others. Only the shorter side is hashed."""
    if len(others) > 2 * len(values):
        others = others.filter(pc.is_in(others, values, skip_nulls=True))
    return pc.is_in(values, others, skip_nulls=True)


def last_of_each(keys: Any) -> Any:
    """A mask of the rows that no later row has the key of. None where that is all of them."""
    values = joined(keys)
    if len(values) < 2 or not pc.less_equal(values[1:], values[:-1]).combine_chunks().true_count:
        return None  # They rise, as a table's often do, and need no hashing.
    backwards = values.combine_chunks()[::-1]
    is_first = pc.equal(pc.index_in(backwards, backwards), pa.arange(0, len(backwards)))
    return is_first[::-1] if is_first.false_count else None


def distinct(rows: Any) -> Any:
    return rows if (is_last := last_of_each(rows)) is None else rows.filter(is_last)


def key_batch(rows: Sequence[Row], fields: Iterable[Any]) -> Any:
    """The rows' values for these fields of a schema. One that its column cannot hold is null, and matches no row."""
    schema = pa.schema(field.with_nullable(True) for field in fields)
    return pa.record_batch([_array(values_of(rows, field.name), field) for field in schema], schema=schema)


def _array(values: list[Any], field: Any) -> Any:
    label, spec = declared_type(field), own_spec(field)
    try:
        part, array = staged(values, by_source(label) if label else None)
        return converted(array, part, Column(spec.kind if spec else None), field.type)
    except _MISFITS:
        if len(values) == 1:
            return pa.nulls(1, field.type)
    middle = len(values) // 2
    return pa.concat_arrays([_array(values[:middle], field), _array(values[middle:], field)])


def _may_lie_in(bounds: Bounds, keys: Any) -> bool:
    """Only integers are compared, since writers cut short or round the bounds of other types."""
    for name, column in zip(keys.column_names, keys.columns, strict=True):
        if pa.types.is_integer(column.type) and (found := bounds(name)):
            is_inside = pc.and_(pc.greater_equal(column, found[0]), pc.less_equal(column, found[1]))
            if not pc.any(is_inside).as_py():
                return False
    return True


@dataclass(frozen=True)
class Removal:
    """Which of a table's old rows go. Each part is a table of keys, in the table's own types. By default none goes."""

    replaced: Any = None  # New rows take their places.
    staying: Any = None  # If given, the rows that are neither these nor replaced are deleted,
    parents: Any = None  # but if these are given too, only the rows that have one of them, in any columns.

    @property
    def key(self) -> list[str]:
        """The columns that decide. There are none where every row stays."""
        parts = (keys for keys in (self.replaced, self.parents) if keys is not None)
        return list(dict.fromkeys(name for keys in parts for name in keys.column_names))

    def spares(self, bounds: Bounds) -> bool:
        """Whether all rows within these bounds are sure to stay."""
        may_delete = self.staying is not None and (self.parents is None or _may_lie_in(bounds, self.parents))
        return not may_delete and not _may_lie_in(bounds, self.replaced)

    def verdicts(self, rows: Any) -> tuple[Any, int]:
        """For a table that has the key's columns: a mask of the rows that stay, and how many are deleted."""
        keys = joined(rows.select(self.replaced.column_names))
        stays = pc.invert(among(keys, self._replaced)).combine_chunks()
        if self.staying is None:
            return stays, 0
        is_deleted = pc.and_not(stays, among(keys, self._staying))
        if self.parents is not None:
            has_parent = among(joined(rows.select(self.parents.column_names)), joined(self.parents))
            is_deleted = pc.and_(is_deleted, has_parent)
        is_deleted = is_deleted.combine_chunks()
        return pc.and_not(stays, is_deleted), is_deleted.true_count

    def conditions(self, among: Callable[[Any], str]) -> tuple[str | None, str | None]:
        """SQL for the rows that are replaced, and for those that are deleted. None stands for no row.

        `among` is given some keys, and returns a condition, never null, for the rows that have one of them.
        """

        def of(keys: Any) -> str | None:
            return among(keys) if keys is not None and (keys := keys.drop_null()).num_rows else None

        is_replaced = of(self.replaced)
        has_parent = "TRUE" if self.parents is None else of(self.parents)
        if self.staying is None or not has_parent:
            return is_replaced, None
        return is_replaced, " AND ".join([has_parent, *(f"NOT {it}" for it in (is_replaced, of(self.staying)) if it)])

    @cached_property
    def _replaced(self) -> Any:
        return joined(self.replaced)

    @cached_property
    def _staying(self) -> Any:
        return joined(self.staying)
