"""The old file or table that a run adds to: its columns' types, and bringing its rows to the new schema."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from ....records.column_types import plain_name
from ....records.values import as_text
from ..arrow import TYPE_KEY, declared_type
from ..staging.parts import CannotAppend
from ..table_policy import ColumnSpec, TablePolicy
from .columns import PLAIN_KINDS, Column, converted, staged, widened
from .types import NARROW_DIGITS, WIDE_DIGITS, Declared, by_field, by_source, is_text
from .values import column_reader

_READ_BYTES = 2**20
_MOST_ROWS_A_READ = 10_000
_KINDS = {pa.null(): None} | {arrow: kind for kind, arrow in PLAIN_KINDS.items()}
_RELEASED_BOOLEANS = Column("text", digits=WIDE_DIGITS + 1)  # How 0.1.0 described those that it staged to append.
_FIXED_KEY = b"rowcall.fixed"
_OWN_WRITER = "parquet-cpp-arrow"
MAKER_KEY = "rowcall.columns"  # In a file's metadata: `own`, or `foreign` where another program chose its types.


class OldRows(ABC):
    """The rows that are there already. `notes` is their schema, as `specs_in` takes it."""

    notes: bytes

    def __init__(self, schema: Any) -> None:
        self.schema = schema
        self._restaged: dict[str, Declared | None] = {}  # The columns that change, each with its new type.

    @abstractmethod
    def read(self, columns: list[str] | None = None) -> Iterator[Any]: ...

    @property
    def are_converted(self) -> bool:
        """Whether `merged` has changed some column's type."""
        return bool(self._restaged)

    def check_conversions(self, policy: TablePolicy, types: Mapping[str, str]) -> None:
        for name, spec in specs_in(self.notes).items():
            if name in types and spec.type and spec.origin != "fixed":
                read = column_reader(self.schema.field(name))[1]
                values = (value for array in self._arrays(name) for value in read(array) if value is not None)
                policy.check_conversion(name, spec.type, types[name], map(as_text, values))

    def merged(self, name: str, new: Column, *, is_named: bool) -> tuple[Column, Any]:
        """The column that holds an old one's values and the new, and its field. `is_named` means by `types`."""
        field, spec = self.schema.field(name).with_nullable(True), specs_in(self.notes)[name]
        if spec.type is None:
            return new, new.field(name)
        if spec == ColumnSpec("boolean") and new == _RELEASED_BOOLEANS:
            return new, field
        whole, takes_type = _described(field, spec).merged(new), new.declared and (is_named or spec.is_declared)
        if spec.origin == "fixed":
            # Of another program's columns, only numbers with no declared width change.
            settled = settled_in(self.notes)[name]
            if not settled or settled.arrow is not None or is_text(field.type) or _has_room(field.type, new):
                return new, field
        else:
            is_converted = takes_type and plain_name(new.declared or "") != plain_name(spec.type)
            if not is_converted and whole.field(name).equals(field, check_metadata=True):
                return whole, field
        self._restaged[name] = by_source(new.declared or "") if takes_type else None
        for array in self._arrays(name):
            new = new.merged(restaged(array, field, self._restaged[name])[0])
        return new, field.with_type(new.field(name).type) if spec.origin == "fixed" else new.field(name)

    def batches(self, columns: Mapping[str, Column], schema: Any) -> Iterator[Any]:
        """Its rows in the new schema, in which the old columns keep their order and new ones follow."""
        for batch in self.read():
            arrays = []
            for array, old, new in zip(batch.columns, self.schema, schema, strict=False):
                if old.name in self._restaged:
                    part, again = restaged(array, old, self._restaged[old.name])
                    arrays.append(converted(again, part, columns[old.name], new.type))
                else:
                    arrays.append(widened(array, new.type))
            arrays += [pa.nulls(batch.num_rows, arrow) for arrow in schema.types[len(arrays) :]]
            yield pa.record_batch(arrays, schema=schema)

    def _arrays(self, name: str) -> Iterator[Any]:
        return (batch.column(name) for batch in self.read([name]))


