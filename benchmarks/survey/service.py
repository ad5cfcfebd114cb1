"""Commands and routes, on a sync with few failed rows and dead letters and then on one with many."""

import json
import shlex
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from statistics import median
from typing import NamedTuple

from harness.contenders.rowcall import PROGRAM
from harness.lab import Lab
from harness.measuring import Command, measure
from harness.report import markdown
from harness.scripts import BenchmarkError

from support.api import Api, Client, running_api
from support.project import Project

from .connectors import SMALL_ROWS, copy_in
from .ends import people

_LARGE_ROWS = 20_000
_GETS_TIMED = 5
_WITH_FAILURES = 3
# Some rows pass, since a run stops early where the destination refuses them all.
_REFUSER = """
from rowcall.connectors.functions import Refused

def refuse(rows):
    return [Refused(row, "no") for row in rows if "email" in row]
"""
# In an order in which each has work to do, with its exit code.
_COMMANDS = {
    **dict.fromkeys(("check", "apply", "migrate", "preview {sync}", "runs", "show {run}", "failures {run}"), 0),
    **dict.fromkeys(("dead-letters {run}", "trace {sync} k7", "state", "settings", "token list"), 0),
    "retry {run}": _WITH_FAILURES,
    "discard --sync {sync}": 0,
    "run {sync}": _WITH_FAILURES,
    "state reset {sync}": 0,
}
_GETS = (
    *("/metrics", "/v1/runs", "/v1/runs/{run}", "/v1/runs/{run}/failed-records", "/v1/runs/{run}/dead-letters"),
    *("/", "/syncs/{sync}", "/runs/{run}", "/runs/{run}/failed-records", "/runs/{run}/dead-letters"),
    *("/syncs/{sync}/failed-records", "/syncs/{sync}/dead-letters"),
)


class Timing(NamedTuple):
    seconds: float
    work_seconds: float = 0  # What it cannot do without, beyond starting or answering.


Probe = tuple[str, Callable[[], Timing]]


def survey(lab: Lab, scale: float, failures: list[str]) -> str:
    rows = max(2 * SMALL_ROWS, round(_LARGE_ROWS * scale))
    times: dict[str, list[Timing]] = defaultdict(list)
    with running_api(lab.cluster, lab.directory) as api, lab.empty_database() as warehouse, api.client() as client:
        _sign_in(api, client)
        for count in (SMALL_ROWS, rows):
            with closing(Project(lab.directory, lab.cluster, warehouse)) as project:
                for name, probe in _probes(lab, client, project, count):
                    try:
                        times[name].append(probe())
                    except BenchmarkError as error:
                        failures.append(f"{name}: {error}")
        start_up = median(_command(lab, [sys.executable, "-c", "import psycopg, click"], 0).seconds for _ in range(3))
        health = _get(client, "/healthz").seconds
    tables = []
    for kind, start, least in (("Command", "rowcall", start_up), ("Route", ("GET", "POST"), health)):
        found = [
            (name, both[0].seconds, both[1].seconds, least + both[1].work_seconds)
            for name, both in times.items()
            if name.startswith(start) and len(both) == 2
        ]
        cells = [
            [f"`{name}`", *(f"{seconds * 1000:,.1f} ms" for seconds in (small, large, plain)), f"{large / plain:.1f}x"]
            for name, small, large, plain in sorted(found, key=lambda each: -each[2] / each[3])
        ]
        tables.append(markdown((kind, f"{SMALL_ROWS} rows", f"{rows:,} rows", "Plain", "Gap"), cells, text_columns=1))
    return "\n\n".join(tables)


def _probes(lab: Lab, client: Client, project: Project, count: int) -> Iterator[Probe]:
    rows = people(count)
    lines = (f'{{"code": "passes-{n}"}}\n{json.dumps(row)}\n{{torn {n}\n' for n, row in enumerate(rows))
    (lab.directory / "owed.jsonl").write_text("".join(lines))
    (lab.directory / "survey_refuser.py").write_text(_REFUSER)
    owing = {
        "source": {"type": "file", "path": "owed.jsonl"},
        "destination": {"type": "python", "function": "survey_refuser:refuse"},
        "mode": "upsert",
        "key": ["code"],
        "max_failed": "100%",
    }
    table = {"type": "postgres", "url": project.warehouse.url, "table": project.table}
    inbox = {"source": {"type": "ingest"}, "destination": table, "mode": "append"}
    project.write({"syncs": {project.sync: owing, f"{project.sync}_inbox": inbox}})
    project.command("apply")
    receipt = project.run_to_any_end()
    if receipt["owed"] != 2 * count:
        raise BenchmarkError(f"The sync owes {receipt['owed']} rows and dead letters, and should owe {2 * count}.")
    names = {"sync": project.sync, "run": receipt["job_run_id"]}
    for path in _GETS:
        yield f"GET {path}", partial(_get, client, path.format(**names))
    for words, exit_code in _COMMANDS.items():
        command = partial(_command, lab, [PROGRAM, *shlex.split(words.format(**names))], exit_code)
        yield f"rowcall {words}", partial(_beside_its_run, project, command) if exit_code else command
    names["run"] = client.get("/v1/runs", params={"sync": project.sync}).json()["records"][0]["job_run_id"]
    for path in ("/v1/runs/{run}/retry", "/v1/syncs/{sync}/runs"):
        post = partial(_request, client, "POST", path.format(**names), json={"wait": True})
        yield f"POST {path}", partial(_beside_its_run, project, post)
    yield "POST /v1/syncs/{sync}/ingest", partial(_ingest, client, project, list(map(json.dumps, rows)))


def _beside_its_run(project: Project, wait_for_a_run: Callable[[], Timing]) -> Timing:
    seconds = wait_for_a_run().seconds
    query = "SELECT ended_at - created_at AS took FROM sync_runs WHERE sync = %s ORDER BY id DESC LIMIT 1"
    return Timing(seconds, project.cluster.store.query(query, [project.sync])[0]["took"].total_seconds())


def _ingest(client: Client, project: Project, lines: list[str]) -> Timing:
    started = time.perf_counter()
    copy_in(project.warehouse, f"plain_{len(lines)}", lines)
    copying = time.perf_counter() - started
    body = f"[{','.join(lines)}]".encode()
    return Timing(_request(client, "POST", f"/v1/syncs/{project.sync}_inbox/ingest", data=body).seconds, copying)


def _sign_in(api: Api, client: Client) -> None:
    client.post("/sign-in", data={"token": api.token("admin")}, headers={"Origin": api.url})


def _command(lab: Lab, words: list[str], exit_code: int) -> Timing:
    command = Command(words, lab.cluster.variables, exit_code=exit_code)
    return Timing(measure(command, lab.directory, lab.postgres_pid).wall_seconds)


def _get(client: Client, path: str) -> Timing:
    return Timing(median(_request(client, "GET", path).seconds for _ in range(_GETS_TIMED)))


def _request(client: Client, method: str, path: str, **options: object) -> Timing:
    started = time.perf_counter()
    reply = client.request(method, path, allow_redirects=False, **options)
    if reply.status_code >= 300:
        raise BenchmarkError(f"It answered {reply.status_code}: {reply.text[:200]}")
    return Timing(time.perf_counter() - started)
