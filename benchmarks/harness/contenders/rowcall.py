"""Rowcall, with default settings and every check on."""

import json
import subprocess
import sys
import sysconfig
from abc import abstractmethod
from collections import Counter
from importlib import metadata
from pathlib import Path
from typing import Any

from support.processes import child_environment

from ..cases import (
    CsvFile,
    DuckdbFile,
    Frame,
    JsonLinesFile,
    PagedApi,
    ParquetFile,
    Receiver,
    Schema,
    SearchIndex,
    SqlDatabase,
    Warehouse,
)
from ..lab import Lab
from ..measuring import Command
from ..scripts import BenchmarkError
from ..shapes import TABLE
from .base import Contender, Job
from .frames import loading_frame

PROGRAM = str(Path(sysconfig.get_path("scripts"), "rowcall"))
_COMPLETED_WITH_FAILURES = 3


class _Rowcall(Contender):
    is_peer = False

    def version(self) -> str:
        return f"Rowcall {metadata.version('rowcall')}"

    def project_file(self, job: Job) -> Path:
        return job.directory / "rowcall.yaml"

    def command(self, lab: Lab, job: Job) -> Command:
        case = job.case
        if isinstance(case.source, Frame):
            cluster = self._variables(lab), self._service_pids(lab)
            return loading_frame(job, sys.executable, "rowcall", job.destination_url, *cluster)
        sync = _reading(job) | _writing(job) | {"mode": case.mode, "key": ["id"]} | dict(case.sync_keys)
        if case.changes_only:
            sync["changes_only"] = True
        self.project_file(job).write_text(json.dumps({"syncs": {case.name: sync}}))
        if case.refused_rows:
            self._untimed(lab, job, "settings", "set", "capture_error_detail", "true")
        return Command(
            [PROGRAM, "verify" if case.comparison else "run", case.name, "-f", str(self.project_file(job))],
            self._variables(lab),
            self._service_pids(lab),
            exit_code=_COMPLETED_WITH_FAILURES if case.refused_rows or case.differing_rows else 0,
        )

    def check(self, lab: Lab, job: Job) -> None:
        if job.case.comparison:
            _check_the_changes_were_found(lab, job)
        if job.case.changes_only:
            _check_only_changes_were_sent(lab, job)
        if not job.case.refused_rows:
            return
        owed = self._untimed(lab, job, "failures", "--sync", job.case.name, "--json").splitlines()
        explained = sum("error" in json.loads(line) for line in owed)
        if not len(owed) == explained == job.case.refused_rows:
            raise BenchmarkError(
                f"Of {job.case.refused_rows} refused rows, {len(owed)} are owed, {explained} with text."
            )
        self._untimed(lab, job, "discard", "--sync", job.case.name)  # So that the next trial starts as this one did.

    def _untimed(self, lab: Lab, job: Job, *words: str) -> str:
        command = [PROGRAM, *words, "-f", self.project_file(job)]
        return subprocess.check_output(command, env=child_environment(self._variables(lab)), text=True)

    @abstractmethod
    def _variables(self, lab: Lab) -> dict[str, str]: ...

    def _service_pids(self, lab: Lab) -> tuple[int, ...]:
        return ()


class WarmRowcall(_Rowcall):
    name = "rowcall-warm"

    def _variables(self, lab: Lab) -> dict[str, str]:
        return lab.cluster.variables

    def _service_pids(self, lab: Lab) -> tuple[int, ...]:
        return lab.cluster.broker.pid, lab.worker.pid


class ColdRowcall(_Rowcall):
    """The command starts and stops the local stack, and writes to the same Postgres as everyone else."""

    name = "rowcall-cold"

    def _variables(self, lab: Lab) -> dict[str, str]:
        return {"ROWCALL_HOME": str(lab.directory / "home")}


