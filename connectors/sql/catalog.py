"""Listing a database's tables, for a sync of many. The number of queries does not grow with the number of tables."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, inspect

from ...records.tables import Table
from .client import Statement

_Rows = Iterable[Sequence[Any]]


class _Catalog(NamedTuple):
    """Three queries, or their rows. Each row starts with a table's schema and name."""

    tables: Any  # Then whether its name alone finds it, and whether it is a view.
    keys: Any  # Then a column of its primary key, in order.
    links: Any  # Then the schema and name of a table that it refers to.


# Shadow tables are the insides of a virtual table. Only ordinary ones are described, as a broken view would raise.
_SQLITE = _Catalog(
    "SELECT schema, name, true, type = 'view' FROM pragma_table_list"
    " WHERE schema = 'main' AND type <> 'shadow' AND name NOT GLOB 'sqlite_*'",
    "SELECT t.schema, t.name, c.name FROM pragma_table_list t CROSS JOIN pragma_table_info(t.name) c"
    " WHERE t.type = 'table' AND pk ORDER BY pk",
    'SELECT t.schema, name, t.schema, "table" FROM pragma_table_list t CROSS JOIN pragma_foreign_key_list(name)'
    " WHERE type = 'table'",
)
_IN_THIS_FILE = "database_name = current_database()"
_DUCKDB = _Catalog(
    f"SELECT schema_name, table_name, schema_name = 'main', false FROM duckdb_tables() WHERE {_IN_THIS_FILE} UNION ALL"
    f" SELECT schema_name, view_name, schema_name = 'main', true FROM duckdb_views() WHERE {_IN_THIS_FILE}"
    " AND NOT internal",
    "SELECT schema_name, table_name, unnest(constraint_column_names) FROM duckdb_constraints()"
    f" WHERE {_IN_THIS_FILE} AND constraint_type = 'PRIMARY KEY'",
    "SELECT schema_name, table_name, schema_name, referenced_table FROM duckdb_constraints()"
    f" WHERE {_IN_THIS_FILE} AND constraint_type = 'FOREIGN KEY'",
)
_OF_A_USER = "table_schema NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys')"
_KEY_COLUMNS = f"information_schema.key_column_usage WHERE {_OF_A_USER}"
_MYSQL = _Catalog(
    "SELECT table_schema, table_name, CAST(table_schema AS BINARY) <=> database(), table_type = 'VIEW'"
    f" FROM information_schema.tables WHERE {_OF_A_USER} AND table_type NOT IN ('SEQUENCE', 'TEMPORARY')",
    f"SELECT table_schema, table_name, column_name FROM {_KEY_COLUMNS} AND constraint_name = 'PRIMARY'"
    " ORDER BY ordinal_position",
    f"SELECT table_schema, table_name, referenced_table_schema, referenced_table_name FROM {_KEY_COLUMNS}"
    " AND referenced_table_name IS NOT NULL",
)
_QUERIES = {"sqlite": _SQLITE, "duckdb": _DUCKDB, "mysql": _MYSQL, "mariadb": _MYSQL}


def list_tables(conn: Connection) -> list[Table]:
    """Every table and view that the database shows this user, but for the system's and Rowcall's own."""
    queries = _QUERIES.get(conn.dialect.name)
    found = _Catalog(*(Statement([sql]).execute(conn).all() for sql in queries)) if queries else _reflected(conn)
    tables = {(schema, name): facts for schema, name, *facts in found.tables if not name.startswith("_rowcall_")}
    # A foreign key may spell its table in another letter case, and in SQLite may name one that does not exist.
    spellings = {_folded(place): place for place in tables}
    keys, links = _by_table(found.keys), _by_table(found.links)
    return [
        Table(
            schema=place[0],
            name=place[1],
            has_schema=conn.dialect.name != "sqlite",
            is_default=bool(is_default),
            key=tuple(column for (column,) in keys[place]),
            refers_to=tuple(
                sorted(
                    {it if it in tables else spellings[_folded(it)] for it in links[place] if _folded(it) in spellings}
                )
            ),
            is_view=bool(is_view),
        )
        for place, (is_default, is_view) in sorted(tables.items())
    ]


def _folded(place: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(str.lower, place))


def _by_table(rows: _Rows) -> dict[tuple[str, str], list[Any]]:
    grouped = defaultdict(list)
    for schema, name, *rest in rows:
        grouped[schema, name].append(tuple(rest))
    return grouped


def _reflected(conn: Connection) -> _Catalog:
    """The catalog of any other database, as SQLAlchemy reads it."""
    inspector, found = inspect(conn), _Catalog([], [], [])
    usual = inspector.default_schema_name
    for schema in inspector.get_schema_names():
        if schema.lower() in ("information_schema", "sys"):
            continue
        for is_view, names in enumerate((inspector.get_table_names(schema), inspector.get_view_names(schema))):
            found.tables.extend((schema, name, schema == usual, is_view) for name in names)
        for (_, name), key in inspector.get_multi_pk_constraint(schema).items():
            found.keys.extend((schema, name, column) for column in key["constrained_columns"])
        for (_, name), links in inspector.get_multi_foreign_keys(schema).items():
            found.links.extend((schema, name, it["referred_schema"] or usual, it["referred_table"]) for it in links)
    return found
