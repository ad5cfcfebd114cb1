"""Writing Parquet. Parts hold Arrow batches, which are brought to one schema and gathered into row groups."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain
from typing import IO, Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ....records.batches import copy_columns, fields_of, text_of, values_of
from ....records.copy_text import CopyCells
from ....records.errors import StartOver
from ....records.inference import MOMENTS, values_as
from ....records.misfits import blaming
from ....records.rows import Row
from ...shared.arrow_text import column_of, columns_in
from ..source.parquet import column_reader
from .parquet_columns import Column, converted, digits_of, staged, staged_text, widened
from .parquet_types import Declared, by_field, by_name, by_source, is_text
from .parts import CannotAppend, Header, Part, check_some_column

_ROW_GROUP_BYTES = 8 * 2**20
_DICTIONARY_BYTES = 2**16  # Of a column in a row group. A larger one doubles the time to write and saves little.
_READ_BYTES = 2**20
_MOST_ROWS_A_READ = 10_000


class Parquet:
    def __init__(self, types: Mapping[str, str]) -> None:
        self._types = types

    def inspect(self, old: IO[bytes]) -> bytes:
        return _notes_on(_opened(old))

    def encode(self, rows: Sequence[Row], types: Mapping[str, str], notes: bytes) -> tuple[dict[str, Any], bytes]:
        columns, arrays = {}, []
        texts = _texts_in(rows)
        for name in fields_of(rows, types):
            named = by_name if name in self._types else by_source
            declared = _settled(notes).get(name) or (named(types[name]) if types.get(name) else None)
            with blaming(name):
                quick = staged_text(*texts[name], declared) if name in texts else None
                columns[name], array = quick or staged(values_of(rows, name), declared)
            arrays.append(array)
        batch = pa.record_batch(arrays, names=list(map(str, range(len(arrays)))))
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as stream:
            stream.write_batch(batch)
        return columns, sink.getvalue().to_pybytes()

    def count(self, old: IO[bytes]) -> int:
        return int(_opened(old).metadata.num_rows)

    def join(
        self, out: IO[bytes], old: IO[bytes] | None, parts: Sequence[Part], notes: bytes, inferred: Mapping[str, str]
    ) -> int:
        before = _opened(old) if old else None
        if (_notes_on(before) if before else b"") != notes:
            raise StartOver("staging_lost", "Something keeps changing the columns of the destination's file.")
        columns: dict[str, Column] = {}
        rows = 0
        for part in parts:
            header = part.header()
            rows += header.rows
            for name, column in (_opened_part(part, inferred)[1] if inferred else _columns_in(header)).items():
                columns[name] = columns.get(name, Column()).merged(column)
        for name, declared in self._types.items():
            if name not in columns:
                columns[name] = staged([], _settled(notes).get(name) or by_name(declared))[0]
        schema = _schema(before, columns, _settled(notes))
        check_some_column(len(schema), rows)
        batches = chain(
            _old_batches(before, schema) if before else (), (_batch(p, inferred, columns, schema) for p in parts)
        )
        with pq.ParquetWriter(out, schema, dictionary_pagesize_limit=_DICTIONARY_BYTES) as writer:
            for group in _row_groups(batches):
                writer.write_table(pa.Table.from_batches(group, schema))
        return rows


def types_in(file: IO[bytes]) -> dict[str, str]:
    """Postgres' name for the type of each column, but for those that have held only nulls."""
    types = {}
    for field in _opened(file).schema_arrow:
        declared = by_field(field)
        if declared and declared.arrow is None and not declared.name:
            types[field.name] = "numeric"  # Its values decide its width.
        elif declared:
            with suppress(NotImplementedError):
                types[field.name] = column_reader(field)[0] or "text"
    return types


def _texts_in(rows: Sequence[Row]) -> dict[str, tuple[Any, CopyCells]]:
    """The columns that are still COPY's text, as Arrow's strings, each with its form."""
    if (text := text_of(rows)) is not None:
        return {name: (texts, text.forms[name]) for name, texts in columns_in(text).items()}
    return {name: (column_of(cells), cells) for name, cells in copy_columns(rows).items()}


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise CannotAppend("it is not a whole Parquet file") from None


