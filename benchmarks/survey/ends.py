"""Each source and destination, set up for some rows. A source gives its block; a destination also a way to count."""

import csv
import gzip
import io
import json
import sqlite3
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from harness.shapes import TABLE
from harness.warehouses import save_table

from rowcall.connectors.testing import LoopbackServer, PagedApi
from support.airtable import FakeAirtable
from support.broker import running_redis
from support.elasticsearch import FakeElasticsearch
from support.google_sheets import GoogleSheets
from support.hubspot import FakeHubspot
from support.odata import OdataService
from support.queues import Queue, envelopes
from support.relay import RelayServer
from support.salesforce import Salesforce

Block = dict[str, Any]
FIELDS = ("code", "email", "city", "note")
LOCAL_ROWS, REMOTE_ROWS = 50_000, 20_000
XLSX = "file, xlsx"
_AIRTABLE_ROWS = 8_000  # Its requests hold few rows each.
_PAGE = 1000
_FUNCTIONS = """
import json

def read(config):
    with open(config["path"]) as lines:
        yield from map(json.loads, lines)

def write(rows, config):
    with open(config["path"], "a") as lines:
        lines.write("\\n" * len(rows))
"""
_TAP = """
import sys

if "--discover" in sys.argv:
    sys.exit(print('{"streams": [{"tap_stream_id": "people", "stream": "people", "schema": {}, "metadata": []}]}'))
for line in open(sys.argv[1]):
    sys.stdout.write('{"type": "RECORD", "stream": "people", "record": %s}\\n' % line.strip())
"""


def people(count: int) -> list[dict[str, str]]:
    return [dict(zip(FIELDS, (f"k{n}", f"p{n}@example.com", "Lyon", f"Note {n}"), strict=True)) for n in range(count)]


