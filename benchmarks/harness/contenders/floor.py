"""The least work known to move a case's rows: nothing is checked, counted or checkpointed."""

import shlex
import sys
from pathlib import Path

import psutil

from ..cases import Case, CsvFile, DuckdbFile, Frame, JsonLinesFile, PagedApi, ParquetFile, Schema, Table
from ..lab import Lab
from ..measuring import Command
from ..paths import PROGRAMS
from ..shapes import TABLE
from ..tables import definitions
from .base import Contender, Job
from .frames import loading_frame


class Floor(Contender):
    name = "floor"
    is_peer = False

    def takes(self, case: Case) -> bool:
        if isinstance(case.destination, DuckdbFile):
            return isinstance(case.source, Table) and not case.reads_only_changes
        from_known = isinstance(case.source, PagedApi | Table | Schema | CsvFile | ParquetFile | Frame)
        return from_known and isinstance(case.destination, Table | CsvFile | JsonLinesFile | ParquetFile)

    def version(self) -> str:
        return "floors by psql, psycopg and pyarrow"

    def command(self, lab: Lab, job: Job) -> Command:
        if isinstance(job.case.source, Frame):
            return loading_frame(job, sys.executable, "floor", job.destination_url, {})
        psql = Path(psutil.Process(lab.postgres_pid).exe()).with_name("psql")
        return Command(["/bin/bash", "-o", "pipefail", "-c", _script(job, psql)], {})


def _script(job: Job, psql: Path) -> str:
    def line(*words: object) -> str:
        return shlex.join(map(str, words))

    def sql(url: str, *statements: str) -> str:
        return line(psql, "-Xq1", "-vON_ERROR_STOP=1", url, *(f"--command={statement}" for statement in statements))

    def read(form: str) -> str:
        return sql(job.source_url, f"COPY {TABLE} TO STDOUT (FORMAT {form})")

    def write(form: str) -> str:
        return sql(job.destination_url, f"CREATE TABLE {TABLE} ({columns})", f"COPY {TABLE} FROM STDIN (FORMAT {form})")

    def merged(into_staging: str) -> str:
        others = [name for name in job.case.columns if name != "id"]
        old, new = (", ".join(f"{table}.{name}" for name in others) for table in "ts")
        before = sql(
            job.destination_url,
            f"CREATE TABLE IF NOT EXISTS {TABLE} ({columns}, PRIMARY KEY (id))",
            f"CREATE UNLOGGED TABLE staging ({columns})",
        )
        after = sql(
            job.destination_url,
            "SET work_mem = '64MB'; SET jit = off",
            f"MERGE INTO {TABLE} t USING staging s ON t.id = s.id"
            f" WHEN MATCHED AND ({old}) IS DISTINCT FROM ({new}) THEN UPDATE SET ({', '.join(others)}) = ({new})"
            " WHEN NOT MATCHED THEN INSERT VALUES (s.*)",
            *[f"DELETE FROM {TABLE} t WHERE NOT EXISTS (SELECT FROM staging s WHERE s.id = t.id)"]
            * (job.case.mode == "mirror"),
            "DROP TABLE staging",
        )
        return f"{before} && {into_staging} && {after}"

    source, columns = job.case.source, definitions(job.case.columns)
    parquet = line(sys.executable, PROGRAMS / "floor_parquet.py")
    if isinstance(source, PagedApi):
        url = f"{job.source_url}/{source.paginator}"
        fetch = line(sys.executable, PROGRAMS / "floor_api.py", url, source.page_size, job.destination_url)
        return (
            merged(f"{fetch} {line('staging', columns)}") if job.case.prefilled else f"{fetch} {line(TABLE, columns)}"
        )
    if job.case.prefilled:
        return merged(f"{read('binary')} | {sql(job.destination_url, 'COPY staging FROM STDIN (FORMAT binary)')}")
    if isinstance(job.case.destination, DuckdbFile):
        half = f"(SELECT format('(%s,0)', relpages / 2)::tid FROM pg_class WHERE relname = '{TABLE}')"
        parts = job.directory / "part"
        first, second = (
            sql(job.source_url, f"COPY (SELECT * FROM {TABLE} WHERE ctid {side} {half}) TO STDOUT (FORMAT csv)")
            for side in ("<=", ">")
        )
        load = line(sys.executable, PROGRAMS / "floor_duckdb.py", job.destination_url, TABLE, columns, f"{parts}*")
        return f"{first} > {line(f'{parts}1')} & {second} > {line(f'{parts}2')} && wait $! && {load}"
    if isinstance(job.case.destination, CsvFile):
        return f"{read('csv, HEADER')} > {line(job.destination_url)}"
    if isinstance(job.case.destination, JsonLinesFile):
        as_it_is = r"FORMAT csv, QUOTE e'\1', DELIMITER e'\2'"
        lines = sql(job.source_url, f"COPY (SELECT row_to_json(t) FROM {TABLE} t) TO STDOUT ({as_it_is})")
        return f"{lines} > {line(job.destination_url)}"
    if isinstance(source, Schema):
        dump = line(psql.with_name("pg_dump"), "--section=pre-data", "--section=data", job.source_url)
        return f"{dump} | {sql(job.destination_url)} --file=-"
    if isinstance(source, CsvFile):
        return f"{write('csv, HEADER')} < {line(job.source_url)}"
    if isinstance(source, ParquetFile):
        return f"{parquet} read {line(job.source_url)} | {write('csv')}"
    if isinstance(job.case.destination, ParquetFile):
        return f"{read('csv, HEADER')} | {parquet} write {line(job.destination_url, columns)}"
    return f"{read('binary')} | {write('binary')}"
