"""Finds each field's column, and maps the type that the table policy decides to one of the database's."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial, reduce
from itertools import chain
from operator import or_

from sqlalchemy import Connection

from ....config.sync import Sync
from ....records.changes import TIMELINE_FIELDS
from ....records.column_types import MICROSECOND_PLACES, NUMERIC, TEXT, Type, plain_name, type_named
from ....records.errors import bad_configuration, destination_refused
from ....records.schema_changes import SchemaChange, added, altered, gone
from ....records.values import as_text
from ...shared.table_policy import LIFETIME_TYPE, ColumnSpec, HeldTable, Lifetime, TablePolicy
from ...shared.tables import name_suffix, table_label
from .dialects import Dialect
from .pieces import Shape, Summary
from .schema import FIXED, NO_KIND, FieldColumn, Layout, Table, TableColumn, postgres_name
from .scope import Scope
from .stamps import SqlStamps

_MOMENT = Type(LIFETIME_TYPE, scale=MICROSECOND_PLACES)
_MAX_NAME = 64  # MariaDB's limit.
_PLAIN_NAME = re.compile(r"[^\U00010000-\U0010ffff]*[^\s\U00010000-\U0010ffff]")


class Planner:
    def __init__(self, dialect: Dialect, sync: Sync, new_columns: str | None) -> None:
        self._dialect = dialect
        self._sync = sync
        self._policy = TablePolicy(sync, sync.destination.settings["table"], new_columns)
        self._lifetime = Lifetime(sync, new_columns)
        self._key = sync.key if sync.mode.upserts else ()
        self._where = table_label(sync)

    def check(self, conn: Connection) -> None:
        """Raises now, before anything is read, what would stop publishing whatever the rows."""
        for name in self._sync.types.values():
            if type_named(name) is None:
                raise bad_configuration(f"`types` names {name}, which is no Postgres type that `sql` can map.")
        # The other table may be emptied too, where this is one of many.
        if self._sync.clears and not self._sync.table and (table := self._table(conn)) and table.cascades:
            raise destination_refused(
                f"Emptying {self._where} would change another table, whose foreign key cascades. Use `mode: upsert`."
            )
        self.check_conversions(conn, self._existing(conn, self._sync.types))
        self.scope(conn)
        lacking = [field for field, column in self.columns_for(conn, self._key).items() if not column]
        self._policy.check_new_key(lacking, lambda: self._has_rows_by_former_key(conn))

    def _has_rows_by_former_key(self, conn: Connection) -> bool:
        stamps = SqlStamps(self._dialect, conn).stamps
        return bool(self._table(conn) and stamps.former_key(self._key) and self._dialect.holds_rows(conn))

    def check_conversions(self, conn: Connection, fields: Mapping[str, FieldColumn]) -> None:
        """Raises if `types` changes a column in which some value would not survive."""
        for field, new in self._sync.types.items():
            if field in fields and (old := fields[field].before) and old.tag:
                with closing(self._dialect.values(conn, old)) as pages:
                    values = chain.from_iterable(pages)
                    texts = map(as_text, map(bool, values) if old.model.family == "boolean" else values)
                    self._policy.check_conversion(field, old.spec.type or "text", new, texts)

    def changes(self, conn: Connection, layout: Layout) -> list[SchemaChange]:
        """How the table differs from this layout. Ask before it is fitted."""
        table = layout.table or SqlStamps(self._dialect, conn).read_target()
        old, changes = {column.name: column for column in table.columns} if table else {}, []
        for new in layout.columns if table else ():
            before = old.pop(new.name, None)
            if before and before.tag == new.tag == "numeric":  # It may have gained places, or become a float.
                was, now = (postgres_name(each.type or NUMERIC) or "numeric" for each in (before, new))
                changes += altered(self._policy.table, new.name, was, now, is_wider=True)
            else:
                changes += self._policy.changes(new.name, before.spec if before else None, new.spec)
        for name in layout.lifetime if table else ():
            changes += [] if old.pop(name, None) else [added(self._policy.table, name, LIFETIME_TYPE)]
        own = [column for column in old.values() if layout.table is None or column.name in layout.own]
        return changes + [gone(self._policy.table, column.name, column.spec.type or "text") for column in own]

    def scope(self, conn: Connection, layout: Layout | None = None, target: str | None = None) -> Scope:
        """The run's scope in the table as it is, or in a table that has been fitted to `layout`."""
        fields = self._existing(conn, self._sync.within) if self._sync.within else {}
        end = self._lifetime.end
        if end and not layout and not ((table := self._dialect.read_table(conn)) and _column_named(table, end)):
            end = None  # The table has yet to gain it.
        fields |= layout.fields if layout else {}
        return Scope(self._dialect, conn, target or self._dialect.target, fields, end)

    def _existing(self, conn: Connection, fields: Iterable[str]) -> dict[str, FieldColumn]:
        """The columns that the table already has for these fields."""
        found = [field for field, column in _matches(self._table(conn), list(fields)).items() if column]
        placed = self.layout(conn, Summary(dict.fromkeys(found, Shape()))).fields
        return {field: column for field, column in placed.items() if column.before}

    def columns_for(self, conn: Connection, fields: Sequence[str]) -> dict[str, TableColumn | None]:
        return _matches(self._table(conn), fields)

    def column_names(self, conn: Connection) -> list[str]:
        return [column.name for column in table.columns] if (table := self._table(conn)) else []

    def fixed_types(self, conn: Connection, fields: Sequence[str]) -> dict[str, str]:
        specs = {field: column.spec for field, column in self.columns_for(conn, fields).items() if column}
        return {field: spec.type for field, spec in specs.items() if spec.type and spec.is_declared}

    def layout(self, conn: Connection, summary: Summary, time: datetime | None = None) -> Layout:
        """`time` is that of publishing, and by default the present."""
        table = self._table(conn)
        staged = [field for field in summary.shapes if not (self._sync.cdc and field in TIMELINE_FIELDS)]
        matches = _matches(table, list(dict.fromkeys([*staged, *self._key])))
        key_names = {column.name if (column := matches[field]) else field for field in self._key}
        self._lifetime.check_fields(matches)
        lifetime, cleared = self._lifetime_of(conn, table, key_names)
        lacks_index = bool(self._key) and self._dialect.lacks_index(table, key_names)
        if lacks_index and table and not (table.made_by_rowcall or self._sync.mode.keeps_versions):
            raise bad_configuration(
                f"`mode: {self._sync.mode}` needs a primary key or unique index on exactly ({', '.join(self._key)}) "
                f"in {self._where}. Create one, or change `key`."
            )
        taken = {_folded(column.name) for column in table.columns} if table else set()
        fields = {}
        for field, before in matches.items():
            if before.generated if before else not self._adds(table, field):
                if field in self._key:
                    raise bad_configuration(f"The key {field!r} has no column in {self._where}.")
                continue
            name = before.name if before else field if _is_free(field, taken) else _hashed(field)
            taken.add(_folded(name))
            fields[field] = self._placed(conn, field, name, before, summary, lacks_index)
        key = [fields[field].column for field in self._key]
        own = self._own(conn, table, fields.values())
        return Layout(table, fields, key, lacks_index, own, lifetime, cleared, time or datetime.now(UTC))

    def _lifetime_of(
        self, conn: Connection, table: Table | None, key: set[str]
    ) -> tuple[dict[str, FieldColumn], list[str]]:
        """The lifetime columns, and those that an upsert nulls. Raises where the table does not suit the mode."""
        cleared = []
        if table:
            held = HeldTable(
                made_by_rowcall=table.made_by_rowcall,
                of_fields=[column.name for column in table.columns if column.tag],
                others={column.name: _holds_moments(column) for column in table.columns if not column.tag},
                unique_keys=table.unique_keys,
                stamped=SqlStamps(self._dialect, conn).stamps.lifetime,
                has_rows=partial(self._dialect.holds_rows, conn),
            )
            self._lifetime.missing(held, key)
            cleared = self._lifetime.cleared(held)
        placed = {}
        for name in self._lifetime.columns:
            before = _column_named(table, name) if table else None
            column = before or replace(self._dialect.column(name, _MOMENT, "", 0), tag=None)
            placed[name] = FieldColumn(column, before, column.passes(_MOMENT))
        return placed, cleared

    def _own(self, conn: Connection, table: Table | None, placed: Collection[FieldColumn]) -> set[str]:
        """The columns that this sync made or will make. It takes on those of Rowcall's that have no known maker."""
        tagged = {column.name for column in table.columns if column.tag} if table else set()
        makers = SqlStamps(self._dialect, conn).stamps.makers() if tagged else {}
        new = {to.column.name for to in placed if not to.before or (to.before.tag and to.before.name not in makers)}
        return new | {name for name in tagged if makers.get(name) == self._sync.name}

    def _table(self, conn: Connection) -> Table | None:
        """The target, or None where it is to be made. A full refresh makes it again if every column is Rowcall's."""
        table = SqlStamps(self._dialect, conn).read_target()
        may_remake = self._sync.rebuilds and self._dialect.has_transactional_ddl
        is_own = table and all(column.tag or column.name in self._lifetime.columns for column in table.columns)
        return None if may_remake and table and is_own and not table.cascades else table

    def _adds(self, table: Table | None, field: str) -> bool:
        return not table or self._policy.adds(field, made_by_rowcall=table.made_by_rowcall)

    def _placed(
        self, conn: Connection, field: str, name: str, before: TableColumn | None, summary: Summary, new_index: bool
    ) -> FieldColumn:
        if before and not before.tag:
            column, wanted = before, type_named(self._sync.types.get(field, ""))
            if wanted and before.type and not self._dialect.can_store(wanted, before.type):
                raise self._policy.conflict(field, before.sql)
        else:
            held = before.spec if before else None
            if held and held.type is None and self._dialect.holds_values(conn, name):  # Somebody has filled it.
                held = ColumnSpec("text")
            spec = summary.taken_by(self._policy.start(field, held), field)
            shape, key_parts = summary.shapes.get(field, Shape()), len(self._key) if field in self._key else 0
            column = self._stored(conn, name, spec, shape, before, key_parts)
            if before and not (key_parts and new_index) and _is_enough(before, column, shape):
                column = before
            wanted = type_named(spec.type or "") if spec.is_declared else None
        if column.type is None:
            raise destination_refused(
                f"Rowcall cannot write exactly to the column {name!r} of {self._where}, given its type. "
                "Make it text or JSON, or leave the field out with `columns`."
            )
        return FieldColumn(column, before, column.passes(wanted))

    def _stored(
        self, conn: Connection, name: str, spec: ColumnSpec, shape: Shape, before: TableColumn | None, key_parts: int
    ) -> TableColumn:
        """The database's column for the policy's type. For numbers of no set width and for lists, values count too."""
        wanted, tag = type_named(spec.type or "") or TEXT, FIXED * spec.is_declared + (spec.type or NO_KIND)
        if wanted == NUMERIC:
            number = self._number_for(conn, shape | Shape("numeric"), before)
            wanted, tag = (number, "numeric") if number else (TEXT, "text")
        elif wanted.element and not (shape.are_flat_lists and _may_become_a_list(before)):
            wanted = Type("jsonb")
        return self._dialect.column(name, wanted, tag, key_parts)

    def _number_for(self, conn: Connection, shape: Shape, before: TableColumn | None) -> Type | None:
        """The type for new numbers and for those that a column holds, or None where only text holds them all."""
        dialect, stored = self._dialect, before and before.type
        if before and stored and before.tag == "numeric" and shape.fits(stored):
            return stored
        if not (before and stored):
            return dialect.number_for(shape) if shape.kind == "numeric" else None
        if stored.family in ("whole", "numeric", "sqlite_number"):
            # More places leave room for fewer digits. Only a float asks for a look at each number.
            ends = [Decimal(str(end)) for end in dialect.extremes(conn, before.name) if end is not None]
            shape |= Shape(digits=Shape.of(ends).digits, scale=stored.scale or 0)
            if (number := self._number_for(conn, shape, None)) is None or number.family != "float":
                return number
        held = (Shape.of(some, as_numbers=True) for some in dialect.values(conn, before))
        return self._number_for(conn, reduce(or_, held, shape), None)


