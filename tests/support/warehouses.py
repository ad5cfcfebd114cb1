"""Tables in Delta, Iceberg and ClickHouse, read and changed by their own clients. Each has a place of its own."""

import shutil
import uuid
from contextlib import closing, suppress

import pyarrow as pa

from .clouds import CLOUDS, Cloud

WAREHOUSES = ("delta", "iceberg", "clickhouse")


class _Warehouse:
    def rows(self, name="t"):
        table = self.arrow(name)
        return [] if table is None else table.to_pylist()


class Delta(_Warehouse):
    def __init__(self, folder, s3=None):
        self.root = f"s3://{s3.new_bucket()}/lake" if s3 else str(folder / "lake")
        self._folder, self._s3 = folder / "lake", s3
        names = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION")
        self._options = s3 and {name: s3.variables[name] for name in names} | {"AWS_ALLOW_HTTP": "true"}

    def block(self, name="t"):
        return {"type": "delta", "path": f"{self.root}/{name}"}

    def block_for_many(self):
        return self.block("{table}")

    def table(self, name="t"):
        from deltalake import DeltaTable
        from deltalake.exceptions import TableNotFoundError

        with suppress(TableNotFoundError):
            return DeltaTable(f"{self.root}/{name}", storage_options=self._options)

    def arrow(self, name="t"):
        table = self.table(name)
        return None if table is None else pa.table(table.scan())

    def make(self, rows):
        from deltalake import write_deltalake

        write_deltalake(f"{self.root}/t", rows, storage_options=self._options)

    def delete(self, where):
        self.table().delete(where)

    def drop(self):
        shutil.rmtree(self._folder / "t")

    def roll_back(self):
        table = self.table()
        table.restore(table.version() - 1)

    def staging(self):
        files = self._s3.fs.find(self.root) if self._s3 else map(str, self._folder.rglob("*"))
        return [path for path in files if "/.rowcall-" in path]


class Iceberg(_Warehouse):
    def __init__(self, folder, s3=None):
        self._folder, self._s3 = folder / "lake", s3
        self.catalog = {"type": "sql", "uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{self._folder}"}
        if s3:
            self.catalog |= {
                "warehouse": f"s3://{s3.new_bucket()}/lake",
                "s3.endpoint": s3.url,
                "s3.region": s3.variables["AWS_DEFAULT_REGION"],
                "s3.access-key-id": s3.variables["AWS_ACCESS_KEY_ID"],
                "s3.secret-access-key": s3.variables["AWS_SECRET_ACCESS_KEY"],
            }

    def block(self, name="t"):
        return {"type": "iceberg", "catalog": self.catalog, "table": f"shop.{name}"}

    def block_for_many(self):
        return {"type": "iceberg", "catalog": self.catalog, "schema": "shop"}

    def opened(self):
        from pyiceberg.catalog import load_catalog

        return closing(load_catalog("default", **self.catalog))

    def arrow(self, name="t"):
        with self.opened() as catalog:
            identifier = ("shop", name)
            return catalog.load_table(identifier).scan().to_arrow() if catalog.table_exists(identifier) else None

    def make(self, rows):
        with self.opened() as catalog:
            catalog.create_namespace("shop")
            catalog.create_table("shop.t", rows.schema).append(rows)

    def delete(self, where):
        with self.opened() as catalog:
            catalog.load_table("shop.t").delete(where)

    def drop(self):
        with self.opened() as catalog:
            catalog.drop_table("shop.t")

    def roll_back(self):
        with self.opened() as catalog:
            table = catalog.load_table("shop.t")
            table.manage_snapshots().rollback_to_snapshot(table.current_snapshot().parent_snapshot_id).commit()

    def staging(self):
        files = self._s3.fs.find(self.catalog["warehouse"]) if self._s3 else map(str, self._folder.rglob("*"))
        return [path for path in files if "/.rowcall-" in path]


class Clickhouse(_Warehouse):
    _TYPES = {"int32": "Int32", "int64": "Int64", "string": "String"}

    def __init__(self, folder, server):
        self.server, self.client, self.database = server, server.client, f"shop_{uuid.uuid4().hex[:12]}"

    def block(self, name="t"):
        return self.block_for_many() | {"table": name}

    def block_for_many(self):
        return {"type": "clickhouse", "url": f"{self.server.url}/{self.database}"}

    def arrow(self, name="t"):
        """A String comes as text where all its values are."""
        if name not in self._tables():
            return None
        table = self.client.query_arrow(f"SELECT * FROM {self.database}.{name}", use_strings=False)
        for index, field in enumerate(table.schema):
            with suppress(pa.ArrowInvalid):
                if field.type == pa.binary():
                    table = table.set_column(index, field.name, table[index].cast(pa.string()))
        return table

    def make(self, rows):
        types = {
            it.name: ("Nullable({})" if it.nullable else "{}").format(self._TYPES[str(it.type)]) for it in rows.schema
        }
        self.run("CREATE DATABASE {}")
        self.run(f"CREATE TABLE {{}}.t ({', '.join(map(' '.join, types.items()))}) ENGINE = MergeTree ORDER BY id")
        self.client.insert_arrow(f"{self.database}.t", rows)

    def delete(self, where):
        self.run(f"DELETE FROM {{}}.t WHERE {where}")

    def drop(self):
        self.run("DROP TABLE {}.t")

    def roll_back(self):
        """As a backup would be restored."""
        self.run("CREATE TABLE {0}.copy CLONE AS {0}.t")
        self.run("EXCHANGE TABLES {0}.copy AND {0}.t")

    def staging(self):
        return [name for name in self._tables() if name.startswith("_rowcall_") and name != "_rowcall_stamps"]

    def run(self, statement):
        return self.client.command(statement.format(self.database))

    def _tables(self):
        names = self.client.query(f"SELECT name FROM system.tables WHERE database = '{self.database}'").result_rows
        return [name for (name,) in names]


def warehouse_of_kind(kind, folder, fixture):
    """`kind` may end in " on s3". `fixture` gives a server by its fixture's name."""
    if kind in CLOUDS:
        return Cloud(folder, fixture(kind))
    name, _, place = kind.partition(" on ")
    server = fixture("clickhouse" if name == "clickhouse" else place) if place or name == "clickhouse" else None
    return {"delta": Delta, "iceberg": Iceberg, "clickhouse": Clickhouse}[name](folder, server)
