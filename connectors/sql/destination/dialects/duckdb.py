"""DuckDB, which is loaded through Arrow, and has no savepoints."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy import URL, Connection, Engine
from sqlalchemy.exc import DBAPIError

from .....records.batches import text_of
from .....records.column_types import NUMERIC, TEXT, Type, type_named
from .....records.copy_text import CopyCells
from .....records.outcome import Fault, Reason
from .....records.rows import Row
from ....context import Context
from ....shared import connections
from ....shared.arrow_text import columns_in
from ....shared.parquet.columns import staged_text
from ....shared.parquet.types import by_name
from ..pieces import Shape
from ..schema import TAG, FieldColumn, Layout, Place, Table, TableColumn, labels_in, tag_in
from . import Cells, NeedsMemory, TableColumns
from .files import FileDialect

_WHOLE = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_TYPES = {
    **{name: Type("whole", bits) for name, bits in _WHOLE.items()},
    **{f"U{name}": Type("unsigned", bits) for name, bits in _WHOLE.items()},
    "BLOB": Type("bytea"),
    "BOOLEAN": Type("boolean"),
    "DATE": Type("date"),
    "DOUBLE": Type("float", 64),
    "FLOAT": Type("float", 32),
    "INTERVAL": Type("duration"),
    "JSON": Type("jsonb"),
    "TIME": Type("time", scale=6),
    "TIMESTAMP": Type("timestamp", scale=6),
    "TIMESTAMP WITH TIME ZONE": Type("timestamptz", scale=6),
    "TIMESTAMP_MS": Type("timestamp", scale=3),
    "TIMESTAMP_NS": Type("timestamp", scale=9),
    "TIMESTAMP_S": Type("timestamp", scale=0),
    "UUID": Type("uuid"),
    "VARCHAR": TEXT,
}
_REASONS: dict[str, Reason] = {
    "NOT NULL": "null_value",
    "CHECK": "check_violation",
    "foreign key": "missing_reference",
    "uplicate key": "duplicate_key",
}
_OUT_OF_MEMORY = re.compile(r"(?i)out of memory|(failed to|could not) (allocate|pin) (block|data)")
_READ_BY_ARROW = ("boolean", "whole", "float", "numeric", "text", "date", "time", "timestamp", "timestamptz")
_MOST_PLACES = 9
_GROWTH = 3
_MOST_MEGABYTES = 2048  # Past this, DuckDB's own limit holds.
_NAME = r'(?:"(?:[^"]|"")*"|[^\s."(]+)'
_INDEX_HEAD = re.compile(rf"^CREATE UNIQUE INDEX {_NAME} ON (?:{_NAME}\.)*{_NAME}")
_NAMES = r'\((?:"[^"]*"|[^")])*\)'
_FOREIGN_KEY = re.compile(rf", FOREIGN KEY {_NAMES} REFERENCES (?:{_NAME}\.)*{_NAME}{_NAMES}")
_IN_THIS_FILE = "database_name = current_database() AND lower(schema_name) = lower($1)"
_THIS_TABLE = f"{_IN_THIS_FILE} AND lower(table_name) = lower($2)"


class _Releasable:
    """An Arrow table that can be freed early. DuckDB keeps all that is registered until the transaction ends."""

    def __init__(self, table: Any) -> None:
        self.table = table

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)


class Duckdb(FileDialect):
    needs_index = False  # Joins need none, and one would stop its columns from widening.
    rewrites_rows = True
    chunks_ahead = 2  # It takes several quickly, and then stops to compress them.
    foreign_key_advice = (
        "DuckDB cannot delete a row that a foreign key refers to, or change its indexed or list columns, even if the "
        "rows that refer to it go in the same transaction. Check that no row refers to a missing one, and use "
        "`mode: upsert` or tables without foreign keys"
    )
    memory_megabytes = 32  # With less, rows spill before they are compressed. Libraries take most of a process's 250.

    def __init__(self, url: URL, table: str, context: Context) -> None:
        super().__init__(url, table, context)
        if context.sync.mode.upserts:  # Its joins would run out after some 300,000 rows, and start again.
            self.memory_megabytes = 48

    def create_engine(self, url: URL) -> Engine:
        return sa.create_engine(url.set(database=str(self.path)), poolclass=sa.NullPool)

    def connect(self) -> Connection:
        conn = super().connect()
        self.join(conn, 0)
        return conn

    @contextmanager
    def connected(self) -> Iterator[Connection]:
        """For one table of many, the file stays open a moment longer, since the next is about to need it."""
        try:
            with super().connected() as conn:
                yield conn
                if self.context.sync.table:
                    connections.hold_open(str(self.path), self.engine.connect)
        except BaseException:
            connections.let_go(str(self.path))
            raise
        connections.give_way(str(self.path))

    def join(self, conn: Connection, number: int) -> None:
        super().join(conn, number)
        with conn.begin():
            # Unqualified, a schema that is named like the file is ambiguous.
            self._catalog = self.quote(self.rows(conn, "SELECT current_database()")[0][0])
            self.target = self._in_schema(self.name)

    @contextmanager
    def exclusive(self, conn: Connection, group: Sequence[Self]) -> Iterator[None]:
        """Also limits memory, so that new rows spill to disk. Indexes and updates cannot, so the limit may rise."""
        megabytes = max(each.memory_megabytes for each in group)
        is_own = {"memory_limit", "max_memory"} & self.engine.url.query.keys()
        is_limited = not is_own and megabytes <= _MOST_MEGABYTES
        try:
            if is_limited:
                with conn.begin():
                    self.run(conn, f"SET threads = 1; SET memory_limit = '{megabytes}MB'")
            with super().exclusive(conn, group):
                yield
        except DBAPIError as error:
            if not (is_limited and _OUT_OF_MEMORY.search(str(error.orig))):
                raise
            self.memory_megabytes = megabytes * _GROWTH
            raise NeedsMemory from None
        if is_limited and self.context.sync.table:  # The limit would last for as long as the file stays open.
            with conn.begin():
                self.run(conn, "RESET memory_limit")

    def place(self, conn: Connection) -> Place:
        [(schema, name)] = self.rows(conn, "SELECT lower($1), lower($2)", self.schema or "main", self.name)
        return schema, name

    def reference_columns(self, conn: Connection) -> Iterable[Sequence[Any]]:
        return self.rows(
            conn,
            "SELECT lower(schema_name), lower(table_name), lower(schema_name), lower(referenced_table), false,"
            " constraint_index, unnest(constraint_column_names), unnest(referenced_column_names)"
            " FROM duckdb_constraints() WHERE database_name = current_database() AND constraint_type = 'FOREIGN KEY'",
        )

    def checks(self, conn: Connection) -> list[str]:
        required = self._about(conn, "column_name", "columns", "AND NOT is_nullable AND column_default IS NULL")
        checks = [check for (check,) in self._about(conn, "expression", "constraints", "AND constraint_type = 'CHECK'")]
        return [*checks, *(f"{self.quote(name)} IS NOT NULL" for (name,) in required)]

    def _in_schema(self, name: str) -> str:
        return f"{self._catalog}.{self.quote(self.schema or 'main')}.{self.quote(name)}"

    def is_locked(self, error: BaseException | None) -> bool:
        return type(error).__name__ in ("IOException", "ConnectionException") and bool(
            re.search("Could not set lock|different configuration|another process", str(error))
        )

    def row_fault(self, error: DBAPIError) -> Fault | None:
        kind, words = type(error.orig).__name__, str(error.orig)
        if kind in ("ConversionException", "OutOfRangeException"):
            return Fault(kind, "invalid_value", words)
        if kind != "ConstraintException":
            return None
        reason = next((found for phrase, found in _REASONS.items() if phrase in words), None)
        return Fault(kind, reason or "constraint_violation", words)

    def fault_of(self, conn: Connection, write: Callable[[], None]) -> Fault | None:
        with self.blaming_rows():
            write()
        return None

    @contextmanager
    def trial_copy(
        self, conn: Connection, name: str, layout: Layout, *, with_rows: bool, with_references: bool
    ) -> Iterator[str]:
        copy = self._in_schema(name)
        with conn.begin():
            self.run(conn, f"DROP TABLE IF EXISTS {copy}")
            if layout.table is None:
                self.create(conn, copy, layout)
            else:
                [(sql,)] = self._about(conn, "sql", "tables")
                sql = sql if with_references else _FOREIGN_KEY.sub("", sql)
                self.run(conn, re.sub(rf"^CREATE TABLE (?:{_NAME}\.)*{_NAME}", lambda _: f"CREATE TABLE {copy}", sql))
                if with_rows:
                    names = self.listed([column for column in layout.table.columns if not column.generated])
                    self.run(conn, f"INSERT INTO {copy} ({names}) SELECT {names} FROM {self.target}")
        try:
            with conn.begin():
                if layout.table:
                    self.alter(conn, copy, layout)
            with conn.begin():
                for number, (sql,) in enumerate(self._about(conn, "sql", "indexes", "AND is_unique")):
                    head = f"CREATE UNIQUE INDEX {name}_{number} ON {copy}"
                    self.run(conn, _INDEX_HEAD.sub(head.replace("\\", r"\\"), sql))
            yield copy
        finally:
            with conn.begin():
                self.run(conn, f"DROP TABLE {copy}")

    def holds_rows(self, conn: Connection) -> bool:
        return self.count(conn) > 0

    def table_names(self, conn: Connection, schema: str | None) -> Sequence[str]:
        query = f"SELECT table_name FROM duckdb_tables() WHERE {_IN_THIS_FILE}"
        return [name for (name,) in self.rows(conn, query, schema or "main")]

    def _about(self, conn: Connection, what: str, catalog: str, more: str = "") -> Sequence[Any]:
        query = f"SELECT {what} FROM duckdb_{catalog}() WHERE {_THIS_TABLE} {more}"
        return self.rows(conn, query, self.schema or "main", self.name)

    def read_table(self, conn: Connection) -> Table | None:
        if not (found := self._about(conn, "sql", "tables")):
            return None
        columns = []
        facts = "column_name, data_type, comment, column_default IS NOT NULL"
        for name, sql, comment, has_default in self._about(conn, facts, "columns", "ORDER BY column_index"):
            spellings = (f"{start}{each} {sql} GENERATED" for start in ("(", ", ") for each in (name, self.quote(name)))
            generated = any(spelling in found[0][0] for spelling in spellings)
            columns.append(TableColumn(name, sql, _type_of(sql), tag_in(comment), generated, has_default))
        is_own = "AND constraint_type = 'FOREIGN KEY' AND referenced_table = table_name"
        own = self._about(
            conn, "unnest(constraint_column_names), unnest(referenced_column_names)", "constraints", is_own
        )
        is_key = "AND constraint_type IN ('PRIMARY KEY', 'UNIQUE')"
        keys = [set(names) for (names,) in self._about(conn, "constraint_column_names", "constraints", is_key)]
        unique = keys or self._about(conn, "1", "indexes", "AND is_unique")
        return Table(columns, keys, has_unique_values=bool(unique), self_references=own)

    def column(self, name: str, wanted: Type, tag: str, key_parts: int) -> TableColumn:
        sql = _sql_for(wanted) or "VARCHAR"
        return TableColumn(name, sql, _type_of(sql), tag)

    def number_for(self, shape: Shape) -> Type | None:
        """Numbers with many places are measurements, and a product of such decimals would overflow."""
        exact = super().number_for(shape)
        return Type("float", 64) if shape.fits_floats and (exact is None or shape.scale > _MOST_PLACES) else exact

    def readable(self, value: str) -> str:
        return f"CAST({value} AS VARCHAR)"

    def whole_rows(self, conn: Connection, columns: TableColumns, where: str) -> Iterable[Sequence[Any]]:
        self.run(conn, "SET TimeZone = 'UTC'")
        return super().whole_rows(conn, columns, where)

    def whole_value(self, column: TableColumn) -> str:
        """Times are read as text, since the driver loses infinity, nanoseconds and months. JSON it would parse."""
        name, stored = self.quote(column.name), column.type or TEXT
        inner = stored.element or stored
        if inner.has_date or inner.family in ("time", "duration") or stored.family == "jsonb":
            return f"CAST({name} AS VARCHAR{'[]' * bool(stored.element)})"
        return name

    def comment(self, conn: Connection) -> str | None:
        return next((comment or "" for (comment,) in self._about(conn, "comment", "tables")), None)

    def set_comment(self, conn: Connection, comment: str) -> None:
        text = comment.replace("'", "''")
        self.run(conn, f"COMMENT ON TABLE {self.target} IS '{text}'")

    def attachments(self, conn: Connection) -> list[str]:
        return [sql for (sql,) in self._about(conn, "sql", "indexes")]

    def create_schema(self, conn: Connection) -> None:
        if self.schema:
            self.run(conn, f"CREATE SCHEMA IF NOT EXISTS {self._catalog}.{self.quote(self.schema)}")

    def create(self, conn: Connection, table: str, layout: Layout) -> None:
        self.create_schema(conn)
        super().create(conn, table, layout)
        for column in layout.columns:
            self._comment(conn, table, column)

    def add(self, conn: Connection, table: str, column: TableColumn) -> None:
        super().add(conn, table, column)
        self._comment(conn, table, column)

    def widen(self, conn: Connection, table: str, old: TableColumn, new: TableColumn) -> None:
        value = name = self.quote(old.name)
        if old.sql == "BLOB":
            value = f"'\\x' || lower(hex({name}))"
        if new.sql == "JSON" or (old.sql.endswith("[]") and not new.sql.endswith("[]")):
            value = f"to_json({value})"
        # Through text, a float and a decimal become the number that the other prints as.
        value = f"CAST(CAST({value} AS VARCHAR{'[]' * (old.sql[-2:] == new.sql[-2:] == '[]')}) AS {new.sql})"
        if old.sql != new.sql:
            self.run(conn, "SET TimeZone = 'UTC'")  # For times that have none.
            self.run(conn, f"ALTER TABLE {table} ALTER {name} TYPE {new.sql} USING {value}; RESET TimeZone")
        self._comment(conn, table, new)

    def _comment(self, conn: Connection, table: str, column: TableColumn) -> None:
        if column.tag:
            tag = f"{TAG}{column.tag}".replace("'", "''")
            self.run(conn, f"COMMENT ON COLUMN {table}.{self.quote(column.name)} IS '{tag}'")

    def ready_columns(self, fields: Mapping[str, FieldColumn], rows: Sequence[Row]) -> dict[str, Any]:
        if (text := text_of(rows)) is None:
            return {}
        texts = columns_in(text)
        arrays = {it: _ready(texts[it], text.forms[it], to.types) for it, to in fields.items() if it in texts}
        return {field: array for field, array in arrays.items() if array is not None}

    def insert(
        self, conn: Connection, table: str, columns: TableColumns, cells: Cells, *, lenient: bool = False
    ) -> int:
        driver: Any = conn.connection.driver_connection
        arrays = {f"c{number}": _array(column.type or TEXT, cells[number]) for number, column in enumerate(columns)}
        rows = _Releasable(pa.table(arrays))
        driver.register("_rowcall_arrow", rows)
        cast = "TRY_CAST" if lenient else "CAST"
        values = ", ".join(f"{cast}({name} AS {column.sql})" for name, column in zip(arrays, columns, strict=True))
        try:
            return self.run(conn, f"INSERT INTO {table} ({self.listed(columns)}) SELECT {values} FROM _rowcall_arrow")
        finally:
            del rows.table

    def overwrite(
        self, conn: Connection, layout: Layout, table: str, incoming: str, values: Mapping[str, str], same: str
    ) -> int:
        """Deletes the rows and adds them again, unless keys may refer to them.

        For each column of an updated row, DuckDB sets memory aside for 2,048 rows until the commit.
        """
        if layout.table and layout.table.has_unique_values:
            return super().overwrite(conn, layout, table, incoming, values, same)
        columns = [*(layout.table.columns if layout.table else ()), *(it.column for it in layout.all_placed)]
        names = dict.fromkeys(self.quote(column.name) for column in columns if not column.generated)
        selected = ", ".join(f"{values.get(name, f't.{name}')} AS {name}" for name in names)
        joined = f"SELECT {selected} FROM {incoming} s JOIN {table} t ON {same}"
        if found := self.number(conn, f"CREATE OR REPLACE TEMPORARY TABLE _rowcall_changed AS {joined}"):
            self.run(conn, f"DELETE FROM {table} t USING {incoming} s WHERE {same}")
            self.run(conn, f"INSERT INTO {table} BY NAME FROM temp._rowcall_changed")
        return found

    def exact(self, text: str) -> str:
        return f"encode({text})"


def _ready(texts: Any, form: CopyCells, types: Sequence[Type]) -> Any:
    """A column of COPY's text as the warehouses check and stage it. None unless that passes these types unchanged."""
    source, stored = type_named(form.type), types[-1]
    if source is None or source.family not in _READ_BY_ARROW:
        return None
    own = stored if source == NUMERIC and stored.family == "numeric" else _type_of(_sql_for(source) or "")
    if stored != own or not set(types) <= {source, own} or not (found := staged_text(texts, form, by_name(form.type))):
        return None
    column, array = found
    if source == NUMERIC:
        return array if Shape("numeric", column.digits, column.scale).fits(stored) else None
    is_too_long = source.is_text and source.size and (pc.max(pc.utf8_length(array)).as_py() or 0) > source.size
    return None if is_too_long else array


