"""Data frames and Arrow streams as parts: small batches in Arrow's IPC format. Needs pyarrow."""

from collections.abc import Iterator
from datetime import date, datetime
from typing import Any

import pyarrow as pa

from ...records.limits import MAX_REPLY_BYTES, MB
from ...records.poison import Unreadable, repeated_column
from ...records.rows import to_json
from ..shared.arrow import TYPE_KEY, UNTYPED
from ..shared.parquet.batches import BatchReader
from .values import BadFrame, library_of, plain_value

_PART_ROWS = 20_000
_PART_BYTES = 4 * MB
_MAX_PART_BYTES = MAX_REPLY_BYTES // 2  # It may have to cross a pipe as Base64.
_POLARS_ROWS = 5 * _PART_ROWS
_WRITING = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_READING = pa.ipc.IpcReadOptions(use_threads=False)
_ARROW_TAKES_EXACTLY = (str, bytes, bool, int, float, date, datetime)


def parts_of(frame: Any) -> Iterator[tuple[int, bytes]]:
    """Each part, after its number of rows. An empty frame has one part too, for the types of its columns."""
    for reader in _readers(frame):
        schema, is_empty = reader.schema, True
        if (repeat := repeated_column(schema.names)) is not None:
            raise BadFrame(f"has two columns named {schema.names[repeat]!r}. Rename one.")
        for batch in filter(len, reader):
            if is_empty:
                _check_can_be_read(batch.slice(0, 1))
            is_empty = False
            for start in range(0, len(batch), _PART_ROWS):
                yield from _encoded(_compact(batch.slice(start, _PART_ROWS)))
        if is_empty:
            _check_can_be_read(empty := pa.record_batch([pa.nulls(0, kind) for kind in schema.types], schema=schema))
            yield from _encoded(_compact(empty))


def batch_in(part: bytes) -> Any:
    return pa.ipc.open_stream(part, options=_READING).read_next_batch()


def _encoded(batch: Any) -> Iterator[tuple[int, bytes]]:
    if batch.nbytes > _PART_BYTES and len(batch) > 1:
        yield from _encoded(batch.slice(0, len(batch) // 2))
        yield from _encoded(batch.slice(len(batch) // 2))
        return
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=_WRITING) as writer:
        writer.write_batch(batch)
    if sink.tell() > _MAX_PART_BYTES:
        raise BadFrame(f"has a row of over {_MAX_PART_BYTES // MB} MB. Split it.")
    yield len(batch), sink.getvalue().to_pybytes()


def _compact(batch: Any) -> Any:
    """The batch with columns that hold only their own values. A slice of views or of a dictionary brings all."""
    columns = list(map(_own_values, batch.columns))
    fields = [field.with_type(column.type) for field, column in zip(batch.schema, columns, strict=True)]
    return pa.record_batch(columns, schema=pa.schema(fields))


def _own_values(array: Any) -> Any:
    if pa.types.is_dictionary(array.type):
        return _own_values(array.dictionary).take(array.indices)
    if pa.types.is_string_view(array.type):
        return array.cast(pa.large_string())
    return array.cast(pa.large_binary()) if pa.types.is_binary_view(array.type) else array


def _check_can_be_read(batch: Any) -> None:
    if len(batch) and not batch.num_columns:
        raise BadFrame("has rows, but no columns.")
    for field in batch.schema:
        try:
            column = _compact(batch.select([field.name]))
            BatchReader(column.schema, takes_columns=False).read(column)
        except (pa.ArrowException, NotImplementedError, ValueError, AttributeError):
            raise BadFrame(f"has the column {field.name!r} of type {field.type}. Cast it to another.") from None


def _readers(frame: Any) -> Iterator[Any]:
    try:
        if library_of(frame, "DataFrame") == "pandas":
            yield _from_pandas(frame).to_reader()
        elif library_of(frame, "DataFrame") == "polars":
            yield from (piece.to_reader() for piece in _from_polars(frame))
        else:
            yield pa.RecordBatchReader.from_stream(frame)
    except pa.ArrowInvalid as error:
        raise BadFrame(f"is not a table that Arrow can read: {error}") from None


def _from_polars(frame: Any) -> Iterator[Any]:
    """A piece at a time, since each is a copy. Polars' own stream would have views inside its nested columns."""
    for name, kind in frame.schema.items():
        if kind.is_object():  # Arrow would be given their addresses.
            raise BadFrame(f"has Python objects in the column {name!r}. Cast it to another type.")
    for start in range(0, max(1, frame.height), _POLARS_ROWS):
        yield frame.slice(start, _POLARS_ROWS).to_arrow()


def _from_pandas(frame: Any) -> Any:
    """The frame's columns, after the levels of its index that have a name which no column has."""
    if frame.columns.nlevels > 1:
        raise BadFrame("has several levels of column names. Join them into one.")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    named = [*((name, frame.index.get_level_values(name).to_series()) for name in levels), *frame.items()]
    if len(frame) and not named:
        raise BadFrame("has rows, but no columns.")
    columns = [_pandas_column(str(name), column) for name, column in named]
    return pa.table([array for _, array in columns], schema=pa.schema([field for field, _ in columns]))


def _pandas_column(name: str, column: Any) -> tuple[Any, Any]:
    """Its field and its array. Where Arrow would change a value or refuse it, each value is written as JSON."""
    kind = column.dtype.categories.dtype if column.dtype.name == "category" else column.dtype
    if kind.name.startswith(("period", "interval")):  # Arrow would hold a period as a bare count.
        column = column.astype(object).map(str, na_action="ignore")
    elif kind.name == "object":
        column = column.astype(object)
    if column.dtype.name != "object" or _are_alike(column.dropna().tolist()):
        try:
            array = pa.array(column, from_pandas=True)
            return pa.field(name, array.type), array
        except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
            pass
    try:
        texts = [to_json(plain_value(value)) for value in column.tolist()]
    except Unreadable as fault:
        raise BadFrame(f"cannot be read in the column {name!r}. {fault.description}") from None
    return pa.field(name, pa.large_string(), metadata={TYPE_KEY: UNTYPED}), pa.array(texts, pa.large_string())


def _are_alike(values: list[Any]) -> bool:
    """Whether one Arrow type holds these objects as they are. It would take a naive time among others for UTC."""
    kinds = set(map(type, values))
    if kinds == {datetime}:
        return len({value.tzinfo is None for value in values}) == 1
    return len(kinds) <= 1 and kinds.issubset(_ARROW_TAKES_EXACTLY)
