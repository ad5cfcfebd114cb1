"""The figures that have no peer: start-up, shared costs, ingest, and a page of failed records."""

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import median

from rowcall.service import listings
from support.api import Api, running_api
from support.project import Project

from .cases import CASES
from .checksums import table_contents
from .contenders.rowcall import PROGRAM
from .costs import costs
from .figures import Figure, Reading
from .lab import Lab
from .measuring import Command, measure
from .report import markdown
from .scripts import BenchmarkError
from .shapes import TABLE

_BATCH = 500
_SENDERS = 4
_HELPS_TIMED = 5
_PAGE = 100
_PAGES_TIMED = 100
_PATIENCE_SECONDS = 600


def help_time(lab: Lab, _: Api, scale: float) -> Iterator[Reading]:
    commands = ([PROGRAM, "--help"], [sys.executable, "-c", "import typer"])
    turns = [
        [measure(Command(words, {}), lab.directory, lab.postgres_pid).wall_seconds for words in commands]
        for _turn in range(_HELPS_TIMED)
    ]
    own, plain = map(median, zip(*turns, strict=True))
    yield Figure("rowcall --help", "{:.0f} ms"), own * 1000
    yield Figure('python -c "import typer"', "{:.0f} ms"), plain * 1000
    yield Figure("rowcall --help against that", "{:.2f}x"), own / plain


def ingest(lab: Lab, api: Api, scale: float) -> Iterator[Reading]:
    case = CASES["table"].scaled(scale)
    dataset = lab.dataset(case)
    lines = dataset.file.read_bytes().splitlines()
    bodies = [b"[%s]" % b",".join(lines[start : start + _BATCH]) for start in range(0, len(lines), _BATCH)]
    with lab.empty_database() as warehouse, closing(Project(lab.directory, lab.cluster, warehouse)) as project:
        project.define({"type": "ingest"}, destination={"table": TABLE}, types={"created_at": "timestamptz"})
        _apply(project)
        api.token("ingest")

        def send(share: int) -> None:
            with api.client("ingest") as client:
                for body in bodies[share::_SENDERS]:
                    reply = client.post(f"/v1/syncs/{project.sync}/ingest", data=body)
                    if reply.status_code != 202:
                        raise BenchmarkError(f"Ingest answered {reply.status_code}: {reply.text}")

        started = time.perf_counter()
        with ThreadPoolExecutor(_SENDERS) as senders:
            list(senders.map(send, range(_SENDERS)))
        accepted = time.perf_counter()
        _wait_for_delivery(lab, project.sync, case.rows)
        delivered = time.perf_counter()
        if (found := table_contents(warehouse, case.columns)) != dataset.contents:
            raise BenchmarkError(f"Ingest was sent {dataset.contents}, and delivered {found}.")
    name = f"ingest, {case.rows:,} rows in batches of {_BATCH}"
    yield Figure(f"{name}: accepted", "{:,.0f} rows/s"), case.rows / (accepted - started)
    yield Figure(f"{name}: into Postgres", "{:,.0f} rows/s"), case.rows / (delivered - started)


def failed_pages(lab: Lab, api: Api, scale: float) -> Iterator[Reading]:
    for count in (1000, max(1000, round(1_000_000 * scale))):
        run = _run_with_failures(lab, api, count)
        for where, after in (("first", 0), ("last", run["last"] - _PAGE)):
            token = listings.write_token(f"failed records of {run['id']}", run["generation"], after)
            seconds = _page_seconds(api, f"/v1/runs/{run['job_run_id']}/failed-records?page_size={_PAGE}", token)
            yield Figure(f"{where} page of {count:,} failed records", "{:.1f} ms"), seconds * 1000
        lab.cluster.store.query("TRUNCATE sync_failed_records")


BENCHMARKS: dict[str, Callable[[Lab, Api, float], Iterator[Reading]]] = {
    "help": help_time,
    "costs": costs,
    "ingest": ingest,
    "failed-pages": failed_pages,
}


def table(lab: Lab, names: list[str], *, repeat: int, scale: float) -> str:
    found: dict[Figure, list[float]] = {}
    with running_api(lab.cluster, lab.directory) as api:
        for name in names:
            for _ in range(1 if name == "costs" else repeat):
                for figure, value in BENCHMARKS[name](lab, api, scale):
                    found.setdefault(figure, []).append(value)
    rows = [
        [name, unit.format(median(values)), f"{unit.format(min(values))} to {unit.format(max(values))}"]
        for (name, unit), values in found.items()
    ]
    return markdown(("Figure", "Median", "Range"), rows, text_columns=1)


def _apply(project: Project) -> None:
    if (command := project.command("apply")).returncode:
        raise BenchmarkError(command.err)


def _wait_for_delivery(lab: Lab, sync: str, rows: int) -> None:
    query = "SELECT coalesce(sum(read), 0) AS rows FROM sync_runs WHERE sync = %s AND status LIKE 'completed%%'"
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with lab.cluster.store.connect() as store:
        while store.execute(query, [sync]).fetchone()["rows"] < rows:
            if time.monotonic() > deadline:
                raise BenchmarkError(f"The ingested rows did not all arrive.\n{lab.worker.log()[-2000:]}")
            time.sleep(0.02)


def _run_with_failures(lab: Lab, api: Api, count: int) -> dict[str, int]:
    """An empty run, whose records are then written straight into the store, and not analysed."""
    with lab.empty_database() as warehouse, closing(Project(lab.directory, lab.cluster, warehouse)) as project:
        project.define({"type": "ingest"})
        _apply(project)
        receipt = api.client().post(f"/v1/syncs/{project.sync}/runs", json={"wait": True}).json()
    [run] = lab.cluster.store.query(
        """
        WITH run AS (SELECT id, job_run_id, generation FROM sync_runs WHERE job_run_id = %s), added AS (
            INSERT INTO sync_failed_records
                   (run_id, position, identity, record, code, reason, error_response, at_publishing)
            SELECT run.id, n, n, n, '422', 'unprocessable', 'The email of ' || n || ' is not valid.', false
              FROM run, generate_series(1, %s) n RETURNING id)
        SELECT *, (SELECT max(id) FROM added) AS last FROM run
        """,
        [receipt["job_run_id"], count],
    )
    return run


def _page_seconds(api: Api, path: str, token: str) -> float:
    times = []
    with api.client("read") as client:
        for _ in range(_PAGES_TIMED):
            started = time.perf_counter()
            reply = client.get(path, params={"page_token": token})
            times.append(time.perf_counter() - started)
            if len(reply.json().get("records", [])) != _PAGE:
                raise BenchmarkError(f"A page of failed records was not full: {reply.text[:200]}")
    return median(times)
