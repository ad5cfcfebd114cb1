"""Reading a warehouse's table back, for a verify and for a mirror's look at its keys."""

from collections.abc import Generator, Mapping, Sequence

import pyarrow as pa

from ....records.column_types import TEXT, type_named
from ....records.columns import Columns
from ....records.destinations import HeldColumn
from ....records.errors import destination_refused
from ....records.rows import Row
from ...context import Context
from ..parquet.appending import specs_in
from ..parquet.values import column_reader
from .recipe import Warehouse
from .scope import Scope
from .table import Table, packed_schema

_CELLS_A_CHUNK = 100_000


class TableReader:
    """Reads the version that stands when it is made."""

    def __init__(self, warehouse: Warehouse, context: Context, *, ignores_new_fields: bool) -> None:
        self._warehouse = warehouse
        self._sync = context.sync
        self._ignores_new_fields = ignores_new_fields
        with warehouse.errors():
            self._table = Table(warehouse)
        self._scope = Scope(context, self._table.schema)

    def columns(self, declared: Mapping[str, str]) -> dict[str, HeldColumn]:
        table, found = self._table, {}
        specs = specs_in(packed_schema(table.schema))
        for name in declared:
            if name in specs:
                is_anothers = table.notes.makers.get(name) != self._sync.name
                found[name] = HeldColumn(name, type_named(specs[name].type or "") or TEXT, fills_gaps=is_anothers)
            elif not (table.version and self._ignores_new_fields):
                found[name] = HeldColumn(None)
        return found

    def parts(self, most: int) -> list[bytes]:
        return [b"all"] if self._table.version else []

    def rows(self, part: bytes, names: Sequence[str], chunk_rows: int) -> Generator[Sequence[Row], None, None]:
        schema = self._table.schema
        fields = list(map(schema.field, names or schema.names[:1]))
        # Another program may have filled a column in which Rowcall has put only nulls.
        fields = [field.with_type(pa.string()) if pa.types.is_null(field.type) else field for field in fields]
        readers = {field.name: column_reader(field)[1] for field in fields}
        size = max(1, min(chunk_rows, _CELLS_A_CHUNK // max(1, len(fields))))
        with self._warehouse.errors():
            for batch in self._table.batches_within(self._scope, fields):
                for start in range(0, batch.num_rows, size):
                    some = batch.slice(start, size)
                    try:
                        columns = {name: read(some[name]) for name, read in readers.items()}
                    except (ValueError, ArithmeticError):
                        raise destination_refused(
                            f"The table {self._warehouse.name} holds a value that is not of its column's type, such "
                            "as text that is no JSON. Remove it, or rebuild the table with `--full-refresh`."
                        ) from None
                    yield Columns(columns, some.num_rows)
