"""Delta's recipe: write Parquet files, then commit them with no retry.

The notes are a file in the table's `_rowcall` folder. Each commit names its own by the number of an application
transaction, which outlasts the log's retention as a commit's metadata would not.
"""

import json
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime, timedelta
from pathlib import Path
from time import time
from typing import IO, Any
from urllib.parse import quote, unquote

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Schema, TableFeatures, Transaction
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction

from ...records.errors import TransientError
from ..files.filesystems import Location, translated_errors
from ..shared.arrow import types_by_name
from ..shared.staging.folders import Folders, LocalFolders, S3Folders, sync_path
from ..shared.staging.run import unseen_folder
from ..shared.warehouse.keys import Removal
from ..shared.warehouse.lakes import READ_BYTES, ROWS_A_READ, DataFile, LakeDraft, LakeVersion, streamed
from ..shared.warehouse.recipe import Changed, unsupported

_APPLICATION = "rowcall"
_NOTES = "_rowcall"  # VACUUM leaves alone a folder whose name starts with an underscore or a dot.
_RANDOM_BITS = 30
_NO_ZONE = "timestampNtz"
_FEATURES = {"appendOnly", "invariants", _NO_ZONE}
_FEATURE_LIST_VERSION = 7
_ROLLBACKS = ("RESTORE", "REPLACE TABLE", "CREATE OR REPLACE", "CLONE")
_LONGEST_BOUND = 64
_ONCE = CommitProperties(max_commit_retries=0)


class Delta:
    def __init__(self, location: Location) -> None:
        self.name, self.fs, self.is_local = location.shown, location.fs, location.is_local
        self.parent = location.path.rstrip("/")
        self.folders: Folders = (LocalFolders if location.is_local else S3Folders)(location.fs)
        self.when_staging_is_lost = unseen_folder(f"in {location.shown}")
        self._uri = Path(self.parent).as_uri() if location.is_local else f"s3://{quote(self.parent)}"
        self._options = None if location.is_local else _s3_options()

    def stored(self, arrow: Any) -> Any:
        return pa.string() if pa.types.is_time(arrow) else arrow

    def years(self) -> None:
        return None

    def open(self) -> "DeltaVersion | None":
        if not self.fs.exists(f"{self.parent}/_delta_log"):
            return None
        try:
            return DeltaVersion(self, DeltaTable(self._uri, storage_options=self._options))
        except TableNotFoundError:
            return None

    def create(self, schema: Any, notes: str) -> None:
        properties = self.properties(0, "", notes)
        DeltaTable.create(self._uri, schema, storage_options=self._options, commit_properties=properties)
        self.make_durable(0)

    def properties(self, version: int, table_id: str, notes: str) -> CommitProperties:
        """Save the notes for the commit that is to make this version, and return what makes them count."""
        number = version << _RANDOM_BITS | secrets.randbits(_RANDOM_BITS)
        self.folders.put(self.notes_path(number), json.dumps({"id": table_id, "notes": notes}).encode())
        return CommitProperties(max_commit_retries=0, app_transactions=[Transaction(_APPLICATION, number)])

    def notes_path(self, number: int) -> str:
        return f"{self.parent}/{_NOTES}/{number}.json"

    def make_durable(self, version: int) -> None:
        if self.is_local:
            sync_path(f"{self.parent}/_delta_log/{version:020}.json")

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            with translated_errors("destination", self.name):
                yield
        except CommitFailedError:
            raise Changed(self.name) from None
        except (DeltaError, pa.ArrowInvalid) as error:
            raise TransientError(
                "destination_unavailable",
                f"The Delta table {self.name} cannot be read or written ({type(error).__name__}). Check that its log "
                "and files are whole, and the disk or server that holds them.",
            ) from None

    def close(self) -> None:
        """Does nothing, since nothing stays open between calls."""


