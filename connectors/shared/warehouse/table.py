"""A warehouse's table as Rowcall sees it: its notes, and each column's type before the type map.

The shared path decides types as it would for a Parquet file. Only as rows are written or read does the type map apply.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import pyarrow as pa

from ....config.sync import Sync
from ....records.errors import destination_refused
from ..parquet.appending import OldRows, fixed_field
from ..parquet.columns import as_strings, widened
from ..parquet.types import by_name, is_text
from ..stamps import Entry
from .recipe import Version, Warehouse, unsupported
from .scope import Scope

# What a user's column may be. Where a warehouse keeps two of these alike, it is the first.
_USERS_TYPES = (
    *("text", "boolean", "bigint", "integer", "smallint", "double precision", "real"),
    *("date", "timestamptz", "timestamp", "time", "bytea"),
)


class Notes(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What each of Rowcall's commits keeps with the table. It is stored there, so its names must stay."""

    is_own_table: bool = False
    fields: bytes = b""  # Arrow's schema of the columns that Rowcall made.
    makers: dict[str, str] = {}  # The sync that made each.
    runs: dict[str, str] = {}  # By each sync's staging id, its last run that was published.
    stamps: list[Entry] = []

    @property
    def text(self) -> str:
        return msgspec.json.encode(self).decode()


def notes_of(version: Version | None) -> Notes:
    """Notes that somebody has garbled count as none."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode((version and version.notes) or "", type=Notes)
    return Notes()


def packed_schema(fields: Sequence[Any]) -> bytes:
    return bytes(pa.schema(fields).serialize()) if len(fields) else b""


def schema_in(packed: bytes) -> Any:
    return pa.ipc.read_schema(pa.py_buffer(packed)) if packed else pa.schema([])


class TypeMap:
    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse = warehouse

    def type(self, arrow: Any) -> Any:
        """No warehouse has a type for a column of only nulls, and few have one for over 38 digits."""
        is_typeless = pa.types.is_null(arrow) or pa.types.is_decimal256(arrow)
        return self._warehouse.stored(pa.string() if is_typeless else arrow)

    def schema(self, fields: Any) -> Any:
        return pa.schema(pa.field(field.name, self.type(field.type)) for field in fields)

    def batch(self, batch: Any) -> Any:
        schema = self.schema(batch.schema)
        return pa.record_batch(list(map(_mapped, batch.columns, schema.types)), schema=schema)

    def table(self, batches: Iterable[Any], fields: Iterable[Any]) -> Any:
        return pa.Table.from_batches(map(self.batch, batches), self.schema(fields))


def _mapped(array: Any, arrow: Any) -> Any:
    if pa.types.is_decimal(array.type) and not pa.types.is_decimal(arrow):
        return as_strings(array).cast(arrow)
    if array.type == pa.float32() != arrow:  # By way of its digits, or 0.1 would become 0.10000000149.
        return array.cast(pa.string()).cast(arrow)
    return (array.cast(pa.string()) if pa.types.is_time(array.type) and array.type != arrow else array).cast(arrow)


class Table:
    """One version of the table, or the lack of one. It is also where the stamps are kept."""

    home = ""

    def __init__(self, warehouse: Warehouse) -> None:
        self._types = TypeMap(warehouse)
        self._shown = warehouse.name
        self.table_name = ""  # Its notes go wherever it does, so no name is needed to find them.
        self.version = version = warehouse.open()
        self.notes = notes_of(version)
        self.rows = version.rows if version else 0
        made = {field.name: field for field in schema_in(self.notes.fields)}
        stored = version.schema if version else []
        # A column that a user has altered is theirs from then on.
        self.own = {it.name for it in stored if it.name in made and self._is_as_made(it, made[it.name])}
        self.schema = pa.schema(made[it.name] if it.name in self.own else self._users(it) for it in stored)

    def batches(self, fields: Sequence[Any]) -> Iterator[Any]:
        """Every row, with these of the `schema`'s fields."""
        schema = pa.schema(field.with_nullable(True) for field in fields)
        for batch in self.version.read(schema.names) if self.version else ():
            yield pa.record_batch(list(map(self._unmapped, batch.columns, schema)), schema=schema)

    def batches_within(self, scope: Scope, fields: Sequence[Any]) -> Iterator[Any]:
        """As `batches`, but only the rows in the scope, and with its fields too."""
        names = {field.name for field in fields}
        batches = self.batches([*fields, *(self.schema.field(name) for name in scope.fields if name not in names)])
        return batches if scope.is_whole else (batch.filter(scope.holds(batch)) for batch in batches)

    def count(self, scope: Scope) -> int:
        if scope.is_whole or not scope.fields:
            return self.rows * scope.is_whole
        return sum(batch.num_rows for batch in self.batches_within(scope, []))

    def stored_columns(self, scope: Scope, names: Sequence[str]) -> Any:
        """These columns of the rows in the scope, in the warehouse's own types."""
        fields = list(map(self.schema.field, names))
        return self._types.table((batch.select(names) for batch in self.batches_within(scope, fields)), fields)

    def table_id(self) -> str | None:
        return self.version.id if self.version else None

    def is_empty(self) -> bool:
        return not self.rows

    def is_made_ahead(self) -> bool:
        return self.notes.is_own_table

    def read(self, table_id: str | None, writer: str) -> Sequence[Entry]:
        return self.notes.stamps

    def read_elsewhere(self, table_id: str) -> Mapping[str, Sequence[Entry] | None]:
        return {}

    def lock(self) -> None:
        """Does nothing, since the commit fails if another publisher has come between."""

    def write(self, removed: Sequence[str], added: Sequence[Entry]) -> None:
        self.notes.stamps = [*(entry for entry in self.notes.stamps if entry.id not in removed), *added]

    def _is_as_made(self, stored: Any, made: Any) -> bool:
        return bool(stored.nullable and stored.type == self._types.type(made.type))

    def _users(self, stored: Any) -> Any:
        sized = re.fullmatch(r"decimal128\((\d+), (\d+)\)", str(stored.type))
        for name in [f"numeric({sized[1]},{sized[2]})"] if sized else _USERS_TYPES:
            if (arrow := by_name(name).arrow) is not None and self._types.type(arrow) == stored.type:
                return fixed_field(stored.with_type(arrow), name)
        raise unsupported(self._shown, f"its column {stored.name!r} has a type that Rowcall cannot check values for")

    def _unmapped(self, array: Any, field: Any) -> Any:
        if array.null_count == len(array):
            return pa.nulls(len(array), field.type)
        try:
            is_spelt = pa.types.is_binary(array.type) and not pa.types.is_binary(field.type)
            plain = array.cast(pa.string()) if is_spelt else array
            return plain if is_text(field.type) else widened(plain, field.type)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise destination_refused(
                f"Another program has put a value in the column {field.name!r} of {self._shown} that is not of the "
                "column's type. Remove it, or rebuild the table with `--full-refresh`."
            ) from None


class HeldRows(OldRows):
    """The table's rows with the columns in `notes`, or none of them where the run replaces all."""

    def __init__(self, table: Table, notes: bytes, sync: Sync) -> None:
        super().__init__(schema_in(notes))
        self._table = table
        self.notes = notes
        self.are_kept = bool(table.rows) and (not sync.clears or bool(sync.within))

    def read(self, columns: list[str] | None = None) -> Iterator[Any]:
        fields = list(map(self.schema.field, columns) if columns else self.schema)
        return self._table.batches(fields) if self.are_kept else iter(())