class OldParquet(OldRows):
    def __init__(self, old: IO[bytes]) -> None:
        with _reading():
            # Spark's timestamps reach beyond the years that nanoseconds can count.
            self._file = pq.ParquetFile(
                old, buffer_size=_READ_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
        super().__init__(self._file.schema_arrow)
        self.rows = int(self._file.metadata.num_rows)

    @property
    def is_own(self) -> bool:
        """Whether Rowcall chose its types. Release 0.1.0 did not say so, and left a sign only on typed columns."""
        maker = (self._file.metadata.metadata or {}).get(MAKER_KEY.encode())
        return self._may_be_own and (maker == b"own" if maker else any(map(declared_type, self.schema)))

    @property
    def _may_be_own(self) -> bool:
        has_metadata = (self.schema.metadata or {}).keys() - {MAKER_KEY.encode()}
        return not has_metadata and (self._file.metadata.created_by or "").startswith(_OWN_WRITER)

    @cached_property
    def notes(self) -> bytes:  # type: ignore[override]
        """Its schema. That has metadata only where another program wrote the file."""
        if len(set(self.schema.names)) < len(self.schema):
            raise CannotAppend("it repeats a column's name")
        schema = self.schema.remove_metadata() if self.is_own else self.schema.with_metadata({"foreign": ""})
        return bytes(schema.serialize())

    def go_by(self, notes: bytes) -> bool:
        """Whether the notes that rows were staged under still describe it. Those of 0.1.0 call no file foreign."""
        if self._may_be_own and notes == bytes(self.schema.remove_metadata().serialize()):
            self.notes = notes
        return self.notes == notes

    def read(self, columns: list[str] | None = None) -> Iterator[Any]:
        for index in range(self._file.num_row_groups):
            group = self._file.metadata.row_group(index)
            rows = min(_MOST_ROWS_A_READ, 1 + _READ_BYTES * group.num_rows // max(1, group.total_byte_size))
            with _reading():
                yield from self._file.iter_batches(rows, row_groups=[index], columns=columns, use_threads=False)


def restaged(array: Any, field: Any, declared: Declared | None) -> tuple[Column, Any]:
    """A column's values as the `file` source would read them, staged anew as another type."""
    return staged(column_reader(field)[1](array), declared)


@lru_cache(maxsize=8)
def specs_in(notes: bytes) -> dict[str, ColumnSpec]:
    """Each old column's type. All are fixed in a file that Rowcall would not have written as it is."""
    schema = _schema_in(notes)
    own = {field.name: spec for field in schema if (spec := own_spec(field))}
    if not schema.metadata and len(own) == len(schema):
        return own
    return {field.name: ColumnSpec(_foreign_type(field), "fixed") for field in schema}


@lru_cache(maxsize=8)
def settled_in(notes: bytes) -> dict[str, Declared | None]:
    """How to stage the values for each column that is fixed."""
    return {field.name: by_field(field) for field in _schema_in(notes) if specs_in(notes)[field.name].origin == "fixed"}


def fixed_field(field: Any, type_name: str) -> Any:
    """The field for a column of a user's table, which keeps this type while others may change."""
    return field.with_metadata({TYPE_KEY: type_name, _FIXED_KEY: ""})


def own_spec(field: Any) -> ColumnSpec | None:
    """The type of a field that Rowcall could have written."""
    if label := declared_type(field):
        return ColumnSpec(label, "fixed" if _FIXED_KEY in field.metadata else "settled")
    if pa.types.is_decimal(field.type) and field.type.precision in (NARROW_DIGITS, WIDE_DIGITS):
        return ColumnSpec("numeric")
    return ColumnSpec(_KINDS[field.type]) if field.nullable and field.type in _KINDS else None


def _foreign_type(field: Any) -> str | None:
    if (settled := by_field(field)) is None:
        return None
    if settled.arrow is None and not settled.name:
        return "numeric"  # Its values decide its width.
    with suppress(NotImplementedError):
        return column_reader(field)[0] or "text"
    return "text"


def _described(field: Any, spec: ColumnSpec) -> Column:
    """What any values of an old column's type could need."""
    arrow = field.type
    digits, scale = (arrow.precision - arrow.scale, arrow.scale) if pa.types.is_decimal(arrow) else (0, 0)
    is_fine = getattr(arrow, "unit", None) == "ns"
    column = Column(spec.kind, declared_type(field) or None, digits, scale, is_text(arrow), has_nanoseconds=is_fine)
    return replace(column, is_list=pa.types.is_list(arrow))


def _has_room(arrow: Any, new: Column) -> bool:
    if pa.types.is_integer(arrow) or new.kind is None:
        return new.kind in ("bigint", None)
    return bool(new.scale <= arrow.scale and new.digits <= arrow.precision - arrow.scale)


def _schema_in(notes: bytes) -> Any:
    return pa.ipc.read_schema(pa.py_buffer(notes)) if notes else pa.schema([])


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise CannotAppend("it is not a whole Parquet file") from None
