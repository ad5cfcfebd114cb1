"""The `file` destination: stages each batch as a part, then joins the parts into the file in one atomic step."""

import csv
import gzip
import posixpath
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from functools import cached_property, partial
from typing import IO, TYPE_CHECKING, Any, cast

from ....records.batches import values_of
from ....records.column_types import TEXT, type_named
from ....records.destinations import ExistingColumn, Judge, Reader
from ....records.errors import PermanentError, bad_configuration, not_a_copy
from ....records.inference import MOMENTS
from ....records.misfits import blaming
from ....records.outcome import Batch, Refusal
from ....records.rows import Row
from ....records.values import fitter
from ...context import Context
from ...shared.staging.parts import CannotAppend, Format, Header, damaged, encoded, packed
from ...shared.staging.run import Staging, unseen_folder
from ...shared.table_policy import ColumnSpec, TablePolicy
from ..filesystems import locate, require_extra, translated_errors
from ..settings import FileDestinationSettings, OutputFormat, check_scheme, extension_of, is_gzipped
from .csv_format import Csv
from .jsonl_format import JsonLines
from .reading_back import CsvReader, JsonLinesReader, ParquetReader
from .storage import Draft, LocalStorage, S3Storage, Storage

if TYPE_CHECKING:
    from ...shared.parquet.format import Parquet

_GZIP_LEVEL = 3
_READ_BYTES = 4 * 2**20


