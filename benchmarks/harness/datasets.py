"""One set of rows in each form that a case starts from. Its files are made once, and kept under `build/datasets`."""

import hashlib
import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from support.postgres import Database, Postgres

from . import shapes
from .checksums import Contents, table_contents
from .parquet_files import save_parquet
from .paths import REPOSITORY
from .shapes import TABLE, Shape, write_rows
from .tables import load_csv, load_table, save_csv

_RECIPE = b"".join(Path(shapes.__file__).with_stem(name).read_bytes() for name in ("shapes", "checksums", "datasets"))
_DIRECTORY = REPOSITORY / "build" / "datasets" / hashlib.sha256(_RECIPE).hexdigest()[:12]
# Where there are several copies of the rows, the ids of each start with its own two digits, from these on.
FIRST_PREFIX = 10


class Dataset:
    def __init__(self, postgres: Postgres, shape: Shape, rows: int, edition: int, copies: int) -> None:
        self.copies = copies
        self._postgres = postgres
        self._shape, self._rows, self._edition = shape, rows, edition
        self._name = f"{shape.name}-{rows}-{edition}"
        self._schemas: dict[int, Database] = {}

    @property
    def file(self) -> Path:
        """JSON Lines, of one copy."""
        return _kept(f"{self._name}.jsonl", lambda file: write_rows(file, self._shape, self._rows, self._edition))

    @property
    def csv_file(self) -> Path:
        return _kept(f"{self._name}-x{self.copies}.csv", lambda file: save_csv(self._one_copy, self._query, file))

    @property
    def parquet_file(self) -> Path:
        name = f"{self._name}-x{self.copies}.parquet"
        return _kept(name, lambda file: save_parquet(self.csv_file, file, self._shape.columns))

    @property
    def contents(self) -> Contents:
        def save(file: Path) -> None:
            file.write_text(json.dumps(table_contents(self._one_copy, self._shape.columns, f"({self._query}) copies")))

        return Contents(*json.loads(_kept(f"{self._name}-x{self.copies}.json", save).read_text()))

    @cached_property
    def database(self) -> Database:
        """Holds the rows in a table, with a primary key."""
        database = self._postgres.create_database("source")
        load_csv(database, self.csv_file, self._shape.columns)
        database.query(f"ALTER TABLE {TABLE} ADD PRIMARY KEY (id)")
        database.query(f"VACUUM (FREEZE, ANALYZE) {TABLE}")  # Or autovacuum does so during a trial.
        return database

    def schema_of(self, tables: int) -> Database:
        """Holds the rows in each of so many tables, with primary keys."""
        if tables not in self._schemas:
            database = self._schemas[tables] = self._postgres.create_database("source")
            load_csv(database, self.csv_file, self._shape.columns)
            with database.connect() as connection:
                for name in table_names(tables):
                    connection.execute(f"CREATE TABLE {name} AS TABLE {TABLE}; ALTER TABLE {name} ADD PRIMARY KEY (id)")
                connection.execute(f"DROP TABLE {TABLE}")
                connection.execute("VACUUM (FREEZE, ANALYZE)")
        return self._schemas[tables]

    @cached_property
    def _one_copy(self) -> Database:
        database = self._postgres.create_database("scratch")
        load_table(database, self.file, self._shape.columns)
        return database

    @property
    def _query(self) -> str:
        if self.copies == 1:
            return f"SELECT * FROM {TABLE}"
        others = ", ".join(name for name in self._shape.columns if name != "id")
        prefixes = range(FIRST_PREFIX, FIRST_PREFIX + self.copies)
        return " UNION ALL ".join(f"SELECT ('{n}' || id)::bigint AS id, {others} FROM {TABLE}" for n in prefixes)


def table_names(tables: int) -> list[str]:
    return [f"{TABLE}_{number}" for number in range(tables)]


def _kept(name: str, make: Callable[[Path], object]) -> Path:
    file = _DIRECTORY / name
    if not file.exists():
        _DIRECTORY.mkdir(parents=True, exist_ok=True)
        make(unfinished := file.with_name(f"{name}.part"))
        unfinished.rename(file)
    return file
