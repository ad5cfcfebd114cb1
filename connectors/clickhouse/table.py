"""ClickHouse's recipe: fill a second table, then exchange the two.

The notes are a row of `_rowcall_stamps`, under the UUID of the table that they describe. They are written before the
exchange, and so begin to count at the very moment that the rows do. Dropping a draft is what fences its publisher.
"""

import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import pyarrow as pa
from clickhouse_connect.driver.exceptions import Error

from ...records.errors import destination_refused
from ...records.identity import digest
from ..context import Context
from ..shared.arrow import types_by_name
from ..shared.parquet.format import grouped
from ..shared.staging.folders import Folders
from ..shared.stamps import STAMPS_PREFIX
from ..shared.tables import staging_prefix
from ..shared.warehouse.keys import Removal
from ..shared.warehouse.recipe import Changed, unsupported
from .client import MISSING, Server, literal, quoted, translated_errors
from .settings import ClickhouseSettings
from .staging import TableFolders

_MOMENT = pa.timestamp("us", "UTC")
_TYPES = {
    pa.bool_(): "Bool",
    pa.int16(): "Int16",
    pa.int32(): "Int32",
    pa.int64(): "Int64",
    pa.float32(): "Float32",
    pa.float64(): "Float64",
    pa.binary(): "String",
    pa.date32(): "Date32",
    _MOMENT: "DateTime64(6, 'UTC')",
}
_OLDEST_VERSION = (24, 10)  # The first with CLONE AS.
_ALL_YEARS_SINCE = (26, 7)  # Earlier servers clamp a date to these years without a word.
_OLD_YEARS = range(1900, 2300)
_DURABLE = "fsync_after_insert = 1, fsync_part_directory = 1"
_STAMPS = "(table_uuid String, is_spent UInt8, table_id String, notes String) ENGINE = ReplacingMergeTree(is_spent)"
_BYTES_AN_INSERT = 32 * 2**20


class _Found(NamedTuple):
    uuid: str
    engine: str
    rows: int  # With those that a lightweight delete has only hidden.
    has_views: bool
    altered_at: str
    last_block: int  # Each insert, update and delete takes a higher number, and a merge takes none.
    is_mutating: bool


class Clickhouse:
    def __init__(self, settings: ClickhouseSettings, context: Context) -> None:
        self.server = Server(settings.url)
        self.database, self.table_name = settings.whole_name()
        self.name = context.secrets.redact(f"{self.database}.{self.table_name}")
        self.target, self.stamps = self.named(self.table_name), self.named(STAMPS_PREFIX)
        self.folders: Folders = TableFolders(self.server, self.database)
        self.parent = ""
        self.when_staging_is_lost = (
            f"The run's `_rowcall_` table beside {self.name} is missing. Either it was dropped, or `url` leads to "
            "several servers. Give it one server's address, then resume the run."
        )
        self._key = context.sync.key
        self._run = f"{staging_prefix(context)}{context.generation}"  # So that drafts go when its staging does.
        self._drafts = f"_draft_{digest(self.table_name):x}_"

    def stored(self, arrow: Any) -> Any:
        """A String holds any bytes. A time with no zone is kept as UTC, so that no server's own zone shifts it."""
        if pa.types.is_timestamp(arrow):
            return _MOMENT
        return pa.binary() if pa.types.is_string(arrow) or pa.types.is_time(arrow) else arrow

    def years(self) -> range | None:
        return None if self.server.version >= _ALL_YEARS_SINCE else _OLD_YEARS

    def open(self) -> "ClickhouseVersion | None":
        if self.server.version < _OLDEST_VERSION:
            raise destination_refused("Rowcall needs ClickHouse 24.10 or later. Upgrade the server.")
        engines = self.server.rows(f"SELECT engine FROM system.databases WHERE name = {literal(self.database)}")
        if engines and engines != [["Atomic"]]:
            raise destination_refused(
                f"The database of {self.name} does not have the Atomic engine, so Rowcall cannot publish to it in one "
                "step. Name another database. Replicated databases and ClickHouse Cloud are not supported."
            )
        found = self.find(self.table_name)
        return ClickhouseVersion(self, found) if found else None

    def create(self, schema: Any, notes: str) -> None:
        name = self.new_draft()
        self.make_table(name, schema, self._key)
        try:
            self.save_notes(name, "", notes)
            self.server.run(f"RENAME TABLE {self.named(name)} TO {self.target}")
        except Error:
            self.drop(name)
            raise

    def errors(self) -> AbstractContextManager[None]:
        return translated_errors(self.name)

    def close(self) -> None:
        """Does nothing, since the process keeps its client."""

    def named(self, name: str) -> str:
        return quoted(self.database, name)

    def new_draft(self) -> str:
        return f"{self._run}{self._drafts}{uuid.uuid4().hex}"

    def drop_drafts(self, but: str | None = None) -> None:
        for name in self.server.tables(self.database, "_rowcall_"):
            if self._drafts in name and not (but and name.startswith(but)):
                self.drop(name)

    def drop(self, name: str) -> None:
        self.server.drop(self.database, name)

    def find(self, name: str) -> _Found | None:
        where = f"WHERE database = {literal(self.database)} AND table = {literal(name)}"
        found = self.server.rows(
            "SELECT uuid, engine, total_rows, notEmpty(dependencies_table), metadata_modification_time, greatest("
            f"(SELECT max(greatest(max_block_number, toInt64(data_version))) FROM system.parts {where} AND active),"
            f" (SELECT max(arrayMax(`block_numbers.number`)) FROM system.mutations {where})),"
            f" (SELECT count() > 0 FROM system.mutations {where} AND NOT is_done)"
            f" FROM system.tables WHERE database = {literal(self.database)} AND name = {literal(name)}"
        )
        return _Found(*found[0]) if found else None

    def make_table(self, name: str, schema: Any, order: Sequence[str]) -> None:
        columns = ", ".join(f"{quoted(field.name)} {_sql_type(field.type)}" for field in schema)
        key = ", ".join(quoted(column) for column in order if column in schema.names)
        self.server.run(
            f"CREATE TABLE {self.named(name)} ({columns}) ENGINE = MergeTree"
            f" ORDER BY {f'({key})' if key else 'tuple()'} SETTINGS allow_nullable_key = 1, {_DURABLE}"
        )

    def save_notes(self, name: str, table_id: str, notes: str) -> str:
        """Save the notes that count once this table has the target's name. Returns its UUID."""
        if not (found := self.find(name)):
            raise Changed(self.name)
        self.server.run(f"CREATE TABLE IF NOT EXISTS {self.stamps} {_STAMPS} ORDER BY table_uuid SETTINGS {_DURABLE}")
        row = {"table_uuid": [found.uuid], "table_id": [table_id], "notes": [notes]}
        self.server.insert(self.stamps, [pa.record_batch(row)])
        return found.uuid


