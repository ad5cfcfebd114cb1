"""Iceberg's recipe: write Parquet files, then commit one snapshot with the schema and the notes, with no retry."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from pyiceberg import exceptions
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.io.pyarrow import (
    compute_statistics_plan,
    data_file_statistics_from_parquet_metadata,
    parquet_path_to_id_mapping,
    pyarrow_to_schema,
    schema_to_pyarrow,
)
from pyiceberg.manifest import DataFile as Entry
from pyiceberg.manifest import DataFileContent, FileFormat
from pyiceberg.schema import sanitize_column_names
from pyiceberg.table import Table, TableProperties, Transaction
from pyiceberg.table.snapshots import ancestors_of
from pyiceberg.typedef import Record
from sqlalchemy.exc import SQLAlchemyError

from ...records.errors import PermanentError, SyncError, TransientError, bad_configuration, destination_refused
from ..context import Context
from ..files.filesystems import require_extra, translated_errors
from ..shared.arrow import types_by_name
from ..shared.staging.folders import Folders, LocalFolders, S3Folders, sync_path
from ..shared.staging.run import unseen_folder
from ..shared.warehouse.keys import Removal
from ..shared.warehouse.lakes import ROWS_A_READ, DataFile, LakeDraft, LakeVersion, streamed
from ..shared.warehouse.recipe import Changed, unsupported
from .settings import IcebergSettings

_PROPERTY = "rowcall.notes"
_DEFAULT = "default"  # The name of a catalog or a namespace, where none is given.
# Each append adds a manifest, and every reader opens them all. A table's own properties overrule these.
_MERGING = {TableProperties.MANIFEST_MERGE_ENABLED: "true", TableProperties.MANIFEST_MIN_MERGE_COUNT: "10"}
_S3_OPTIONS = {
    "s3.endpoint": "endpoint_url",
    "s3.access-key-id": "key",
    "s3.secret-access-key": "secret",
    "s3.session-token": "token",
}
_LOST_RACES = (exceptions.CommitFailedException, exceptions.TableAlreadyExistsError, exceptions.ValidationException)
_NOT_SIGNED_IN = (exceptions.UnauthorizedError, exceptions.OAuthError)
_REFUSALS = (exceptions.ForbiddenError, exceptions.BadRequestError, exceptions.NoSuchNamespaceError)


class Iceberg:
    def __init__(self, settings: IcebergSettings, context: Context) -> None:
        namespace, name = settings.table_parts()
        self._identifier = (namespace or _DEFAULT, name)
        self.name = context.secrets.redact(".".join(self._identifier))
        self._properties = _with_whole_paths(settings, context.sync.directory)
        try:
            staging = settings.staging_path()
        except ValueError as error:
            raise bad_configuration(f"The destination {error}.") from None
        # pyiceberg puts both names into the table's location as they are.
        if any(set(part) & set("/\\#?") or not part.strip(".") for part in self._identifier):
            raise bad_configuration("An Iceberg table's name cannot hold any of / \\ # ? or be only dots. Rename it.")
        self.folders, self.parent = _folders_at(staging, self._properties, context.sync.directory)
        self.when_staging_is_lost = unseen_folder("in the destination's `staging` or `warehouse`")

    def stored(self, arrow: Any) -> Any:
        return pa.int32() if arrow == pa.int16() else arrow

    def years(self) -> None:
        return None

    def open(self) -> "IcebergVersion | None":
        try:
            return IcebergVersion(self.name, self._catalog.load_table(self._identifier))
        except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
            return None

    def create(self, schema: Any, notes: str) -> None:
        if not self._catalog.namespace_exists(self._identifier[:1]):
            self._catalog.create_namespace_if_not_exists(self._identifier[:1])
        self._catalog.create_table(self._identifier, schema, properties={_PROPERTY: json.dumps({"notes": notes})})

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            with translated_errors("destination", self.name):
                yield
        except Exception as error:
            if type(error).__module__.startswith("pyiceberg") or isinstance(error, SQLAlchemyError | pa.ArrowInvalid):
                raise self._translated(error) from None
            raise

    def close(self) -> None:
        if "_catalog" in vars(self):
            self._catalog.close()

    @cached_property
    def _catalog(self) -> Catalog:
        properties = dict(self._properties)
        try:
            return load_catalog(properties.pop("name", _DEFAULT), **properties)
        except (ValueError, ImportError, exceptions.NoSuchPropertyException, exceptions.NotInstalledError) as error:
            raise bad_configuration(
                f"pyiceberg cannot load the destination's `catalog` ({type(error).__name__}). Check its `type` and "
                "`uri`, and that every worker has pyiceberg's extra for that type."
            ) from None

    def _translated(self, error: Exception) -> SyncError:
        cannot = f"The Iceberg table {self.name} cannot be read or written ({type(error).__name__})"
        if isinstance(error, _LOST_RACES):
            return Changed(self.name)
        if isinstance(error, _NOT_SIGNED_IN):
            return PermanentError("auth_failed", f"{cannot}. Check the catalog's credentials, then resume the run.")
        if isinstance(error, _REFUSALS):
            return destination_refused(f"{cannot}. Check its name and the right to write it, then resume the run.")
        return TransientError("destination_unavailable", f"{cannot}. Check its catalog, and that its files are whole.")


class IcebergVersion(LakeVersion):
    def __init__(self, name: str, table: Table) -> None:
        # A retry would put the commit on top of one that it has not seen. Only this copy of the metadata is changed.
        properties = _MERGING | table.metadata.properties | {TableProperties.COMMIT_NUM_RETRIES: "0"}
        table.metadata = table.metadata.model_copy(update={"properties": properties})
        self.table, tasks = table, list(table.scan().plan_files())
        if why := _obstacle(table, tasks):
            raise unsupported(name, why)
        self.schema = _plain(schema_to_pyarrow(table.schema(), include_field_ids=False))
        self._field_ids = {field.name: field.field_id for field in table.schema().fields}
        self.files = [DataFile(task.file.record_count, task) for task in tasks]
        saved: dict[str, Any] = {}
        with suppress(ValueError, TypeError):
            saved = dict(json.loads(table.properties.get(_PROPERTY, "")))
        self.notes: str | None = saved.get("notes")
        self.id: str = saved.get("id") or str(table.metadata.table_uuid)
        if self._has_undone(saved.get("snapshot"), saved.get("sequence", 0)):
            self.id = f"{table.metadata.table_uuid} {saved['snapshot']}"

    def read_file(self, file: DataFile, names: Sequence[str]) -> Iterator[Any]:
        """Finds columns by their ids. pyiceberg's own scan would hold the whole file in memory."""
        asked = set(names)
        wanted = {field.field_id: field.name for field in self.table.schema().fields if field.name in asked}
        with self.table.io.new_input(file.entry.file.file_path).open() as opened:
            parquet = streamed(opened)
            own = parquet.schema_arrow.names
            fields = pyarrow_to_schema(parquet.schema_arrow, self.table.name_mapping()).fields
            found = {name: wanted[it.field_id] for name, it in zip(own, fields, strict=True) if it.field_id in wanted}
            for batch in parquet.iter_batches(ROWS_A_READ, columns=list(found) or own[:1], use_threads=False):
                yield batch.select(list(found)).rename_columns(list(found.values())) if found else batch.select([])

    def bounds(self, file: DataFile, name: str) -> tuple[int, int] | None:
        """A bound keeps the width that its column had when the file was written."""
        entry, number = file.entry.file, self._field_ids.get(name)
        low, high = ((ends or {}).get(number) for ends in (entry.lower_bounds, entry.upper_bounds))
        if not (low and high):
            return None
        return int.from_bytes(low, "little", signed=True), int.from_bytes(high, "little", signed=True)

    def draft(self, schema: Any, keeps: Removal | None, notes: str) -> "IcebergDraft":
        transaction = self.table.transaction()
        self._evolve(transaction, schema)
        draft = IcebergDraft(self, transaction, schema)
        draft.keep(keeps)
        return draft

    def fence(self) -> None:
        with suppress(*_LOST_RACES), self.table.transaction() as transaction:  # Another commit does as well.
            transaction.update_snapshot().fast_append().commit()

    def _evolve(self, transaction: Transaction, schema: Any) -> None:
        """Give the table this schema. Iceberg can widen few types, so a column that changes is dropped and added."""
        wanted = types_by_name(schema)
        same = {it.name for it in self.schema if wanted.get(it.name) == it.type}
        gone = [name for name in self.schema.names if name not in same]
        new = [field for field in schema if field.name not in same]
        if gone or new:
            docs = {field.name: field.doc for field in self.table.schema().fields}
            numbered = pa.schema(it.with_metadata({"PARQUET:field_id": str(at)}) for at, it in enumerate(new, 1))
            with transaction.update_schema() as update:
                for name in gone:
                    update.delete_column((name,))
                for field in pyarrow_to_schema(numbered).fields:
                    update.add_column((field.name,), field.field_type, docs.get(field.name))
        if transaction.table_metadata.schema().column_names != schema.names:
            with transaction.update_schema() as update:
                for name in reversed(schema.names):
                    update.move_first((name,))

    def _has_undone(self, snapshot_id: int | None, sequence: int) -> bool:
        """Whether the table was rolled back to before Rowcall's last snapshot. Its properties would not be."""
        line = list(ancestors_of(self.table.current_snapshot(), self.table.metadata))
        if snapshot_id is None or any(it.snapshot_id == snapshot_id for it in line):
            return False
        # Where all that are left are later, it has only expired.
        return not line or (line[-1].sequence_number or 0) < sequence