def _sql_for(wanted: Type) -> str | None:
    """DuckDB's name for a type, where it has one that holds the same values."""
    if wanted.family == "array":
        element = _sql_for(wanted.element) if wanted.element else None
        return f"{element}[]" if element and element != "JSON" else "JSON"
    if wanted.family == "numeric":
        return f"DECIMAL({wanted.size},{wanted.scale})" if 0 < (wanted.size or 0) <= Duckdb.max_digits else None
    plain = wanted if wanted.scale is None else replace(wanted, scale=6)
    plain = {"text": TEXT, "interval": Type("duration")}.get(wanted.family, plain)
    return next((sql for sql, found in _TYPES.items() if found == plain), None)


def _type_of(sql: str) -> Type | None:
    if sql.endswith("[]"):
        element = _type_of(sql.removesuffix("[]"))
        return Type("list", element=element) if element and not element.element else None
    if re.fullmatch(r"DECIMAL\([\d, ]+\)", sql):
        return type_named(sql)
    if sql.startswith("ENUM(") and sql.endswith(")"):
        return Type("enum", labels=labels_in(sql))
    return _TYPES.get(sql)


def _array(stored: Type, values: Any) -> Any:
    if not isinstance(values, list):
        return values
    if stored.element:
        ends = pa.array(accumulate((len(value or ()) for value in values), initial=0), pa.int64())
        elements = _array(stored.element, [each for value in values for each in value or ()])
        return pa.LargeListArray.from_arrays(ends, elements, mask=pa.array([v is None for v in values], pa.bool_()))
    if stored.family == "numeric":
        return pa.array(values, pa.decimal128(stored.size, stored.scale))
    if stored.family in ("whole", "unsigned"):
        if stored.size == 128:
            return pa.array([None if value is None else str(value) for value in values], pa.string())
        return pa.array(values, pa.int64() if stored.family == "whole" else pa.uint64())
    others = {"boolean": pa.bool_(), "float": pa.float64(), "bytea": pa.large_binary()}
    return pa.array(values, others.get(stored.family, pa.large_string()))