@dataclass
class Site:
    """What one run's ends are made with."""

    rows: list[dict[str, str]]
    directory: Path
    stack: ExitStack
    servers: list[LoopbackServer] = field(default_factory=list)

    def serve(self, server: LoopbackServer, **settings: object) -> Any:
        vars(server).update(settings)
        self.servers.append(self.stack.enter_context(server))
        return server

    def file(self, name: str, content: str | bytes) -> str:
        (self.directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(self.directory / name)

    @property
    def lines(self) -> str:
        return "".join(f"{json.dumps(row)}\n" for row in self.rows)

    @property
    def grid(self) -> list[list[str]]:
        return [list(FIELDS), *(list(row.values()) for row in self.rows)]

    @property
    def numbered(self) -> list[dict[str, Any]]:
        return [{"id": number} | row for number, row in enumerate(self.rows, 1)]


def _file(path: str) -> Block:
    return {"type": "file", "path": path}


def _function(site: Site, name: str, path: str) -> Block:
    site.file("survey_functions.py", _FUNCTIONS)
    return {"type": "python", "function": f"survey_functions:{name}", "config": {"path": path}}


def workbook(grid: list[list[str]]) -> bytes:
    book = openpyxl.Workbook()  # One that is write-only would not state its dimensions, as spreadsheet programs do.
    for cells in grid:
        book.active.append(cells)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def _sqlite(site: Site) -> Block:
    with closing(sqlite3.connect(site.directory / "in.db")) as database, database:
        database.execute("CREATE TABLE people (code text PRIMARY KEY, email text, city text, note text)")
        database.executemany("INSERT INTO people VALUES (?, ?, ?, ?)", site.grid[1:])
    return {"type": "sql", "url": f"sqlite:///{site.directory}/in.db", "table": "people"}


def _parquet(site: Site) -> str:
    pq.write_table(pa.Table.from_pylist(site.rows), path := str(site.directory / "in.parquet"))
    return path


def _duckdb(site: Site) -> Block:
    with duckdb.connect(site.directory / "in.db") as database:
        database.execute("CREATE TABLE people AS FROM read_parquet(?)", [_parquet(site)])
    return {"type": "sql", "url": f"duckdb:///{site.directory}/in.db", "table": "people"}


def _queue(site: Site) -> Block:
    queue = site.stack.enter_context(closing(Queue(site.stack.enter_context(running_redis()).url)))
    queue.send(envelopes(site.rows))
    return queue.source


def _singer(site: Site) -> Block:
    return {"type": "singer", "command": [sys.executable, site.file("tap.py", _TAP), site.file("in", site.lines)]}


def _airtable(site: Site, rows: list[dict[str, str]]) -> FakeAirtable:
    airtable = site.serve(FakeAirtable(fields=FIELDS))
    for row in rows:
        airtable.add(row)
    return airtable


def _hubspot(site: Site, rows: list[dict[str, str]]) -> FakeHubspot:
    # The fake would look through all its records for each value of a unique property.
    hubspot = site.serve(FakeHubspot(properties=FIELDS), unique=())
    for row in rows:
        hubspot.add(**row)
    return hubspot


def _salesforce(site: Site, rows: list[dict[str, str]]) -> Salesforce:
    org = site.serve(Salesforce())
    org.define("Account", **dict.fromkeys(FIELDS, "string"))
    org.seed("Account", rows)
    return org


def _sheet(site: Site) -> Block:
    book = site.serve(GoogleSheets())
    book.seed(site.grid)
    return book.source()


def _csv_text(site: Site) -> bytes:
    return "".join(f"{','.join(cells)}\n" for cells in site.grid).encode()


SOURCES: dict[str, tuple[int, Callable[[Site], Block]]] = {
    "file, jsonl": (LOCAL_ROWS, lambda site: _file(site.file("in.jsonl", site.lines))),
    "file, json": (LOCAL_ROWS, lambda site: _file(site.file("in.json", json.dumps(site.rows)))),
    "file, csv.gz": (LOCAL_ROWS, lambda site: _file(site.file("in.csv.gz", gzip.compress(_csv_text(site))))),
    XLSX: (REMOTE_ROWS, lambda site: _file(site.file("in.xlsx", workbook(site.grid)))),
    "file, parquet": (LOCAL_ROWS, lambda site: _file(_parquet(site))),
    "sql, SQLite": (LOCAL_ROWS, _sqlite),
    "sql, DuckDB": (LOCAL_ROWS, _duckdb),
    "python": (LOCAL_ROWS, lambda site: _function(site, "read", site.file("in", site.lines))),
    "singer": (LOCAL_ROWS, _singer),
    "queue, Redis": (REMOTE_ROWS, _queue),
    "http, pages": (LOCAL_ROWS, lambda site: site.serve(PagedApi(site.numbered)).source("page", size=_PAGE)),
    "graphql": (REMOTE_ROWS, lambda site: site.serve(RelayServer(site.numbered), cap=_PAGE).source()),
    "odata": (REMOTE_ROWS, lambda site: site.serve(OdataService(site.numbered), cap=_PAGE).source()),
    "elasticsearch": (
        REMOTE_ROWS,
        lambda site: site.serve(FakeElasticsearch({row["code"]: row for row in site.rows})).block(),
    ),
    "airtable": (_AIRTABLE_ROWS, lambda site: _airtable(site, site.rows).source()),
    "hubspot": (REMOTE_ROWS, lambda site: _hubspot(site, site.rows).source(properties=list(FIELDS))),
    "salesforce": (REMOTE_ROWS, lambda site: _salesforce(site, site.rows).source(object="Account")),
    "google_sheets": (REMOTE_ROWS, _sheet),
}

Destination = tuple[Block, Callable[[], int]]


def _to_csv(site: Site) -> Destination:
    path = site.directory / "out.csv"
    return _file(str(path)), lambda: len(list(csv.DictReader(path.read_text().splitlines())))


def _to_lines(site: Site, block: Callable[[str], Block]) -> Destination:
    path = site.directory / "out.jsonl"
    return block(str(path)), lambda: path.read_text().count("\n")


def _to_sql(site: Site, scheme: str, connect: Callable[[str], Any]) -> Destination:
    path = str(site.directory / "out.db")

    def count() -> int:
        with closing(connect(path)) as database:
            return database.execute("SELECT count(*) FROM people").fetchone()[0]

    return {"type": "sql", "url": f"{scheme}:///{path}", "table": "people"}, count


def _to_lake(site: Site, kind: str) -> Destination:
    place = site.directory
    catalog = {"type": "sql", "uri": f"sqlite:///{place}/catalog.db", "warehouse": f"file://{place}"}
    keys = {"delta": {"path": str(place / TABLE)}, "iceberg": {"catalog": catalog, "table": f"shop.{TABLE}"}}[kind]
    return {"type": kind} | keys, lambda: pq.read_table(save_table(kind, str(place), place / "saved")).num_rows


def _to_parquet(site: Site) -> Destination:
    path = site.directory / "out.parquet"
    return _file(str(path)), lambda: pq.read_table(path).num_rows


def _to_fake(fake: Any, held: Callable[[Any], Any], **keys: str) -> Destination:
    block = fake.block() if isinstance(fake, FakeElasticsearch) else fake.destination(**keys)
    return block, lambda: len(held(fake))


DESTINATIONS: dict[str, tuple[int, Callable[[Site], Destination]]] = {
    "file, csv": (LOCAL_ROWS, _to_csv),
    "file, jsonl": (LOCAL_ROWS, lambda site: _to_lines(site, _file)),
    "file, parquet": (LOCAL_ROWS, _to_parquet),
    "delta": (LOCAL_ROWS, lambda site: _to_lake(site, "delta")),
    "iceberg": (LOCAL_ROWS, lambda site: _to_lake(site, "iceberg")),
    "python": (LOCAL_ROWS, lambda site: _to_lines(site, lambda path: _function(site, "write", path))),
    "sql, SQLite": (LOCAL_ROWS, lambda site: _to_sql(site, "sqlite", sqlite3.connect)),
    "sql, DuckDB": (LOCAL_ROWS, lambda site: _to_sql(site, "duckdb", duckdb.connect)),
    "elasticsearch": (REMOTE_ROWS, lambda site: _to_fake(site.serve(FakeElasticsearch({})), lambda it: it.documents)),
    "airtable": (_AIRTABLE_ROWS, lambda site: _to_fake(_airtable(site, []), FakeAirtable.rows)),
    "hubspot": (REMOTE_ROWS, lambda site: _to_fake(_hubspot(site, []), FakeHubspot.rows)),
    "salesforce": (
        REMOTE_ROWS,
        lambda site: _to_fake(_salesforce(site, []), lambda it: it.records("Account"), object="Account"),
    ),
    "google_sheets": (REMOTE_ROWS, lambda site: _to_fake(site.serve(GoogleSheets()), GoogleSheets.records)),
}
