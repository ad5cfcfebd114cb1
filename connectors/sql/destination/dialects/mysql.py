"""MariaDB and MySQL, whose DDL commits by itself, and whose defaults cut and round values."""

import math
import re
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from itertools import accumulate
from types import NoneType
from typing import Any, Self

from sqlalchemy import URL, Connection, Engine
from sqlalchemy.exc import DBAPIError

from .....records.column_types import TEXT, Type
from .....records.columns import types_in
from .....records.errors import SyncError, TransientError, destination_refused
from .....records.identity import digest
from .....records.outcome import Fault, Reason
from ....context import Context
from ....shared.table_policy import VALID_TO
from ...client import mysql_error, mysql_parts, server_engine
from ..schema import TAG, Layout, Place, Table, TableColumn, labels_in, tag_in
from . import Cells, Dialect, TableColumns

_MODE = "STRICT_ALL_TABLES,NO_ZERO_DATE,NO_ZERO_IN_DATE,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION"
_KEY_CHARACTERS = 760  # An index entry has 3,072 bytes, and a character up to four.
_WHOLE = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_TEXT_BYTES = {"tinytext": 2**8 - 1, "text": 2**16 - 1, "mediumtext": 2**24 - 1}
_MOMENTS = {"date": "date", "time": "time", "datetime": "timestamp", "timestamp": "utc"}
_SQL = {
    "boolean": "tinyint(1)",
    "bytea": "longblob",
    "date": "date",
    "time": "time(6)",
    "timestamp": "datetime(6)",
    "timestamptz": "datetime(6)",  # In UTC. TIMESTAMP ends in 2038.
    "uuid": "varchar(36)",
}
_QUOTES_NO_DATA = (1046, 1049, 1050, 1071, 1103, 1117, 1118, 1142, 1143, 1290)
_CANNOT_COMMENT = (1142, 1628)  # No privilege, and no room.
_NEEDED_BY_A_FOREIGN_KEY = 1553
_REASONS: dict[int, Reason] = {
    1048: "null_value",
    1062: "duplicate_key",
    1264: "out_of_range",
    1265: "invalid_value",
    1292: "invalid_value",
    1364: "null_value",
    1366: "invalid_value",
    1406: "too_large",
    1451: "constraint_violation",
    1452: "missing_reference",
    1526: "constraint_violation",
    1644: "refused_by_trigger",
    3140: "invalid_value",
    3819: "check_violation",
    4025: "check_violation",
}
_STATEMENT_CHARACTERS = 250_000  # Each is up to four bytes.
_LITERALS: dict[type, Callable[[Any], str]] = {
    NoneType: lambda _: "NULL",
    bool: "01".__getitem__,
    int: str,
    float: lambda value: text if "e" in (text := repr(value)) else f"{text}e0",  # Or it would be read as a decimal.
    Decimal: "{:f}".format,
    str: lambda value: f"'{_escaped(value)}'",
    bytes: lambda value: f"X'{value.hex()}'",
}
_CURRENT = "_rowcall_current"  # 1 in a current version, and else null. It stands in for a partial index.
_THIS_TABLE = "table_schema = coalesce(%s, database()) AND table_name = %s"