class DeltaVersion(LakeVersion):
    def __init__(self, delta: Delta, table: DeltaTable) -> None:
        self.delta, self.table, self.number = delta, table, table.version()
        if why := _obstacle(table):
            raise unsupported(delta.name, why)
        self.schema = pa.schema(field.remove_metadata() for field in pa.schema(table.schema().to_arrow()))
        self._actions = actions = pa.table(table.get_add_actions())
        listed = actions.select(["path", "size_bytes", "num_records"]).to_pylist()
        added = [entry | {"place": place} for place, entry in enumerate(listed)]
        self.files = [DataFile(self._count(it) if it["num_records"] is None else it["num_records"], it) for it in added]
        self._notes_number = table.transaction_version(_APPLICATION)
        saved = self._saved()
        self.notes: str | None = saved.get("notes")
        self.id: str = self._rollback() or saved.get("id") or str(table.metadata().id)

    def read_file(self, file: DataFile, names: Sequence[str]) -> Iterator[Any]:
        with self._opened(file.entry) as parquet:
            own = types_by_name(parquet.schema_arrow)
            columns = [name for name in names if name in own] or list(own)[:1]
            yield from parquet.iter_batches(ROWS_A_READ, columns=columns, use_threads=False)

    def bounds(self, file: DataFile, name: str) -> tuple[int, int] | None:
        try:
            low, high = (self._actions[end][file.entry["place"]][name].as_py() for end in ("min", "max"))
        except KeyError:
            return None
        return (low, high) if type(low) is type(high) is int else None

    def draft(self, schema: Any, keeps: Removal | None, notes: str) -> "DeltaDraft":
        draft = DeltaDraft(self, schema, notes)
        draft.keep(keeps)
        return draft

    def fence(self) -> None:
        with suppress(CommitFailedError):  # Another commit does as well.
            self.table.create_write_transaction([], "append", self.table.schema(), commit_properties=_ONCE)

    def _saved(self) -> dict[str, str]:
        if self._notes_number is None:
            return {}
        try:
            return dict(json.loads(self.delta.fs.cat_file(self.delta.notes_path(self._notes_number))))
        except (FileNotFoundError, ValueError):
            self.table.update_incremental()
            if self.table.version() != self.number:  # A later commit has removed them.
                raise Changed(self.delta.name) from None
            return {}

    def _rollback(self) -> str | None:
        """A new id for the table, if it has been restored or replaced since Rowcall's last commit."""
        since = 0 if self._notes_number is None else self.number - (self._notes_number >> _RANDOM_BITS)
        commits = self.table.history(since) if since > 0 else ()
        found = (it["version"] for it in commits if it.get("operation", "").startswith(_ROLLBACKS))
        return next((f"{self.table.metadata().id} {version}" for version in found), None)

    def _count(self, entry: dict[str, Any]) -> int:
        with self._opened(entry) as parquet:
            return int(parquet.metadata.num_rows)

    @contextmanager
    def _opened(self, entry: dict[str, Any]) -> Iterator[Any]:
        path = unquote(entry["path"])
        if "://" in path or path.startswith("/") or ".." in path.split("/"):
            raise unsupported(self.delta.name, "some of its files lie outside its folder")
        with self.delta.fs.open(f"{self.delta.parent}/{path}", "rb", block_size=READ_BYTES) as file:
            yield streamed(file)


