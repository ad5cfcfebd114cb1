"""The recipe: load the new rows into a draft, then delete, insert and save the notes in one transaction.

DDL commits by itself. So new columns are added just before that transaction, and a table whose columns change in any
other way is made afresh from its draft, in one statement. Dropping that draft is what fences its publisher.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import pyarrow as pa

from .....records.errors import TransientError, destination_refused
from ....context import Context
from ...parquet.format import grouped, write_groups
from ...staging.folders import Folders
from ...tables import staging_prefix
from ..keys import Removal
from ..recipe import Changed, unsupported
from ..table import Notes, notes_of, packed_schema, schema_in
from .client import ROW, Client, Described
from .notes import NotesTable
from .staging import DraftFolders

FILE_BYTES = 512 * 2**20  # Before compression. BigQuery allows a table 1,500 loads a day.


class SqlWarehouse:
    def __init__(self, client: Client, staging: str, context: Context) -> None:
        self.client = client
        self.name = context.secrets.redact(f"{client.namespace}.{client.target}")
        self._staging = DraftFolders(staging, context, self.drop_drafts)
        self.folders: Folders = self._staging
        self.parent, self.when_staging_is_lost = self._staging.parent, self._staging.when_lost
        self._drafts = staging_prefix(context)
        self._generation = context.generation

    def stored(self, arrow: Any) -> Any:
        return self.client.stored(arrow)

    def years(self) -> range | None:
        return self.client.years

    def open(self) -> "SqlVersion | None":
        described = self.client.describe(self.client.target)
        return SqlVersion(self, described) if described else None

    def create(self, schema: Any, notes: str) -> None:
        client = self.client
        columns = ", ".join(client.definitions(it.with_name(client.column_for(it.name)) for it in schema))
        client.make_namespace()
        options = client.options(NotesTable(client, self.name).offer("", notes), replaces=False)
        with self.yielding(lambda: client.describe(client.target) is not None):
            client.run(f"CREATE TABLE {client.path(client.target)} ({columns}) {options}")

    @contextmanager
    def errors(self) -> Iterator[None]:
        with self._staging.errors():
            try:
                yield
            except self.client.library_errors as error:
                raise self.client.translated(error, self.name) from None

    def close(self) -> None:
        self.client.close()

    @contextmanager
    def yielding(self, has_moved: Callable[[], bool]) -> Iterator[None]:
        """Raises Changed for an error that another publisher's work explains."""
        try:
            yield
        except self.client.library_errors:
            if has_moved():
                raise Changed(self.name) from None
            raise

    def new_draft(self) -> str:
        return f"{self._drafts}{self._generation}_{uuid.uuid4().hex}"

    def drop_drafts(self, generation: int | None = None) -> None:
        """This sync's, or only those of one generation."""
        for name in self.client.tables(self._drafts if generation is None else f"{self._drafts}{generation}_"):
            self.client.drop(name)


class SqlVersion:
    def __init__(self, warehouse: SqlWarehouse, described: Described) -> None:
        self.warehouse, self.described, client = warehouse, described, warehouse.client
        if described.obstacle:
            raise unsupported(warehouse.name, described.obstacle)
        self.saved = NotesTable(client, warehouse.name)
        self.id, self.notes = self.saved.of(described)
        if self.notes is None and self.is_altered():  # These are the notes of a table that has just replaced it.
            raise Changed(warehouse.name)
        own = {client.column_for(name): name for name in schema_in(notes_of(self).fields).names}
        self.columns = {own.get(it.name) or client.field_for(it.name): it for it in described.columns}  # By field.
        if len(self.columns) < len(described.columns):
            raise unsupported(warehouse.name, "two of its columns' names differ only in case")
        self.schema = pa.schema(column.with_name(name) for name, column in self.columns.items())
        self._rows: int | None = None

    @property
    def rows(self) -> int:
        if self._rows is None:
            self._rows = self.warehouse.client.count(self.warehouse.client.target)
        return self._rows

    def read(self, names: Sequence[str]) -> Iterator[Any]:
        client, schema = self.warehouse.client, pa.schema(self.schema.field(it).with_nullable(True) for it in names)
        for arrays in client.read(client.target, {self.columns[it.name].name: it.type for it in schema}):
            yield pa.record_batch(arrays, schema=schema)

    def draft(self, schema: Any, keeps: Removal | None, notes: str) -> "SqlDraft":
        if (other := self.saved.draft) and self.warehouse.client.describe(other):
            raise TransientError(
                "destination_unavailable",
                f"Another sync is making the table {self.warehouse.name} afresh. If none is running, resume that "
                f"sync's run, or drop the table {other}.",
            )
        draft = SqlDraft(self, schema, notes)
        with self.yielding():
            draft.start(keeps)
        return draft

    def fence(self) -> None:
        self.saved.fence()
        self.warehouse.drop_drafts()

    def is_altered(self) -> bool:
        return self.warehouse.client.describe(self.warehouse.client.target) != self.described

    def yielding(self) -> Any:
        return self.warehouse.yielding(lambda: self.saved.has_moved() or self.is_altered())


