"""A database that Rowcall knows only through SQLAlchemy: it is appended to, and its tables are never changed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime, time
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, NoSuchTableError

from .....records.column_types import Type
from .....records.errors import PermanentError, bad_configuration, destination_refused
from .....records.outcome import Fault
from ..schema import Layout, Place, Table, TableColumn
from . import Cells, Dialect, TableColumns

_PARSERS: dict[str, Callable[[str], object]] = {
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timestamp": datetime.fromisoformat,
    "timestamptz": datetime.fromisoformat,
}


class Other(Dialect):
    has_labels = has_temporary_tables = False

    def check_rollback(self, conn: Connection, scratch: sa.Table) -> None:
        savepoint = conn.begin_nested()
        conn.execute(scratch.insert().values(position=-(2**62), row_count=0))
        savepoint.rollback()
        if conn.execute(sa.select(scratch.c.position).where(scratch.c.position == -(2**62))).first():
            raise destination_refused("The destination's database cannot undo a write, so no mode is safe there.")

    def row_fault(self, error: DBAPIError) -> Fault | None:
        if not isinstance(error, IntegrityError | DataError):
            return None
        is_rule = isinstance(error, IntegrityError)
        return Fault(type(error.orig).__name__, "constraint_violation" if is_rule else "invalid_value", str(error.orig))

    def read_table(self, conn: Connection) -> Table:
        try:
            found = sa.inspect(conn).get_columns(self.name, self.schema)
        except NoSuchTableError:
            raise _unchangeable() from None
        columns = [
            TableColumn(
                c["name"], type(c["type"]).__name__, _type_of(c["type"]), None, "computed" in c, _has_default(c)
            )
            for c in found
        ]
        return Table(columns, [])

    def place(self, conn: Connection) -> Place:
        return self.schema or conn.dialect.default_schema_name or "", self.name

    def reference_columns(self, conn: Connection) -> Iterable[Sequence[Any]]:
        """Only the keys of the target's schema. Nothing is deleted here, so none counts as cascading."""
        schema, usual = self.place(conn)[0], conn.dialect.default_schema_name or ""
        for (_, child), keys in sa.inspect(conn).get_multi_foreign_keys(self.schema).items():
            for number, key in enumerate(keys):
                for pair in zip(key["constrained_columns"], key["referred_columns"], strict=False):
                    yield schema, child, key["referred_schema"] or usual, key["referred_table"], False, number, *pair

    def column(self, name: str, wanted: Type, tag: str, key_parts: int) -> TableColumn:
        return TableColumn(name, "", wanted, tag)

    def fit(self, conn: Connection, layout: Layout) -> None:
        if any(placed.before is None for placed in layout.fields.values()):
            raise _unchangeable()

    def widen(self, conn: Connection, table: str, old: TableColumn, new: TableColumn) -> None:
        raise _unchangeable()

    def insert(
        self, conn: Connection, table: str, columns: TableColumns, cells: Cells, *, lenient: bool = False
    ) -> int:
        bound = {f"p{number}": _bound(column, cells[number]) for number, column in enumerate(columns)}
        names: list[sa.ColumnClause[Any]] = [sa.column(sa.quoted_name(column.name, True)) for column in columns]
        target = sa.table(self.name, *names, schema=self.schema)
        statement = target.insert().values(dict(zip(names, map(sa.bindparam, bound), strict=True)))
        rows = [dict(zip(bound, row, strict=True)) for row in zip(*bound.values(), strict=True)]
        result = conn.execute(statement, rows)
        return result.rowcount if conn.dialect.supports_sane_multi_rowcount else -1


def _has_default(column: Mapping[str, Any]) -> bool:
    return column.get("default") is not None or "identity" in column


def _bound(column: TableColumn, values: list[Any]) -> list[Any]:
    parse = _PARSERS.get(column.type.family if column.type else "")
    return [parse(value) if value and "infinity" not in value else value for value in values] if parse else values


def _unchangeable() -> PermanentError:
    return bad_configuration(
        "Rowcall creates and alters tables only in DuckDB, SQLite, MariaDB and MySQL. "
        "Create the destination's table with a column for each field, then resume the run."
    )


def _type_of(found: Any) -> Type | None:
    """Where the type does not say how precise it is, the least is assumed."""
    precision = getattr(found, "precision", None)
    if isinstance(found, sa.Enum):
        return Type("enum", labels=tuple(found.enums))
    if isinstance(found, sa.String):
        return Type("padded_text" if isinstance(found, sa.CHAR | sa.NCHAR) else "text", found.length)
    if isinstance(found, sa.Float):
        return Type("finite_float", 64 if isinstance(found, sa.Double) or (precision or 0) > 24 else 32)
    if isinstance(found, sa.Numeric):
        return Type("numeric", precision or 38, found.scale or 0)
    if isinstance(found, sa.DateTime):
        return Type("timestamptz" if found.timezone else "timestamp", scale=precision or 0)
    simple = {sa.Boolean: "boolean", sa.Integer: "whole", sa.Date: "date", sa.Time: "time", sa.LargeBinary: "bytea"}
    return next((Type(family) for kind, family in simple.items() if isinstance(found, kind)), None)