class FileDestination:
    takes_columns = True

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
        self._policy = TablePolicy(context.sync, location.shown)
        self._format_name, self._spreadsheet_safe = name, settings.spreadsheet_safe
        self._delimiter = "\t" if extension_of(location.path) == ".tsv" else ","
        self._format = self._format_named(name)
        self._storage: Storage = (
            LocalStorage(location.fs, location.path)
            if location.is_local
            else S3Storage(location.fs, location.path, context)
        )
        self._staging = Staging(
            self._storage,
            posixpath.dirname(self._storage.target),
            context,
            revoke=self._storage.revoke,
            when_lost=unseen_folder(f"beside {location.shown}"),
        )

    def prepare(self) -> None:
        with self._errors():
            self._check_may_write()
            with self._old_file() as old:
                notes = self._format.inspect(old) if old and self._appends else b""
            self._staging.drop(this_one_too=False)
            self._staging.create(notes)

    def existing_columns(self, fields: Sequence[str]) -> dict[str, ExistingColumn]:
        """The columns of the old Parquet file. Where it is to be replaced, only its inferred types hold."""
        held = {field: found for field in fields if (found := self._kept_columns.get(field, ColumnSpec()).described)}
        if self._appends:
            return held
        return {field: found._replace(widens=field not in self._held_times) for field, found in held.items()}

    def reader(self) -> Reader:
        shown = self._location.shown

        @contextmanager
        def old_file() -> Iterator[IO[bytes] | None]:
            with translated_errors("destination", shown), self._old_file() as old:
                yield old

        if self._format_name == "csv":
            return CsvReader(old_file, shown, delimiter=self._delimiter, spreadsheet_safe=self._spreadsheet_safe)
        return (ParquetReader if self._is_parquet else JsonLinesReader)(old_file, shown)

    def take_over(self, slice_number: int, token: int) -> bytes | None:
        with self._errors():
            return self._staging.take_over(slice_number, token)

    def write(self, batch: Batch, seal: Callable[[Sequence[Refusal]], bytes]) -> None:
        with self._errors():
            declared = {name: kind for name, kind in batch.types.items() if kind}
            notes, types = self._notes, {**self._held_times, **declared, **self._sync.types}
        part = encoded(batch, types, partial(self._encode, notes=notes), partial(self._suspects, notes=notes))
        outcome = seal(part.refusals)
        with self._errors():
            self._staging.add(packed(Header(len(part.rows), part.columns), outcome, part.payload))

    def publish(self, token: int, staged_rows: int, judge: Judge) -> None:
        with self._errors(), self._sole_draft(token) as draft:
            if draft is None:
                return
            judge.begin()
            version, inferred = self._storage.version(), judge.inferred_types() if self._sync.infer_types else {}
            self._check_may_write()
            with self._old_file() if self._appends else nullcontext() as old, self._compressing(draft.file) as out:
                joined = self._format.join(out, old, self._staging.parts(), self._notes, inferred)
                if joined.rows != staged_rows:
                    raise damaged()
            draft.complete()
            if self._appends:
                judge.approve(rows_before=None, rows_after=None)
            else:
                judge.approve(rows_before=self._rows_before(), rows_after=staged_rows)
            judge.changing(self._policy.changes_between(self._old_columns(), joined.columns))
            draft.commit(onto=version if self._appends or self._sync.writes_only_copies else None)

    def clean_up(self) -> None:
        with self._errors():
            self._staging.drop(this_one_too=True)

    def close(self) -> None:
        """Does nothing, since nothing stays open between calls."""

    @contextmanager
    def _sole_draft(self, token: int) -> Iterator[Draft | None]:
        """Start the one draft that can still be committed. Yields None if an earlier one already was."""
        folder, is_copy = self._staging.folder, self._makes_a_copy()
        with self._staging.expecting_the_folder():
            draft = self._storage.start_draft(folder, is_copy=is_copy)
        try:
            with closing(draft.file):
                yield draft if self._staging.sign_in(token, draft.handle) else None
        finally:
            with suppress(OSError):  # The next publisher, or the clean-up, tries again.
                self._storage.revoke(folder, draft.handle)

    def _check_may_write(self) -> None:
        if self._sync.writes_only_copies and self._is_anothers():
            raise not_a_copy(f"the file {self._location.shown}")

    def _makes_a_copy(self) -> bool:
        return self._sync.is_copy and not (self._appends and self._is_anothers())

    def _is_anothers(self) -> bool:
        return bool(self._storage.version()) and not self._storage.is_copy()

    @cached_property
    def _notes(self) -> bytes:
        return self._staging.notes()

    @cached_property
    def _kept_columns(self) -> Mapping[str, ColumnSpec]:
        """The columns of the old Parquet file, where the new rows must keep to them."""
        if not self._is_parquet or self._sync.full_refresh or not (self._appends or self._sync.infer_types):
            return {}
        with self._errors():
            return self._old_columns()

    @property
    def _held_times(self) -> dict[str, str]:
        """The dates and times of the file that is being replaced, which `infer_types` keeps."""
        old = {} if self._appends else self._kept_columns
        return {field: spec.type for field, spec in old.items() if spec.type in MOMENTS}

    def _old_columns(self) -> Mapping[str, ColumnSpec]:
        with suppress(CannotAppend), self._old_file() as old:  # A damaged file may be replaced.
            return self._format.columns(old) if old else {}
        return {}

    def _encode(self, rows: Sequence[Row], types: Mapping[str, str], notes: bytes) -> tuple[dict[str, Any], bytes]:
        """A text format keeps a value's spelling, but refuses what a table of the sync's `types` would."""
        for name, type_name in () if self._is_parquet else self._sync.types.items():
            if (column := type_named(type_name)) and column != TEXT and column.family != "jsonb":
                fit = fitter(column)
                with blaming(name):
                    for value in values_of(rows, name):
                        if value is not None:
                            fit(value)
        return self._format.encode(rows, types, notes)

    def _suspects(self, rows: Sequence[Row], types: Mapping[str, str], notes: bytes) -> Iterable[int]:
        """A text format names none, since its attempts are cheap."""
        return cast("Parquet", self._format).suspects(rows, types, notes) if self._is_parquet else ()

    def _format_named(self, name: OutputFormat) -> Format:
        if name == "jsonl":
            return JsonLines()
        if name == "csv":
            return Csv(self._sync.types, delimiter=self._delimiter, spreadsheet_safe=self._spreadsheet_safe)
        require_extra("parquet")
        from ...shared.parquet.format import Parquet

        return Parquet(self._sync.types, self._policy)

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