class ClickhouseVersion:
    def __init__(self, clickhouse: Clickhouse, found: _Found) -> None:
        self.clickhouse, self.found, server = clickhouse, found, clickhouse.server
        if found.engine != "MergeTree":
            raise unsupported(clickhouse.name, "its engine is not plain MergeTree")
        if found.has_views:
            raise unsupported(clickhouse.name, "a materialized view reads it, and would not be shown the new rows")
        columns = server.rows(
            "SELECT name, type, default_kind, is_in_sorting_key FROM system.columns"
            f" WHERE database = {literal(clickhouse.database)} AND table = {literal(clickhouse.table_name)}"
            " ORDER BY position"
        )
        for name, *_ in (column for column in columns if column[2]):
            raise unsupported(clickhouse.name, f"its column {name!r} has a default or is computed")
        self.schema = pa.schema(_field(name, type_name) for name, type_name, *_ in columns)
        self.order = [name for name, _, _, is_in_order in columns if is_in_order]
        self.rows: int = server.rows(f"SELECT count() FROM {clickhouse.target}")[0][0]
        table_id, notes = self._saved()
        self.id: str = table_id or found.uuid
        self.notes: str | None = notes
        if (now := clickhouse.find(clickhouse.table_name)) is None or now.uuid != found.uuid:
            raise Changed(clickhouse.name)

    def read(self, names: Sequence[str]) -> Iterator[Any]:
        schema = pa.schema(self.schema.field(name).with_nullable(True) for name in names)
        query = f"SELECT {', '.join(map(quoted, names))} FROM {self.clickhouse.target}"
        for batch in self.clickhouse.server.batches(query):
            yield pa.record_batch(list(map(pa.Array.cast, batch.columns, schema.types)), schema=schema)

    def draft(self, schema: Any, keeps: Removal | None, notes: str) -> "ClickhouseDraft":
        draft = ClickhouseDraft(self)
        try:
            draft.start(schema, keeps)
        except Error:
            draft.discard()
            raise
        return draft

    def fence(self) -> None:
        self.clickhouse.drop_drafts()

    def _saved(self) -> Sequence[Any]:
        where = f"table_uuid = {literal(self.found.uuid)} AND NOT is_spent"
        try:
            found = self.clickhouse.server.rows(f"SELECT table_id, notes FROM {self.clickhouse.stamps} WHERE {where}")
        except Error as error:
            if error.code not in MISSING:
                raise
            found = []
        return found[0] if found else ("", None)