class Mysql(Dialect):
    has_transactional_ddl = False
    copies_labels = can_suspend_keys = True
    share_lock = " LOCK IN SHARE MODE"
    max_digits, max_scale = 65, 30
    null_safe_equals = " <=> "

    def __init__(self, url: URL, table: str, context: Context) -> None:
        super().__init__(url, table, context)
        self._made_as: dict[str, str] = {}  # For each temporary table.

    def create_engine(self, url: URL) -> Engine:
        url = url.update_query_dict({"charset": "utf8mb4"})
        return server_engine(url, isolation_level="READ COMMITTED")

    def connect(self) -> Connection:
        conn = super().connect()
        self._wait = math.ceil(self.context.lease.total_seconds())
        with conn.begin():
            # A frozen worker must lose its locks before its lease passes to another.
            self.run(
                conn,
                f"SET SESSION sql_mode = '{_MODE}', time_zone = '+00:00', sql_safe_updates = 0,"
                f" sql_select_limit = {2**64 - 1}, wait_timeout = {math.ceil(self._wait * 0.8)},"
                f" lock_wait_timeout = {self._wait}{', max_statement_time = 0' if self._is_mariadb else ''}",
            )
        return conn

    @property
    def _is_mariadb(self) -> bool:
        return bool(getattr(self.engine.dialect, "is_mariadb", False))

    @contextmanager
    def exclusive(self, conn: Connection, group: Sequence[Self]) -> Iterator[None]:
        """Takes a named lock for each table, which ends with the connection. One order for all avoids a deadlock."""
        names = (f"rowcall {digest(f'{it.schema or self.engine.url.database}.{it.name}'):x}" for it in group)
        with conn.begin():
            if not all(self.rows(conn, "SELECT get_lock(%s, %s)", name, self._wait)[0][0] for name in sorted(names)):
                raise TransientError("destination_unavailable", "Another run is publishing to the destination's table.")
        yield

    @contextmanager
    def suspending_keys(self, conn: Connection) -> Iterator[None]:
        with conn.begin():
            self.run(conn, "SET foreign_key_checks = 0")
        try:
            yield
        finally:
            with conn.begin():
                self.run(conn, "SET foreign_key_checks = 1")

    def place(self, conn: Connection) -> Place:
        found = self._about(conn, "table_schema, table_name", "tables")
        return (found[0][0], found[0][1]) if found else (self.schema or "", self.name)

    def reference_columns(self, conn: Connection) -> Iterable[Sequence[Any]]:
        """A key whose rule this user may not see counts as cascading."""
        harmless = (
            "SELECT constraint_schema, table_name, constraint_name FROM information_schema.referential_constraints"
        )
        harmless_keys = set(map(tuple, self.rows(conn, f"{harmless} WHERE delete_rule IN ('NO ACTION', 'RESTRICT')")))
        found = self.rows(
            conn,
            "SELECT table_schema, table_name, referenced_table_schema, referenced_table_name, constraint_name,"
            " column_name, referenced_column_name FROM information_schema.key_column_usage"
            " WHERE referenced_table_name IS NOT NULL",
        )
        return [(*row[:4], (*row[:2], row[4]) not in harmless_keys, *row[4:]) for row in found]

    def failure(self, error: DBAPIError, *, connected: bool) -> SyncError:
        number, words = mysql_parts(error)
        cause = f"{number}: {words}" if number in _QUOTES_NO_DATA else f"error {number or 0}"
        return mysql_error("destination", number or 0, error, f"database refused the write ({cause})")

    def row_fault(self, error: DBAPIError) -> Fault | None:
        number, words = mysql_parts(error)
        return Fault(number, _REASONS[number], words) if number in _REASONS else None

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def whole_value(self, column: TableColumn) -> str:
        """The server would round a `float` to six digits."""
        name, stored = self.quote(column.name), column.type or TEXT
        return f"{name} * 1e0" if stored.family == "finite_float" and stored.size == 32 else name

    def max_value_bytes(self, conn: Connection) -> int:
        """Escaping may double a value's size, and the statement needs room too."""
        return self.number(conn, "SELECT @@max_allowed_packet") * 2 // 5

    def read_table(self, conn: Connection) -> Table | None:
        found = self._about(
            conn, "(SELECT transactions FROM information_schema.engines e WHERE e.engine = tables.engine)", "tables"
        )
        if not found:
            return None
        if found[0][0] != "YES":
            raise destination_refused(
                "The destination's table is a view, or its engine cannot undo a write (as with MyISAM), so a failed "
                "run could leave it half written. Use ALTER TABLE ... ENGINE = InnoDB, then resume the run."
            )
        checks = self._check_clauses(conn)
        facts = "column_name, column_type, column_comment, extra, column_default"
        described = self._about(conn, facts, "columns", "ordinal_position")
        columns = [
            _column(
                name,
                sql,
                tag_in(comment),
                is_json=f"json_valid({self.quote(name)})" in checks,
                generated=bool(re.search("(VIRTUAL|STORED) GENERATED", extra)),
                has_default=default not in (None, "NULL") or "auto_increment" in extra,
            )
            for name, sql, comment, extra, default in described
        ]
        keys = self._indexes(conn)
        cascades = self.rows(
            conn,
            "SELECT 1 FROM information_schema.referential_constraints"
            " WHERE unique_constraint_schema = coalesce(%s, database()) AND referenced_table_name = %s"
            " AND table_name <> referenced_table_name AND delete_rule NOT IN ('NO ACTION', 'RESTRICT')",
            self.schema,
            self.name,
        )
        own = self.rows(
            conn,
            f"SELECT column_name, referenced_column_name FROM information_schema.key_column_usage WHERE {_THIS_TABLE}"
            " AND referenced_table_schema = table_schema AND referenced_table_name = table_name",
            self.schema,
            self.name,
        )
        current = [key - {_CURRENT} for key in keys.values() if _CURRENT in key]
        return Table(columns, list(keys.values()), bool(cascades), len(keys) > 1, own, current)

    def _indexes(self, conn: Connection) -> dict[str, set[str]]:
        indexes: dict[str, set[str]] = {}
        for index, column, repeats in self._about(conn, "index_name, column_name, non_unique", "statistics"):
            if not int(repeats):
                indexes.setdefault(index, set()).add(column)
        return indexes

    def index_current(self, conn: Connection, name: str, key: TableColumns) -> None:
        flag = f"ADD {_CURRENT} tinyint AS (if({VALID_TO} IS NULL, 1, NULL)) STORED INVISIBLE,"
        has_flag = self.rows(conn, f"SHOW COLUMNS FROM {self.target} WHERE Field = '{_CURRENT}'")
        index = f"ADD UNIQUE {name} ({self.listed(key)}, {_CURRENT})"
        self.run(conn, f"ALTER TABLE {self.target} {'' if has_flag else flag} {index}")

    def drop_index(self, conn: Connection, columns: set[str]) -> None:
        """One that was made with the table has the name of its first column."""
        for index, indexed in self._indexes(conn).items() if columns else ():
            if indexed - {_CURRENT} == columns and (index in columns or index.startswith("_rowcall_key_")):
                try:
                    self.run(conn, f"DROP INDEX {self.quote(index)} ON {self.target}")
                except DBAPIError as error:
                    if mysql_parts(error)[0] != _NEEDED_BY_A_FOREIGN_KEY:
                        raise

    def _about(self, conn: Connection, what: str, view: str, order: str = "1") -> Sequence[Sequence[str]]:
        query = f"SELECT {what} FROM information_schema.{view} WHERE {_THIS_TABLE} ORDER BY {order}"
        return self.rows(conn, query, self.schema, self.name)

    def comment(self, conn: Connection) -> str | None:
        return next((comment for (comment,) in self._about(conn, "table_comment", "tables")), None)

    def has_label(self, conn: Connection, table: str, label: str) -> bool:
        query = f"SELECT 1 FROM information_schema.tables WHERE {_THIS_TABLE} AND locate(%s, table_comment)"
        return bool(self.rows(conn, query, self.schema, table, f"rowcall:{label}"))

    def set_comment(self, conn: Connection, comment: str) -> None:
        """A user who may not alter the table leaves it without a label."""
        try:
            self.run(conn, f"ALTER TABLE {self.target} COMMENT '{_escaped(comment)}'")
        except DBAPIError as error:
            if mysql_parts(error)[0] not in _CANNOT_COMMENT:
                raise

    def tagged(self, column: TableColumn, tag: str) -> TableColumn:
        return _column(column.name, column.sql, tag, has_default=column.has_default)

    def checks(self, conn: Connection) -> list[str]:
        return sorted({*super().checks(conn), *self._check_clauses(conn)})

    def _check_clauses(self, conn: Connection) -> set[str]:
        """MariaDB's own list. It has those of single columns too, by which its JSON is text with a check."""
        query = f"SELECT check_clause FROM information_schema.check_constraints WHERE {_THIS_TABLE}"
        query = query.replace("table_schema", "constraint_schema")
        return {clause for (clause,) in self.rows(conn, query, self.schema, self.name)} if self._is_mariadb else set()

    def column(self, name: str, wanted: Type, tag: str, key_parts: int) -> TableColumn:
        family = wanted.family
        if family == "numeric" and wanted.size and self.holds_digits(wanted):
            sql = f"decimal({wanted.size},{wanted.scale})"
        elif family == "whole":
            sql = "bigint"
        elif family == "float":
            sql = "double"
        elif family == "bytea" and key_parts:
            sql = f"varbinary({_KEY_CHARACTERS // key_parts})"
        else:
            sql = _SQL.get(family, f"varchar({_KEY_CHARACTERS // key_parts})" if key_parts else "longtext")
        return _column(name, sql, tag)

    def definition(self, column: TableColumn) -> str:
        """Gives text a binary collation. Under the usual ones, 'a', 'A' and 'a ' would be one key."""
        collation = "utf8mb4_nopad_bin" if self._is_mariadb else "utf8mb4_0900_bin"
        text = f" CHARACTER SET utf8mb4 COLLATE {collation}" if re.match("varchar|longtext", column.sql) else ""
        tag = _escaped(f"{TAG}{column.tag}") if column.tag else ""
        return f"{self.quote(column.name)} {column.sql}{text} COMMENT '{tag}'"

    def create(self, conn: Connection, table: str, layout: Layout) -> None:
        parts = [self.definition(placed.column) for placed in layout.all_placed]
        if layout.key and not self.keeps_versions:
            parts.append(f"UNIQUE ({self.listed(layout.key)})")
        self.run(conn, f"CREATE TABLE {table} ({', '.join(parts)}) ENGINE = InnoDB")
        if self.keeps_versions:
            self.index(conn, layout.key)

    def widen(self, conn: Connection, table: str, old: TableColumn, new: TableColumn) -> None:
        name = self.quote(old.name)
        if (value := _converted(name, old.model, new.model)) == name:
            self.run(conn, f"ALTER TABLE {table} MODIFY {self.definition(new)}")
            return
        # A second column, so that a crash at any step neither loses a value nor converts one twice.
        if self.rows(conn, f"SHOW COLUMNS FROM {table} WHERE Field = '_rowcall_wider'"):
            self.run(conn, f"ALTER TABLE {table} DROP _rowcall_wider")
        self.run(conn, f"ALTER TABLE {table} ADD {self.definition(replace(new, name='_rowcall_wider'))} AFTER {name}")
        self.run(conn, f"UPDATE {table} SET _rowcall_wider = {value}")
        # No column can be dropped from a unique index of several. `fit` makes it again.
        held = [index for index, columns in self._indexes(conn).items() if {old.name, _CURRENT} <= columns]
        freed = "".join(f"DROP INDEX {self.quote(index)}, " for index in held)
        self.run(conn, f"ALTER TABLE {table} {freed}DROP {name}, CHANGE _rowcall_wider {self.definition(new)}")

    def temporary(
        self, conn: Connection, name: str, like: str, columns: TableColumns, *, indexed: bool = False, note: int = 0
    ) -> str:
        """The outer join makes every column nullable."""
        name += self._suffix
        table, index = self.qualified(name), f"(INDEX ({self.listed(columns)}))" if indexed else ""
        names = ", ".join(f"t.{self.quote(column.name)}" for column in columns) + self.note(note)
        self._made_as[table] = f"{index} ENGINE = InnoDB SELECT {names} FROM (SELECT 1) one LEFT JOIN {like} t ON false"
        self.empty(conn, table)
        return table

    def empty(self, conn: Connection, temporary: str) -> None:
        """Makes it anew. Deleted rows would stay until the commit, and slow every later scan."""
        self.run(conn, f"DROP TEMPORARY TABLE IF EXISTS {temporary}")
        self.run(conn, f"CREATE TEMPORARY TABLE {temporary} {self._made_as[temporary]} LIMIT 0")

    def insert(
        self, conn: Connection, table: str, columns: TableColumns, cells: Cells, *, lenient: bool = False
    ) -> int:
        """Writes the values into the statements a column at a time. A driver does so value by value, far slower."""
        start = f"INSERT {'IGNORE ' * lenient}INTO {table} ({self.listed(columns)}) VALUES "
        rows = list(map(",".join, zip(*map(_literals, cells), strict=True)))
        ends, first, count = list(accumulate(map(len, rows), initial=0)), 0, 0
        while first < len(rows):
            last = max(first + 1, bisect(ends, ends[first] + _STATEMENT_CHARACTERS) - 1)
            count += self.run(conn, f"{start}({'),('.join(rows[first:last])})")
            first = last
        return count

    def exact(self, text: str) -> str:
        return f"CAST({text} AS BINARY)"

    def update(self, table: str, incoming: str, values: Mapping[str, str], same: str) -> str:
        changes = ", ".join(f"t.{name} = {value}" for name, value in values.items())
        return f"UPDATE {incoming} s STRAIGHT_JOIN {table} t ON {same} SET {changes}"


