import sqlite3
from contextlib import closing

from rowcall.connectors.testing import DestinationContract, SourceContract

DESTINATION = """
import sqlite3
from pathlib import Path
from rowcall.connectors.functions import Refused

db = sqlite3.connect("shop.db")
db.execute("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, name TEXT)")

def save(rows):
    with db:
        for row in rows:
            if Path(f"refuse-{row['id']}").exists():
                yield Refused(row, "not this one")
            else:
                db.execute("REPLACE INTO orders VALUES (:id, :name)", row)

def remove(keys):
    with db:
        db.executemany("DELETE FROM orders WHERE id = :id", keys)
"""


class TestPythonSource(SourceContract):
    def source(self, rows):
        pages = [rows[start : start + self.page_size] for start in range(0, len(rows), self.page_size)]
        (self.directory / "shop.py").write_text(f"def rows():\n    yield from {pages!a}")
        return {"type": "python", "function": "shop:rows"}


class TestPythonDestination(DestinationContract):
    modes = ("append", "upsert", "mirror")

    def destination(self):
        (self.directory / "shop.py").write_text(DESTINATION)
        return {"type": "python", "function": "shop:save", "delete": "shop:remove", "batch_size": self.batch_size}

    def rows(self):
        with closing(sqlite3.connect(self.directory / "shop.db")) as db:
            return [{"id": key, "name": name} for key, name in db.execute("SELECT id, name FROM orders")]

    def refuse(self, row_id):
        for mark in self.directory.glob("refuse-*"):
            mark.unlink()
        (self.directory / f"refuse-{row_id}").touch()
