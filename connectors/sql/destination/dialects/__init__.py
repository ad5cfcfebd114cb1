"""What differs between databases: what each dialect must provide, and the SQL that most of them share."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Self

import sqlalchemy as sa
from sqlalchemy import URL, Connection, Engine
from sqlalchemy.exc import DBAPIError, NoSuchTableError

from .....records.column_types import TEXT, Type
from .....records.errors import SyncError, destination_refused
from .....records.identity import digest
from .....records.misfits import Unfit
from .....records.outcome import Fault
from .....records.rows import Row
from .....records.tables import split_name
from ....context import Context
from ....shared.driver_values import plain
from ....shared.table_policy import VALID_TO
from ...client import bad_option, driver_error, server_engine
from ..pieces import Shape
from ..schema import FieldColumn, Layout, Place, Reference, Table, TableColumn

_LABEL = re.compile(r"\browcall:([0-9a-f]{16})\b")
_VALUES_A_FETCH = 10_000
_AS_WRITTEN = {"no_parameters": True}
NOTE = TableColumn("_rowcall_note", "VARCHAR", TEXT)  # Of a temporary table, for what Rowcall knows about each row.

TableColumns = Sequence[TableColumn]
Cells = list[Any]  # For each column a list of values, or one of the `ready_columns`.


class NeedsMemory(Exception):
    """Publishing ran out of what it was allowed, and the next attempt will be allowed more."""


class Dialect(ABC):
    has_transactional_ddl = has_temporary_tables = True
    has_labels = True  # Whether a table can be given something that is dropped with it.
    copies_labels = False  # Whether a table that is made like another gets its label.
    needs_index = True  # On the key, to upsert.
    can_suspend_keys = False  # Whether foreign keys can be kept from checking and cascading.
    rewrites_rows = False  # Whether an update may count as a delete, which a foreign key then refuses.
    share_lock = ""  # What makes a query keep the rows that it finds from being deleted.
    foreign_key_advice = "Check the foreign keys and triggers of these tables, and that each has the right `mode`"
    chunk_bytes = 1_000_000
    chunks_ahead = 1  # How many are converted while the database takes one.
    max_digits, max_scale = 38, 38
    insert_into = "INSERT INTO"
    null_safe_equals = " IS NOT DISTINCT FROM "

    def __init__(self, url: URL, table: str, context: Context) -> None:
        self.context = context
        self.keeps_versions = context.sync.mode.keeps_versions
        self.schema, self.name = split_name(table)
        self.engine = self.create_engine(url)
        self.target = self.qualified(self.name)
        self._suffix = ""

    def create_engine(self, url: URL) -> Engine:
        return server_engine(url)

    def exists(self) -> bool:
        """Whether the database exists. It does not where connecting would create it."""
        return True

    def connect(self) -> Connection:
        return self.engine.connect()

    @contextmanager
    def connected(self) -> Iterator[Connection]:
        conn = None
        try:
            try:
                conn = self.connect()
            except (TypeError, ValueError):
                raise bad_option("destination") from None
            with conn:
                yield conn
        except DBAPIError as error:
            raise self.failure(error, connected=conn is not None) from None

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self.connected() as conn, conn.begin():
            yield conn

    def join(self, conn: Connection, number: int) -> None:
        """Gets ready to share the connection with a group's other tables. The number keeps temporary ones apart."""
        self._suffix = f"_{number}"

    def exclusive(self, conn: Connection, group: Sequence[Self]) -> AbstractContextManager[None]:
        """Keeps other publishers from the group's tables for as long as it is entered."""
        return nullcontext()

    def suspending_keys(self, conn: Connection) -> AbstractContextManager[None]:
        """Enter this outside a transaction. Only a database that `can_suspend_keys` is asked."""
        raise NotImplementedError

    @abstractmethod
    def place(self, conn: Connection) -> Place:
        """The target, as `references` would name it."""

    def references(self, conn: Connection) -> list[Reference]:
        """All foreign keys that this user can see."""
        columns: dict[tuple[Any, ...], list[tuple[str, str]]] = {}
        for *key, name, theirs in self.reference_columns(conn):
            columns.setdefault(tuple(key), []).append((name, theirs))
        return [Reference(key[:2], key[2:4], tuple(pairs), bool(key[4])) for key, pairs in columns.items()]

    @abstractmethod
    def reference_columns(self, conn: Connection) -> Iterable[Sequence[Any]]:
        """A row for each column of each foreign key.

        It has the child's and the parent's schema and name, whether the key cascades, its name, and the two columns.
        """

    def lacks_parent(self, reference: Reference, lock: str = "") -> str:
        """SQL for whether the row `s` refers to one that the parent table does not have."""
        quote = self.quote
        given = " AND ".join(f"s.{quote(name)} IS NOT NULL" for name, _ in reference.columns)
        same = " AND ".join(f"p.{quote(theirs)} = s.{quote(name)}" for name, theirs in reference.columns)
        return f"{given} AND NOT EXISTS (SELECT 1 FROM {'.'.join(map(quote, reference.parent))} p WHERE {same}{lock})"

    def checks(self, conn: Connection) -> list[str]:
        """Conditions that the target holds each row to: its CHECKs, and NOT NULL where there is no default."""
        inspector, name, schema = sa.inspect(conn), self.name, self.schema
        try:
            required = (it for it in inspector.get_columns(name, schema) if not (it["nullable"] or it.get("default")))
            checks = [check["sqltext"] for check in inspector.get_check_constraints(name, schema)]
        except NoSuchTableError:
            return []
        return [*checks, *(f"{self.quote(column['name'])} IS NOT NULL" for column in required)]

    def show_progress(self) -> None:  # noqa: B027
        """Tell those who wait for the table that its publisher is alive."""

    def showing_progress(self) -> AbstractContextManager[None]:
        """Shows progress for as long as it is entered, during a statement that gives no chance to."""
        return nullcontext()

    def failure(self, error: DBAPIError, *, connected: bool) -> SyncError:
        return driver_error("destination", error, connected=connected)

    @abstractmethod
    def row_fault(self, error: DBAPIError) -> Fault | None:
        """The error as a row's fault, or None where it is not about a row."""

    @contextmanager
    def blaming_rows(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            if fault := self.row_fault(error):
                raise Unfit(fault) from None
            raise

    def fault_of(self, conn: Connection, write: Callable[[], None]) -> Fault | None:
        """Runs `write` inside the publishing transaction. A fault of the rows is undone and returned."""
        return self._fault_within(conn.begin_nested(), write)

    def fault_alone(self, conn: Connection, write: Callable[[], None]) -> Fault | None:
        return self._fault_within(conn.begin(), write)

    def _fault_within(self, transaction: sa.Transaction, write: Callable[[], None]) -> Fault | None:
        try:
            with self.blaming_rows(), transaction:
                write()
        except Unfit as refused:
            return refused.fault
        return None

    def trial_copy(
        self, conn: Connection, name: str, layout: Layout, *, with_rows: bool, with_references: bool
    ) -> AbstractContextManager[str]:
        """A copy of the table with its rules. Only a database whose `fault_of` raises is asked for one."""
        raise NotImplementedError

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def qualified(self, name: str) -> str:
        return ".".join(self.quote(part) for part in (self.schema, name) if part)

    def listed(self, columns: TableColumns) -> str:
        return ", ".join(self.quote(column.name) for column in columns)

    def run(self, conn: Connection, statement: str) -> int:
        """Returns how many rows it matched, or -1 where the driver does not say."""
        return conn.exec_driver_sql(statement, execution_options=_AS_WRITTEN).rowcount

    def rows(self, conn: Connection, query: str, *values: object) -> Sequence[Any]:
        return conn.exec_driver_sql(query, values or None, None if values else _AS_WRITTEN).all()

    def each_row(self, conn: Connection, columns: Sequence[TableColumn | None], where: str) -> Iterable[Sequence[Any]]:
        """Streams rows of the target, which `where` calls `t`. A column that it has yet to gain is null."""
        return self._streamed(conn, [self.quote(column.name) if column else "NULL" for column in columns], where)

    def whole_rows(self, conn: Connection, columns: TableColumns, where: str) -> Iterable[Sequence[Any]]:
        """As `each_row`, but with no value rounded or changed by the driver."""
        return self._streamed(conn, list(map(self.whole_value, columns)), where)

    def whole_value(self, column: TableColumn) -> str:
        return self.quote(column.name)

    def _streamed(self, conn: Connection, values: list[str], where: str) -> Iterable[Sequence[Any]]:
        names = ", ".join(values) or "NULL"
        options = _AS_WRITTEN | {"stream_results": True}
        return conn.exec_driver_sql(f"SELECT {names} FROM {self.target} t WHERE {where}", execution_options=options)

    def number(self, conn: Connection, query: str) -> int:
        return int(self.rows(conn, query)[0][0])

    def count(self, conn: Connection) -> int:
        return self.number(conn, f"SELECT count(*) FROM {self.target}")

    def holds_rows(self, conn: Connection) -> bool:
        table = sa.table(self.name, schema=self.schema)
        return conn.execute(sa.select(sa.literal_column("1")).select_from(table).limit(1)).first() is not None

    def holds_values(self, conn: Connection, column: str) -> bool:
        return bool(self.rows(conn, f"SELECT 1 FROM {self.target} WHERE {self.quote(column)} IS NOT NULL LIMIT 1"))

    def extremes(self, conn: Connection, column: str) -> Sequence[Any]:
        name = self.quote(column)
        return tuple(self.rows(conn, f"SELECT min({name}), max({name}) FROM {self.target}")[0])

    def values(self, conn: Connection, column: TableColumn) -> Generator[list[Any], None, None]:
        """Streams a column's values, some at a time, without its nulls."""
        name = self.quote(column.name)
        query = f"SELECT {self.readable(name)} FROM {self.target} WHERE {name} IS NOT NULL"
        with conn.exec_driver_sql(query, execution_options=_AS_WRITTEN | {"stream_results": True}) as result:
            for rows in result.partitions(_VALUES_A_FETCH):
                self.show_progress()
                yield [plain(value) for (value,) in rows]

    def readable(self, value: str) -> str:
        """An expression for a value in a form that the driver gives back whole."""
        return value

    def check_rollback(self, conn: Connection, scratch: sa.Table) -> None:  # noqa: B027
        """Raise where the database cannot undo a write to this empty table."""

    def table_names(self, conn: Connection, schema: str | None) -> Sequence[str]:
        return sa.inspect(conn).get_table_names(schema)

    def max_value_bytes(self, conn: Connection) -> int:
        return 500_000_000

    @abstractmethod
    def read_table(self, conn: Connection) -> Table | None: ...

    def label(self, conn: Connection) -> str | None:
        """The target's label, which is in its comment. Empty where it has none, and None where there is no target."""
        comment = self.comment(conn)
        return None if comment is None else "".join(_LABEL.findall(comment)[:1])

    def set_label(self, conn: Connection, label: str) -> None:
        self.set_comment(conn, f"{_LABEL.sub('', self.comment(conn) or '').rstrip()} rowcall:{label}".lstrip())

    def has_label(self, conn: Connection, table: str, label: str) -> bool:
        """Whether this table beside the target has the label. Only a database that `copies_labels` is asked."""
        raise NotImplementedError

    def may_have_lost_label(self, conn: Connection) -> bool:
        """Whether someone has written a comment that lacks a label."""
        return bool(self.comment(conn)) and not self.label(conn)

    def comment(self, conn: Connection) -> str | None:
        """The target's comment, or None where there is no target."""
        return "" if self.read_table(conn) else None

    def set_comment(self, conn: Connection, comment: str) -> None:  # noqa: B027
        """Does nothing in a database whose tables Rowcall never alters."""

    def tagged(self, column: TableColumn, tag: str) -> TableColumn:
        return replace(column, tag=tag)

    def create_schema(self, conn: Connection) -> None:  # noqa: B027
        """Make the target's schema, where the database lets Rowcall do so."""

    def attachments(self, conn: Connection) -> list[str]:
        """The statements that made the user's indexes and triggers on the target."""
        return []

    @abstractmethod
    def column(self, name: str, wanted: Type, tag: str, key_parts: int) -> TableColumn:
        """A column of Rowcall's own. `key_parts` is the number of columns in the key, if it is one of them."""

    def number_for(self, shape: Shape) -> Type | None:
        """The type for numbers of this shape, or None where only text can hold them."""
        wanted = Type("numeric", max(self.max_digits, shape.digits + shape.scale), shape.scale)
        return wanted if self.holds_digits(wanted) else None

    def holds_digits(self, number: Type) -> bool:
        return (number.size or 0) <= self.max_digits and (number.scale or 0) <= self.max_scale

    def can_store(self, wanted: Type, actual: Type) -> bool:
        """Whether an entry of `types` makes sense for a column that someone else made."""
        natural = self.column("", wanted, "", 0).type or TEXT
        families = {natural.family, actual.family}
        is_alike = len(families) == 1 or families in ({"timestamp", "utc"}, {"list", "jsonb"})
        is_alike = is_alike or (wanted.is_number and actual.is_number)
        return is_alike or ((actual.is_text or actual.family == "enum") and wanted.family != "bytea")

    def fit(self, conn: Connection, layout: Layout) -> None:
        """Create the table, or add and widen its columns."""
        if layout.table is None:
            if layout.fields:
                self._create_anew(conn, layout)
            return
        self.alter(conn, self.target, layout)
        # Widening a column may have removed the index.
        may_index = layout.key and self.needs_index and layout.table.made_by_rowcall
        if may_index and self.lacks_index(self.read_table(conn), set(layout.key_names)):
            self.index(conn, layout.key)

    def lacks_index(self, table: Table | None, key: set[str]) -> bool:
        """Whether the key needs a unique index. In a history, that is among the current versions."""
        if table and self.keeps_versions:
            return self.needs_index and key not in table.current_keys
        return self.needs_index and not (table and key in table.unique_keys)

    def _create_anew(self, conn: Connection, layout: Layout) -> None:
        """Create the table. In a full refresh it takes the place of one, whose indexes and triggers it is given."""
        attachments = self.attachments(conn)
        if self.read_table(conn):
            self.run(conn, f"DROP TABLE {self.target}")
        self.create(conn, self.target, layout)
        for statement in attachments:
            self.run(conn, statement)

    def alter(self, conn: Connection, table: str, layout: Layout) -> None:
        for placed in layout.all_placed:
            if placed.before is None:
                self.add(conn, table, placed.column)
            elif (placed.before.sql, placed.before.tag) != (placed.column.sql, placed.column.tag):
                self.widen(conn, table, placed.before, placed.column)

    def definition(self, column: TableColumn) -> str:
        return f"{self.quote(column.name)} {column.sql}"

    def create(self, conn: Connection, table: str, layout: Layout) -> None:
        self.run(conn, f"CREATE TABLE {table} ({', '.join(self.definition(it.column) for it in layout.all_placed)})")
        if layout.lacks_index:
            self.index(conn, layout.key)

    def add(self, conn: Connection, table: str, column: TableColumn) -> None:
        self.run(conn, f"ALTER TABLE {table} ADD COLUMN {self.definition(column)}")

    @abstractmethod
    def widen(self, conn: Connection, table: str, old: TableColumn, new: TableColumn) -> None:
        """Gives a column another type, in which each of its values is known to survive."""

    def index(self, conn: Connection, key: TableColumns) -> None:
        name = f"_rowcall_key_{digest(self.name + self.listed(key)) % 2**48:x}"
        try:
            with self.blaming_rows():
                if self.keeps_versions:
                    self.index_current(conn, f"_rowcall_key_{secrets.token_hex(6)}", key)
                else:
                    self.run(conn, f"CREATE UNIQUE INDEX {name} ON {self.target} ({self.listed(key)})")
        except Unfit:
            raise destination_refused(
                "The destination's table holds some key more than once, so it cannot be upserted to. "
                "Remove the repeats, or drop the table, then resume the run."
            ) from None

    def index_current(self, conn: Connection, name: str, key: TableColumns) -> None:
        """Allows each key one current version."""
        self.run(conn, f"CREATE UNIQUE INDEX {name} ON {self.target} ({self.listed(key)}) WHERE {VALID_TO} IS NULL")

    def drop_index(self, conn: Connection, columns: set[str]) -> None:  # noqa: B027
        """Drops the unique index that Rowcall made on these columns, if there is one."""

    def temporary(
        self, conn: Connection, name: str, like: str, columns: TableColumns, *, indexed: bool = False, note: int = 0
    ) -> str:
        """An empty table with these columns of `like`, and with NOTE if `note` gives its length."""
        name += self._suffix
        self.run(conn, f"DROP TABLE IF EXISTS temp.{name}")
        selected = self.listed(columns) + self.note(note)
        self.run(conn, f"CREATE TEMPORARY TABLE {name} AS SELECT {selected} FROM {like} LIMIT 0")
        if indexed and self.needs_index:
            self.run(conn, f"CREATE INDEX temp.{name}_index ON {name} ({self.listed(columns)})")
        return f"temp.{name}"

    def empty(self, conn: Connection, temporary: str) -> None:
        self.run(conn, f"DELETE FROM {temporary}")

    def note(self, length: int) -> str:
        return f", nullif('{'0' * length}', '') AS {NOTE.name}" if length else ""

    def ready_columns(self, fields: Mapping[str, FieldColumn], rows: Sequence[Row]) -> dict[str, Any]:
        """As Arrow's arrays, the fields that `insert` can take so, and whose values are all known to fit."""
        return {}

    @abstractmethod
    def insert(
        self, conn: Connection, table: str, columns: TableColumns, cells: Cells, *, lenient: bool = False
    ) -> int:
        """Inserts rows, and returns how many. With `lenient`, a value that does not fit is no error."""

    def same_key(self, column: TableColumn, table: str = "t") -> str:
        """SQL that compares a key column of `table` and `s`: first as the index does, then exactly."""
        name = self.quote(column.name)
        exactly = f" AND {self.exact(f'{table}.{name}')} = {self.exact(f's.{name}')}"
        return f"{table}.{name} = s.{name}{exactly if column.may_hold_text else ''}"

    def differs(self, column: TableColumn) -> str:
        """SQL for whether a column of `t` and `s` differs at all: as values, or as their exact spellings."""
        sides = [f"{alias}.{self.quote(column.name)}" for alias in "ts"]
        spellings = [self.exact(self.readable(side)) for side in sides]
        return f"NOT ({self.null_safe_equals.join(sides)} AND {self.null_safe_equals.join(spellings)})"

    def exact(self, text: str) -> str:
        """An expression that compares by code point."""
        return text

    def overwrite(
        self, conn: Connection, layout: Layout, table: str, incoming: str, values: Mapping[str, str], same: str
    ) -> int:
        """Gives the table's rows their new values, as in `update`, and returns how many it found."""
        return self.run(conn, self.update(table, incoming, values, same))

    def update(self, table: str, incoming: str, values: Mapping[str, str], same: str) -> str:
        """SQL that updates the table, as `t`, from `incoming`, as `s`. `values` has an expression for each column."""
        changes = ", ".join(f"{name} = {value}" for name, value in values.items())
        return f"UPDATE {table} AS t SET {changes} FROM {incoming} s WHERE {same}"
