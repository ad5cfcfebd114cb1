import uuid

import pytest

from rowcall.connectors.testing import DestinationContract, SourceContract


class OnATable:
    @pytest.fixture(autouse=True)
    def create_table(self, warehouse):
        self.warehouse, self.table = warehouse, f"table_{uuid.uuid4().hex[:12]}"
        self.block = {"type": "postgres", "url": warehouse.url, "table": self.table}
        warehouse.query(f"CREATE TABLE {self.table} (id bigint PRIMARY KEY, name text)")


class TestPostgresSource(OnATable, SourceContract):
    def source(self, rows):
        with self.warehouse.connect() as conn:
            conn.cursor().executemany(f"INSERT INTO {self.table} VALUES (%(id)s, %(name)s)", rows)
        return self.block


class TestPostgresDestination(OnATable, DestinationContract):
    modes = ("append", "upsert", "replace", "mirror")

    def destination(self):
        return self.block

    def rows(self):
        return self.warehouse.rows(self.table)

    def refuse(self, row_id):
        change = f"ADD CONSTRAINT picky CHECK (id <> {row_id})" if row_id else "DROP CONSTRAINT picky"
        self.warehouse.query(f"ALTER TABLE {self.table} {change}")
