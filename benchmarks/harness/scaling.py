"""How work that waits for a slow source spreads over more workers, and what that costs the store they share."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from support.project import Project

from .cases import Case, PagedApi, Schema
from .checksums import table_contents
from .costs import Meter, metered_cluster
from .datasets import table_names
from .lab import Lab
from .report import markdown
from .scripts import BenchmarkError
from .servers import at_a_distance, running_api
from .shapes import TABLE

NAME = "scaling"
_WORKERS = (1, 2, 4, 8)
_REQUESTS_A_WORKER = 4
_CONCURRENCY = 32
_PAGE_ROWS = 100
_API_SECONDS = 0.1
_ROUND_TRIP_SECONDS = 0.04
_HEADINGS = ("Work", "Workers", "Wall", "Speed-up", "Store statements", "Store CPU", "Store WAL", "Store connections")


@dataclass(frozen=True)
class _Work:
    title: str
    case: Case
    sync: dict[str, Any]  # Its source, and its other keys.
    options: dict[str, str] = field(default_factory=dict)  # Of the run.


def table(lab: Lab, scale: float) -> str:
    """One cluster grows from one worker to eight, and does each kind of work at each size."""
    variables = {"ROWCALL_REQUESTS": str(_REQUESTS_A_WORKER), "ROWCALL_SPARE_PROCESSES": "0"}
    with metered_cluster(lab, processes=1, variables=variables) as (meter, directory), ExitStack() as servers:
        works, cluster = list(_works(lab, directory, servers, scale)), meter.cluster
        laps: dict[str, list[dict[str, float]]] = {work.title: [] for work in works}
        for workers in _WORKERS:
            cluster.start_workers(workers - len(cluster.workers), processes=1)
            for work in works:
                laps[work.title].append(lap := _run(lab, meter, directory, work))
                print(f"{NAME}: {work.title}: {workers}: {lap['seconds']:.2f} s", file=sys.stderr)
    rows = [
        [title, str(workers), *_cells(lap, found[0]["seconds"])]
        for title, found in laps.items()
        for workers, lap in zip(_WORKERS, found, strict=True)
    ]
    return markdown(_HEADINGS, rows, text_columns=1)


def _works(lab: Lab, directory: Path, servers: ExitStack, scale: float) -> Iterator[_Work]:
    def api(case: Case, path: str) -> dict[str, Any]:
        (folder := directory / path).mkdir()
        lines = lab.dataset(case).file.read_bytes().splitlines(keepends=True)
        by_time = folder / "rows.jsonl"
        by_time.write_bytes(b"".join(sorted(lines, key=lambda line: msgspec.json.decode(line)["created_at"])))
        url = servers.enter_context(running_api(by_time, folder, _API_SECONDS))
        return {"type": "http", "url": f"{url}/{path}", "records": "data"}

    case = Case(NAME, 100_000, PagedApi("offset")).scaled(scale)
    source = api(case, "offset") | {"paginate": {"type": "offset", "size": _PAGE_ROWS}, "total": "meta.total"}
    yield _Work(f"An API by offset, {case.rows:,} rows", case, {"source": source, "key": ["id"]})

    case = Case(NAME, 20_000, PagedApi("cursor")).scaled(scale)
    windows = {"from_param": "from", "to_param": "to", "size": "12d"}
    source = api(case, "cursor") | {"paginate": {"type": "cursor", "next": "meta.next"}, "windows": windows}
    sync = {"source": source, "key": ["id"], "incremental": {"field": "created_at", "start": "2025-01-01"}}
    yield _Work(f"An API by `windows`, {case.rows:,} rows", case, sync, {"from_": "2024-01-01", "to": "2025-01-01"})

    tables = max(2, round(64 * scale))
    case = Case(NAME, 1000, Schema(tables))
    url = servers.enter_context(at_a_distance(lab.dataset(case).schema_of(tables), directory, _ROUND_TRIP_SECONDS))
    source = {"type": "postgres", "url": url, "tables": "public.*"}
    yield _Work(f"{tables} distant tables", case, {"source": source, "mode": "replace"})


def _run(lab: Lab, meter: Meter, directory: Path, work: _Work) -> dict[str, float]:
    case = work.case
    with lab.empty_database() as warehouse, closing(Project(directory, meter.cluster, warehouse)) as project:
        has_tables = isinstance(case.source, Schema)
        destination = {"type": "postgres", "url": warehouse.url} | ({} if has_tables else {"table": TABLE})
        sync = {"destination": destination, "mode": "append", "concurrency": _CONCURRENCY} | work.sync
        project.write({"syncs": {project.sync: sync}})
        meter.lap()
        project.run(**work.options)
        lap = meter.lap() | {"connections": meter.connections()}
        for name in table_names(case.source.tables) if has_tables else [TABLE]:
            if table_contents(warehouse, case.columns, name) != lab.dataset(case).contents:
                raise BenchmarkError(f"{NAME}: {work.title}: {name} does not have the source's rows.")
    return lap


def _cells(lap: dict[str, float], seconds_alone: float) -> list[str]:
    seconds = lap["seconds"]
    return [
        f"{seconds:.2f} s",
        f"{seconds_alone / seconds:.1f}x",
        f"{lap['store statements'] / seconds:,.0f} a second",
        f"{lap['store CPU'] / 1000 / seconds:.1%} of a core",
        f"{lap['store WAL'] / 1000 / seconds:,.0f} KB a second",
        f"{lap['connections']:.0f}",
    ]
