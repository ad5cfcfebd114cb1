"""The destination without the engine, and readers that share no code with it."""

import csv
import gzip
import io
import json
from decimal import Decimal

import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from rowcall.config.sync import Endpoint, Sync
from rowcall.connectors.files.destination.writer import FileDestination
from rowcall.connectors.files.settings import FileDestinationSettings
from rowcall.records.outcome import Batch
from support.contexts import plain_context

FORMATS = ("csv", "jsonl", "parquet")


def read_rows(name, data):
    if name.endswith(".gz"):
        return read_rows(name.removesuffix(".gz"), gzip.decompress(data))
    if name.endswith(".parquet"):
        return pq.ParquetFile(io.BytesIO(data)).read().to_pylist()
    if name.endswith(".jsonl"):
        return [json.loads(line, parse_float=Decimal) for line in data.splitlines()]
    return list(csv.DictReader(io.StringIO(data.decode(), newline=""), strict=True))


def as_read(name, rows):
    """Flat rows, as that file's reader gives them."""
    return [{field: str(value) for field, value in row.items()} for row in rows] if ".csv" in name else rows


class Judge:
    def __init__(self, on_approve=lambda: None):
        self.calls = []
        self._on_approve = on_approve

    def begin(self):
        self.calls.append("begin")

    def changing(self, changes):
        self.changes = changes

    def approve(self, *, rows_before, rows_after, deleted=0):
        self.calls.append((rows_before, rows_after))
        self._on_approve()


class Target:
    def __init__(self, folder, name, *, fs=None, mode="append", types=None, **settings):
        self.fs = fs or LocalFileSystem()
        self.folder, self.name, self.path = str(folder), name, f"{folder}/{name}"
        self.mode, self.types = mode, types or {}
        self._settings = {"path": f"s3://{self.path}" if fs else self.path} | settings
        self._runs = 0

    def open(self, *, generation=1, sync="sync", **keys):
        end = Endpoint(id=sync, type="file", settings=self._settings)
        keys = {"mode": self.mode, "types": self.types} | keys
        definition = Sync(name=sync, workspace="default", source=end, destination=end, **keys)
        context = plain_context(definition, staging_id=sync, generation=generation)
        return FileDestination(FileDestinationSettings(**self._settings), context)

    def holder(self, *, slice_number=0, token=1, **options):
        destination = self.open(**options)
        destination.prepare()
        destination.saved = destination.take_over(slice_number, token)
        return destination

    def run(self, *batches, types=None, judge=None, **options):
        """A whole run. Returns the refusals."""
        self._runs += 1
        destination = self.holder(generation=100 + self._runs, **options)
        refused = [refusal for rows in batches for refusal in write(destination, rows, types=types)]
        destination.publish(1, sum(map(len, batches)) - len(refused), judge or Judge())
        destination.clean_up()
        return refused

    def data(self):
        return self.fs.cat_file(self.path)

    def rows(self):
        return read_rows(self.name, self.data())

    def ids(self):
        return [int(row["id"]) for row in self.rows()]

    def listing(self):
        return sorted(path.rpartition("/")[2] for path in self.fs.ls(self.folder, detail=False))


def write(destination, rows, saved=b"saved", types=None):
    """Returns the refusals."""
    refused = []
    batch = Batch(rows=rows, position=0, types=types or {})
    destination.write(batch, lambda refusals: refused.extend(refusals) or saved)
    return refused


def with_ids(*ids):
    return [{"id": number} for number in ids]