def _converted(value: str, old: Type, new: Type) -> str:
    """SQL for a value as another type. It is the value itself where the database converts it rightly."""
    if old.family == new.family or (old.is_json and new.is_json):
        return value
    if old.family == "boolean":
        return f"CASE {value} WHEN 0 THEN 'false' WHEN 1 THEN 'true' END"
    if new.is_text or new.is_json:
        texts = {"bytea": f"concat('\\\\x', lower(hex({value})))", "timestamptz": f"concat({value}, '+00:00')"}
        text = texts.get(old.family, value)
        return f"json_quote(CAST({text} AS CHAR))" if new.is_json and not old.is_number else text
    if new.family in ("timestamp", "timestamptz") and not old.has_date:
        zone = f"regexp_substr(substr({value}, 11), '[+-].*')"
        minutes = f"concat('0', substr({zone}, 2, 2)) * 60 + concat('0', substr({zone}, 5))"
        local = f"CAST(concat(left({value}, 10), regexp_replace(substr({value}, 11), '[Z+-].*', '')) AS datetime(6))"
        return f"{local} - INTERVAL if({zone} LIKE '-%', -1, 1) * ({minutes}) MINUTE"
    return {"boolean": f"CAST({value} AS CHAR) IN ('true', '1')", "uuid": f"lower({value})"}.get(new.family, value)


