"""`columns`, `where` and epoch `types`, through whole runs."""

from datetime import UTC, datetime
from decimal import Decimal
from hashlib import sha256

import pytest

from rowcall.connectors.testing import numbered_rows
from rowcall.records.errors import UsageError
from support.shop import Table, counts, define

ORDERS = [
    {"id": 1, "status": "paid", "total": 0.1, "buyer": {"email": " A@example.com"}, "created": 1700000000},
    {"id": 2, "status": "open", "total": 5, "buyer": None, "created": 1700000001},
    {"id": 3, "status": "paid", "total": 7.5, "buyer": None, "created": 1700000002000},
]


def test_rows_are_filtered_and_shaped(project, shop):
    shop.rows = ORDERS
    columns = {"order": "id", "sum": "abs(total)", "buyer": "sha256(lower(trim(buyer.email)))", "at": "created"}
    where = "status == 'paid' && total >= `0.1`"
    project.define(
        shop.source(), mode="upsert", key=["order"], columns=columns, where=where, types={"at": "timestamptz"}
    )

    assert counts(project.run()) == {"read": 3, "delivered": 2, "filtered": 1}
    hashed, second = sha256(b"a@example.com").hexdigest(), datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC)
    assert project.rows("order") == [
        {"order": 1, "sum": Decimal("0.1"), "buyer": hashed, "at": second},
        {"order": 3, "sum": Decimal("7.5"), "buyer": None, "at": second.replace(second=22)},
    ]


def test_a_named_unit_converts_any_number(project, shop):
    shop.rows = [{"id": 1, "s": 0, "ms": "-1500"}]
    project.define(shop.source(), types={"s": "epoch", "ms": "epoch_ms"})
    project.run()
    start = datetime(1970, 1, 1, tzinfo=UTC)
    assert [(row["s"], (row["ms"] - start).total_seconds()) for row in project.rows()] == [(start, -1.5)]


def test_seams_are_checked_on_a_computed_key(project, api):
    project.define(api.source("offset", size=10), mode="upsert", key=["n"], columns={"n": "to_string(id)"})
    api.on_request(lambda request: api.rows.pop(0) and None, nth=3)
    assert project.run()["proof"]["checks"] == ["total", "seams"]
    assert {row["n"] for row in project.rows("n")} >= {str(row["id"]) for row in api.rows}


def test_a_renamed_column_keeps_its_type(project):
    project.warehouse.query(
        f"CREATE TABLE {project.table}_in AS SELECT 1 AS id, date '2020-01-02' AS day, 'null'::jsonb AS j"
    )
    source = {"type": "postgres", "url": project.warehouse.url, "table": f"{project.table}_in"}
    project.define(source, columns={"born": "day", "extra": "j"})
    project.run()
    found = project.warehouse.query(f"SELECT pg_typeof(born)::text AS kind, extra::text FROM {project.table}")
    assert found == [{"kind": "date", "extra": "null"}]


def test_a_retry_shapes_a_kept_source_row_anew(project, shop):
    table = Table(project, "id bigint PRIMARY KEY, name text CHECK (name <> 'open')")
    shop.rows = [row | {"label": "fine"} for row in ORDERS]
    define(
        project, shop.source(), table, mode="upsert", columns={"id": "id", "name": "status"}, keep_failed_rows="source"
    )
    assert project.run()["owed"] == 1
    define(project, shop.source(), table, mode="upsert", columns={"id": "id", "name": "label"})
    assert project.command("retry", "--sync", project.sync, "--json").receipt["owed"] == 0
    assert table.rows()[1] == {"id": 2, "name": "fine"}


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"where": "staus == 'paid'"}, "Did you mean `status`?"),
        ({"where": "status == paid"}, "names `paid`"),
        ({"where": "id == '1'"}, "compares text with a number"),
        ({"where": "status > `1`"}, "compares text with a number"),
        ({"columns": {"id": "id", "mail": "buyer.emial"}}, "Did you mean `email`?"),
        ({"columns": {"id": "id", "name": "phone"}}, "names `phone`"),
        ({"columns": {"id": "id", "size": "length(total)"}}, "gives a number to length()"),
        ({"types": {"craeted": "timestamptz"}}, "Did you mean `created`?"),
    ],
)
def test_a_slip_fails_the_run_before_anything_arrives(project, shop, either_destination, keys, advice):
    shop.rows = ORDERS
    define(project, shop.source(), either_destination, mode="upsert", **keys)
    assert advice in project.run_to_failure()["error"]["message"]
    assert either_destination.rows() == []


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"where": 'status == "paid"'}, "use single quotes"),
        ({"where": "paid == true"}, "write it in backticks"),
        ({"columns": {"id": "md5(id)"}}, r"calls md5\(\)"),
        ({"columns": {"order": "id"}, "key": ["id"]}, "whose new names `key` uses"),
        ({"columns": {"at": "created"}, "types": {"created": "epoch"}}, "Did you mean `at`?"),
    ],
)
def test_some_slips_are_found_in_the_file(project, shop, keys, advice):
    project.define(shop.source(), **keys)
    with pytest.raises(UsageError, match=advice):
        project.run()


def test_a_rare_field_is_no_slip(project, shop):
    shop.page_size, shop.rows = 2, [*numbered_rows(5), {"id": 6, "note": "late"}]
    project.define(shop.source(), mode="upsert", key=["id"], columns={"id": "id", "note": "note", "x": "x || `null`"})
    project.run()
    shop.remove(6)
    assert project.run()["status"] == "completed"


def test_a_column_that_a_file_lacks_is_named(project):
    project.file.with_name("rows.csv").write_text("id,First name\n1,x\n")
    project.define({"type": "file", "path": "rows.csv"}, columns={"id": "id", "name": '"first name"'})
    assert "`First name`" in project.run_to_failure()["error"]["message"]


def test_a_slip_inside_a_field_that_begins_as_null_is_found(project, shop):
    shop.page_size, shop.rows = 1, ORDERS[1:]
    project.define(shop.source(), columns={"id": "id", "mail": "buyer.emial"})
    project.run()
    shop.rows = ORDERS[::-1]
    assert "Did you mean `email`?" in project.run_to_failure()["error"]["message"]


def test_a_row_whose_key_is_an_epoch_time_is_superseded(project, shop):
    project.warehouse.query(f"CREATE TABLE {project.table} (at timestamptz PRIMARY KEY, n bigint CHECK (n > 0))")
    project.define(shop.source(), mode="upsert", key=["at"], types={"at": "epoch"}, where="n")
    for n, owed in ((0, 1), (1, 0)):
        shop.rows = [{"at": 1700000000, "n": n}]
        assert project.run()["owed"] == owed
    assert project.command("trace", project.sync, "2023-11-14T22:13:20Z", "--json").receipt["outcome"] == "delivered"