class SqlDraft:
    """Its tables' columns are named by number, since loading a file has narrower rules for names than a table has."""

    def __init__(self, version: SqlVersion, schema: Any, notes: str) -> None:
        self._old, self._schema, self._notes = version, schema, notes
        self._client = client = version.warehouse.client
        self._target = client.path(client.target)
        self._name = version.warehouse.new_draft()
        self._made: list[str] = []
        self._deletions: list[str] = []  # Conditions on the old rows.
        self._columns = [
            version.columns[it.name].with_type(it.type)
            if it.name in version.columns
            else it.with_name(client.column_for(it.name))
            for it in schema
        ]
        self._is_remade = self._columns[: len(version.columns)] != list(version.columns.values())
        self.kept = self.deleted = 0

    def start(self, keeps: Removal | None) -> None:
        old, client = self._old, self._client
        if self._is_remade and (fittings := client.fittings(client.target)):
            raise destination_refused(
                f"A column of {old.warehouse.name} must change its type or go, which takes making the table afresh, "
                f"and that would lose its {fittings}. Nothing was changed. Name the column's present "
                "type in `types`, or remove that from the table for one run."
            )
        self._make(self._name, self._schema)
        if keeps is None:
            self._deletions = ["TRUE"] * bool(old.rows)
            return
        conditions = keeps.conditions(self._among)
        replaced, self.deleted = (0 if it is None else client.count(client.target, it) for it in conditions)
        self._deletions = [it for it, rows in zip(conditions, (replaced, self.deleted), strict=True) if it and rows]
        self.kept = old.rows - replaced - self.deleted

    def add(self, batches: Iterable[Any]) -> None:
        with self._old.yielding():
            self._load(self._name, self._schema, batches)

    def count(self) -> int:
        with self._old.yielding():
            return self.kept + self._client.count(self._name)

    def commit(self, notes: str) -> None:
        try:
            with self._old.yielding():
                if self._old.is_altered():
                    raise Changed(self._old.warehouse.name)
                (self._remake if self._is_remade else self._change)(notes)
        except Changed:
            self.discard()
            raise
        self.discard()

    def discard(self) -> None:
        while self._made:
            self._client.drop(self._made.pop())

    def _change(self, notes: str) -> None:
        old, client = self._old, self._client
        if added := self._columns[len(old.columns) :]:
            old.saved.commit(old.described, old.id, self._notes_with_new_columns())
            definitions = client.between_new_columns.join(client.definitions(added))
            client.run(f"ALTER TABLE {self._target} ADD COLUMN {definitions}")
        deletes = [f"DELETE FROM {self._target} AS {ROW} WHERE {condition}" for condition in self._deletions]
        names = ", ".join(client.quoted(column.name) for column in self._columns)
        insert = f"INSERT INTO {self._target} ({names}) {self._select()} WHERE TRUE"
        old.saved.commit(old.described, old.id, notes, [*deletes, insert])

    def _remake(self, notes: str) -> None:
        old, client = self._old, self._client
        comment = old.saved.offer(old.id, notes)
        old.saved.announce(self._name)
        columns, options = ", ".join(client.definitions(self._columns)), client.options(comment, replaces=True)
        client.run(f"CREATE OR REPLACE TABLE {self._target} ({columns}) {options} AS {self._select()}")
        made = client.describe(client.target)
        if made is None or made.comment != comment:
            raise Changed(old.warehouse.name)
        old.saved.commit(made, old.id, notes)  # So that the comment is free for the user's own.

    def _notes_with_new_columns(self) -> str:
        """The old notes, but with the new columns as Rowcall's. The old columns' values are not yet converted."""
        old, new = notes_of(self._old), msgspec.json.decode(self._notes, type=Notes)
        added = [field for field in schema_in(new.fields) if field.name not in self._old.columns]
        old.fields = packed_schema([*(it for it in schema_in(old.fields) if it.name in self._old.columns), *added])
        old.makers = old.makers | {field.name: new.makers[field.name] for field in added}
        return old.text

    def _select(self) -> str:
        names = ", ".join(map(self._client.quoted, _numbered(self._schema).names))
        return f"SELECT {names} FROM {self._client.path(self._name)}"

    def _among(self, keys: Any) -> str:
        """Upload keys, and return a condition for the rows that have one of them."""
        client, name = self._client, f"{self._name}_{len(self._made)}"
        self._make(name, keys.schema)
        self._load(name, keys.schema, keys.to_batches())
        pairs = zip(_numbered(keys.schema).names, (self._old.columns[it].name for it in keys.column_names), strict=True)
        equal = " AND ".join(f"given.{client.quoted(given)} = {ROW}.{client.quoted(own)}" for given, own in pairs)
        return f"EXISTS (SELECT 1 FROM {client.path(name)} AS given WHERE {equal})"

    def _make(self, name: str, schema: Any) -> None:
        client = self._client
        self._made.append(name)
        columns = ", ".join(client.definitions(_numbered(schema)))
        client.run(f"CREATE {client.scratch_table} {client.path(name)} ({columns})")

    def _load(self, name: str, schema: Any, batches: Iterable[Any]) -> None:
        numbered, groups = _numbered(schema), grouped(batch for batch in batches if batch.num_rows)
        for first in groups:
            with TemporaryDirectory(prefix="rowcall-") as folder:
                file = Path(folder, f"{uuid.uuid4().hex}.parquet")
                write_groups(file, numbered, chain([first], groups), FILE_BYTES)
                self._client.load(name, file, numbered)


def _numbered(schema: Any) -> Any:
    return pa.schema((f"C{number}", arrow) for number, arrow in enumerate(schema.types))
