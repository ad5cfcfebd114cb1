"""The `file` destination: stages each batch as a part, then joins the parts into the file in one atomic step."""

import csv
import gzip
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import IO, Any, cast

from ....records.batches import fields_of, surely_complete
from ....records.column_types import TEXT, type_named
from ....records.destinations import ExistingColumn, Judge
from ....records.errors import PermanentError, bad_configuration
from ....records.halving import halve
from ....records.inference import MOMENTS
from ....records.misfits import Unfit
from ....records.outcome import Batch, Fault, Refusal
from ...context import Context
from ..filesystems import locate, require_extra, translated_errors
from ..settings import FileDestinationSettings, OutputFormat, check_scheme, extension_of, is_gzipped
from .csv_format import Csv
from .jsonl_format import JsonLines
from .parts import CannotAppend, Format, Header, damaged, packed
from .staging import Staging
from .storage import LocalStorage, S3Storage, Storage

_GZIP_LEVEL = 3
_READ_BYTES = 4 * 2**20


class FileDestination:
    def __init__(self, settings: FileDestinationSettings, context: Context) -> None:
        try:
            check_scheme(settings.path)
            self._location = location = locate(settings, context, "destination")
            name = settings.format_of(location.path)
        except ValueError as error:
            raise bad_configuration(f"The destination {error}.") from None
        self._sync = context.sync
        self._appends = context.sync.mode.appends
        self._gzipped = is_gzipped(location.path)
        self._is_parquet = self.has_types = name == "parquet"
        self._format = self._format_named(name, settings)
        self._storage: Storage = (
            LocalStorage(location.path) if location.is_local else S3Storage(location.fs, location.path, context)
        )
        self._staging = Staging(location, self._storage, context)

    @staticmethod
    def takes_columns(settings: Mapping[str, Any]) -> bool:
        """True only for Parquet. The text formats need values, which a source decodes faster as whole rows."""
        return (settings.get("format") or extension_of(str(settings.get("path")))[1:]) == "parquet"

    def prepare(self) -> None:
        with self._errors():
            with self._old_file() as old:
                notes = self._format.inspect(old) if old and self._appends else b""
            self._staging.drop(this_one_too=False)
            self._staging.create(notes)

    def existing_columns(self, fields: Sequence[str]) -> dict[str, ExistingColumn]:
        """The columns of the old Parquet file. Where it is to be replaced, only its inferred types hold."""
        return {
            field: ExistingColumn(type_named(name) or TEXT, is_own=True, widens=not (self._appends or name in MOMENTS))
            for field, name in self._old_types.items()
            if field in fields
        }

    def take_over(self, slice_number: int, token: int) -> bytes | None:
        with self._errors():
            return self._staging.take_over(slice_number, token)

    def write(self, batch: Batch, seal: Callable[[Sequence[Refusal]], bytes]) -> None:
        with self._errors():
            declared = {name: kind for name, kind in batch.types.items() if kind}
            notes, types = self._notes, {**self._held_times, **declared, **self._sync.types}
        # Only where no row lacks a field is the order of the columns that of first appearance.
        rows = batch.rows if self._is_parquet and surely_complete(batch.rows) else list(batch.rows)
        # Fields that only the sync declares go last, however late the others first appear.
        present = set(fields_of(rows)) if types.keys() - batch.types.keys() else set()
        types = {name: types.get(name, "") for name in (*batch.types, *types) if name in present or name in batch.types}

        def fault_among(indexes: Sequence[int]) -> Fault | None:
            try:
                self._format.encode([given[index] for index in indexes], types, notes)
            except Unfit as unfit:
                return unfit.fault
            return None

        encoded, refusals = None, []
        with suppress(Unfit):
            encoded = None if batch.faults else self._format.encode(rows, types, notes)
        if encoded is None:
            given = list(rows)
            faults = dict(batch.faults)
            faults.update(halve([index for index in range(len(rows)) if index not in faults], fault_among))
            refusals = replace(batch, rows=given).refusals(faults)
            rows = [row for index, row in enumerate(given) if index not in faults]
        columns, payload = encoded or self._format.encode(rows, types, notes)
        outcome = seal(refusals)
        with self._errors():
            self._staging.add(packed(Header(len(rows), columns), outcome, payload))

    def publish(self, token: int, staged_rows: int, judge: Judge) -> None:
        with self._errors(), self._staging.sole_draft(token) as draft:
            if draft is None:
                return
            judge.begin()
            version, inferred = self._storage.version(), judge.inferred_types() if self._sync.infer_types else {}
            with self._old_file() if self._appends else nullcontext() as old, self._compressing(draft.file) as out:
                if self._format.join(out, old, self._staging.parts(), self._notes, inferred) != staged_rows:
                    raise damaged()
            draft.complete()
            if self._appends:
                judge.approve(rows_before=None, rows_after=None)
            else:
                judge.approve(rows_before=self._rows_before(), rows_after=staged_rows)
            draft.commit(onto=version if self._appends else None)

    def clean_up(self) -> None:
        with self._errors():
            self._staging.drop(this_one_too=True)

    def close(self) -> None:
        """Does nothing, since nothing stays open between calls."""

    @cached_property
    def _notes(self) -> bytes:
        return self._staging.notes()

    @cached_property
    def _old_types(self) -> dict[str, str]:
        """Postgres' name for the type of each column of the old Parquet file, where the new rows must keep to them."""
        if not self._is_parquet or self._sync.full_refresh or not (self._appends or self._sync.infer_types):
            return {}
        from .parquet_format import types_in

        with self._errors(), suppress(CannotAppend), self._old_file() as old:  # A damaged file may be replaced.
            return types_in(old) if old else {}
        return {}

    @property
    def _held_times(self) -> dict[str, str]:
        """The dates and times of the file that is being replaced, which `infer_types` keeps."""
        old = {} if self._appends else self._old_types
        return {field: name for field, name in old.items() if name in MOMENTS}

    def _format_named(self, name: OutputFormat, settings: FileDestinationSettings) -> Format:
        if name == "jsonl":
            return JsonLines()
        if name == "csv":
            delimiter = "\t" if extension_of(self._location.path) == ".tsv" else ","
            return Csv(self._sync.types, delimiter=delimiter, spreadsheet_safe=settings.spreadsheet_safe)
        require_extra("parquet")
        from .parquet_format import Parquet

        return Parquet(self._sync.types)

    def _rows_before(self) -> int:
        try:
            with self._old_file() as old:
                return self._format.count(old) if old else 0
        except CannotAppend:
            return 1  # A damaged file may be replaced, though not by an empty one.

    @contextmanager
    def _old_file(self) -> Iterator[IO[bytes] | None]:
        fs, target = self._location.fs, self._storage.target
        if not self._storage.version() or not fs.size(target):
            yield None
            return
        with ExitStack() as stack:
            file = stack.enter_context(fs.open(target, "rb", block_size=_READ_BYTES))
            if self._gzipped:
                file = stack.enter_context(gzip.GzipFile(fileobj=file, mode="rb"))
            try:
                yield file
            except (EOFError, zlib.error, gzip.BadGzipFile):
                raise CannotAppend("it is not a whole gzip file") from None
            except UnicodeDecodeError:
                raise CannotAppend("it is not UTF-8") from None
            except csv.Error:
                raise CannotAppend("a quoted cell in it is not closed properly") from None

    def _compressing(self, file: IO[bytes]) -> AbstractContextManager[IO[bytes]]:
        if not self._gzipped:
            return nullcontext(file)
        return cast(IO[bytes], gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        shown = self._location.shown
        try:
            with translated_errors("destination", shown):
                yield
        except CannotAppend as error:
            raise PermanentError(
                "bad_file", f"Rows cannot be appended to {shown}: {error}. Mend or move it, then resume the run."
            ) from None