class DeltaDraft(LakeDraft):
    def __init__(self, version: DeltaVersion, schema: Any, interim_notes: str) -> None:
        required = {field.name for field in version.schema if not field.nullable}
        super().__init__(version, schema, pa.schema(it.with_nullable(it.name not in required) for it in schema))
        self._old, self._delta, self._table = version, version.delta, version.table
        self._number = version.number
        self._interim_notes = interim_notes
        self._sizes: dict[str, int] = {}

    @contextmanager
    def new_file(self, name: str) -> Iterator[IO[bytes]]:
        with self._delta.fs.open(f"{self._delta.parent}/{name}", "wb", block_size=8 * READ_BYTES) as file:
            yield file
            self._sizes[name] = file.tell()
        if self._delta.is_local:
            sync_path(f"{self._delta.parent}/{name}")

    def remove_file(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._delta.fs.rm_file(f"{self._delta.parent}/{name}")

    def commit(self, notes: str) -> None:
        old = {field.name: field for field in self._table.schema().fields}
        fields = Schema.from_arrow(self._file_schema).fields
        fields = [old[it.name] if it.name in old and old[it.name].type == it.type else it for it in fields]
        replaces_all, now = len(self.removed) == len(self._old.files), int(time() * 1000)
        self._make_way([] if replaces_all else [field for field in fields if field.name not in old])
        actions: list[AddAction | RemoveAction] = [
            AddAction(name, self._sizes[name], {}, now, True, _statistics(footer))
            for name, footer in self.written.items()
        ]
        if not replaces_all:
            actions += [RemoveAction(it.entry["path"], True, now, it.entry["size_bytes"], {}) for it in self.removed]
        # An overwrite removes every file by itself, and is the only mode in which the schema can change.
        mode = "overwrite" if replaces_all else "append"
        properties = self._delta.properties(self._number + 1, self._old.id, notes)
        self._table.create_write_transaction(actions, mode, Schema(fields), commit_properties=properties)
        self._delta.make_durable(self._number + 1)
        self._remove_older_notes()

    def _make_way(self, added: list[Any]) -> None:
        """Make the changes that deltalake cannot put in one commit with the rows. Neither changes a row."""
        alter = self._table.alter
        # deltalake would commit such a column without the feature, and then refuse to open the table.
        if pa.timestamp("us") in self._file_schema.types and _NO_ZONE not in _features(self._table):
            alter.add_feature(TableFeatures.TimestampWithoutTimezone, True, commit_properties=_ONCE)
            self._follow()
        if added:
            properties = self._delta.properties(self._number + 1, self._old.id, self._interim_notes)
            alter.add_columns(added, commit_properties=properties)
            self._follow()

    def _follow(self) -> None:
        self._number += 1
        if self._table.version() != self._number:
            raise Changed(self._delta.name)

    def _remove_older_notes(self) -> None:
        for path in self._delta.fs.ls(f"{self._delta.parent}/{_NOTES}", detail=False):
            if (number := Path(path).stem).isdecimal() and int(number) >> _RANDOM_BITS <= self._number:
                with suppress(FileNotFoundError):
                    self._delta.fs.rm_file(path)


def _s3_options() -> dict[str, str]:
    """Point deltalake at the server that s3fs uses. It commits by a conditional put."""
    url = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return {"AWS_ENDPOINT_URL": url, "AWS_ALLOW_HTTP": str(url.startswith("http:")).lower()} if url else {}


def _features(table: DeltaTable) -> set[str]:
    return set(table.protocol().writer_features or ())


def _obstacle(table: DeltaTable) -> str | None:
    """Why files that are only added and removed would break one of the table's rules, if they would."""
    metadata = table.metadata()
    if metadata.partition_columns:
        return "it is partitioned"
    if 2 < table.protocol().min_writer_version < _FEATURE_LIST_VERSION or _features(table) - _FEATURES:
        return "it uses a feature such as constraints, a change data feed, column mapping or deletion vectors"
    if metadata.configuration.get("delta.appendOnly", "").lower() == "true":
        return "it has `delta.appendOnly` set"
    has_invariant = any("delta.invariants" in field.metadata for field in table.schema().fields)
    return "a column has an invariant" if has_invariant else None


def _statistics(footer: Any) -> str:
    """A file's count of rows and its columns' bounds, by which readers skip it."""
    lowest, highest, nulls = {}, {}, {}
    groups = list(map(footer.row_group, range(footer.num_row_groups)))
    for index, name in enumerate(footer.schema.names):
        found = [group.column(index).statistics for group in groups]
        if not all(it and it.has_null_count for it in found):
            continue
        nulls[name] = sum(it.null_count for it in found)
        found = [it for it in found if it.num_values]
        if found and all(it.has_min_max and it.logical_type.type != "DECIMAL" for it in found):
            low, high = _bound(min(it.min for it in found), up=False), _bound(max(it.max for it in found), up=True)
            if low is not None and high is not None:
                lowest[name], highest[name] = low, high
    return json.dumps({"numRecords": footer.num_rows, "minValues": lowest, "maxValues": highest, "nullCount": nulls})


def _bound(value: Any, *, up: bool) -> int | str | None:
    """None for a type whose bounds JSON would not give exactly. The log has times in milliseconds."""
    if isinstance(value, datetime):
        with suppress(OverflowError):
            return (value + timedelta(microseconds=999 * up)).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return None
    if isinstance(value, date):
        return value.isoformat()
    return value if type(value) is int or (isinstance(value, str) and len(value) <= _LONGEST_BOUND) else None
