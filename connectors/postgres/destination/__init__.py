"""The `postgres` destination. Rows are staged exactly once, then published in one transaction."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import cast

import msgspec
from psycopg import errors

from ....config.sync import Sync as Sync
from ....records import tables
from ....records.checksums import Checksums
from ....records.column_types import KINDS, TEXT, Type, type_named
from ....records.destinations import ExistingColumn, Judge
from ....records.errors import StartOver, bad_configuration
from ....records.outcome import Batch, Refusal
from ....records.rows import Row, parse_json
from ....records.stamps import Sighting
from ...capabilities import Member
from ...context import Context
from ...shared.stamps import Stamps
from ...shared.tables import PUBLISHING, is_storable
from ..catalog import list_tables
from ..client import ConfiguredConnection, connect, fetch_size, listed, quoted, translated_errors
from ..settings import PostgresDestinationSettings, split_table
from . import linking
from .catalog import Table, base_type, declared_type, schema_of, source_type
from .deleting import held_among, unstaged
from .encoding import Encoder
from .exactness import model_of
from .layout import Column, Layout, LayoutPlanner
from .publishing import WORK_MEMORY, Publisher
from .reading_back import PostgresReader
from .scope import Scope
from .skipping import Skipped, Skipper
from .staging import Staging, copy_lines
from .stamps import PostgresStamps
from .target import Target

_KEYS_A_FETCH = 1000


class PostgresDestination:
    takes_columns = True

    def __init__(
        self, settings: PostgresDestinationSettings, context: Context, conn: ConfiguredConnection | None = None
    ) -> None:
        try:
            schema, name = split_table(settings.table or "")
        except ValueError as error:
            raise bad_configuration(f"The destination's `table` {error}.") from None
        self._sync = context.sync
        self._new_columns = settings.new_columns
        self._upsert_key = list(context.sync.key) if context.sync.mode.upserts else []
        self._conn = conn = conn or connect(
            settings.url,
            "destination",
            # A frozen worker must lose its locks before its lease passes to another.
            idle_in_transaction_session_timeout=f"{context.lease.total_seconds() * 800:.0f}ms",
            statement_timeout="0",
            TimeZone="UTC",  # For times that have none.
        )
        with translated_errors("destination"):
            schema = schema or schema_of(conn, name)
            self._stamps = PostgresStamps(conn, settings.staging_schema or schema, quoted(schema, name))
        self._staging = Staging(conn, settings.staging_schema or schema, context)
        self._target = Target(conn, context.sync, schema, name, Stamps(self._stamps, context), self._new_columns)
        self._layout = Layout()
        self._skipper = Skipper(conn, context.sync, self._staging, self._target)
        self._source_type = cache(partial(source_type, conn))
        self._line = self._token = 0

    def prepare(self) -> None:
        if self._sync.writes_only_copies:
            self.look_at_table()  # Publishing would refuse too, but only after all was read.
        with self._errors():
            table = self._target.find()
            planner = self._planner(table)
            for name in self._sync.types.values():
                declared_type(self._conn, name)
            if table:
                self._target.check_privileges(table)
                self._target.check_lifetime(table, planner.layout_of(self._upsert_key))
                self._target.check_conversions(table, self._planner(table, "ignore").layout_of(self._sync.types))
            else:
                self._target.prepare_schema()
            if table and self._upsert_key:
                self._target.check_key(table, planner.layout_of(self._upsert_key))
                self._target.check_new_key(table, planner.layout_of(self._upsert_key))
            if table and self._sync.within:
                with self._conn.transaction():
                    Scope(self._conn, self._sync, self._target, table)  # Checks its values.
            self._staging.drop(this_one_too=False)
            may_refuse = self._sync.within or (table and table.may_refuse(self._upsert_key))
            may_update = table and self._sync.key and not self._sync.mode.appends
            keeps_notes = table and may_update and not table.nulls_what_is_lacking(self._sync.name)
            self._staging.create(Layout(keeps_source_rows=bool(may_refuse), usual_fields=0 if keeps_notes else None))
            self._stamps.prepare()

    def list_tables(self) -> list[tables.Table]:
        with self._errors():
            return list_tables(self._conn)

    def look_at_table(self) -> Sighting:
        with self._errors(), self._conn.transaction():
            self._target.find()  # Raises where it is not a table.
            return self._target.stamps.look()

    def held_keys(self) -> Iterator[Row]:
        return self._keys(lambda table, key: "true")

    def unstaged_keys(self) -> Iterator[Row]:
        def is_unstaged(table: Table, key: Layout) -> str:
            staged = {column.name: column.type for column in self._staging.layout().staged.values()}
            # Until the table is fitted, its key may have another type, and then all its keys are listed.
            names = self._target.key_columns(key)
            if any(name not in table.columns or staged.get(name) != table.columns[name].type for name in names):
                return "true"
            self._conn.execute(f"SET LOCAL work_mem = '{WORK_MEMORY}'")
            skipped = Skipped(self._conn, self._sync, self._staging, self._target)
            skipped.settle(table)
            return (skipped.unread() or unstaged(self._staging.rows, table, key))("t")

        return self._keys(is_unstaged)

    def _keys(self, condition: Callable[[Table, Layout], str]) -> Iterator[Row]:
        with self._errors(), self._conn.transaction(force_rollback=True):
            self._conn.execute("SET LOCAL idle_in_transaction_session_timeout = 0")  # The caller sets the pace.
            if table := self._target.find():
                key = self._planner(table).layout_of(self._sync.key)
                inside = Scope(self._conn, self._sync, self._target, table).has_live("t")
                wanted = f"{self._target.sql} t WHERE {inside} AND {condition(table, key)}"
                query = f"SELECT json_build_array({listed(self._target.key_columns(key))})::text FROM {wanted}"
                stream = self._conn.cursor().stream(query.encode(), size=fetch_size(_KEYS_A_FETCH))
                with closing(cast("Generator[tuple[str], None, None]", stream)) as found:
                    yield from (dict(zip(self._sync.key, parse_json(values), strict=False)) for (values,) in found)

    def count(self, at_most: int) -> int:
        with self._errors(), self._conn.transaction():
            if not (table := self._target.find()):
                return 0
            return Scope(self._conn, self._sync, self._target, table).count(at_most)

    def holds(self, keys: Sequence[Row]) -> set[int]:
        with self._errors(), self._conn.transaction(force_rollback=True):
            if not (table := self._target.find()):
                return set()
            key = self._planner(table).layout_of(self._sync.key)
            scope = Scope(self._conn, self._sync, self._target, table)
            return held_among(self._conn, self._target, table, scope, key, keys, scratch=self._staging.keys)

    def column_types(self, fields: Sequence[str]) -> dict[str, str]:
        """The types that the table imposes on these fields. A column that can widen imposes none."""
        with self._errors():
            planner = self._planner(self._target.find(), "ignore")
            return {field: column.type for field, column in planner.layout_of(fields).staged.items() if column.fixed}

    def column_names(self) -> list[str]:
        with self._errors():
            table = self._target.find()
        return list(table.columns) if table else []

    def existing_columns(self, fields: Sequence[str]) -> dict[str, ExistingColumn]:
        with self._errors():
            table = self._target.find()
            staged = self._planner(table, "ignore").layout_of(filter(is_storable, fields)).staged if table else {}
        own = {name for name, column in table.columns.items() if column.tag} if table else set()
        return {
            field: ExistingColumn(_model(column), is_own=column.name in own, widens=not column.fixed)
            for field, column in staged.items()
            if column.fixed or column.kind
        }

    def reader(self) -> PostgresReader:
        return PostgresReader(self._conn, self._sync, self._target, self._new_columns)

    def checksums(self) -> Checksums | None:
        return self.reader().checksums()

    def take_over(self, slice_number: int, token: int) -> bytes | None:
        self._line, self._token = slice_number, token
        with self._errors():
            return self._staging.take_over(slice_number, token)

    def write(self, batch: Batch, seal: Callable[[Sequence[Refusal]], bytes]) -> None:
        encoder = Encoder(batch, required=self._upsert_key)
        hold = partial(self._staging.hold, self._line, self._token)
        with self._errors():
            while True:
                self._make_room_for(encoder)
                names, lines, fit = encoder.encode(self._layout)
                text = encoder.verbatim(self._layout)
                compares = text and self._skipper.get_ready(batch, text, self._layout, hold)
                with self._staging.held(self._line, self._token) as layout:
                    encoded_as, self._layout = self._layout, layout
                    if self._layout == encoded_as:  # Otherwise another slice has changed it meanwhile.
                        fit = self._skipper.differing(text) if text and compares else fit
                        refused = copy_lines(self._conn, self._staging.rows, names, lines, batch.position, fit)
                        encoder.note_refused(refused, self._layout)
                        self._staging.save(self._line, seal(encoder.refusals))
                        return

    def publish(self, token: int, staged_rows: int, judge: Judge) -> None:
        self._publish(token, [(self, staged_rows, judge)])

    def publish_together(self, token: int, members: Sequence[Member]) -> None:
        opened = [
            (PostgresDestination(it.settings, it.context, self._conn), it.staged_rows, it.judge) for it in members
        ]
        self._publish(token, opened)

    def _publish(self, token: int, members: Sequence[tuple["PostgresDestination", int, Judge]]) -> None:
        due, name = [], None
        for member in members:
            due += [] if member[0].take_over(PUBLISHING, token) else [member]
            name = name or self._conn.settings["application_name"]
        self._conn.settings["application_name"] = name or ""  # The first that a later holder will look for.
        with self._errors(*(destination._staging for destination, *_ in members)):
            publishers = [destination._publisher(token, staged_rows, judge) for destination, staged_rows, judge in due]
            self._conn.settings.pop("TimeZone", None)  # The table's own defaults and triggers expect the server's.
            linking.publish(self._conn, publishers)

    def _publisher(self, token: int, staged_rows: int, judge: Judge) -> Publisher:
        if self._sync.infer_types:
            self._give_types(token, judge.inferred_types())
        return Publisher(self._conn, self._sync, self._staging, self._target, judge, token, staged_rows)

    def clean_up(self) -> None:
        with self._errors():
            self._staging.drop(this_one_too=True)

    def close(self) -> None:
        self._conn.give_back()

    def _make_room_for(self, encoder: Encoder) -> None:
        known = {field: self._source_type(name) for field, name in encoder.source_types.items()}
        declared = {field: found.sql for field, found in known.items() if found}
        if encoder.fits(self._layout, declared):
            return
        with self._staging.held(self._line, self._token, for_ddl_on=self._staging.rows) as current:
            self._layout = current
            if not current.holds(encoder.kinds, declared):
                planner = self._planner(self._target.find())
                wider = planner.extended(current, encoder.kinds, declared)
                self._staging.change_layout(current, wider)
                self._layout = wider

    def _give_types(self, token: int, types: Mapping[str, str]) -> None:
        """Converts staged columns of text to the types that were inferred for them."""
        with self._staging.held(PUBLISHING, token, for_ddl_on=self._staging.rows) as old:
            typed = {
                field: Column(name=column.name, kind=types[field])
                if types[field] in KINDS
                else Column(name=column.name, fixed=base_type(self._conn, types[field]))
                for field, column in old.staged.items()
                if field in types and column.kind == "text"
            }
            if typed:
                self._staging.change_layout(old, msgspec.structs.replace(old, columns=old.columns | typed))

    def _planner(self, table: Table | None, new_columns: str | None = None) -> LayoutPlanner:
        if table and self._target.is_rebuilt(table):
            users = {name: column for name, column in table.columns.items() if not column.tag}
            return LayoutPlanner(self._conn, self._sync, replace(table, columns=users), new_columns or "add")
        return LayoutPlanner(self._conn, self._sync, table, new_columns or self._new_columns)

    @contextmanager
    def _errors(self, *others: Staging) -> Iterator[None]:
        with translated_errors("destination"):
            try:
                yield
            except errors.UndefinedTable as error:
                if any(staging.owns(error) for staging in (self._staging, *others)):
                    raise StartOver("staging_lost", "Something keeps dropping the run's `_rowcall_` tables.") from None
                raise


def _model(column: Column) -> Type:
    """A column's type in the type model. One that only Postgres can judge takes any text."""
    return (model_of(column.fixed) if column.fixed and not column.fixed.is_array else type_named(column.type)) or TEXT
