"""Filling a SQLite file or a MariaDB server, and reading a contender's table back, outside any timing."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from support.mariadb import running_mariadb
from support.postgres import Database

from .shapes import TABLE, Columns
from .tables import definitions

# In place of the tests' settings, which give up durability. These are MariaDB's defaults.
_MARIADB_SETTINGS = ("--innodb-log-file-size=96M", "--innodb-flush-log-at-trx-commit=1", "--default-time-zone=+00:00")
_TYPES = {"float8": "double", "timestamptz": "datetime"}
_VALUES = {"boolean": "{}::int", "timestamptz": "{}::timestamp::text"}
_ROWS_AN_INSERT = 10_000


@contextmanager
def empty_database(kind: str, directory: Path) -> Iterator[str]:
    """Its URL, as SQLAlchemy has it."""
    if kind == "sqlite":
        yield f"sqlite:///{directory}/shop.db"
        return
    with running_mariadb(*_MARIADB_SETTINGS) as server:
        yield server.url()


@contextmanager
def filled_database(kind: str, directory: Path, source: Database, columns: Columns) -> Iterator[str]:
    """One that holds the source's table."""
    types = {name: _TYPES.get(it, it) for name, it in columns.items()}
    values = ", ".join(_VALUES.get(it, "{}").format(name) for name, it in columns.items())
    insert = f"INSERT INTO {TABLE} VALUES ({', '.join(['?' if kind == 'sqlite' else '%s'] * len(columns))})"
    with empty_database(kind, directory) as url:
        with _connected(url) as target, source.connect() as connection, connection.transaction():
            target.exec_driver_sql(f"CREATE TABLE {TABLE} ({definitions(types)}, PRIMARY KEY (id))")
            with connection.cursor("rows") as cursor:
                cursor.execute(f"SELECT {values} FROM {TABLE}")
                while rows := cursor.fetchmany(_ROWS_AN_INSERT):
                    target.exec_driver_sql(insert, [tuple(row.values()) for row in rows])
        yield url


def load_from(database: Database, url: str, columns: Columns) -> None:
    database.query(f"CREATE UNLOGGED TABLE {TABLE} ({definitions(columns)})")
    with (
        _connected(url) as source,
        database.connect() as connection,
        connection.cursor().copy(f"COPY {TABLE} FROM STDIN") as copy,
    ):
        query = f"SELECT {', '.join(columns)} FROM {TABLE}"
        for row in source.exec_driver_sql(query, execution_options={"stream_results": True}):
            copy.write_row(row)


def restore_booleans(database: Database, columns: Columns) -> None:
    """These databases give them as numbers, and so a contender may have made columns of numbers."""
    for name in (name for name, kind in columns.items() if kind == "boolean"):
        database.query(f"ALTER TABLE {TABLE} ALTER {name} TYPE boolean USING {name}::text::boolean")


def _connected(url: str):
    return sa.create_engine(url, poolclass=sa.NullPool).begin()