class IcebergDraft(LakeDraft):
    def __init__(self, version: IcebergVersion, transaction: Transaction, schema: Any) -> None:
        self._old, self._transaction, self._io = version, transaction, version.table.io
        self._in_files = sanitize_column_names(transaction.table_metadata.schema())
        super().__init__(version, schema, _plain(schema_to_pyarrow(self._in_files)))
        self._paths: dict[str, str] = {}
        self._sizes: dict[str, int] = {}

    @contextmanager
    def new_file(self, name: str) -> Iterator[IO[bytes]]:
        path = self._paths[name] = self._old.table.location_provider().new_data_location(name)
        file: Any = self._io.new_output(path).create(overwrite=True)
        with file:
            yield file
            self._sizes[name] = file.tell()
        if path.startswith(("file://", "/")):
            sync_path(path.removeprefix("file://"))

    def remove_file(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._io.delete(self._paths[name])

    def commit(self, notes: str) -> None:
        transaction, sequence = self._transaction, self._old.table.metadata.next_sequence_number()
        update = transaction.update_snapshot()
        snapshot: Any = update.overwrite() if self.removed else update.merge_append()
        with snapshot:
            for file in self.removed:
                snapshot.delete_data_file(file.entry.file)
            for name in self.written:
                snapshot.append_data_file(self._entry(name))
        saved = {"id": self._old.id, "snapshot": snapshot.snapshot_id, "sequence": sequence, "notes": notes}
        transaction.set_properties({_PROPERTY: json.dumps(saved)}).commit_transaction()

    def _entry(self, name: str) -> Entry:
        metadata = self._old.table.metadata
        plan = compute_statistics_plan(self._in_files, metadata.properties)
        ids = parquet_path_to_id_mapping(self._in_files)
        return Entry.from_args(
            content=DataFileContent.DATA,
            file_path=self._paths[name],
            file_format=FileFormat.PARQUET,
            partition=Record(),
            file_size_in_bytes=self._sizes[name],
            spec_id=metadata.default_spec_id,
            **data_file_statistics_from_parquet_metadata(self.written[name], plan, ids).to_serialized_dict(),
        )


def _obstacle(table: Table, tasks: Sequence[Any]) -> str | None:
    if not all(spec.is_unpartitioned() for spec in table.specs().values()):
        return "it is or was partitioned"
    if table.format_version != 2:
        return "it is not of format version 2"
    if any(it.file.file_format != FileFormat.PARQUET for it in tasks):
        return "it has files that are not Parquet"
    return "it has delete files, which compacting it would remove" if any(it.delete_files for it in tasks) else None


def _plain(schema: Any) -> Any:
    """A schema from pyiceberg, with Arrow's usual types for text and bytes."""
    usual = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}
    return pa.schema(field.with_type(usual.get(field.type, field.type)) for field in schema)