class ClickhouseDraft:
    def __init__(self, version: ClickhouseVersion) -> None:
        self._old, self._clickhouse, self._server = version, version.clickhouse, version.clickhouse.server
        self._name = self._clickhouse.new_draft()
        self._table = self._clickhouse.named(self._name)
        self._made = [self._name]
        self.kept = self.deleted = 0

    def start(self, schema: Any, keeps: Removal | None) -> None:
        """Copy the table's definition, with its order, indexes and comments, and then the rows that stay."""
        old, target, wanted = self._old.schema, self._clickhouse.target, types_by_name(schema)
        same = {it.name for it in old if wanted.get(it.name) == it.type}
        if not same or not set(self._old.order) <= same:  # ClickHouse alters no column that a table is sorted by.
            self._clickhouse.make_table(self._name, schema, self._old.order)
        else:
            # A clone shares the table's files, so an append costs only its own rows.
            self._server.run(f"CREATE TABLE {self._table} {'CLONE AS' if keeps and not keeps.key else 'AS'} {target}")
            self._alter([f"DROP COLUMN {quoted(name)}" for name in old.names if name not in same])
            places = ["FIRST", *(f"AFTER {quoted(name)}" for name in schema.names)]
            new = ((it, place) for it, place in zip(schema, places, strict=False) if it.name not in same)
            self._alter([f"ADD COLUMN {quoted(it.name)} {_sql_type(it.type)} {place}" for it, place in new])
        if keeps:
            self.kept = self._copy(keeps) if keeps.key else self._old.rows

    def add(self, batches: Iterable[Any]) -> None:
        for group in grouped(batches, _BYTES_AN_INSERT):
            self._server.insert(self._table, group)

    def count(self) -> int:
        return int(self._server.rows(f"SELECT count() FROM {self._table}")[0][0])

    def commit(self, notes: str) -> None:
        """Of two publishers, each drops the other's draft before it looks at the table, so only one can exchange."""
        clickhouse = self._clickhouse
        own_uuid = clickhouse.save_notes(self._name, self._old.id, notes)
        clickhouse.drop_drafts(but=self._name)
        # The copy lacks whatever a mutation has yet to do.
        if self._old.found.is_mutating or clickhouse.find(clickhouse.table_name) != self._old.found:
            self.discard()
            raise Changed(clickhouse.name)
        self._server.run(f"EXCHANGE TABLES {self._table} AND {clickhouse.target}")
        # A proxy that sent the statement twice would have exchanged them back.
        is_back = (left := clickhouse.find(self._name)) is not None and left.uuid == own_uuid
        self.discard()
        if is_back:
            raise Changed(clickhouse.name)
        spent = {"table_uuid": [self._old.found.uuid], "is_spent": [1]}
        self._server.insert(clickhouse.stamps, [pa.record_batch(spent)])

    def discard(self) -> None:
        for name in self._made:
            self._clickhouse.drop(name)

    def _alter(self, changes: list[str]) -> None:
        if changes:
            self._server.run(f"ALTER TABLE {self._table} {', '.join(changes)}")

    def _copy(self, removal: Removal) -> int:
        """Copy the rows that stay, inside the server. Returns how many there should be."""
        target, columns = self._clickhouse.target, ", ".join(map(quoted, self._old.schema.names))
        is_replaced, is_deleted = (condition or "0" for condition in removal.conditions(self._among))
        counts = f"SELECT countIf({is_replaced}), countIf({is_deleted}) FROM {target}"
        [[replaced, self.deleted]] = self._server.rows(counts)
        self._server.run(
            f"INSERT INTO {self._table} ({columns}) SELECT {columns} FROM {target}"
            f" WHERE NOT {is_replaced} AND NOT ({is_deleted})"
        )
        return int(self._old.rows - replaced - self.deleted)

    def _among(self, keys: Any) -> str:
        """Upload keys, and return a condition for the rows that have one of them."""
        name, columns = f"{self._name}_{len(self._made)}", ", ".join(map(quoted, keys.column_names))
        self._made.append(name)
        self._clickhouse.make_table(name, keys.schema, ())
        for group in grouped(keys.to_batches(), _BYTES_AN_INSERT):
            self._server.insert(self._clickhouse.named(name), group)
        return f"ifNull(({columns}) IN (SELECT {columns} FROM {self._clickhouse.named(name)}), 0)"


def _sql_type(arrow: Any) -> str:
    return f"Nullable({f'Decimal({arrow.precision}, {arrow.scale})' if pa.types.is_decimal(arrow) else _TYPES[arrow]})"


def _field(name: str, type_name: str) -> Any:
    """A column as Arrow's field. One whose type Rowcall never makes has the null type, which no user's column may."""
    plain = re.sub(r"^Nullable\((.*)\)$", r"\1", re.sub(r"^LowCardinality\((.*)\)$", r"\1", type_name))
    arrow = next((arrow for arrow, known in _TYPES.items() if known == plain), None)
    if re.fullmatch(r"DateTime64\(6(, '.*')?\)", plain):
        arrow = _MOMENT
    elif (sized := re.fullmatch(r"Decimal\((\d+), (\d+)\)", plain)) and int(sized[1]) <= 38:
        arrow = pa.decimal128(int(sized[1]), int(sized[2]))
    return pa.field(name, pa.null()) if arrow is None else pa.field(name, arrow, nullable="Nullable(" in type_name)
