import sqlite3
from contextlib import closing

from rowcall.connectors.testing import SourceContract


class TestSqliteSource(SourceContract):
    def source(self, rows):
        with closing(sqlite3.connect(self.directory / "shop.db")) as conn, conn:
            conn.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, name TEXT)")
            conn.executemany("INSERT INTO orders VALUES (:id, :name)", rows)
        return {"type": "sql", "url": "sqlite:///shop.db", "table": "orders"}
