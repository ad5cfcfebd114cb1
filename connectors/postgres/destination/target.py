"""Changes to the target table's shape: making it, adding columns and widening them."""

from contextlib import suppress

from psycopg import Connection, errors, sql

from ....config.sync import Sync
from ....records.column_types import widest
from ....records.destinations import Judge
from ....records.errors import StartOver, bad_configuration, destination_refused
from ...shared.stamps import Stamps
from ...shared.tables import table_label, turns_to_text, type_conflict
from ..client import has_rows, listed, quoted, run
from .catalog import Table, TableColumn, Tag, base_type, read_table, stamped, unique_indexes
from .layout import Column, Layout, converted
from .staging import create_schema

_PRIVILEGES = {
    "append": ["INSERT"],
    "upsert": ["INSERT", "SELECT", "UPDATE"],
    "mirror": ["INSERT", "SELECT", "UPDATE", "DELETE"],
    "replace": ["INSERT", "SELECT", "DELETE"],
}


class Target:
    def __init__(self, conn: Connection, sync: Sync, schema: str, name: str, stamps: Stamps) -> None:
        self._conn = conn
        self._sync = sync
        self.schema, self.name = schema, name
        self.sql = quoted(schema, name)
        self.where = table_label(sync)
        self.stamps = stamps

    def find(self) -> Table | None:
        """Reads the table's description, or None where it does not exist."""
        table = read_table(self._conn, self.sql)
        if table is None or (table.made_by_rowcall and all(column.tag for column in table.columns.values())):
            return table
        stamp = self.stamps.of_the_table(str(table.oid))
        return stamped(table, stamp) if stamp and stamp.table_id == str(table.oid) else table

    def is_rebuilt(self, table: Table | None) -> bool:
        """Whether this run lays out Rowcall's columns afresh, as for a new table."""
        return self._sync.rebuilds and table is not None and table.made_by_rowcall

    def key_columns(self, layout: Layout) -> list[str]:
        return [column.name for field in self._sync.key if (column := layout.columns.get(field))]

    def check_privileges(self, table: Table) -> None:
        found = self._conn.execute(
            "SELECT name FROM unnest(%s::text[]) name WHERE NOT has_table_privilege(%s::oid, name)",
            [_PRIVILEGES[self._sync.mode] + ["SELECT", "DELETE"] * self._sync.full_refresh, table.oid],
        )
        if lacking := ", ".join(dict.fromkeys(name for (name,) in found)):
            raise destination_refused(
                f"The destination's user lacks {lacking} on {self.where}, which `mode: {self._sync.mode}` needs. "
                "Grant that, then resume the run."
            )

    def prepare_schema(self) -> None:
        """Makes sure that the table, which does not exist yet, can be made when the rows are published."""
        with suppress(errors.InsufficientPrivilege):
            create_schema(self._conn, self.schema)
        allowed = "SELECT 1 FROM pg_namespace WHERE nspname = %s AND has_schema_privilege(oid, 'CREATE')"
        if not self._conn.execute(allowed, [self.schema]).fetchone():
            raise destination_refused(
                f"Rowcall must make {self.where}, and the destination's user may not create it in the schema "
                f"{quoted(self.schema)}. Make sure that the schema exists, grant CREATE on it, then resume the run."
            )

    def check_key(self, table: Table, layout: Layout) -> None:
        key = self.key_columns(layout)
        if len(key) < len(self._sync.key) or not (table.made_by_rowcall or set(key) in table.unique_keys):
            raise bad_configuration(
                f"To upsert, {self.where} needs a primary key or unique index on exactly "
                f"({', '.join(self._sync.key)}). Add one, or change `key`."
            )

    def create(self, layout: Layout) -> None:
        columns = ", ".join(f"{quoted(column.name)} {column.type}" for column in layout.staged.values())
        run(self._conn, f"CREATE TABLE {self.sql} ({columns})")
        self.finish_new(layout)

    def finish_new(self, layout: Layout) -> None:
        if self._sync.mode.upserts:
            run(self._conn, f"ALTER TABLE {self.sql} ADD PRIMARY KEY ({listed(self.key_columns(layout))})")
        comment = f"COMMENT ON TABLE {self.sql} IS {sql.quote(str(Tag(self._sync.name)), self._conn)}"
        run(self._conn, ";".join([comment, *map(self._comment, layout.staged.values())]))

    def fit(self, table: Table, layout: Layout) -> None:
        """Adds and widens columns, and adds the key's index, until the table can hold what is staged."""
        if self.misfits(table, layout):
            # Under the lock, nobody can fill or alter a column between the look at it and the change.
            run(self._conn, f"LOCK TABLE {self.sql}")
            table = self.read()
            self._alter(table, [self._change(table.columns.get(c.name), c) for c in self.misfits(table, layout)])
        if self._sync.mode.upserts:
            table = self._fit_key(table, layout)
        if table.made_by_rowcall and table.lacks_replica_identity and (self._sync.clears or self._sync.mode.upserts):
            run(self._conn, f"ALTER TABLE {self.sql} REPLICA IDENTITY FULL")

    def rebuild(self, table: Table, layout: Layout) -> None:
        """Gives Rowcall's columns the staged types, and drops those that no row has. The old rows must be gone.

        It stays the same table, so its grants, views and indexes stay too.
        """
        staged = {column.name: column for column in layout.staged.values()}
        own = [column for column in table.columns.values() if column.tag]
        clauses = [f"DROP {quoted(old.name)}" for old in own if old.name not in staged and staged]
        kept = [(old, staged[old.name]) for old in own if old.name in staged]
        for name, new in ((quoted(old.name), new) for old, new in kept if old.type != new.type):
            clauses.append(f"ALTER {name} TYPE {new.type} USING {name}::text::{new.type}")
        try:
            if clauses:
                run(self._conn, f"ALTER TABLE {self.sql} {', '.join(clauses)}")
        except (errors.FeatureNotSupported, errors.DependentObjectsStillExist) as error:
            raise destination_refused(
                f"A full refresh must drop or retype a column of {self.where}, but Postgres will not: "
                f"{error.diag.message_detail or error.diag.message_primary}. Drop that, then resume the run."
            ) from None
        if kept:
            run(self._conn, ";".join(self._comment(new) for _, new in kept))
        self.fit(self.read(), layout)

    def stamp(self, judge: Judge, key: list[str], *, rows: int, deleted: int) -> None:
        table = self.read()
        columns = {str(column.number): str(column.tag) for column in table.columns.values() if column.tag}
        self.stamps.renew(
            judge, rows=rows, deleted=deleted, columns=columns, is_own_table=table.made_by_rowcall, key=key
        )

    def read(self) -> Table:
        """Reads the table's description. This transaction must have locked it."""
        table = self.find()
        assert table is not None
        return table

    def misfits(self, table: Table, layout: Layout) -> list[Column]:
        return [column for column in layout.staged.values() if not self._holds(table.columns.get(column.name), column)]

    def _holds(self, existing: TableColumn | None, column: Column) -> bool:
        if existing is None:
            return False
        if existing.widens and not column.fixed:
            return widest(existing.kind, column.kind) == existing.kind
        if existing.kind is None:
            return False
        return existing.type == column.type or base_type(self._conn, existing.type).sql == column.type

    def _change(self, existing: TableColumn | None, column: Column) -> tuple[Column, str | None]:
        """What the column must become, and the clause of ALTER TABLE for it where a new tag is not enough."""
        name = quoted(column.name)
        if existing is None:
            return column, f"ADD {name} {column.type}"
        if existing.tag and column.fixed and turns_to_text(existing.type, column.type):
            return column, f"ALTER {name} TYPE {column.type} USING {name}::text"
        kind = existing.kind or ("text" if has_rows(self._conn, f"{self.sql} WHERE {name} IS NOT NULL") else None)
        if not existing.widens or (column.fixed and existing.kind):
            raise StartOver("destination_refused", f"The column {column.name!r} of {self.where} changed its type.")
        if column.fixed and kind and kind != column.type:
            raise type_conflict(self._sync, column.name, column.type, "holds text")
        wider = column if column.fixed else Column(name=column.name, kind=widest(kind, column.kind))
        retype = f"ALTER {name} TYPE {wider.type} USING {converted(name, kind, wider.type)}"
        return wider, retype if wider.type != existing.type else None

    def _alter(self, table: Table, changes: list[tuple[Column, str | None]]) -> None:
        """Makes all the changes in one statement, so that the table is rewritten at most once."""
        try:
            if clauses := ", ".join(clause for _, clause in changes if clause):
                run(self._conn, f"ALTER TABLE {self.sql} {clauses}")
        except errors.FeatureNotSupported as error:
            obstacle = error.diag.message_detail or error.diag.message_primary
            raise destination_refused(
                f"A column of {self.where} must widen to hold the new values, but Postgres will not change it: "
                f"{obstacle}. Drop that, resume the run, and make it again."
            ) from None
        makers = {name: column.tag.rowcall_sync for name, column in table.columns.items() if column.tag}
        run(self._conn, ";".join(self._comment(column, makers.get(column.name)) for column, _ in changes))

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
                run(self._conn, f"CREATE UNIQUE INDEX ON {self.sql} ({listed(key)})")
        except errors.UniqueViolation:
            raise bad_configuration(
                f"To upsert, `key` must be unique in {self.where}, which already holds some keys twice. "
                "Remove the repeats, then resume the run."
            ) from None

    def _comment(self, column: Column, maker: str | None = None) -> str:
        tag = Tag(maker or self._sync.name, "declared" if column.fixed else "inferred" if column.kind else "undecided")
        return f"COMMENT ON COLUMN {self.sql}.{quoted(column.name)} IS {sql.quote(str(tag), self._conn)}"