def _column_named(table: Table, name: str) -> TableColumn | None:
    return next((column for column in table.columns if column.name == name), None)


def _holds_moments(column: TableColumn) -> bool:
    stored = column.type
    if stored is None or column.generated:
        return False
    if stored.family in ("timestamp", "timestamptz", "utc"):
        return (stored.scale or 0) >= MICROSECOND_PLACES
    return stored == TEXT or stored.family in ("sqlite_any", "sqlite_affine")


def _is_enough(old: TableColumn, new: TableColumn, shape: Shape) -> bool:
    """Whether a column can stay as it is. It does even where a new one would be stored in another way."""
    if plain_name(old.spec.type or NO_KIND) != plain_name(new.spec.type or NO_KIND):
        return False
    if old.type and old.type.family == "list":
        return shape.are_flat_lists
    return new.tag != "numeric" or old.type == new.type


def _may_become_a_list(column: TableColumn | None) -> bool:
    return column is None or column.tag == NO_KIND or (column.type or TEXT).family == "list"


def _matches(table: Table | None, fields: Sequence[str]) -> dict[str, TableColumn | None]:
    """Each field's column. A user's column matches in any letter case, unless a field has its exact name."""
    columns = {column.name: column for column in table.columns} if table else {}
    spare = {name.casefold(): column for name, column in columns.items() if not column.tag and name not in fields}
    return {
        field: columns.get(field) or columns.get(_hashed(field)) or spare.pop(field.casefold(), None)
        for field in fields
    }


def _is_free(field: str, taken: set[str]) -> bool:
    return len(field) <= _MAX_NAME and bool(_PLAIN_NAME.fullmatch(field)) and _folded(field) not in taken


def _folded(name: str) -> str:
    return "".join(each for each in unicodedata.normalize("NFD", name.casefold()) if not unicodedata.combining(each))


def _hashed(field: str) -> str:
    """A valid column name for a field whose own name cannot be used. It depends only on the field."""
    suffix = name_suffix(field)
    return "".join(each for each in field if each <= "\uffff")[: _MAX_NAME - len(suffix)] + suffix
