"""Changes to the target table's shape: making it, and adding and altering its columns."""

from collections.abc import Generator, Sequence
from contextlib import closing, suppress

from psycopg import errors, sql

from ....config.sync import Sync
from ....records.column_types import holds_all_of
from ....records.destinations import Judge
from ....records.errors import PermanentError, StartOver, bad_configuration, destination_refused
from ....records.schema_changes import SchemaChange, added, gone
from ...shared.stamps import Stamps
from ...shared.table_policy import LIFETIME_TYPE, VALID_FROM, ColumnSpec, HeldTable, Lifetime, TablePolicy
from ...shared.tables import table_label
from ..client import ConfiguredConnection, has_rows, in_utc, listed, once_a_connection, quoted, run
from .catalog import (
    IS_CURRENT,
    Table,
    TableColumn,
    Tag,
    base_type,
    column_numbers,
    has_relation,
    read_table,
    stamped,
    unique_indexes,
)
from .layout import Column, Layout, column_name, converted
from .staging import create_schema
from .views import ViewInTheWay, views_remade

_VALUES_A_FETCH = 10_000
_PRIVILEGES = {
    "append": ["INSERT"],
    "upsert": ["INSERT", "SELECT", "UPDATE"],
    "mirror": ["INSERT", "SELECT", "UPDATE", "DELETE"],
    "history": ["INSERT", "SELECT", "UPDATE"],
    "replace": ["INSERT", "SELECT", "DELETE"],
}

_EXACT_TIMES = ("timestamp with time zone", "timestamp(6) with time zone")


