import pytest

from rowcall.connectors.testing import DestinationContract
from support.mariadb import running_mariadb
from support.sql_destination import Database


class SqlDestination(DestinationContract):
    modes = ("append", "upsert", "replace", "mirror")

    def destination(self):
        return {"type": "sql", "url": self.db.url, "table": "t"}

    def rows(self):
        return [{"id": key, "name": name} for key, name in self.db.rows("id, name")]

    def refuse(self, row_id):
        """Neither SQLite nor DuckDB can drop a constraint, so the table is made again."""
        check = f"CHECK (id <> {row_id})" if row_id else ""
        self.db.query(
            "CREATE TABLE IF NOT EXISTS t (id BIGINT, name TEXT)",
            f"CREATE TABLE remade (id BIGINT PRIMARY KEY {check}, name TEXT)",
            "INSERT INTO remade SELECT id, name FROM t",
            "DROP TABLE t",
            "ALTER TABLE remade RENAME TO t",
        )


class TestSqlDestinationOnSqlite(SqlDestination):
    @pytest.fixture(autouse=True)
    def open_database(self, tmp_path):
        self.db = Database("sqlite", tmp_path)


class TestSqlDestinationOnDuckdb(SqlDestination):
    @pytest.fixture(autouse=True)
    def open_database(self, tmp_path):
        self.db = Database("duckdb", tmp_path)


@pytest.fixture(scope="module")
def mariadb():
    with running_mariadb() as server:
        yield server


@pytest.mark.services
class TestSqlDestinationOnMariadb(SqlDestination):
    @pytest.fixture(autouse=True)
    def open_database(self, tmp_path, mariadb):
        mariadb.query("DROP DATABASE shop", "CREATE DATABASE shop CHARACTER SET utf8mb4", database=None)
        self.db = Database("mariadb", tmp_path, mariadb)