def _whole(path: str, directory: str) -> str:
    return str(Path(directory).absolute() / os.path.expanduser(path.removeprefix("file://")))  # noqa: PTH111


def _with_whole_paths(settings: IcebergSettings, directory: str) -> dict[str, str]:
    """The catalog's properties, in which a relative path starts at the project's folder."""
    properties = settings.properties
    scheme, _, file = properties.get("uri", "").partition(":///")
    if scheme.startswith("sqlite") and file:
        properties["uri"] = f"{scheme}:///{_whole(file, directory)}"
    if settings.is_sql and "://" not in (warehouse := properties.get("warehouse", "://")).removeprefix("file://"):
        properties["warehouse"] = f"file://{_whole(warehouse, directory)}"
    return properties


def _folders_at(path: str, properties: dict[str, str], directory: str) -> tuple[Folders, str]:
    """Staging in S3 uses the catalog's `s3.` properties, and the worker's own AWS settings where it has none."""
    if "://" not in path.removeprefix("file://"):
        return LocalFolders(LocalFileSystem()), _whole(path, directory)
    require_extra("s3")
    from s3fs import S3FileSystem

    options = {option: properties[name] for name, option in _S3_OPTIONS.items() if name in properties}
    region = {"region_name": properties["s3.region"]} if "s3.region" in properties else {}
    fs = S3FileSystem(**options, client_kwargs=region, use_listings_cache=False)
    return S3Folders(fs), path.partition("://")[2].rstrip("/")