def _literals(values: list[Any]) -> list[str]:
    """Values as SQL, under the `sql_mode` and the character set that every connection is given."""
    found = types_in(values)
    if found <= {str, NoneType}:
        is_plain = _escaped(joined := "".join(filter(None, values))) == joined
        return ["NULL" if it is None else f"'{it if is_plain else _escaped(it)}'" for it in values]
    if len(found) == 1:
        return list(map(_LITERALS[found.pop()], values))
    return [_LITERALS[type(value)](value) for value in values]


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace("'", "''")


def _column(name: str, sql: str, tag: str | None, *, is_json: bool = False, **facts: bool) -> TableColumn:
    stored = Type("jsonb") if is_json or tag == "jsonb" else _type_of(sql)
    return TableColumn(name, "bigint" if sql == "bigint(20)" else sql, stored, tag, **facts)


def _type_of(sql: str) -> Type | None:
    base = re.split(r"\W", sql)[0]
    if base == "enum":
        return Type("enum", labels=labels_in(sql))
    size, scale, *_ = [*map(int, re.findall(r"\d+", sql.partition("/*")[0])), None, None]
    if sql == "tinyint(1)":
        return Type("boolean")
    if base in _WHOLE:
        return Type("unsigned" if "unsigned" in sql else "whole", _WHOLE[base])
    if base in _MOMENTS:
        return Type(_MOMENTS[base], scale=size or 0)
    if base in _TEXT_BYTES:
        return Type("text_bytes", _TEXT_BYTES[base])
    if base.endswith("blob") or base == "varbinary":
        return Type("bytea")
    return {
        "binary": Type("bytea", size),
        "char": Type("padded_text", size),
        "decimal": Type("numeric", size, scale),
        "double": Type("finite_float", 64, scale),
        "float": Type("finite_float", 32, scale),
        "json": Type("jsonb"),
        "longtext": TEXT,
        "uuid": Type("uuid"),
        "varchar": Type("text", size),
    }.get(base)
