"""A worker's process dies or freezes inside a write, and on each side of the publishing commit."""

import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from support.cluster import running_cluster
from support.processes import wait_until
from support.shop import counts
from support.sql_destination import Database

POINTS = ("writing", "before_commit", "after_commit")
CASES = [
    # The two kinds of file share their staging and their fencing, so they share the cases.
    ("duckdb", "after_commit", "SIGKILL"),
    ("sqlite", "writing", "SIGKILL"),
    ("sqlite", "before_commit", "SIGSTOP"),
    *(pytest.param("mariadb", p, s, marks=pytest.mark.services) for p in POINTS for s in ("SIGKILL", "SIGSTOP")),
]


@pytest.fixture(scope="module")
def cluster(postgres, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    with running_cluster(postgres, directory, workers=0, variables={"ROWCALL_LEASE": "2s"}) as trapped:
        trapped.start_workers(variables={"PYTHONPATH": str(Path(__file__).with_name("trap"))})
        yield trapped


@pytest.mark.parametrize(("db", "point", "fault"), CASES, indirect=["db"])
def test_each_row_arrives_once_and_is_counted_once(db, project, point, fault):
    folder = project.file.parent
    db = Database(db.kind, folder, db.server)
    db.query("CREATE TABLE t (id int CHECK (id <> 2))")
    (folder / "rows.jsonl").write_text('{"id": 1}\n{"id": 2}\n{"id": 3, "new": 7}\n')
    (folder / point).write_text(str(signal.Signals[fault].value))
    destination = {"type": "sql", "url": db.url, "table": "t", "new_columns": "add"}
    retry = {"attempts": 1000, "max_wait": "100ms"}
    project.define({"type": "file", "path": "rows.jsonl"}, destination=destination, retry=retry)

    with ThreadPoolExecutor() as pool:
        running = pool.submit(project.run)
        [sprung] = wait_until(lambda: list(folder.glob("sprung.*")), "the trap to spring")
        if fault == "SIGSTOP":
            freeze_until_replaced(psutil.Process(int(sprung.suffix[1:])), project, running)
        receipt = running.result()

    assert (counts(receipt), receipt["owed"]) == ({"read": 3, "delivered": 2, "failed": 1}, 1)
    assert (db.rows(), db.leftovers()) == ([(1, None), (3, 7)], [])
    assert receipt["schema_changes"] == [
        {"table": "t", "column": "new", "change": "added", "from": None, "to": "bigint"}
    ]


def freeze_until_replaced(process, project, running):
    def tokens():
        return project.cluster.store.query("SELECT sum(token) FROM sync_slices")

    wait_until(lambda: process.status() == psutil.STATUS_STOPPED, "the process to stop")
    before = tokens()
    try:
        wait_until(lambda: running.done() or tokens() != before, "another process to take the lease")
    finally:
        process.resume()
