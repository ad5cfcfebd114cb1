"""Destinations, read back without Rowcall's help."""

import json
import threading
from contextlib import closing

from rowcall.connectors.testing import Reply
from support.receiver import Receiver
from support.warehouses import WAREHOUSES, warehouse_of_kind

from .disks import Disk

# Postgres refuses the first when it is published, and the second when it is staged. No file can hold the third.
REFUSED_NAMES = ("refused", "refused, for it is longer than its column", "refused \ud83d")


def _row(fields):
    return int(fields["id"]), fields["name"], int(fields["version"])


class Postgres:
    is_staged = True
    refuses = REFUSED_NAMES[:2]

    def __init__(self, scene):
        self._database, self._schema = scene.rig.warehouse, scene.name
        self.block = {"type": "postgres", "url": self._database.url, "table": f"{self._schema}.target"}
        self._database.query(f"CREATE SCHEMA {self._schema}")
        scene.stack.callback(self._database.query, f"DROP SCHEMA {self._schema} CASCADE")
        if scene.schedule.refused:  # Otherwise Rowcall makes the table.
            key = "" if scene.sync["mode"] == "append" else "PRIMARY KEY"
            columns = f"id bigint {key}, name varchar(20) CHECK (name <> 'refused'), version bigint"
            self._database.query(f"CREATE TABLE {self._schema}.target ({columns})")

    def rows(self):
        return [_row(row) for row in self._database.rows(f"{self._schema}.target", None) or []]

    def staging(self):
        tables = self._database.query("SELECT tablename FROM pg_tables WHERE schemaname = %s", [self._schema])
        names = (table["tablename"] for table in tables)
        return [name for name in names if name != "target" and not name.startswith("_rowcall_stamps_")]


class File:
    is_staged = True
    refuses = REFUSED_NAMES[2:]

    def __init__(self, scene):
        will_fill = any(fault.kind.name == "fill_disk" for fault in scene.schedule.faults)
        self.disk = scene.stack.enter_context(closing(Disk(scene.directory / "disk", will_fill=will_fill)))
        self._file = self.disk.folder / "target.jsonl"
        self.block = {"type": "file", "path": str(self._file)}

    def rows(self):
        return [_row(json.loads(line)) for line in self._file.read_text().splitlines()] if self._file.exists() else []

    def staging(self):
        return [str(path) for path in self._file.parent.rglob("*") if path != self._file]


class Warehouse:
    is_staged = True
    refuses = REFUSED_NAMES[2:]

    def __init__(self, scene):
        self._warehouse = warehouse_of_kind(scene.schedule.destination, scene.directory, lambda _: scene.rig.clickhouse)
        self.block, self.staging = self._warehouse.block(), self._warehouse.staging

    def rows(self):
        return list(map(_row, self._warehouse.rows()))


class Http:
    """Rows may arrive more than once. It keeps one copy of each, as an API that honours their keys would."""

    is_staged = False
    refuses = REFUSED_NAMES[:1]

    def __init__(self, scene):
        self._receiver = scene.stack.enter_context(Receiver())
        self._receiver.intercept = self._receive
        self._key = slice(None) if scene.sync["mode"] == "append" else slice(1)
        self._rows, self._lock = {}, threading.Lock()
        self.block = {"type": "http", "url": self._receiver.url, "batch_size": 500}
        if scene.sync["mode"] == "mirror":
            self.block["delete_path"] = "/{row.id}"

    def rows(self):
        with self._lock:
            return list(self._rows.values())

    def staging(self):
        return []

    def _receive(self, request):
        with self._lock:
            if request.method == "DELETE":
                return Reply({}, status=200 if self._rows.pop((int(request.path[1:]),), None) else 404)
            sent = self._receiver.rows_in(request)
            if any(row["name"] in REFUSED_NAMES for row in sent):
                return Reply({}, status=422)
            self._rows |= {row[self._key]: row for row in map(_row, sent)}
            return Reply({})


DESTINATIONS = {"postgres": Postgres, "file": File, "http": Http} | dict.fromkeys(WAREHOUSES, Warehouse)
