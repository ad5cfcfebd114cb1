"""Writing Parquet. Parts hold Arrow batches, which are brought to one schema and gathered into row groups."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import IO, Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from ....records.batches import copy_columns, fields_of, text_of, values_of
from ....records.copy_text import CopyCells
from ....records.errors import StartOver
from ....records.halving import halve
from ....records.inference import MOMENTS, values_as
from ....records.misfits import Unfit, blaming
from ....records.outcome import Fault
from ....records.rows import Row
from ..arrow_text import column_of, columns_in
from ..staging.parts import Header, Joined, Part, check_some_column
from ..table_policy import ColumnSpec, TablePolicy
from .appending import MAKER_KEY, OldParquet, OldRows, own_spec, restaged, settled_in, specs_in
from .columns import Column, converted, staged, staged_text
from .types import Declared, by_name, by_source

_ROW_GROUP_BYTES = 8 * 2**20
DICTIONARY_BYTES = 2**16  # Of a column in a row group. A larger one doubles the time to write and saves little.


@dataclass(frozen=True, slots=True)
class Layout:
    """The schema that a run's parts and the old rows share."""

    schema: Any
    columns: dict[str, Column]  # These and `specs` have only the columns for which the parts have fields.
    specs: dict[str, ColumnSpec]
    headers: Sequence[Header]
    parts: Sequence[Part]
    opened: Callable[[Part], tuple[Header, dict[str, Column], dict[str, Any]]]

    @property
    def rows(self) -> int:
        return sum(header.rows for header in self.headers)

    def batches(self, names: Sequence[str] = ()) -> Iterator[Any]:
        """The parts' rows in source order, with these columns or else all."""
        schema = pa.schema(map(self.schema.field, names)) if names else self.schema
        return (_batch(*self.opened(part), self.columns, schema) for part in self.parts)


class Parquet:
    """`check` is shown each column of a batch as it is staged, and may refuse it as a type's parser would."""

    def __init__(
        self, types: Mapping[str, str], policy: TablePolicy, check: Callable[[str, Column, Any], None] | None = None
    ) -> None:
        self._check = check
        self._types = types
        self._policy = policy

    def inspect(self, old: IO[bytes]) -> bytes:
        before = OldParquet(old)
        before.check_conversions(self._policy, self._types)
        return before.notes

    def columns(self, old: IO[bytes]) -> Mapping[str, ColumnSpec]:
        return specs_in(OldParquet(old).notes)

    def encode(self, rows: Sequence[Row], types: Mapping[str, str], notes: bytes) -> tuple[dict[str, Any], bytes]:
        columns, arrays = {}, []
        texts = _texts_in(rows)
        for name in fields_of(rows, types):
            declared = self._declared(name, types.get(name), notes)
            with blaming(name):
                quick = staged_text(*texts[name], declared) if name in texts else None
                columns[name], array = quick or staged(values_of(rows, name), declared)
                if self._check:
                    self._check(name, columns[name], array)
            arrays.append(array)
        batch = pa.record_batch(arrays, names=list(map(str, range(len(arrays)))))
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as stream:
            stream.write_batch(batch)
        return columns, sink.getvalue().to_pybytes()

    def suspects(self, rows: Sequence[Row], types: Mapping[str, str], notes: bytes) -> set[int]:
        """The indexes of the rows that have a value which `encode` would refuse. One column is cheap to halve."""

        def fault_among(name: str, declared: Declared | None, values: list[Any], at: Sequence[int]) -> Fault | None:
            try:
                with blaming(""):  # A name that cannot be written is no fault of the rows that lack it.
                    column, array = staged([values[index] for index in at], declared)
                    if self._check:
                        self._check(name, column, array)
            except Unfit as unfit:
                return unfit.fault
            return None

        found: set[int] = set()
        for name in fields_of(rows, types):
            attempt = partial(fault_among, name, self._declared(name, types.get(name), notes), values_of(rows, name))
            found.update(dict(halve([index for index in range(len(rows)) if index not in found], attempt)))
        return found

    def count(self, old: IO[bytes]) -> int:
        return OldParquet(old).rows

    def join(
        self, out: IO[bytes], old: IO[bytes] | None, parts: Sequence[Part], notes: bytes, inferred: Mapping[str, str]
    ) -> Joined:
        before = OldParquet(old) if old else None
        if not (before.go_by(notes) if before else not notes):
            raise StartOver("staging_lost", "Something keeps changing the columns of the destination's file.")
        layout = self.layout(before, parts, notes, inferred)
        schema = layout.schema
        with pq.ParquetWriter(out, schema, dictionary_pagesize_limit=DICTIONARY_BYTES) as writer:
            writer.add_key_value_metadata({MAKER_KEY: "foreign" if before and not before.is_own else "own"})
            for group in grouped(chain(before.batches(layout.columns, schema) if before else (), layout.batches())):
                writer.write_table(pa.Table.from_batches(group, schema))
        return Joined(layout.rows, layout.specs)

    def layout(
        self,
        before: OldRows | None,
        parts: Sequence[Part],
        notes: bytes,
        inferred: Mapping[str, str],
        takes: Callable[[str], bool] = lambda name: True,
        *,
        has_lists: bool = True,
    ) -> Layout:
        """Find the one schema for the old rows and the parts'. Only the fields that `takes` allows get a column.

        Unless the destination `has_lists`, arrays stay JSON.
        """
        headers = list(map(Part.header, parts))
        widest = _widest_declared(headers)
        columns: dict[str, Column] = {}
        for part, header in zip(parts, headers, strict=True):
            own = _opened_part(part, inferred, widest)[1] if inferred or widest else _columns_in(header)
            for name, column in own.items():
                columns[name] = columns.get(name, Column()).merged(column)
        for name in self._types:
            columns.setdefault(name, staged([], self._declared(name, None, notes))[0])
        columns = {name: replace(it, is_list=it.is_list and has_lists) for name, it in columns.items() if takes(name)}
        schema = self._schema(before, columns)
        check_some_column(len(schema), sum(header.rows for header in headers))
        held = {name: spec for name, spec in specs_in(notes).items() if spec.origin == "fixed" and spec.type}
        specs = {name: held.get(name) or own_spec(schema.field(name)) or ColumnSpec() for name in columns}
        return Layout(schema, columns, specs, headers, parts, partial(_opened_part, inferred=inferred, widest=widest))

    def _declared(self, name: str, in_source: str | None, notes: bytes) -> Declared | None:
        """The type as which a batch's values are staged. None leaves it to them."""
        if settled := settled_in(notes).get(name):
            return settled
        held = specs_in(notes).get(name)
        spec = self._policy.start(name, held if held and held.type else None).taking(in_source, None)
        return (by_name if name in self._types else by_source)(spec.type) if spec.is_declared and spec.type else None

    def _schema(self, before: OldRows | None, columns: dict[str, Column]) -> Any:
        """The new file's schema. Each of `columns` that the old file has is widened for its old values."""
        old = before.schema if before else pa.schema([])
        if before:
            before.check_conversions(self._policy, self._types)
        fields = {field.name: field.with_nullable(True) for field in old}
        for name, column in columns.items():
            if before and name in fields:
                columns[name], fields[name] = before.merged(name, column, is_named=name in self._types)
            else:
                fields[name] = column.field(name)
        return pa.schema(fields.values(), old.metadata)


