"""Tables follow their sources through real runs, and each receipt says what changed."""

import hashlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rowcall.engine.runs.notify import summary
from support.api import running_api

UPSERT = {"mode": "upsert", "key": ["id"]}


def changes(receipt):
    return [(each["column"], each["change"], each["from"], each["to"]) for each in receipt["schema_changes"]]


def test_a_table_and_its_view_follow_a_postgres_source(table):
    project, source = table.project, f"{table.project.table}_source"
    alter = project.warehouse.query
    alter(f"CREATE TABLE {source} (id int PRIMARY KEY, price numeric(4,2), code char(2), zip int, old int)")
    alter(f"INSERT INTO {source} VALUES (1, 1.25, 'ab', 10115, 1)")
    project.define(
        {"type": "postgres", "url": project.warehouse.url, "table": source}, destination=table.block, **UPSERT
    )
    assert changes(project.run()) == []
    table.query("CREATE VIEW report AS SELECT id, zip FROM t")
    types = {"id": "bigint", "price": "numeric(8,4)", "code": "text", "zip": "text"}
    alter(f"ALTER TABLE {source} DROP old, ADD new date, " + ", ".join(f"ALTER {n} TYPE {t}" for n, t in types.items()))
    alter(f"INSERT INTO {source} VALUES ({2**40}, 1234.0625, 'abcdef', '01067')")

    receipt = project.run()

    assert changes(receipt) == [
        ("id", "widened", "integer", "bigint"),
        ("price", "widened", "numeric(4,2)", "numeric(8,4)"),
        ("code", "widened", "char(2)", "text"),
        ("zip", "widened", "integer", "text"),
        ("new", "added", None, "date"),
        ("old", "gone", "integer", None),
    ]
    assert table.rows("price, code, old") == [(1.25, "ab", None), (1234.0625, "abcdef", None)]
    assert table.query("SELECT * FROM report ORDER BY id") == [(1, "10115"), (2**40, "01067")]
    assert changes(project.run()) == []


def test_parquet_files_of_int32_and_int64_fill_one_column(table):
    for number, (value, arrow) in enumerate([(7, pa.int32()), (2**40, pa.int64()), (8, pa.int16())]):
        columns = {"id": [number], "v": pa.array([value], arrow)}
        pq.write_table(pa.table(columns), table.project.file.with_name(f"{number}.parquet"))
    table.project.define({"type": "file", "path": "*.parquet"}, destination=table.block)

    assert table.project.run()["status"] == "completed"
    assert table.rows("v") == [(7,), (2**40,), (8,)]


@pytest.mark.parametrize("table", ["duckdb"], indirect=True)
def test_replacing_an_email_by_its_hash_leaves_no_plain_email(table):
    rows = [{"id": n, "email": f"{n}@example.com", "at": n} for n in (1, 2)]
    keys = UPSERT | {"incremental": {"field": "at", "format": "number"}}
    table.load(rows, columns={"id": "id", "email": "email"}, **keys)

    receipt = table.load(rows, columns={"id": "id", "email_hash": "sha256(email)"}, **keys)

    assert table.rows() == [(row["id"], None, hashlib.sha256(row["email"].encode()).hexdigest()) for row in rows]
    assert changes(receipt) == [("email_hash", "added", None, "text"), ("email", "gone", "text", None)]


@pytest.mark.parametrize("table", ["postgres", "duckdb"], indirect=True)
def test_only_a_full_refresh_makes_a_change_that_loses_data(table):
    table.load([{"id": 1, "zip": "01067"}], **UPSERT)
    table.query("CREATE VIEW report AS SELECT zip FROM t")

    refused = table.load([{"id": 1, "zip": "01067"}], types={"zip": "integer"}, **UPSERT)

    assert "--full-refresh" in refused["error"]["message"] and "01067" not in refused["error"]["message"]
    assert (changes(refused), table.rows()) == ([], [(1, "01067")])
    assert changes(table.project.run(full_refresh=True)) == [("zip", "retyped", "text", "integer")]
    assert table.query("SELECT * FROM report") == [(1067,)]


@pytest.mark.parametrize("table", ["sqlite"], indirect=True)
def test_a_few_changed_rows_that_lack_a_field_do_not_show_it_gone(table):
    rows = [{"id": 1, "note": "a"}, {"id": 2}]
    table.load(rows, changes_only=True, **UPSERT)

    assert changes(table.load([*rows, {"id": 3}], changes_only=True, **UPSERT)) == []


@pytest.mark.parametrize("table", ["postgres"], indirect=True)
def test_a_resumed_run_shows_everywhere_what_it_changed_before_it_failed(table, tmp_path):
    project = table.project
    table.load([{"id": 1, "<b>": 7}])
    table.query("ALTER TABLE t ADD CONSTRAINT closed CHECK (id < 2)")
    job_run_id = table.load([{"id": 2, "<b>": "x"}, {"id": 0}], max_failed=0)["job_run_id"]
    table.query("ALTER TABLE t DROP CONSTRAINT closed")

    resumed = project.command("resume", job_run_id)

    sentence = f"Widened `<b>` of {project.table}.t from bigint to text."
    assert "2 delivered\n  Proof" in resumed.out and f"  Schema: {sentence}\n" in resumed.out
    with running_api(project.cluster, tmp_path) as site:
        client = site.client("read")
        receipt, page = client.get(f"/v1/runs/{job_run_id}").json(), client.get(f"/runs/{job_run_id}").text
    change = {"table": f"{project.table}.t", "column": "<b>", "change": "widened", "from": "bigint", "to": "text"}
    assert receipt["schema_changes"] == [change]
    assert "<code>&lt;b&gt;</code>" in page and "bigint → text" in page
    assert summary(receipt).endswith(sentence.replace("<b>", "&lt;b&gt;"))


@pytest.mark.parametrize("table", ["postgres", "duckdb"], indirect=True)
def test_a_retry_converts_the_column_that_refused_its_rows_and_finds_none_gone(table):
    rows = [{"id": 1, "v": 7, "note": "a"}, {"id": 2, "v": 2**40}]
    assert table.load(rows, types={"v": "integer"}, **UPSERT)["owed"] == 1
    table.define(rows, types={"v": "bigint"}, **UPSERT)

    receipt = table.project.command("retry", "--sync", table.project.sync, "--json").receipt

    assert (changes(receipt), receipt["owed"]) == ([("v", "widened", "integer", "bigint")], 0)
    assert table.rows() == [(1, 7, "a"), (2, 2**40, None)]
