"""Sources into Postgres, and destinations from it, by the worker's CPU for each further row."""

import io
import json
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import openpyxl
import urllib3
from harness import process_trees
from harness.lab import Lab
from harness.report import markdown
from harness.scripts import BenchmarkError

import rowcall
from rowcall.connectors.testing import PagedApi
from support.postgres import Database
from support.project import Project

from .ends import DESTINATIONS, FIELDS, LOCAL_ROWS, SOURCES, XLSX, Site, people, workbook

SMALL_ROWS = 100
_REQUESTS_TIMED = 200
_SHEET_ROWS_TIMED = 5_000


class Spent(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    requests: int


def survey(lab: Lab, scale: float, failures: list[str]) -> str:
    found = []
    with lab.empty_database() as warehouse:
        a_request = _plain_request_seconds()
        for side, ends, a_row in zip(
            ("from", "to"), (SOURCES, DESTINATIONS), _plain_row_seconds(warehouse), strict=True
        ):
            for name, (usual_rows, _) in ends.items():
                rows = max(2 * SMALL_ROWS, round(usual_rows * scale))
                try:
                    # Either process may pay for an import, so the small run is the best of three.
                    small = min(_run(lab, warehouse, side, name, SMALL_ROWS) for _ in range(3))
                    large = _run(lab, warehouse, side, name, rows)
                except (BenchmarkError, rowcall.RunFailed, rowcall.UsageError) as error:
                    failures.append(f"{side} {name}: {error}")
                    continue
                further = rows - SMALL_ROWS
                own = (large.cpu_seconds - small.cpu_seconds) / further
                plain = a_row + a_request * (large.requests - small.requests) / further
                plain += _plain_sheet_row_seconds() if name == XLSX else 0
                walls = [f"{spent.wall_seconds:.2f} s" for spent in (small, large)]
                cpu = [f"{seconds * 1e6:.1f} µs" for seconds in (own, plain)]
                found.append((own / plain, [f"{side} {name}", f"{rows:,}", *walls, *cpu, f"{own / plain:.1f}x"]))
    headings = ("Connector", "Large rows", f"{SMALL_ROWS} rows", "Large", "CPU a row", "Plain", "Gap")
    return markdown(headings, [cells for _, cells in sorted(found, reverse=True)], text_columns=1)


def _run(lab: Lab, warehouse: Database, side: str, name: str, count: int) -> Spent:
    with ExitStack() as stack:
        project = stack.enter_context(closing(Project(lab.directory, lab.cluster, warehouse)))
        directory = Path(lab.directory, project.sync)
        directory.mkdir()
        project.file = directory / project.file.name
        site = Site(people(count), directory, stack)
        table = {"type": "postgres", "url": warehouse.url, "table": project.table}
        if side == "from":
            source, destination = SOURCES[name][1](site), table
            held = lambda: warehouse.query(f"SELECT count(*) FROM {project.table}")[0]["count"]  # noqa: E731
        else:
            copy_in(warehouse, project.table, site.lines.splitlines())
            source, (destination, held) = table, DESTINATIONS[name][1](site)
        project.write({"syncs": {project.sync: {"source": source, "destination": destination, "mode": "append"}}})
        cpu_before, started = process_trees.cpu_seconds([lab.worker.pid]), time.perf_counter()
        project.run()
        wall, cpu = time.perf_counter() - started, process_trees.cpu_seconds([lab.worker.pid]) - cpu_before
        if held() != count:
            raise BenchmarkError(f"{held()} of {count} rows arrived.")
        return Spent(wall, cpu, sum(len(server.requests) for server in site.servers))


def copy_in(database: Database, table: str, lines: list[str]) -> None:
    with database.connect() as connection:
        connection.execute(f"CREATE TABLE {table} ({', '.join(f'{name} text' for name in FIELDS)})")
        with connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for line in lines:
                copy.write_row(tuple(json.loads(line).values()))


def _plain_row_seconds(database: Database) -> tuple[float, float]:
    """CPU to decode a row of JSON and COPY it, and to select one and encode it."""
    lines = list(map(json.dumps, people(LOCAL_ROWS)))
    started = time.process_time()
    copy_in(database, "plain", lines)
    written = time.process_time()
    json.dumps(database.query("SELECT * FROM plain"))
    return (written - started) / len(lines), (time.process_time() - written) / len(lines)


def _plain_sheet_row_seconds() -> float:
    saved = io.BytesIO(workbook([list(row.values()) for row in people(_SHEET_ROWS_TIMED)]))
    started = time.process_time()
    rows = list(openpyxl.load_workbook(saved, read_only=True).active.values)
    return (time.process_time() - started) / len(rows)


def _plain_request_seconds() -> float:
    with PagedApi([]) as server, urllib3.PoolManager() as http:
        url, started = server.source("offset")["url"], time.thread_time()
        for _ in range(_REQUESTS_TIMED):
            http.request("GET", url)
        return (time.thread_time() - started) / _REQUESTS_TIMED
