"""Sling's own binary, with default settings."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

from .. import peers
from ..cases import Case, CsvFile, DuckdbFile, JsonLinesFile, ParquetFile, Schema, SqlDatabase, Table
from ..lab import Lab
from ..measuring import Command
from ..scripts import BenchmarkError
from ..shapes import TABLE
from .base import Contender, Job

_PACKAGE = f"sling-linux-{'arm64' if platform.machine() == 'aarch64' else 'amd64'}"
_DUCKDB = peers.PYTHON.with_name("duckdb")


class Sling(Contender):
    name = "sling"
    is_peer = True

    def takes(self, case: Case) -> bool:
        if SqlDatabase("mariadb") in (case.source, case.destination):
            return False  # It has no network here, and takes no socket's path for MariaDB.
        ends = {type(case.source), type(case.destination)}
        return ends <= {Table, Schema, CsvFile, JsonLinesFile, ParquetFile, DuckdbFile, SqlDatabase}

    def version(self) -> str:
        return f"Sling {peers.version(_PACKAGE)}"

    def command(self, lab: Lab, job: Job) -> Command:
        program = peers.package_file(_PACKAGE, _PACKAGE)
        program.chmod(0o755)
        reading = ["--src-conn", _connection(job.source_url), "--src-stream", _table_in(job.source_url)]
        if isinstance(job.case.source, CsvFile):
            reading = ["--src-stream", f"file://{job.source_url}", "--src-options", '{"empty_as_null": true}']
        writing = ["--tgt-conn", _connection(job.destination_url), "--tgt-object", _table_in(job.destination_url)]
        if isinstance(job.case.source, Schema):
            reading[-1], writing[-1] = "public.*", "public.{stream_table}"
        if isinstance(job.case.source, ParquetFile):
            reading = ["--src-stream", f"file://{job.source_url}"]
        if isinstance(job.case.destination, CsvFile | JsonLinesFile | ParquetFile):
            writing = ["--tgt-object", f"file://{job.destination_url}"]
        if isinstance(job.case.destination, JsonLinesFile):
            writing += ["--tgt-options", '{"format": "jsonlines"}']
        if job.case.destination == SqlDatabase("sqlite"):  # Its bulk load changes values.
            writing += ["--tgt-options", '{"use_bulk": false}']
        # Its upsert is the nearest that it has to a mirror.
        mode = ["incremental", "--primary-key", "id"] if job.case.prefilled else ["full-refresh"]
        return Command(
            [*_with_no_network(), str(program), "run", *reading, *writing, "--mode", *mode],
            {
                "SLING_DISABLE_TELEMETRY": "true",
                "SLING_HOME_DIR": str(lab.directory / "sling"),
                # Through DuckDB, writing needs an extension that is fetched at run time. Without it, reading hangs.
                "SLING_DUCKDB_COMPUTE": str(isinstance(job.case.source, ParquetFile)).lower(),
                "DUCKDB_PATH": str(_DUCKDB),
                "HOME": str(_duckdb_home(lab)),
            },
        )


def _duckdb_home(lab: Lab) -> Path:
    """Sling has DuckDB install `json`, which is built in. Where a file of that name is there, nothing is fetched."""
    query = "SELECT version() || '/' || platform FROM pragma_platform()"
    build = subprocess.check_output([_DUCKDB, "-list", "-noheader", "-c", query], text=True).strip()
    extensions = lab.directory / "sling" / ".duckdb" / "extensions" / build
    extensions.mkdir(parents=True, exist_ok=True)
    (extensions / "json.duckdb_extension").touch()
    return lab.directory / "sling"


def _connection(url: str) -> str:
    if url.startswith("postgresql"):
        return f"{url}&sslmode=disable"
    return url.replace(":////", ":///") if url.startswith("sqlite") else f"duckdb://{url}?copy_method=csv_files"


def _table_in(url: str) -> str:
    return f"{'public' if url.startswith('postgresql') else 'main'}.{TABLE}"


def _with_no_network() -> list[str]:
    """Sling's check for updates has no switch. It needs no network otherwise, as Postgres is on a unix socket."""
    if not (unshare := shutil.which("unshare")):
        raise BenchmarkError("Sling is run under `unshare`, from util-linux, which was not found.")
    return [unshare, "--net", *(["--map-current-user"] if os.geteuid() else [])]
