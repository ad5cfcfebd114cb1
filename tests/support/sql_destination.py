"""The destination without the engine, and a plain connection to see what it did."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import duckdb

from rowcall.config.sync import Endpoint, Sync
from rowcall.connectors.sql.destination import SqlDestination
from rowcall.connectors.sql.settings import SqlDestinationSettings
from rowcall.records.outcome import Batch
from support.contexts import plain_context


class Judge:
    def __init__(self, *, keep=(), veto=None):
        self.keep, self.veto = keep, veto
        self.refusals, self.sizes, self.changes = [], None, []

    def begin(self):
        self.refusals = []

    def check_table(self, sighting):
        self.sighting = sighting

    def stamping(self, table_id):
        return None

    def changing(self, changes):
        self.changes += changes

    def refused(self, refusals):
        self.refusals += refusals

    def varying(self, fields):
        return set()

    def keys_to_keep(self):
        return None if self.keep is None else iter([self.keep])

    def families(self):
        return None

    def approve(self, *, rows_before, rows_after, deleted=0):
        self.sizes = rows_before, rows_after, deleted
        if self.veto and self.veto(self):
            raise Vetoed


class Vetoed(Exception):
    pass


class Database:
    def __init__(self, kind, directory, server=None):
        self.kind, self.directory, self.server = kind, directory, server
        self.file = directory / "shop.db"
        self.url = server.url() if server else f"{kind}:///shop.db"
        self.generation = 0

    def query(self, *statements):
        if self.server:
            return self.server.query("SET sql_mode = 'ANSI_QUOTES', time_zone = '+00:00'", *statements)
        conn = duckdb.connect(self.file) if self.kind == "duckdb" else sqlite3.connect(self.file, isolation_level=None)
        with closing(conn):
            return [conn.execute(statement).fetchall() for statement in statements][-1]

    def rows(self, columns="*"):
        return self.query(f"SELECT {columns} FROM t ORDER BY id")

    def leftovers(self):
        tables = self.query(
            "SELECT name FROM sqlite_master WHERE type = 'table'" if self.kind == "sqlite" else "SHOW TABLES"
        )
        names = [name for (name,) in tables] + [file.name for file in self.directory.iterdir()]
        return [name for name in names if "_rowcall_" in name and not name.startswith("_rowcall_stamps")]

    def open(self, *, table="t", new_columns=None, lease=60, mode="append", staging_id="abc", of=None, **keys):
        settings = {"url": self.url, "table": table, "new_columns": new_columns}
        end = Endpoint(id="end", type="sql", settings=settings)
        keys = {"key": ("id",), "directory": str(self.directory), "mode": mode, "table": of} | keys
        sync = Sync(name="sync", workspace="default", source=end, destination=end, **keys)
        lease = timedelta(seconds=lease)
        self.context = context = plain_context(sync, staging_id=staging_id, generation=self.generation, lease=lease)
        return SqlDestination(SqlDestinationSettings(**settings), context)

    def stage(self, *batches, source_types=None, **options):
        """Returns the destination, the number of rows staged, and the refusals."""
        self.generation += 1
        destination = self.open(**options)
        return destination, *stage_in(destination, batches, source_types)

    def run(self, *batches, judge=None, **options):
        """A whole run. Returns the reason for each refused row, by its position."""
        destination, staged, refused = self.stage(*batches, **options)
        judge = judge or Judge()
        destination.publish(1, staged, judge)
        destination.clean_up()
        return {refusal.position: refusal.reason for refusal in refused + judge.refusals}


def stage_in(destination, batches, types):
    """Returns the number of rows staged, and the refusals."""
    refused, position = [], 0
    destination.prepare()
    destination.take_over(0, 1)
    for rows in batches:
        batch = Batch(rows=rows, position=position, types=types or {})
        destination.write(batch, lambda refusals: refused.extend(refusals) or b"saved")
        position += len(rows)
    return position - len(refused), refused