def _check_only_changes_were_sent(lab: Lab, job: Job) -> None:
    [changed] = job.database.query(f"SELECT count(*) FROM {TABLE} WHERE mod(id, {job.case.changes_every}) = 0")
    [run] = lab.cluster.store.query("SELECT delivered FROM sync_runs ORDER BY id DESC LIMIT 1")
    if run["delivered"] != changed["count"]:
        raise BenchmarkError(f"{changed['count']} rows had changed, but {run['delivered']} were delivered.")


def _check_the_changes_were_found(lab: Lab, job: Job) -> None:
    [verdict] = lab.cluster.store.query("SELECT tally FROM sync_verdicts WHERE sync = %s", [job.case.name])
    expected = {"compared": job.case.all_rows, "changed": job.case.differing_rows}
    if +Counter(verdict["tally"]) != +Counter(expected):
        raise BenchmarkError(f"The verify found {verdict['tally']}, and should have found {expected}.")


def _reading(job: Job) -> dict[str, Any]:
    api = job.case.source
    if isinstance(api, CsvFile):
        # Sling works the types out by itself. Rowcall never guesses one, so it is told them.
        types = {name: kind for name, kind in job.case.columns.items() if kind != "text"}
        return {"source": {"type": "file", "path": job.source_url}, "types": types}
    if isinstance(api, ParquetFile):
        return {"source": {"type": "file", "path": job.source_url}}
    if isinstance(api, SearchIndex):
        url, _, index = job.source_url.rpartition("/")
        return {"source": {"type": "elasticsearch", "url": url, "index": index}, "types": {"created_at": "timestamptz"}}
    if isinstance(api, Schema):
        return {"source": {"type": "postgres", "url": job.source_url, "tables": "public.*"}}
    if isinstance(api, SqlDatabase):
        return {"source": {"type": "sql", "url": job.source_url, "table": TABLE}}
    if job.case.reads_only_changes:
        query = f"SELECT * FROM {TABLE} WHERE mod(id, {job.case.changes_every}) = 0"
        return {"source": {"type": "postgres", "url": job.source_url, "query": query}}
    if not isinstance(api, PagedApi):
        return {"source": {"type": "postgres", "url": job.source_url, "table": TABLE}}
    paging = {
        "offset": {"paginate": {"type": "offset", "size": api.page_size}},
        "cursor": {"paginate": {"type": "cursor", "next": "meta.next"}, "params": {"limit": str(api.page_size)}},
    }
    source = {"type": "http", "url": f"{job.source_url}/{api.paginator}", "records": "data", "total": "meta.total"}
    return {"source": source | paging[api.paginator], "types": {"created_at": "timestamptz"}}


def _writing(job: Job) -> dict[str, Any]:
    receiver = job.case.destination
    if isinstance(receiver, DuckdbFile):
        return {"destination": {"type": "sql", "url": f"duckdb:///{job.destination_url}", "table": TABLE}}
    if isinstance(receiver, CsvFile | JsonLinesFile | ParquetFile):
        return {"destination": {"type": "file", "path": job.destination_url}}
    if isinstance(receiver, SqlDatabase):
        return {"destination": {"type": "sql", "url": job.destination_url, "table": TABLE}}
    if isinstance(receiver, Warehouse):
        place = job.destination_url
        keys = {
            "delta": {"path": f"{place}/{TABLE}"},
            "iceberg": {"catalog": {"uri": f"sqlite:///{place}/catalog.db", "warehouse": place}, "table": TABLE},
            "clickhouse": {"url": place, "table": TABLE},
        }
        return {"destination": {"type": receiver.kind, **keys[receiver.kind]}}
    if isinstance(job.case.source, Schema):
        return {"destination": {"type": "postgres", "url": job.destination_url}}
    if not isinstance(receiver, Receiver):
        return {"destination": {"type": "postgres", "url": job.destination_url, "table": TABLE}}
    destination = {"type": "http", "url": job.destination_url, "batch_size": receiver.batch_size}
    if receiver.refuses_every:
        destination["results"] = {"path": "results", "ok": "ok", "error": "error"}
    return {"destination": destination, "concurrency": receiver.in_flight, "capture_errors": True}
