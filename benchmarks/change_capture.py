"""Time `cdc`: a backlog beside Postgres's subscriber and dlt, the latency when following, and one huge transaction."""

import argparse
import math
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from unittest import mock

from harness import peers, process_trees, report
from harness.lab import POSTGRES_SETTINGS
from harness.paths import PROGRAMS
from harness.scripts import BenchmarkError, run_as_script

from support.change_capture import Followed, running_logical_postgres
from support.cluster import running_cluster
from support.postgres import Database
from support.processes import wait_until
from support.project import Project

CHANGES_A_TRANSACTION = 100
COLUMNS = "id, name, email, city, amount, quantity, is_open, day, changed_at, note"
TABLE = """CREATE TABLE items (id bigint PRIMARY KEY, name text, email text, city text, amount numeric(12, 2),
                               quantity integer, is_open boolean, day date, changed_at timestamptz, note text)"""
INSERT = """INSERT INTO items SELECT n, 'name ' || n, n || '@example.com', 'city ' || mod(n, 97), n / 7.0, mod(n, 50),
                                     mod(n, 2) = 0, date '2026-01-01' + mod(n, 365), clock_timestamp(), md5(n::text)
              FROM generate_series({}, {}) n"""


def contents(database: Database) -> list[dict]:
    return database.query(f"SELECT count(*), sum(hashtext(ROW({COLUMNS})::text)) FROM items")


def check_is_equal(name: str, source: Database, destination: Database) -> None:
    if contents(source) != contents(destination):
        raise BenchmarkError(f"The copy that {name} made differs from the source.")


