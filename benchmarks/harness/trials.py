"""One contender's go at one case: set up, timed and checked."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from support.clickhouse import running_clickhouse
from support.postgres import Database

from .cases import (
    Case,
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
from .checksums import Contents, table_contents
from .contenders import Contender, Job
from .datasets import Dataset, table_names
from .duckdb_files import save_rows
from .lab import Lab
from .measuring import Measurement, measure
from .parquet_files import load_parquet
from .scripts import BenchmarkError
from .servers import running_api, running_receiver, save_received
from .shapes import TABLE
from .sql_databases import empty_database, filled_database, load_from, restore_booleans
from .tables import definitions, load_csv, load_table
from .warehouses import save_table

_EARLIER_EDITION = 0
_EXTENSIONS = {CsvFile(): "csv", JsonLinesFile(): "jsonl", ParquetFile(): "parquet"}


def trial(lab: Lab, case: Case, contender: Contender) -> Measurement:
    try:
        with prepared_job(lab, case, contender) as job:
            return _run_and_check(lab, job, contender)
    except BenchmarkError as error:
        raise BenchmarkError(f"{case.name}: {contender.name}: {error}") from None


@contextmanager
def prepared_job(lab: Lab, case: Case, contender: Contender) -> Iterator[Job]:
    dataset = lab.dataset(case)
    with (
        lab.empty_database() as database,
        tempfile.TemporaryDirectory(dir=lab.directory) as directory,
        _source(lab, case, dataset, Path(directory)) as source_url,
        _destination(case, database, Path(directory)) as destination_url,
    ):
        job = Job(case, dataset, source_url, destination_url, database, Path(directory))
        if case.comparison:
            _copy_and_damage(job)
        elif case.changes_only or case.reads_only_changes:
            _prefill_from_changed_rows(lab, job, contender)
        elif case.changes_every:
            _prefill_and_change(lab, job, contender)
        elif case.prefilled:
            _prefill(lab, job, contender)
        elif case.has_users_table:
            database.query(f"CREATE TABLE {TABLE} ({definitions(case.columns)}, PRIMARY KEY (id))")
        # No contender should pay for flushing what was written before it.
        database.query("CHECKPOINT")
        os.sync()
        yield job


def _source(lab: Lab, case: Case, dataset: Dataset, directory: Path) -> AbstractContextManager[str]:
    if isinstance(case.source, PagedApi):
        return running_api(dataset.file, directory, case.source.latency_seconds, case.copies)
    if isinstance(case.source, CsvFile):
        return nullcontext(str(dataset.csv_file))
    if isinstance(case.source, ParquetFile | Frame):
        return nullcontext(str(dataset.parquet_file))
    if isinstance(case.source, SearchIndex):
        return nullcontext(lab.indices.url_of(dataset.file))
    if isinstance(case.source, SqlDatabase):
        return filled_database(case.source.kind, directory, dataset.database, case.columns)
    if isinstance(case.source, Schema):
        return nullcontext(dataset.schema_of(case.source.tables).url)
    return nullcontext(dataset.database.url)


def _destination(case: Case, database: Database, directory: Path) -> AbstractContextManager[str]:
    if isinstance(case.destination, Receiver):
        return running_receiver(case.destination, directory)
    if isinstance(case.destination, DuckdbFile):
        return nullcontext(str(directory / "warehouse.duckdb"))
    if extension := _EXTENSIONS.get(case.destination):
        (directory / "exports").mkdir()
        return nullcontext(str(directory / "exports" / f"orders.{extension}"))
    if isinstance(case.destination, SqlDatabase):
        return empty_database(case.destination.kind, directory)
    if case.destination == Warehouse("clickhouse"):
        return _clickhouse(directory)
    if isinstance(case.destination, Warehouse):
        (directory / "lake").mkdir()
        return nullcontext(str(directory / "lake"))
    return nullcontext(database.url)


@contextmanager
def _clickhouse(directory: Path) -> Iterator[str]:
    with running_clickhouse(directory) as server:
        yield f"{server.url}/shop"


def _prefill(lab: Lab, job: Job, contender: Contender) -> None:
    """By the contender itself, as each keeps its own columns and indexes."""
    earlier = lab.dataset(job.case, edition=_EARLIER_EDITION)
    with _source(lab, job.case, earlier, job.directory) as url:
        _run_and_check(lab, replace(job, dataset=earlier, source_url=url), contender)
    job.database.query("VACUUM ANALYZE")


def _change(case: Case) -> str:
    return f"UPDATE {TABLE} SET quantity = -quantity WHERE mod(id, {case.changes_every}) = 0"


def _prefill_and_change(lab: Lab, job: Job, contender: Contender) -> None:
    """With the very rows that the timed run reads. Some are then changed at the destination."""
    measure(contender.command(lab, job), job.directory, lab.postgres_pid)
    job.database.query(_change(job.case))
    for database in (job.database, lab.cluster.store):
        database.query("VACUUM ANALYZE")


def _prefill_from_changed_rows(lab: Lab, job: Job, contender: Contender) -> None:
    """From the very table that the timed run reads, with a few of its rows changed for the while."""
    change = _change(job.case)
    job.dataset.database.query(change)
    whole = replace(job.case, mode="append", changes_every=0, reads_only_changes=False)
    first = replace(job, case=whole) if job.case.reads_only_changes else job
    measure(contender.command(lab, first), job.directory, lab.postgres_pid)
    job.dataset.database.query(change)
    for database in (job.dataset.database, job.database, lab.cluster.store):
        database.query("VACUUM ANALYZE")


def _copy_and_damage(job: Job) -> None:
    """Make the same table for every contender, with changes that are scattered by a hash of their ids."""
    case, database = job.case, job.database
    assert case.comparison
    retyped = {"quantity": "numeric"} if case.comparison.is_streamed else {}
    load_csv(database, job.dataset.csv_file, {**case.columns, **retyped})
    database.query(f"ALTER TABLE {TABLE} ADD PRIMARY KEY (id)")
    chosen = f"SELECT id FROM {TABLE} ORDER BY hashint8(id) LIMIT {case.differing_rows}"
    database.query(f"UPDATE {TABLE} SET quantity = quantity + 1 WHERE id IN ({chosen})")
    database.query(f"VACUUM (FREEZE, ANALYZE) {TABLE}")


def _run_and_check(lab: Lab, job: Job, contender: Contender) -> Measurement:
    measurement = measure(contender.command(lab, job), job.directory, lab.postgres_pid)
    if job.case.comparison:
        contender.check(lab, job)
        return measurement
    if isinstance(job.case.destination, Receiver):
        load_table(job.database, save_received(job.destination_url, job.directory / "received"), job.case.columns)
    if isinstance(job.case.destination, DuckdbFile):
        load_csv(job.database, save_rows(job.destination_url, job.case.columns), job.case.columns)
    if isinstance(job.case.source, SqlDatabase):
        restore_booleans(job.database, job.case.columns)
    if isinstance(job.case.destination, SqlDatabase):
        load_from(job.database, job.destination_url, job.case.columns)
    if isinstance(job.case.destination, CsvFile):
        load_csv(job.database, Path(job.destination_url), job.case.columns)
    if isinstance(job.case.destination, JsonLinesFile):
        load_table(job.database, Path(job.destination_url), job.case.columns)
    if isinstance(job.case.destination, ParquetFile):
        load_parquet(job.database, Path(job.destination_url).parent, job.case.columns)
    if isinstance(job.case.destination, Warehouse):
        saved = save_table(job.case.destination.kind, job.destination_url, job.directory / "saved")
        load_parquet(job.database, saved, job.case.columns)
    expected = _expected(job)
    for table in table_names(job.case.source.tables) if isinstance(job.case.source, Schema) else [TABLE]:
        if (found := table_contents(job.database, job.case.columns_after, table)) != expected:
            raise BenchmarkError(f"The destination's {table} has {found}, but the source's has {expected}.")
    contender.check(lab, job)
    return measurement


def _expected(job: Job) -> Contents:
    if not (shaped := job.case.shaped):
        return job.dataset.contents
    columns, values = job.case.columns_after, dict(shaped.columns)
    selected = ", ".join(f"{values.get(name, name)} AS {name}" for name in columns)
    return table_contents(job.dataset.database, columns, f"(SELECT {selected} FROM {TABLE} WHERE {shaped.where}) s")