class Target:
    def __init__(
        self, conn: ConfiguredConnection, sync: Sync, schema: str, name: str, stamps: Stamps, new_columns: str | None
    ) -> None:
        self._conn = conn
        self._sync = sync
        self.schema, self.name = schema, name
        self.sql = quoted(schema, name)
        self.where = table_label(sync)
        self.stamps = stamps
        self.lifetime = Lifetime(sync, new_columns)
        self._policy = TablePolicy(sync, sync.destination.settings["table"])
        self._made: dict[str, str] | None = None  # Each column's tag, once this has made the table.

    def find(self) -> Table | None:
        """Reads the table's description, or None where it does not exist."""
        table = read_table(self._conn, self.sql)
        if table is None or (table.made_by_rowcall and all(column.tag for column in table.columns.values())):
            return table
        stamp = self.stamps.of_the_table(str(table.oid))
        return stamped(table, stamp) if stamp and stamp.table_id == str(table.oid) else table

    def exists(self) -> bool:
        return has_relation(self._conn, self.schema, self.name)

    def is_rebuilt(self, table: Table | None) -> bool:
        """Whether this run lays out Rowcall's columns afresh, as for a new table."""
        return self._sync.rebuilds and table is not None and table.made_by_rowcall

    def key_columns(self, layout: Layout) -> list[str]:
        return [column.name for field in self._sync.key if (column := layout.columns.get(field))]

    def check_privileges(self, table: Table) -> None:
        needed = _PRIVILEGES["upsert" if self._sync.marks_deletes else self._sync.mode]
        found = self._conn.execute(
            "SELECT name FROM unnest(%s::text[]) name WHERE NOT has_table_privilege(%s::oid, name)",
            [needed + ["SELECT", "DELETE"] * self._sync.full_refresh, table.oid],
        )
        if lacking := ", ".join(dict.fromkeys(name for (name,) in found)):
            raise destination_refused(
                f"The destination's user lacks {lacking} on {self.where}, which `mode: {self._sync.mode}` needs. "
                "Grant that, then resume the run."
            )

    def prepare_schema(self) -> None:
        """Makes sure that the table, which does not exist yet, can be made when the rows are published."""
        if _may_create_in(self._conn, self.schema):
            return
        with suppress(errors.InsufficientPrivilege):
            create_schema(self._conn, self.schema)
        if not _may_create_in(self._conn, self.schema):
            raise destination_refused(
                f"Rowcall must make {self.where}, and the destination's user may not create it in the schema "
                f"{quoted(self.schema)}. Make sure that the schema exists, grant CREATE on it, then resume the run."
            )

    def held(self, table: Table) -> HeldTable:
        """The table in the policy's terms."""
        columns = table.columns.values()
        return HeldTable(
            made_by_rowcall=table.made_by_rowcall,
            of_fields=[column.name for column in columns if column.tag],
            others={c.name: _suits_lifetime(c) for c in columns if not c.tag},
            unique_keys=table.unique_keys,
            stamped=self.stamps.lifetime,
            has_rows=lambda: has_rows(self._conn, self.sql),
        )

    def check_lifetime(self, table: Table, layout: Layout) -> list[str]:
        """Raises unless the table suits how the sync keeps old rows, or keeps none. Returns the columns to add."""
        return self.lifetime.missing(self.held(table), self.key_columns(layout))

    def check_key(self, table: Table, layout: Layout) -> None:
        key = self.key_columns(layout)
        if self._sync.mode.keeps_versions:
            if len(key) < len(self._sync.key):
                raise bad_configuration(f"Some field of `key` has no column in {self.where}. Add one, or change `key`.")
        elif len(key) < len(self._sync.key) or not (table.made_by_rowcall or set(key) in table.unique_keys):
            raise bad_configuration(
                f"To upsert, {self.where} needs a primary key or unique index on exactly "
                f"({', '.join(self._sync.key)}). Add one, or change `key`."
            )

    def check_new_key(self, table: Table, layout: Layout) -> None:
        key = self.key_columns(layout)
        lacking = [name for name in key if name not in table.columns]
        self._policy.check_new_key(
            lacking, lambda: bool(self.stamps.former_key(key)) and has_rows(self._conn, self.sql)
        )

    def create(self, layout: Layout) -> None:
        columns = ", ".join(f"{quoted(column.name)} {column.type}" for column in layout.staged.values())
        run(self._conn, f"CREATE TABLE {self.sql} ({columns})")
        self.finish_new(layout)

    def finish_new(self, layout: Layout) -> None:
        self._add_lifetime(self.lifetime.columns)
        if self._sync.mode.keeps_versions:
            self._add_key(self.key_columns(layout), as_primary=False)
            self._identify_rows(self.read())
        elif self._sync.mode.upserts:
            run(self._conn, f"ALTER TABLE {self.sql} ADD PRIMARY KEY ({listed(self.key_columns(layout))})")
        comment = f"COMMENT ON TABLE {self.sql} IS {sql.quote(str(Tag(self._sync.name)), self._conn)}"
        run(self._conn, ";".join([comment, *map(self._comment, layout.staged.values())]))
        self._made = {column.name: str(self._tag(column)) for column in layout.staged.values()}

    def check_conversions(self, table: Table, layout: Layout) -> None:
        """Raises if `types` changes a column in which some value would not survive."""
        for field, column in () if self.is_rebuilt(table) else layout.staged.items():
            old = table.columns.get(column.name)
            if old and column.spec.origin == "fixed" and self._change(old, column):
                before, after = (base_type(self._conn, each.type).sql for each in (old, column))
                with self._conn.transaction(), in_utc(self._conn), closing(self._texts(old)) as texts:
                    self._policy.check_conversion(field, before, after, texts)

    def fit(self, table: Table, layout: Layout) -> list[SchemaChange]:
        """Adds and alters columns, and adds the key's index, until the table can hold what is staged."""
        changes, missing = [], self.check_lifetime(table, layout)
        if self.misfits(table, layout):
            # Under the lock, nobody can fill or alter a column between the look at it and the change.
            run(self._conn, f"LOCK TABLE {self.sql}")
            table = self.read()
            self.check_conversions(table, layout)
            changes = self._alter(table, self.misfits(table, layout))
        changes += self._add_lifetime(missing)
        if self._sync.mode.keeps_versions:
            self._fit_current_key(table, layout)
        elif self._sync.mode.upserts:
            table = self._fit_key(table, layout)
        self._identify_rows(table)
        return changes + self._gone([old for old in _lacked(table, layout) if old.is_made_by(self._sync.name)])

    def _identify_rows(self, table: Table) -> None:
        if table.made_by_rowcall and table.lacks_replica_identity and (self._sync.clears or self._sync.mode.upserts):
            run(self._conn, f"ALTER TABLE {self.sql} REPLICA IDENTITY FULL")

    def _add_lifetime(self, names: list[str]) -> list[SchemaChange]:
        if names:
            run(self._conn, f"ALTER TABLE {self.sql} {', '.join(f'ADD {name} {LIFETIME_TYPE}' for name in names)}")
        return [added(self._policy.table, name, LIFETIME_TYPE) for name in names]

    def rebuild(self, table: Table, layout: Layout) -> list[SchemaChange]:
        """Gives Rowcall's columns the staged types, and drops those that no row has. The old rows must be gone.

        It stays the same table, so its grants, views and indexes stay too.
        """
        own = [new for new in layout.staged.values() if (old := table.columns.get(new.name)) and old.tag]
        dropped = _lacked(table, layout) if layout.staged else []
        changes = self._alter(table, own, dropped)
        return changes + self.fit(self.read(), layout) + self._gone(dropped)

    def stamp(self, judge: Judge, key: list[str], *, rows: int, deleted: int) -> None:
        if self._made is None:
            table = self.read()
            tags = {str(column.number): str(column.tag) for column in table.columns.values() if column.tag}
            is_own = table.made_by_rowcall
        else:
            numbers = column_numbers(self._conn, self.sql)
            tags, is_own = {str(numbers[name]): tag for name, tag in self._made.items()}, True
        self.stamps.renew(judge, rows=rows, deleted=deleted, columns=tags, is_own_table=is_own, key=key)

    def read(self) -> Table:
        """Reads the table's description. This transaction must have locked it."""
        table = self.find()
        assert table is not None
        return table

    def misfits(self, table: Table, layout: Layout) -> list[Column]:
        """The columns that must be added or altered, each as it must become."""
        return [new for c in layout.staged.values() if (new := self._change(table.columns.get(c.name), c))]

    def _change(self, old: TableColumn | None, staged: Column) -> Column | None:
        """What a column must become to hold the staged values. None where it does already."""
        if old is None:
            return staged
        held, spec = old.spec, staged.spec
        if held.type is None and spec.type and has_rows(self._conn, f"{self.sql} WHERE {quoted(old.name)} IS NOT NULL"):
            held = ColumnSpec("text")
            if not (spec.origin == "fixed" or spec.kind == "jsonb"):
                return Column(name=old.name, kind="text")
        if spec.type == held.type:
            return None
        if held.type is None or (old.tag and old.name in map(column_name, self._sync.types)):
            return staged
        held = ColumnSpec(base_type(self._conn, old.type).sql, held.origin)
        if spec.type == held.type:
            return None
        # Another sync may have widened the column since the rows were staged.
        needed = held.taking(spec.type if spec.is_declared else None, spec.kind)
        if "fixed" in (held.origin, spec.origin) or not holds_all_of(needed.type or "text", spec.type or old.type):
            raise StartOver("destination_refused", f"The column {old.name!r} of {self.where} changed its type.")
        return None if needed == held else Column.of(self._conn, old.name, needed)

    def _alter(self, table: Table, columns: list[Column], dropped: Sequence[TableColumn] = ()) -> list[SchemaChange]:
        """Makes all the changes in one statement, so that the table is rewritten at most once."""
        clauses, touched, changes = [f"DROP {quoted(old.name)}" for old in dropped], list(dropped), []
        for new in columns:
            name, old = quoted(new.name), table.columns.get(new.name)
            changes += self._policy.changes(new.name, old.spec if old else None, new.spec)
            if old is None:
                clauses.append(f"ADD {name} {new.type}")
            elif old.type != new.type:
                # A rebuilt table is empty, and Postgres has no cast between some types.
                source = "text" if self.is_rebuilt(table) else old.type
                value = converted(f"{name}::{source}" if source != old.type else name, source, new.type)
                clauses.append(f"ALTER {name} TYPE {new.type} USING {value}")
                touched.append(old)
        try:
            with views_remade(self._conn, table.oid, [old.number for old in touched]), in_utc(self._conn):
                if clauses:
                    run(self._conn, f"ALTER TABLE {self.sql} {', '.join(clauses)}")
        except (errors.NotSupportedError, errors.ProgrammingError, errors.DependentObjectsStillExist) as error:
            if not touched:
                raise
            raise self._refused(touched, error.diag.message_detail or error.diag.message_primary) from None
        except ViewInTheWay as error:
            raise self._refused(touched, str(error)) from None
        except (errors.DataError, errors.IntegrityError):  # Their text would quote a value.
            raise self._refused(touched, "a value would break a key, a check or the new type's range") from None
        tags = {} if self.is_rebuilt(table) else {name: column.tag for name, column in table.columns.items()}
        makers = {name: tag.rowcall_sync for name, tag in tags.items() if tag}
        run(self._conn, ";".join(self._comment(column, makers.get(column.name)) for column in columns))
        return changes

    def _refused(self, columns: list[TableColumn], obstacle: str | None) -> PermanentError:
        return destination_refused(
            f"Rowcall must change {', '.join(repr(column.name) for column in columns)} in {self.where}, but Postgres "
            f"will not: {obstacle}. Nothing was changed. Remove that obstacle, resume the run, and put it back."
        )

    def _texts(self, column: TableColumn) -> Generator[str, None, None]:
        """Streams a column's values as text, without its nulls."""
        name = quoted(column.name)
        run(self._conn, "SET LOCAL row_security = off")  # To fail, where a policy would hide some rows.
        with self._conn.cursor("rowcall_values") as cursor:
            cursor.itersize = _VALUES_A_FETCH
            cursor.execute(f"SELECT {name}::text FROM {self.sql} WHERE {name} IS NOT NULL".encode())
            yield from (text for (text,) in cursor)

    def _gone(self, columns: list[TableColumn]) -> list[SchemaChange]:
        return [gone(self._policy.table, column.name, column.type) for column in columns]

    def _fit_key(self, table: Table, layout: Layout) -> Table:
        """Adds the key's index, in place of that of the sync's former key. Returns the table as it then is."""
        key = self.key_columns(layout)
        former = self.stamps.former_key(key) if table.made_by_rowcall else set()
        if set(key) in table.unique_keys and former not in table.unique_keys:
            return table
        was_primary = former in table.unique_keys and self._drop_key(table, former)
        if set(key) not in table.unique_keys:
            self.check_key(table, layout)
            self._add_key(key, as_primary=was_primary)
        return self.read()

    def _fit_current_key(self, table: Table, layout: Layout) -> None:
        """As `_fit_key`, for the index that allows a key one current version. A user's table is left as it is."""
        if not table.made_by_rowcall:
            return
        key, indexes = self.key_columns(layout), unique_indexes(self._conn, table.oid, IS_CURRENT)
        former = self.stamps.former_key(key)
        for index in (index for index in indexes if index.columns == former):
            run(self._conn, f"DROP INDEX {quoted(self.schema, index.name)}")
        if all(index.columns != set(key) for index in indexes):
            self._add_key(key, as_primary=False)

    def _drop_key(self, table: Table, columns: set[str]) -> bool:
        """Drops a unique index, unless a foreign key or view needs it. Returns whether the primary key went."""
        index = next(index for index in unique_indexes(self._conn, table.oid) if index.columns == columns)
        statement = f"DROP INDEX {quoted(self.schema, index.name)}"
        if index.is_primary:
            freed = "".join(f", ALTER {quoted(name)} DROP NOT NULL" for name in columns)
            statement = f"ALTER TABLE {self.sql} DROP CONSTRAINT {quoted(index.name)}{freed}"
        with suppress(errors.DependentObjectsStillExist), self._conn.transaction():
            run(self._conn, statement)
            return index.is_primary
        return False

    def _add_key(self, key: list[str], *, as_primary: bool) -> None:
        try:
            if as_primary and not has_rows(self._conn, f"{self.sql} WHERE num_nulls({listed(key)}) > 0"):
                run(self._conn, f"ALTER TABLE {self.sql} ADD PRIMARY KEY ({listed(key)})")
            else:
                among = f"WHERE {IS_CURRENT}" if self._sync.mode.keeps_versions else ""
                run(self._conn, f"CREATE UNIQUE INDEX ON {self.sql} ({listed(key)}) {among}")
        except errors.UniqueViolation:
            raise bad_configuration(
                f"To upsert, `key` must be unique in {self.where}, which already holds some keys twice. "
                "Remove the repeats, then resume the run."
            ) from None

    def _tag(self, column: Column, maker: str | None = None) -> Tag:
        return Tag(maker or self._sync.name, "declared" if column.fixed else "inferred" if column.kind else "undecided")

    def _comment(self, column: Column, maker: str | None = None) -> str:
        tag = sql.quote(str(self._tag(column, maker)), self._conn)
        return f"COMMENT ON COLUMN {self.sql}.{quoted(column.name)} IS {tag}"


@once_a_connection
def _may_create_in(conn: ConfiguredConnection, schema: str) -> bool | None:
    query = "SELECT 1 FROM pg_namespace WHERE nspname = %s AND has_schema_privilege(oid, 'CREATE')"
    return True if conn.execute(query, [schema]).rowcount else None


def _suits_lifetime(column: TableColumn) -> bool:
    return column.type in _EXACT_TIMES and not column.generated and (column.name == VALID_FROM or not column.not_null)


def _lacked(table: Table, layout: Layout) -> list[TableColumn]:
    """Rowcall's columns for which no staged row has a field."""
    staged = {column.name for column in layout.staged.values()}
    return [column for column in table.columns.values() if column.tag and column.name not in staged]