def make_changes(source: Database, changes: int, rows: int) -> None:
    """In each transaction, half are inserts, four in ten are updates and the rest are deletes. No row changes twice."""
    with source.connect() as conn:
        conn.execute("SET synchronous_commit = off")
        for first in range(0, changes // 2, CHANGES_A_TRANSACTION // 2):
            conn.execute(
                f"{INSERT.format(rows + first + 1, rows + first + 50)};"
                f"UPDATE items SET quantity = quantity + 1 WHERE id BETWEEN {first + 1} AND {first + 40};"
                f"DELETE FROM items WHERE id BETWEEN {first + 41} AND {first + 50}"
            )
        conn.execute("CHECKPOINT")


def by_rowcall(both: Followed) -> Callable[[], object]:
    both.define()
    both.project.run()
    return both.project.run


def by_the_subscriber(both: Followed) -> Callable[[], object]:
    source, destination = both.source, both.destination
    source.query("CREATE PUBLICATION own FOR TABLE items")
    source.query("SELECT pg_create_logical_replication_slot('own', 'pgoutput')")
    destination.query(TABLE)
    destination.query(f"CREATE SUBSCRIPTION own CONNECTION '{source.url}' PUBLICATION own WITH (create_slot = false)")
    wait_until(lambda: destination.query("SELECT 1 FROM pg_subscription_rel WHERE srsubstate = 'r'"), "its copy")
    destination.query("ALTER SUBSCRIPTION own DISABLE")
    wait_until(lambda: not source.query("SELECT 1 FROM pg_stat_replication"), "the subscriber to stop")

    def apply() -> None:
        [last] = source.query("SELECT max(id) AS id FROM items")
        destination.query("ALTER SUBSCRIPTION own ENABLE")
        with destination.connect() as conn:
            while not conn.execute("SELECT 1 FROM items WHERE id = %(id)s", last).fetchone():
                time.sleep(0.02)
        destination.query("ALTER SUBSCRIPTION own DISABLE")

    return apply


def by_dlt(both: Followed, sources: Path) -> Callable[[], object]:
    def step(name: str) -> None:
        variables = {"PYTHONPATH": str(sources), "DLT_DATA_DIR": str(both.project.file.parent / "dlt")}
        variables |= {"RUNTIME__DLTHUB_TELEMETRY": "false"}
        urls = [database.url.replace("@/", ":none@localhost/") for database in (both.source, both.destination)]
        command = [peers.PYTHON, PROGRAMS / "run_dlt_replication.py", name, *urls]
        subprocess.run(command, env=os.environ | variables, check=True)

    peers.install()
    step("start")
    return lambda: step("apply")


def backlog(both: Followed, name: str, prepare: Callable[[Followed], Callable[[], object]], changes: int) -> float:
    both.source.query(INSERT.format(1, changes))
    apply = prepare(both)
    make_changes(both.source, changes, rows=changes)
    began = time.monotonic()
    apply()
    seconds = time.monotonic() - began
    check_is_equal(name, both.source, both.destination)
    return seconds


def latencies(both: Followed, rate: int, seconds: int) -> list[float]:
    """For each transaction of 20 rows, the time from its start until a look at the destination finds it."""
    by_rowcall(both)
    command, size = both.project.start_command("run", both.project.sync, "--follow"), 20
    sent: list[float] = []
    found: list[float] = []

    def write() -> None:
        began = time.monotonic()
        with both.source.connect() as conn:
            for nth in range(rate * seconds // size):
                time.sleep(max(0, began + nth * size / rate - time.monotonic()))
                sent.append(time.monotonic())
                conn.execute(INSERT.format(nth * size + 1, (nth + 1) * size))

    threading.Thread(target=command.stdout.read, daemon=True).start()  # Its output must be read, or it would block.
    wait_until(lambda: both.source.query("SELECT 1 FROM pg_stat_replication"), "the reader")
    threading.Thread(target=write, daemon=True).start()
    with both.destination.connect() as conn:
        while len(found) < rate * seconds // size:
            if command.poll() is not None:
                raise BenchmarkError("Rowcall stopped following the log.")
            arrived = conn.execute("SELECT coalesce(max(id), 0) AS id FROM items").fetchone()["id"] // size
            found += [time.monotonic()] * (arrived - len(found))
            time.sleep(0.02)
    command.send_signal(signal.SIGINT)
    check_is_equal("Rowcall", both.source, both.destination)
    if sent[-1] - sent[0] > seconds * 1.1:
        raise BenchmarkError("The source could not be changed at that rate.")
    return sorted(end - start for start, end in zip(sent, found, strict=True))


def peak_megabytes(both: Followed, rows: int) -> float:
    """The most memory that any process of the worker has had, while it applied one transaction of so many rows."""
    apply, peak = by_rowcall(both), 0
    both.source.query(INSERT.format(1, rows))
    with ThreadPoolExecutor() as threads:
        run = threads.submit(apply)
        while not run.done():  # One look at the end would miss a process that the worker has retired.
            wait([run], timeout=0.2)
            with suppress(OSError):
                peak = max(peak, process_trees.peak_bytes([both.project.cluster.workers[0].pid]))
        run.result()
    check_is_equal("Rowcall", both.source, both.destination)
    return peak / 1e6


@contextmanager
def fresh_ends() -> Iterator[Followed]:
    """Each case has a server and a worker of its own."""
    with (
        tempfile.TemporaryDirectory(prefix="rowcall-bench-") as directory,
        mock.patch("support.postgres.SETTINGS", (*POSTGRES_SETTINGS, "wal_retrieve_retry_interval=50ms")),
        mock.patch("support.postgres.ROOM_IN_MEMORY", math.inf),
        mock.patch.dict(os.environ, FRESH_PROCESSES="1"),
        running_logical_postgres() as postgres,
        running_cluster(postgres, Path(directory)) as cluster,
        closing(Project(Path(directory), cluster, postgres.database("postgres"))) as project,
    ):
        both = Followed(project, postgres)
        both.source.query(TABLE)
        yield both


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=int, default=200_000, metavar="N", help="in the backlog; 0 skips it")
    parser.add_argument("--dlt", type=Path, metavar="FOLDER", help="`sources` in a clone of dlt-hub/verified-sources")
    parser.add_argument("--rate", type=int, default=2000, metavar="N", help="changes a second when following")
    parser.add_argument("--seconds", type=int, default=30, metavar="N", help="of following; 0 skips it")
    parser.add_argument("--rows", type=int, default=5_000_000, metavar="N", help="in one transaction; 0 skips it")
    arguments = parser.parse_args()
    contenders = {"Rowcall": by_rowcall, "Postgres's subscriber": by_the_subscriber}
    if arguments.dlt:
        contenders["dlt"] = lambda both: by_dlt(both, arguments.dlt.absolute())
    for name, prepare in contenders.items() if arguments.changes else ():
        with fresh_ends() as both:
            seconds = backlog(both, name, prepare, arguments.changes)
        print(f"{name}: a backlog of {arguments.changes:,} changes in {seconds:.2f} s", flush=True)
    if arguments.seconds:
        with fresh_ends() as both:
            times = latencies(both, arguments.rate, arguments.seconds)
        half, most = times[len(times) // 2], times[len(times) * 99 // 100]
        print(f"At {arguments.rate:,} changes a second, half arrive within {half:.2f} s and 99% within {most:.2f} s")
    if arguments.rows:
        with fresh_ends() as both:
            print(
                f"One transaction of {arguments.rows:,} rows: {peak_megabytes(both, arguments.rows):.0f} MB a process"
            )
    print(report.machine())


if __name__ == "__main__":
    run_as_script(main)
