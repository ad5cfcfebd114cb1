"""Warehouses through the engine: many tables, stamps, verify and copy."""

import json
from operator import itemgetter

import pytest

from support.clouds import CLOUDS
from support.warehouses import WAREHOUSES

pytestmark = pytest.mark.services


@pytest.fixture
def project(project_on, request):
    is_in_s3 = "s3" in request.node.callspec.params["lake"]
    return project_on(request.getfixturevalue("s3_cluster" if is_in_s3 else "cluster"))


def define(project, source, destination, **keys):
    project.write({"syncs": {project.sync: {"source": source, "destination": destination, **keys}}})


def file_of(project, rows):
    (project.file.parent / "rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return {"type": "file", "path": "rows.jsonl"}


def held(lake, name="t"):
    return sorted(lake.rows(name), key=itemgetter("id"))


@pytest.mark.parametrize("lake", ["delta on s3", "iceberg on s3", "clickhouse", *CLOUDS], indirect=True)
def test_a_database_is_mirrored_and_verified(project, postgres, lake):
    shop = postgres.create_database("shop")
    shop.query("""
        CREATE TABLE t (id int PRIMARY KEY, at timestamp, clock time, sum numeric, doc jsonb, data bytea, tags int[]);
        INSERT INTO t SELECT n, now(), '10:00:01.5', n / 4.0, '{"a": [1]}', '\\xff00', '{1,2}'
          FROM generate_series(1, 5) n;
        CREATE TABLE u (id smallint PRIMARY KEY, name text);
        INSERT INTO u VALUES (1, 'é')
    """)
    source = {"type": "postgres", "url": shop.url, "tables": "*"}
    define(project, source, lake.block_for_many(), mode="mirror", changes_only=True)
    project.run()
    shop.query("DELETE FROM t WHERE id = 1; ALTER TABLE u ADD born date DEFAULT '1960-01-02'")

    receipt = project.run()

    assert [receipt["counts"][name] for name in ("delivered", "unchanged", "deleted")] == [1, 4, 1]
    assert [(it["column"], it["change"]) for it in receipt["schema_changes"]] == [("born", "added")]
    assert [row["id"] for row in held(lake)] == [2, 3, 4, 5]
    assert [(row["name"], row["born"].year) for row in lake.rows("u")] == [("é", 1960)]
    assert itemgetter("status", "compared")(project.verify()) == ("equal", 5)
    assert "Proxy configuration" not in str(project.cluster.worker_logs())  # Snowflake's, at each sign-in.
    assert lake.staging() == []


@pytest.mark.parametrize("lake", [*WAREHOUSES, *CLOUDS], indirect=True)
def test_what_others_do_to_the_table_is_found_and_mended(project, lake):
    rows = [{"id": number, "name": "a"} for number in range(1, 6)]
    define(project, file_of(project, rows), lake.block(), mode="mirror", key=["id"], changes_only=True)
    project.run()
    lake.delete("id = 1")
    file_of(project, rows := [rows[0], rows[1] | {"name": "b"}, *rows[2:4]])

    assert itemgetter("missing", "changed", "extra")(project.verify()) == (1, 1, 1)
    assert project.verify(repair=True)["status"] == "equal"
    assert held(lake) == rows

    lake.roll_back()
    receipt = project.run()
    assert (receipt["counts"]["delivered"], len(receipt["notices"])) == (4, 1)
    assert held(lake) == rows

    lake.delete("id = 3")
    assert project.run()["counts"]["delivered"] == 1
    assert held(lake) == rows


@pytest.mark.parametrize("lake", ["delta"], indirect=True)
def test_a_failed_row_is_retried_and_a_braked_run_resumed(project, lake):
    rows = [{"id": 1, "size": 1}, {"id": 2, "size": 2**20}]
    define(project, file_of(project, rows), lake.block(), mode="upsert", key=["id"], types={"size": "smallint"})
    assert project.run()["owed"] == 1
    define(project, file_of(project, rows), lake.block(), mode="upsert", key=["id"], types={"size": "integer"})
    assert project.command("retry", "--sync", project.sync).returncode == 0
    assert held(lake) == rows

    define(project, file_of(project, []), lake.block(), mode="replace")
    stopped = project.run_to_failure()
    assert (stopped["error"]["code"], held(lake)) == ("mass_delete", rows)
    assert project.command("resume", stopped["job_run_id"], "--allow-mass-delete").returncode == 0
    assert (lake.rows(), lake.staging()) == ([], [])


@pytest.mark.parametrize("lake", WAREHOUSES[::2], indirect=True)
def test_a_parent_loses_the_children_that_it_no_longer_has(project, lake):
    def run(*parents):
        orders = [{"id": number, "lines": [{"id": line} for line in lines]} for number, lines in parents]
        unnest = {"path": "lines", "parent": {"order_id": "id"}}
        define(project, file_of(project, orders), lake.block(), mode="upsert", unnest=unnest)
        return project.run()["counts"]["deleted"]

    assert [run((1, [10, 11]), (2, [20, 21])), run((1, [10]))] == [0, 1]
    assert [row["id"] for row in held(lake)] == [10, 20, 21]


@pytest.mark.parametrize("lake", WAREHOUSES[::2], indirect=True)
def test_a_copy_replaces_only_what_a_copy_made(project, lake):
    (project.file.parent / "t.csv").write_text("id,born\n1,2026-03-04\n")
    address = lake.block().get("url") or f"delta://{lake.root}/t"

    assert [project.command("copy", "t.csv", address).returncode for _ in range(2)] == [0, 0]
    assert [(row["id"], row["born"].day) for row in lake.rows()] == [(1, 4)]

    define(project, file_of(project, [{"id": 2}]), lake.block(), mode="append")
    project.run()
    assert project.command("copy", "t.csv", address, "--json").receipt["error"]["code"] == "destination_refused"
    assert len(lake.rows()) == 2
