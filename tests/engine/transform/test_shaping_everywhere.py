"""All the steps of shaping together: into files and MariaDB, from a queue and pushed rows, and across a kill."""

import csv
import json
import threading
from datetime import date
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from rowcall.connectors.testing import Reply
from support.broker import running_redis
from support.cluster import running_cluster
from support.ingest import Ingest
from support.mariadb import running_mariadb
from support.processes import wait_until
from support.queues import Queue, envelopes
from support.shop import counts

SHAPING = {
    "unnest": {"path": "lines", "parent": {"orderId": "id"}},
    "drop": ["ssn"],
    "add": {"skuLength": "length(sku)"},
    "flatten": True,
    "names": "snake_case",
    "infer_types": True,
    "types": {"weight": "integer"},
    "on_inexact": {"weight": "round"},
}
ORDERS = [
    {"id": 1, "lines": [{"sku": "12", "ssn": "x", "weight": 2.5, "shipTo": {"dueOn": "2026-03-04", "Qty": "2"}}]},
    {"id": 2, "lines": []},
    {"id": 3, "lines": [{"sku": "007", "ssn": "y", "weight": 3.5, "shipTo": {"dueOn": "2026-03-05", "Qty": "0.5"}}]},
]
NAMES = ("order_id", "_index", "sku", "sku_length", "weight", "ship_to__due_on", "ship_to__qty")
LINES = [
    dict(zip(NAMES, values, strict=True))
    for values in [(1, 0, "12", 2, 2, date(2026, 3, 4), 2), (3, 0, "007", 3, 4, date(2026, 3, 5), Decimal("0.5"))]
]
COUNTS = {"read": 3, "delivered": 2, "filtered": 1}
ROUNDED = ["2 values were rounded, as `on_inexact` allows: 2 in `weight`."]


def as_texts(rows):
    return [{name: str(value) for name, value in row.items()} for row in rows]


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_into_a_file(project, shop, extension):
    shop.rows, path = ORDERS, project.file.with_name(f"out.{extension}")
    ends = {"source": shop.source(), "destination": {"type": "file", "path": path.name}}
    project.write({"syncs": {project.sync: ends | SHAPING | {"mode": "replace"}}})

    receipt = project.run()

    assert (counts(receipt), receipt["notices"]) == (COUNTS, ROUNDED)
    if extension == "parquet":
        assert pq.read_table(path).to_pylist() == LINES
    else:
        lines = path.read_text().splitlines()
        assert as_texts(csv.DictReader(lines) if extension == "csv" else map(json.loads, lines)) == as_texts(LINES)


@pytest.mark.services
def test_into_mariadb(project, shop):
    with running_mariadb() as server:
        project.define(
            shop.source(), destination={"type": "sql", "url": server.url(), "table": "t"}, mode="upsert", **SHAPING
        )
        query = f"SELECT {', '.join(NAMES)} FROM t ORDER BY order_id"
        for shop.rows, lines in ((ORDERS, LINES), ([{"id": 1, "lines": []}], LINES[1:])):
            project.run(allow_mass_delete=True)
            assert [dict(zip(NAMES, row, strict=True)) for row in server.query(query)] == lines


def test_from_a_queue_and_then_a_retry(project):
    with running_redis() as redis:
        queue = Queue(redis.url)
        queue.send(envelopes(ORDERS))
        project.define(queue.source, mode="upsert", **SHAPING | {"on_inexact": {}, "max_failed": 9})
        queue.send(envelopes([{"id": 0, "lines": [{"sku": "a", "weight": 1}]}]))
        assert project.run()["owed"] == 2
        queue.close()
    project.define(queue.source, mode="upsert", **SHAPING)

    receipt = project.command("retry", "--sync", project.sync, "--json").receipt

    assert (receipt["owed"], receipt["notices"]) == (0, ROUNDED)
    assert project.rows("order_id")[1:] == LINES


def test_from_pushed_rows(project):
    ingest = Ingest(project)
    ingest.apply(mode="upsert", **SHAPING)
    ingest.push(ORDERS)

    assert list(map(counts, ingest.drained())) == [COUNTS]
    assert project.rows("order_id") == LINES


def test_across_a_kill_and_a_resume(project_on, postgres, shop, tmp_path):
    with running_cluster(postgres, tmp_path, processes=1, variables={"ROWCALL_LEASE": "2s"}) as cluster:
        project, hang = project_on(cluster), Reply({}, held_until=threading.Event())
        # The first page alone shows that `sku` is text, and the last alone would make `ship_to__qty` whole.
        shop.rows, shop.page_size = ORDERS[::-1], 1
        shop.intercept = lambda request: hang if request.query.get("cursor") == "1" else None
        project.define(shop.source(), mode="upsert", **SHAPING)
        run = project.command("run", project.sync, "--detach", "--json").receipt["job_run_id"]
        wait_until(lambda: cluster.store.query("SELECT 1 FROM sync_runs WHERE staged = 1"), "the first page")
        cluster.workers[-1].stop()
        project.command("cancel", run)
        shop.intercept = lambda request: None
        cluster.start_workers(processes=1)

        receipt = project.command("resume", run, "--json").receipt

    assert (counts(receipt), receipt["notices"]) == (COUNTS, ROUNDED)
    assert project.rows("order_id") == LINES