def _opened(old: IO[bytes]) -> Any:
    with _reading():
        # Spark's timestamps reach beyond the years that nanoseconds can count.
        return pq.ParquetFile(old, buffer_size=_READ_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us")


def _notes_on(file: Any) -> bytes:
    schema = file.schema_arrow
    if len(set(schema.names)) < len(schema):
        raise CannotAppend("it repeats a column's name")
    return bytes(schema.remove_metadata().serialize())


@lru_cache(maxsize=8)
def _settled(notes: bytes) -> dict[str, Declared | None]:
    return {field.name: by_field(field) for field in pa.ipc.read_schema(pa.py_buffer(notes))} if notes else {}


def _columns_in(header: Header) -> dict[str, Column]:
    return msgspec.convert(header.columns, dict[str, Column])


def _schema(before: Any, columns: Mapping[str, Column], settled: Mapping[str, Declared | None]) -> Any:
    old = before.schema_arrow if before else pa.schema([])
    fields = {field.name: field.with_nullable(True) for field in old}
    for name, column in columns.items():
        if (declared := settled.get(name)) is None:
            fields[name] = column.field(name)
        elif declared.arrow is None and column.kind and not is_text(fields[name].type):
            fields[name] = _with_room(before, fields[name], column)
    return pa.schema(fields.values(), old.metadata)


def _with_room(before: Any, field: Any, new: Column) -> Any:
    """An old column of numbers, widened only if the new ones need it."""
    arrow = field.type
    if pa.types.is_integer(arrow):
        fits, scale = new.kind == "bigint", 0
    else:
        fits, scale = new.scale <= arrow.scale and new.digits <= arrow.precision - arrow.scale, arrow.scale
    if fits:
        return field
    extremes = (pc.min_max(batch.column(field.name)).as_py() for batch in _read(before, [field.name]))
    digits = max((digits_of(list(pair.values())) for pair in extremes), default=0)
    return field.with_type(Column("numeric", new.declared, digits, scale).merged(new).field(field.name).type)


def _read(file: Any, columns: list[str] | None = None) -> Iterator[Any]:
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        rows = min(_MOST_ROWS_A_READ, 1 + _READ_BYTES * group.num_rows // max(1, group.total_byte_size))
        with _reading():
            yield from file.iter_batches(rows, row_groups=[index], columns=columns, use_threads=False)


def _old_batches(before: Any, schema: Any) -> Iterator[Any]:
    for batch in _read(before):
        # Old columns keep their order, and new ones follow.
        arrays = [widened(array, field.type) for array, field in zip(batch.columns, schema, strict=False)]
        arrays += [pa.nulls(batch.num_rows, arrow) for arrow in schema.types[len(arrays) :]]
        yield pa.record_batch(arrays, schema=schema)


def _opened_part(part: Part, inferred: Mapping[str, str]) -> tuple[Header, dict[str, Column], dict[str, Any]]:
    """A part's header, columns and arrays. Those with an inferred type are as if they had been staged with it."""
    header, _, payload = part.read()
    own = _columns_in(header)
    found = dict(zip(own, pa.ipc.open_stream(payload).read_next_batch().columns, strict=True))
    for name in own.keys() & inferred.keys():
        texts, kind = converted(found[name], own[name], Column("text"), pa.string()).to_pylist(), inferred[name]
        own[name], found[name] = (
            staged(texts, by_name(kind)) if kind in MOMENTS else staged(values_as(kind, texts), None)
        )
    return header, own, found


def _batch(part: Part, inferred: Mapping[str, str], columns: Mapping[str, Column], schema: Any) -> Any:
    header, own, found = _opened_part(part, inferred)
    arrays = [
        converted(found[name], own[name], columns[name], arrow) if name in own else pa.nulls(header.rows, arrow)
        for name, arrow in zip(schema.names, schema.types, strict=True)
    ]
    return pa.record_batch(arrays, schema=schema)


def _row_groups(batches: Iterator[Any]) -> Iterator[list[Any]]:
    group, size = [], 0
    for batch in batches:
        if batch.num_rows:
            group.append(batch)
            size += batch.nbytes
        if size >= _ROW_GROUP_BYTES:
            yield group
            group.clear()  # The caller still holds it.
            size = 0
    if group:
        yield group
