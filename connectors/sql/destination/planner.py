"""Decides which field goes to which column, and how the table must change to hold a run's rows."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from functools import reduce
from operator import or_

from sqlalchemy import Connection

from ....config.sync import Sync
from ....records.column_types import NUMERIC, TEXT, Type, type_named
from ....records.errors import bad_configuration, destination_refused
from ...shared.tables import adds_column, name_suffix, table_label, turns_to_text, type_conflict
from .dialects import Dialect
from .pieces import Shape, Summary
from .schema import FIXED, NO_KIND, FieldColumn, Layout, Table, TableColumn, postgres_name
from .scope import Scope
from .stamps import SqlStamps

_MAX_NAME = 64  # MariaDB's limit.
_PLAIN_NAME = re.compile(r"[^\U00010000-\U0010ffff]*[^\s\U00010000-\U0010ffff]")


class Planner:
    def __init__(self, dialect: Dialect, sync: Sync, new_columns: str | None) -> None:
        self._dialect = dialect
        self._sync = sync
        self._new_columns = new_columns
        self._key = sync.key if sync.mode.upserts else ()
        self._where = table_label(sync)

    def check(self, conn: Connection) -> None:
        """Raises now, before anything is read, what would stop publishing whatever the rows."""
        for name in self._sync.types.values():
            if type_named(name) is None:
                raise bad_configuration(f"`types` names {name}, which is no Postgres type that `sql` can map.")
        self._existing(conn, self._sync.types)
        self.scope(conn)

    def scope(self, conn: Connection, layout: Layout | None = None, target: str | None = None) -> Scope:
        """The run's scope in the table as it is, or in a table that has been fitted to `layout`."""
        fields = self._existing(conn, self._sync.within) if self._sync.within else {}
        return Scope(self._dialect, conn, target or self._dialect.target, fields | (layout.fields if layout else {}))

    def _existing(self, conn: Connection, fields: Iterable[str]) -> dict[str, FieldColumn]:
        """The columns that the table already has for these fields."""
        found = [field for field, column in _matches(self._table(conn), list(fields)).items() if column]
        placed = self.layout(conn, Summary(dict.fromkeys(found, Shape()))).fields
        return {field: column for field, column in placed.items() if column.before}

    def columns_for(self, conn: Connection, fields: Sequence[str]) -> dict[str, TableColumn | None]:
        return _matches(self._table(conn), fields)

    def fixed_types(self, conn: Connection, fields: Sequence[str]) -> dict[str, str]:
        matches = self.columns_for(conn, fields)
        return {field: name for field, column in matches.items() if column and (name := _fixed_name(column))}

    def layout(self, conn: Connection, summary: Summary) -> Layout:
        table = self._table(conn)
        if table and table.cascades and self._sync.clears:
            raise destination_refused(
                f"Emptying {self._where} would change another table, whose foreign key cascades. Use `mode: upsert`."
            )
        matches = _matches(table, list(dict.fromkeys([*summary.shapes, *self._key])))
        key_names = {column.name if (column := matches[field]) else field for field in self._key}
        lacks_index = bool(self._key) and self._dialect.needs_index and not (table and key_names in table.unique_keys)
        if lacks_index and table and not table.made_by_rowcall:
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
        return Layout(table, fields, key, lacks_index, self._own(conn, table, fields.values()))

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
        return None if may_remake and table and not table.cascades and all(c.tag for c in table.columns) else table

    def _adds(self, table: Table | None, field: str) -> bool:
        return not table or adds_column(self._sync, self._new_columns, field, made_by_rowcall=table.made_by_rowcall)

    def _placed(
        self, conn: Connection, field: str, name: str, before: TableColumn | None, summary: Summary, new_index: bool
    ) -> FieldColumn:
        declared = self._sync.types.get(field)
        shape = summary.shapes.get(field, Shape())
        key_parts = len(self._key) if field in self._key else 0
        is_blank = before is None or (before.tag == NO_KIND and not self._dialect.holds_values(conn, name))
        if is_blank:
            declared = declared or summary.source_types.get(field)
        elif before and before.tag and before.tag.startswith(FIXED):
            if not declared and turns_to_text(before.tag.removeprefix(FIXED), summary.source_types.get(field)):
                column = self._dialect.column(name, TEXT, f"{FIXED}text", key_parts)
                return FieldColumn(column, before, (column.type or TEXT,))
            declared = declared or before.tag.removeprefix(FIXED)
        wanted = type_named(declared) if declared else None
        if is_blank and wanted and wanted != NUMERIC:
            column = self._dialect.column(name, wanted, f"{FIXED}{declared}", key_parts)
        elif is_blank:
            column = self._holding(name, shape | Shape("numeric" if wanted else None), key_parts)
        else:
            assert before
            # A column that `types` names stops widening, except by the digits that its numbers need.
            is_pinned = field in self._sync.types and wanted and wanted.family not in ("numeric", "float")
            column = self._kept(conn, before, Shape() if is_pinned else shape, key_parts, new_index)
            if wanted:
                self._check_agrees(field, wanted, column)
        if column.type is None:
            raise destination_refused(
                f"Rowcall cannot write exactly to the column {name!r} of {self._where}, given its type. "
                "Make it text or JSON, or leave the field out with `columns`."
            )
        if wanted is None or wanted == column.type:
            return FieldColumn(column, before, (column.type,))
        is_json_twice = wanted.is_json and column.type.family == "jsonb"
        return FieldColumn(column, before, (wanted,) if is_json_twice else (wanted, column.type))

    def _kept(
        self, conn: Connection, column: TableColumn, shape: Shape, key_parts: int, new_index: bool
    ) -> TableColumn:
        if not column.tag or not column.type:
            return column
        if column.tag.startswith(FIXED):
            fixed = type_named(column.tag.removeprefix(FIXED))
            if fixed and key_parts and new_index:
                return self._dialect.column(column.name, fixed, column.tag, key_parts)
            return column
        held = Shape("text" if column.tag == NO_KIND else column.tag, scale=column.type.scale or 0)
        wider = self._holding(column.name, held | shape, key_parts)
        if wider.tag == "numeric" and column.type.family == "float" and shape.fits_floats:
            wider = column
        elif wider.tag == "numeric" and wider.type != column.type:
            if shape.scale <= held.scale and shape.digits + held.scale <= (column.type.size or 0) and held.scale:
                wider = column  # Its decimals hold the new values as they are.
            else:
                wider = self._holding(column.name, held | shape | self._shape_held(conn, column, wider), key_parts)
        changes = wider.tag != column.tag or (wider.tag == "numeric" and wider.type != column.type)
        return wider if changes or (key_parts and new_index) else column

    def _shape_held(self, conn: Connection, column: TableColumn, wider: TableColumn) -> Shape:
        """What a column's numbers ask of another type. More places leave room for fewer digits."""
        if not any(each.type and each.type.family == "float" for each in (column, wider)):
            ends = [Decimal(str(end)) for end in self._dialect.extremes(conn, column.name) if end is not None]
            return Shape(digits=Shape.of(ends).digits)
        return reduce(or_, (Shape.of(some, as_numbers=True) for some in self._dialect.values(conn, column)), Shape())

    def _holding(self, name: str, shape: Shape, key_parts: int) -> TableColumn:
        number = self._dialect.number_for(shape) if shape.kind == "numeric" else None
        if shape.kind == "numeric" and number is None:
            shape = Shape("text")
        wanted = number or type_named(shape.kind or "text")
        assert wanted
        return self._dialect.column(name, wanted, shape.kind or NO_KIND, key_parts)

    def _check_agrees(self, field: str, wanted: Type, column: TableColumn) -> None:
        tagged = type_named((column.tag or "").removeprefix(FIXED))
        if tagged:
            agrees = tagged.family == wanted.family or (tagged.is_number and wanted.is_number)
            agrees = agrees or (wanted == NUMERIC and column.tag == "text")
        else:
            agrees = column.type is None or self._dialect.can_store(wanted, column.type)
        if not agrees:
            raise type_conflict(self._sync, field, self._sync.types[field], f"is {column.sql}")


def _fixed_name(column: TableColumn) -> str | None:
    if column.tag:
        return column.tag.removeprefix(FIXED) if column.tag.startswith(FIXED) else None
    return postgres_name(column.type) if column.type else None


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
