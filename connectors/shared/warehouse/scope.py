"""The rows that `within` confines a run to. They are picked out here, so a warehouse needs only to remove by key."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ....records.column_types import TEXT, type_named
from ....records.outcome import Batch, Fault, Refusal
from ....records.rows import kept_form, parse_json, to_json
from ...context import Context
from ..parquet.appending import own_spec
from ..parquet.format import Layout
from ..parquet.types import is_text
from ..scope import Bound, bounds_of
from ..table_policy import ColumnSpec
from .keys import key_batch

_COMPARISONS = {"=": pc.equal, ">=": pc.greater_equal, "<": pc.less}


class Scope:
    """The scope among rows of this schema, whose types are those before the type map. By default it has every row."""

    def __init__(self, context: Context, schema: Any) -> None:
        bounds = bounds_of(context.sync, context.parameters)
        self._tests = [(bound, _value_of(bound, schema)) for bound in bounds]
        self.is_whole = not bounds
        self.fields = [name for name in context.sync.within if name in schema.names]

    def holds(self, rows: Any) -> Any:
        """A mask of the rows that are in it, for a batch that has its `fields`."""
        if any(value is None for _, value in self._tests):
            return pa.repeat(False, rows.num_rows)
        tests = (_COMPARISONS[bound.operator](rows[bound.field], value) for bound, value in self._tests)
        return reduce(pc.and_, tests, pa.repeat(True, rows.num_rows)).fill_null(False)

    def beside(self, names: Iterable[str]) -> list[str]:
        """The columns to read, for these of the rows that are in it."""
        return list(dict.fromkeys([*names, *self.fields]))


def _value_of(bound: Bound, schema: Any) -> Any:
    """The bound as its column's type. None where the column must yet come or widen, so that no row has the value."""
    if bound.field not in schema.names or pa.types.is_null((field := schema.field(bound.field)).type):
        return None
    spec = own_spec(field) or ColumnSpec()
    if is_text(field.type) and (type_named(spec.type or "") or TEXT).is_number:
        raise bound.misfit("numbers that are kept as text")
    bound.check_order(column_is_text=is_text(field.type))
    value = key_batch([{bound.field: bound.value}], [field])[0][0]
    if not value.is_valid and (spec.is_declared or bound.is_range):
        raise bound.misfit(spec.type or "text")
    return value if value.is_valid else None


def kept_rows(batch: Batch, refusals: Sequence[Refusal]) -> bytes:
    """A batch's staged rows as they came, each with its position. Only publishing can tell which are outside."""
    refused = {refusal.position for refusal in refusals}
    numbered = enumerate(batch.rows, batch.position)
    return to_json([[position, kept_form(row)] for position, row in numbered if position not in refused]).encode()


def refusals_among(layout: Layout, faults: Sequence[tuple[Any, Fault]]) -> Iterator[list[Refusal]]:
    """Each part's refusals, given for each fault a mask of the staged rows that have it."""
    start = 0
    for part, header in zip(layout.parts, layout.headers, strict=True):
        masks = ((mask.slice(start, header.rows), fault) for mask, fault in faults)
        if found := {index: fault for mask, fault in masks for index in pc.indices_nonzero(mask).to_pylist()}:
            kept = parse_json(part.read()[2][-header.kept_bytes :])
            yield [Refusal(position=kept[at][0], row=kept[at][1], **found[at]._asdict()) for at in sorted(found)]
        start += header.rows
