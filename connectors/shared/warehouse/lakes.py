"""What Delta and Iceberg share: a table is a set of Parquet files, and a commit adds some and removes others."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ..arrow import types_by_name
from ..parquet.format import DICTIONARY_BYTES, grouped, write_groups
from .keys import Removal

FILE_BYTES = 128 * 2**20  # Before compression. An update rewrites each file in which it finds a key.
ROWS_A_READ = 10_000
READ_BYTES = 2**20


def streamed(file: Any) -> Any:
    """A Parquet file that is read a little at a time."""
    return pq.ParquetFile(file, buffer_size=READ_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us")


class DataFile(NamedTuple):
    rows: int
    entry: Any  # The lake's own record of it.


class LakeVersion(ABC):
    schema: Any
    files: list[DataFile]

    @abstractmethod
    def read_file(self, file: DataFile, names: Sequence[str]) -> Iterator[Any]:
        """A file's rows in order, with those of these columns that it has."""

    @abstractmethod
    def bounds(self, file: DataFile, name: str) -> tuple[int, int] | None:
        """The least and the greatest of a file's values in a column of integers, where the lake has noted them."""

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    def read(self, names: Sequence[str]) -> Iterator[Any]:
        schema = pa.schema(self.schema.field(name).with_nullable(True) for name in names)
        return chain.from_iterable(self.batches_of(file, schema) for file in self.files)

    def batches_of(self, file: DataFile, schema: Any) -> Iterator[Any]:
        """A file's rows in this schema. A column that was added after it was written is null."""
        own = types_by_name(self.schema)
        for batch in self.read_file(file, [name for name in schema.names if name in own]):
            has = set(batch.schema.names)
            arrays = [
                batch[it.name].cast(it.type) if it.name in has else pa.nulls(len(batch), it.type) for it in schema
            ]
            yield pa.record_batch(arrays, schema=schema)


class LakeDraft(ABC):
    """Writes new files, and rewrites the old ones that lose some rows. `file_schema` is `schema` as files have it."""

    def __init__(self, version: LakeVersion, schema: Any, file_schema: Any) -> None:
        self._version = version
        self._schema = schema
        self._file_schema = file_schema
        self._begun: list[str] = []
        self.written: dict[str, Any] = {}  # Each new file's footer, by its name.
        self.removed = list(version.files)
        self.kept = self.deleted = 0

    @abstractmethod
    def new_file(self, name: str) -> AbstractContextManager[IO[bytes]]: ...

    @abstractmethod
    def remove_file(self, name: str) -> None: ...

    def keep(self, removal: Removal | None) -> None:
        if removal is None:
            return
        self.removed = []
        try:
            self.add(self._survivors(removal))
        except BaseException:
            self.discard()
            raise

    def add(self, batches: Iterable[Any]) -> None:
        groups = grouped(batches)
        for first in groups:
            name, footers = f"rowcall-{uuid.uuid4().hex}.parquet", list[Any]()
            self._begun.append(name)
            options = {"dictionary_pagesize_limit": DICTIONARY_BYTES, "store_decimal_as_integer": True}
            with self.new_file(name) as file:
                rest = chain([first], groups)
                write_groups(file, self._file_schema, rest, FILE_BYTES, metadata_collector=footers, **options)
            [self.written[name]] = footers

    def count(self) -> int:
        added = sum(int(footer.num_rows) for footer in self.written.values())
        return self._version.rows - sum(file.rows for file in self.removed) + added

    def discard(self) -> None:
        while self._begun:
            self.remove_file(self._begun.pop())

    def _survivors(self, removal: Removal) -> Iterator[Any]:
        """The rows that stay, of the files that cannot."""
        key = pa.schema(map(self._schema.field, removal.key))
        for file in self._version.files:
            if not key or not file.rows or removal.spares(partial(self._version.bounds, file)):
                self.kept += file.rows
                continue
            stays, deleted = removal.verdicts(pa.Table.from_batches(self._version.batches_of(file, key), key))
            self.kept, self.deleted = self.kept + stays.true_count, self.deleted + deleted
            if stays.false_count:
                self.removed.append(file)
                start = 0
                for batch in self._version.batches_of(file, self._schema) if stays.true_count else ():
                    yield batch.filter(stays.slice(start, len(batch)))
                    start += len(batch)
