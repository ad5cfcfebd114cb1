"""The destination that every warehouse and lake is, given its `Warehouse`."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import msgspec
import pyarrow as pa

from ....records.batches import fields_of
from ....records.column_types import TEXT, type_named
from ....records.destinations import ExistingColumn, Judge
from ....records.errors import PermanentError, StartOver, SyncError
from ....records.outcome import Batch, Refusal
from ....records.rows import Row
from ....records.stamps import Sighting
from ...context import Context
from ..parquet.appending import specs_in
from ..parquet.format import Parquet
from ..parquet.types import by_name
from ..staging.parts import Header, encoded, packed
from ..staging.run import Staging
from ..stamps import Stamps
from ..table_policy import ColumnSpec, TablePolicy
from .checks import RowChecks, gaps_in
from .keys import among, joined, key_batch
from .publishing import Plan, Publisher
from .reading_back import TableReader
from .recipe import Changed, Warehouse
from .scope import Scope, kept_rows
from .table import HeldRows, Table, TypeMap, notes_of, packed_schema, schema_in

_KEYS_A_CHUNK = 20_000


class WarehouseDestination:
    takes_columns = True

    def __init__(self, warehouse: Warehouse, context: Context, new_columns: str | None) -> None:
        self._warehouse = warehouse
        self._context = context
        self._sync = context.sync
        self._new_columns = new_columns
        self._errors = warehouse.errors
        self._policy = TablePolicy(context.sync, warehouse.name, new_columns)
        self._staging = Staging(
            warehouse.folders, warehouse.parent, context, revoke=self._revoke, when_lost=warehouse.when_staging_is_lost
        )

    def prepare(self) -> None:
        with self._errors():
            table = Table(self._warehouse)
            Stamps(table, self._context).look()  # Publishing would refuse too, but only after all was read.
            plan = Plan(run=uuid.uuid4().hex, fields=self._lasting_fields(table))
            self._check_types(table, plan)
            self._staging.drop(this_one_too=False)
            self._staging.create(msgspec.msgpack.encode(plan))

    def column_types(self, fields: Sequence[str]) -> dict[str, str]:
        return {name: spec.type for name, spec in self._specs(fields).items() if spec.type and spec.is_declared}

    def existing_columns(self, fields: Sequence[str]) -> dict[str, ExistingColumn]:
        return {
            name: ExistingColumn(type_named(spec.type) or TEXT, spec.origin != "fixed", widens=not spec.is_declared)
            for name, spec in self._specs(fields).items()
            if spec.type
        }

    def look_at_table(self) -> Sighting:
        with self._errors():
            return Stamps(Table(self._warehouse), self._context).look()

    def count(self, at_most: int) -> int:
        with self._errors():
            return self._table.count(self._scope)

    def holds(self, keys: Sequence[Row]) -> set[int]:
        if not self._has_key:
            return set()
        wanted = TypeMap(self._warehouse).batch(key_batch(keys, map(self._table.schema.field, self._sync.key)))
        found = among(joined(pa.table(wanted)), self._held)
        return {index for index, is_held in enumerate(found.to_pylist()) if is_held}

    def held_keys(self) -> Iterator[Row]:
        for rows in self.reader().rows(b"", self._sync.key, _KEYS_A_CHUNK) if self._has_key else ():
            yield from rows

    def reader(self) -> TableReader:
        return TableReader(self._warehouse, self._context, ignores_new_fields=self._new_columns == "ignore")

    def take_over(self, slice_number: int, token: int) -> bytes | None:
        with self._errors():
            return self._staging.take_over(slice_number, token)

    def write(self, batch: Batch, seal: Callable[[Sequence[Refusal]], bytes]) -> None:
        with self._errors():
            notes, checks = self._plan.fields, self._checks
        parquet = Parquet(self._sync.types, self._policy, checks.check_column)

        def encode(rows: Sequence[Row], types: Mapping[str, str]) -> tuple[dict[str, Any], bytes]:
            checks.check_fields(rows, fields_of(rows))
            return parquet.encode(rows, types, notes)

        declared = {name: kind for name, kind in batch.types.items() if kind}
        part = encoded(batch, {**declared, **self._sync.types}, encode, partial(parquet.suspects, notes=notes))
        kept = kept_rows(batch, part.refusals) if self._sync.within else b""
        header = Header(len(part.rows), part.columns, gaps_in(part.rows, part.columns) if self._key else [], len(kept))
        outcome = seal(part.refusals)
        with self._errors():
            self._staging.add(packed(header, outcome, part.payload + kept))

    def check_values(self, name: str, array: Any) -> None:
        """Raise BadValue for what this warehouse alone cannot hold."""

    def publish(self, token: int, staged_rows: int, judge: Judge) -> None:
        with self._errors():
            if not self._staging.sign_in(token, self._plan.run):
                return
        try:
            with self._errors():
                publisher = Publisher(self._warehouse, self._context, self._policy, self._plan, judge)
                publisher.publish(self._staging.parts(), staged_rows)
        except (PermanentError, StartOver):
            with suppress(SyncError), self._errors():
                if not self._is_published(self._plan.run):
                    self._staging.sign_out()
            raise

    def clean_up(self) -> None:
        with self._errors():
            self._staging.drop(this_one_too=True)

    def close(self) -> None:
        self._warehouse.close()

    @property
    def _key(self) -> Sequence[str]:
        return self._sync.key if self._sync.mode.upserts else ()

    @property
    def _has_key(self) -> bool:
        return bool(self._table.rows) and set(self._sync.key) <= set(self._table.schema.names)

    @cached_property
    def _table(self) -> Table:
        with self._errors():
            return Table(self._warehouse)

    @cached_property
    def _scope(self) -> Scope:
        return Scope(self._context, self._table.schema)

    @cached_property
    def _held(self) -> Any:
        with self._errors():
            return joined(self._table.stored_columns(self._scope, self._sync.key))

    @cached_property
    def _plan(self) -> Plan:
        return msgspec.msgpack.decode(self._staging.notes(), type=Plan)

    @cached_property
    def _checks(self) -> RowChecks:
        not_null = [field.name for field in schema_in(self._plan.fields) if not field.nullable]
        return RowChecks(self._key, not_null, self._warehouse.years(), self.check_values)

    def _specs(self, fields: Sequence[str]) -> dict[str, ColumnSpec]:
        return {name: spec for name, spec in specs_in(self._lasting_fields(self._table)).items() if name in fields}

    def _lasting_fields(self, table: Table) -> bytes:
        """The columns that the run starts from. A full refresh lays out afresh those of Rowcall's own table."""
        is_remade = self._sync.rebuilds and table.notes.is_own_table
        return packed_schema([field for field in table.schema if not (is_remade and field.name in table.own)])

    def _check_types(self, table: Table, plan: Plan) -> None:
        """Raise where `types` contradicts a user's column, or would lose a value of one of Rowcall's."""
        types, stored = self._sync.types, TypeMap(self._warehouse).type
        for name, spec in specs_in(plan.fields).items():
            wanted = by_name(types[name]).arrow if name in types and spec.origin == "fixed" else None
            if wanted is not None and stored(wanted) != stored(table.schema.field(name).type):
                raise self._policy.conflict(name, spec.type or "")
        HeldRows(table, plan.fields, self._sync).check_conversions(self._policy, types)

    def _revoke(self, folder: str, run: str) -> bool:
        """See that an earlier publisher of this run can never commit. False if one has."""
        version = self._warehouse.open()
        if version and run not in notes_of(version).runs.values():
            with suppress(Changed):  # Another commit does as well.
                version.fence()
            return not self._is_published(run)
        return version is None

    def _is_published(self, run: str) -> bool:
        return run in notes_of(self._warehouse.open()).runs.values()