def _texts_in(rows: Sequence[Row]) -> dict[str, tuple[Any, CopyCells]]:
    """The columns that are still COPY's text, as Arrow's strings, each with its form."""
    if (text := text_of(rows)) is not None:
        return {name: (texts, text.forms[name]) for name, texts in columns_in(text).items()}
    return {name: (column_of(cells), cells) for name, cells in copy_columns(rows).items()}


def _columns_in(header: Header) -> dict[str, Column]:
    return msgspec.convert(header.columns, dict[str, Column])


def _widest_declared(headers: Sequence[Header]) -> dict[str, str]:
    """The type of each column that parts declare differently, as do a file of int32 and one of int64."""
    specs: dict[str, ColumnSpec] = {}
    differing = set()
    for header in headers:
        for name, column in _columns_in(header).items():
            before = specs.get(name, ColumnSpec())
            specs[name] = before.taking(column.declared, column.kind)
            if before.type and column.declared and column.declared != before.type:
                differing.add(name)
    return {name: spec.type for name in differing if (spec := specs[name]).type and spec.is_declared}


def _opened_part(
    part: Part, inferred: Mapping[str, str], widest: Mapping[str, str]
) -> tuple[Header, dict[str, Column], dict[str, Any]]:
    """A part's header, columns and arrays. Those with an inferred or a wider type are staged anew as that."""
    header, _, payload = part.read()
    own = _columns_in(header)
    found = dict(zip(own, pa.ipc.open_stream(payload).read_next_batch().columns, strict=True))
    for name in own.keys() & widest.keys():
        if own[name].declared not in (None, widest[name]):
            field = own[name].field(name).with_type(found[name].type)
            own[name], found[name] = restaged(found[name], field, by_source(widest[name]))
    for name in own.keys() & inferred.keys():
        texts, kind = converted(found[name], own[name], Column("text"), pa.string()).to_pylist(), inferred[name]
        own[name], found[name] = (
            staged(texts, by_name(kind)) if kind in MOMENTS else staged(values_as(kind, texts), None)
        )
    return header, own, found


def _batch(
    header: Header, own: Mapping[str, Column], found: Mapping[str, Any], columns: Mapping[str, Column], schema: Any
) -> Any:
    arrays = [
        converted(found[name], own[name], columns[name], arrow) if name in own else pa.nulls(header.rows, arrow)
        for name, arrow in zip(schema.names, schema.types, strict=True)
    ]
    return pa.record_batch(arrays, schema=schema)


def grouped(batches: Iterable[Any], group_bytes: int = _ROW_GROUP_BYTES) -> Iterator[list[Any]]:
    """Gather batches into lists of about this size. Each list is emptied once the next is asked for."""
    group, size = [], 0
    for batch in batches:
        if batch.num_rows:
            group.append(batch)
            size += batch.nbytes
        if size >= group_bytes:
            yield group
            group.clear()  # The caller still holds it.
            size = 0
    if group:
        yield group


def write_groups(file: Any, schema: Any, groups: Iterable[list[Any]], most_bytes: int, **options: Any) -> None:
    """Write a file under this schema's names, and take no more groups once it has so many bytes before compression."""
    size = 0
    with pq.ParquetWriter(file, schema, **options) as writer:
        for rows in map(pa.Table.from_batches, groups):
            writer.write_table(pa.Table.from_arrays(rows.columns, schema=schema))
            if (size := size + rows.nbytes) >= most_bytes:
                break
