"""SQLite, where a column's declared type is only a preference, and numbers have 64 bits."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy import URL, Connection, Engine
from sqlalchemy.exc import DBAPIError

from .....records.column_types import TEXT, Type
from .....records.outcome import Fault, Reason
from ...client import sqlite_is_locked
from ..conversion import passed
from ..pieces import DOUBLE_DIGITS, Shape
from ..schema import TAG, Place, Table, TableColumn
from . import Cells, TableColumns
from .files import FileDialect

# SQLite's own rules of affinity, in their order, and then the names that say more.
_TYPES = {
    "INT": Type("whole", 64),
    "CHAR|CLOB|TEXT": TEXT,
    "BLOB": Type("bytea"),
    "^$|^ANY$": Type("sqlite_any"),
    "REAL|FLOA|DOUB": Type("finite_float", 64),
    "BOOL": Type("boolean"),
    "NUM|DEC": Type("sqlite_number"),
    "": Type("sqlite_affine"),
}
_VALUES_A_STATEMENT = 10_000  # SQLite takes 32,766.
_LABEL = "_rowcall_label_"
_SQL = {"boolean": "BOOLEAN", "whole": "BIGINT", "float": "REAL", "sqlite_number": "NUMERIC", "bytea": "BLOB"}
_REASONS: dict[str, Reason] = {
    "SQLITE_CONSTRAINT_CHECK": "check_violation",
    "SQLITE_CONSTRAINT_FOREIGNKEY": "missing_reference",
    "SQLITE_CONSTRAINT_NOTNULL": "null_value",
    "SQLITE_CONSTRAINT_PRIMARYKEY": "duplicate_key",
    "SQLITE_CONSTRAINT_TRIGGER": "refused_by_trigger",
    "SQLITE_CONSTRAINT_UNIQUE": "duplicate_key",
}


class Sqlite(FileDialect):
    can_suspend_keys = True
    # The table's own ON CONFLICT could drop or replace rows in silence.
    insert_into = "INSERT OR ABORT INTO"
    null_safe_equals = " IS "
    opening = ""  # Pragmas that must come before a new file's first transaction.

    def create_engine(self, url: URL) -> Engine:
        engine = sa.create_engine("sqlite://", creator=self._open, poolclass=sa.NullPool)
        sa.event.listen(engine, "begin", lambda conn: conn.exec_driver_sql("BEGIN IMMEDIATE"))
        return engine

    def _open(self) -> sqlite3.Connection:
        driver = sqlite3.connect(self.path, timeout=0, isolation_level=None)
        try:
            # Opening takes no lock, and `connect` does the waiting.
            driver.executescript(f"{self.opening}; BEGIN IMMEDIATE; ROLLBACK")
        except sqlite3.Error:
            driver.close()
            raise
        driver.executescript(f"PRAGMA foreign_keys = on; PRAGMA busy_timeout = {self.patience * 1000:.0f}")
        return driver

    @contextmanager
    def suspending_keys(self, conn: Connection) -> Iterator[None]:
        """Turns them off, since deferred keys would still cascade."""
        driver = cast(sqlite3.Connection, conn.connection.driver_connection)
        driver.execute("PRAGMA foreign_keys = off")
        try:
            yield
        finally:
            driver.execute("PRAGMA foreign_keys = on")

    def place(self, conn: Connection) -> Place:
        return "main", self.rows(conn, "SELECT lower(?)", self.name)[0][0]

    def reference_columns(self, conn: Connection) -> Iterable[Sequence[Any]]:
        found = self.rows(
            conn,
            "SELECT 'main', lower(m.name), 'main', lower(k.\"table\"), on_delete NOT IN ('NO ACTION', 'RESTRICT'), id,"
            ' "from", coalesce("to", (SELECT name FROM pragma_table_info(k."table") WHERE pk = seq + 1))'
            " FROM sqlite_master m, pragma_foreign_key_list(m.name) k WHERE m.type = 'table'",
        )
        return (row for row in found if row[-1])  # SQLite lets a key name a table that does not exist.

    def is_locked(self, error: BaseException | None) -> bool:
        return sqlite_is_locked(error)

    def row_fault(self, error: DBAPIError) -> Fault | None:
        if not isinstance(error.orig, sqlite3.IntegrityError | sqlite3.DataError):
            return None
        code = getattr(error.orig, "sqlite_errorname", "SQLITE_ERROR")
        return Fault(code, _REASONS.get(code, "constraint_violation"), str(error.orig))

    def read_table(self, conn: Connection) -> Table | None:
        name = self.name
        found = self.rows(conn, "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE", name)
        if not found:
            return None
        described = self.rows(
            conn, "SELECT name, type, hidden, dflt_value IS NOT NULL, pk FROM pragma_table_xinfo(?)", name
        )
        columns = []
        for column, sql, hidden, has_default, _ in described:
            tagged = re.search(rf"[(,]\s*{re.escape(self.quote(column))} /\*{TAG}(.*?)\*/", found[0][0])
            tag = tagged[1] if tagged else None
            columns.append(_column(column, sql, tag, generated=bool(hidden), has_default=bool(has_default)))
        keys = [{column for column, *_, in_key in described if in_key}, *self._indexes(conn).values()]
        cascades = self.rows(
            conn,
            "SELECT 1 FROM sqlite_master m, pragma_foreign_key_list(m.name) k WHERE m.type = 'table'"
            " AND k.\"table\" = ?1 COLLATE NOCASE AND m.name <> ?1 AND k.on_delete NOT IN ('NO ACTION', 'RESTRICT')",
            name,
        )
        own = self.rows(
            conn,
            'SELECT "from", coalesce("to", (SELECT name FROM pragma_table_info(?1) WHERE pk = seq + 1))'
            ' FROM pragma_foreign_key_list(?1) WHERE "table" = ?1 COLLATE NOCASE',
            name,
        )
        others = self.rows(conn, "SELECT 1 FROM pragma_index_list(?) WHERE \"unique\" AND origin <> 'pk'", name)
        current = list(self._indexes(conn, of_current=True).values())
        return Table(columns, keys, bool(cascades), bool(keys[0]) + len(others) > 1, own, current)

    def _indexes(self, conn: Connection, *, of_current: bool = False) -> dict[str, set[str]]:
        """The unique ones on all rows, or those that Rowcall made on current versions."""
        kind = "l.partial AND l.name GLOB '_rowcall_key_*'" if of_current else "NOT l.partial"
        query = (
            "SELECT l.name, i.name FROM pragma_index_list(?) l, pragma_index_info(l.name) i"
            f' WHERE l."unique" AND {kind}'
        )
        indexes: dict[str, set[str]] = {}
        for index, column in self.rows(conn, query, self.name):
            indexes.setdefault(index, set()).add(column)
        return indexes

    def label(self, conn: Connection) -> str | None:
        """SQLite has no comments, so the label is in the name of an index that holds nothing."""
        names = [name for name, _ in self._made_for_target(conn)]
        return next((name.removeprefix(_LABEL) for name in names if name.startswith(_LABEL)), "") if names else None

    def set_label(self, conn: Connection, label: str) -> None:
        self.run(conn, f"CREATE INDEX {_LABEL}{label} ON {self.quote(self.name)} ((0)) WHERE 0")

    def may_have_lost_label(self, conn: Connection) -> bool:
        return False

    def attachments(self, conn: Connection) -> list[str]:
        made = self._made_for_target(conn)
        return [
            sql for name, sql in made if sql and not (name.startswith("_rowcall_") or sql.startswith("CREATE TABLE"))
        ]

    def _made_for_target(self, conn: Connection) -> Sequence[Any]:
        query = "SELECT name, sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE AND type <> 'view'"
        return self.rows(conn, query, self.name)

    def column(self, name: str, wanted: Type, tag: str, key_parts: int) -> TableColumn:
        is_short = wanted.family == "numeric" and wanted.size is not None and wanted.size <= DOUBLE_DIGITS
        return _column(name, "NUMERIC" if is_short else _SQL.get(wanted.family, "TEXT"), tag)

    def number_for(self, shape: Shape) -> Type | None:
        return Type("sqlite_number") if shape.are_doubles else None

    def can_store(self, wanted: Type, actual: Type) -> bool:
        return actual.family in ("sqlite_any", "sqlite_affine") or super().can_store(wanted, actual)

    def definition(self, column: TableColumn) -> str:
        if column.tag is None:
            return super().definition(column)
        return f"{self.quote(column.name)} /*{TAG}{column.tag}*/ {column.sql}"

    def widen(self, conn: Connection, table: str, old: TableColumn, new: TableColumn) -> None:
        """SQLite cannot change a column's type, so a new column takes its values and its name.

        It drops no column that an index, view or trigger uses, so those go first, and are then made again.
        """
        name, driver = self.quote(old.name), cast(sqlite3.Connection, conn.connection.driver_connection)
        driver.create_function("rowcall_widened", 1, partial(_widened, old, new))
        dependents = self.rows(
            conn,
            "SELECT type, name, sql FROM sqlite_master WHERE type IN ('view', 'trigger')"
            " OR type = 'index' AND tbl_name = ? COLLATE NOCASE AND sql IS NOT NULL ORDER BY type = 'trigger', rowid",
            self.name,
        )
        for kind, dependent, _ in reversed(dependents):
            self.run(conn, f"DROP {kind} {self.quote(dependent)}")
        self.add(conn, table, _column("_rowcall_wider", new.sql, new.tag))
        self.run(conn, f"UPDATE {table} SET _rowcall_wider = rowcall_widened({name})")
        self.run(conn, f"ALTER TABLE {table} DROP COLUMN {name}")
        self.run(conn, f"ALTER TABLE {table} RENAME COLUMN _rowcall_wider TO {name}")
        for _, _, sql in dependents:
            self.run(conn, sql)

    def drop_index(self, conn: Connection, columns: set[str]) -> None:
        for index, indexed in self._indexes(conn, of_current=self.keeps_versions).items():
            if indexed == columns and index.startswith("_rowcall_key_"):
                self.run(conn, f"DROP INDEX {self.quote(index)}")

    def insert(
        self, conn: Connection, table: str, columns: TableColumns, cells: Cells, *, lenient: bool = False
    ) -> int:
        """Many rows a statement, since the driver lets other threads run after each, and must then wait for them."""
        width, count = len(columns), 0
        values: list[Any] = [None] * (width * len(cells[0]))
        for number, column in enumerate(cells):
            values[number::width] = column
        start, row = f"{self.insert_into} {table} ({self.listed(columns)}) VALUES ", f"({','.join('?' * width)})"
        step = _VALUES_A_STATEMENT // width * width
        for first in range(0, len(values), step):
            some = tuple(values[first : first + step])
            count += conn.exec_driver_sql(start + ",".join([row] * (len(some) // width)), some).rowcount
        return count

    def exact(self, text: str) -> str:
        return f"{text} COLLATE BINARY"

    def update(self, table: str, incoming: str, values: Mapping[str, str], same: str) -> str:
        return super().update(table, incoming, values, same).replace("UPDATE", "UPDATE OR ABORT", 1)


def _column(name: str, sql: str, tag: str | None, **facts: bool) -> TableColumn:
    stored = next(found for pattern, found in _TYPES.items() if re.search(pattern, sql.upper()))
    return TableColumn(name, sql, Type("jsonb") if tag == "jsonb" else stored, tag, **facts)


def _widened(old: TableColumn, new: TableColumn, value: Any) -> Any:
    if old.model.is_json and new.model.is_json:
        return value
    return passed(new.name, [TEXT if old.model.is_json else old.model, *new.passes(new.model)], [value])[0]
