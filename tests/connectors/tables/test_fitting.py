"""`on_inexact` and `infer_types` give the same result in every table, and in Parquet."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rowcall.records.errors import UsageError
from rowcall.service import failures, stores
from support.shop import counts, define, preview

from .conftest import Table

SEVEN_PLACES = "2026-03-04T10:00:00.1234567Z"
FEATURES = [
    {
        "type": "Feature",
        "id": "1001",
        "properties": {"magType": "ml", "Mag": "2.50", "felt": felt, "zip": zip_code, "reviewed": "true", "day": day},
        "geometry": {"type": "Point", "coordinates": [13.7, 51.1]},
    }
    | {"id": id}
    for id, felt, zip_code, day in [("1", "3", "10115", None), ("2", 12, "01067", "2026-03-04")]
]


def types_of(table):
    """The class of each column's type, in the same words for every database."""
    query = {
        "postgres": "SELECT attname, format_type(atttypid, NULL) FROM pg_attribute WHERE attrelid = 't'::regclass",
        "sqlite": "SELECT name, type FROM pragma_table_info('t')",
    }.get(table.kind, "DESCRIBE t")
    words = {"tinyint": "boolean", "decimal": "numeric", "varchar": "text", "longtext": "text", "jsonb": "json"}
    names = {name: kind.lower().split("(")[0] for name, kind, *_ in table.query(query)}
    return {name: words.get(kind, kind) for name, kind in names.items()}


def causes(project, receipt):
    with stores.connect(project.cluster.store.url) as conn:
        found = failures.records(conn, failures.subject(conn, receipt["job_run_id"], None), with_rows=True)
        return [(record.get("field"), record.get("detail"), record["row"]) for record in found]


def test_a_geojson_feed_becomes_a_typed_table_whose_types_then_hold(table):
    keys = {"mode": "upsert", "key": ["id"], "flatten": True, "names": "snake_case", "infer_types": True}
    assert table.reasons(table.load(FEATURES, **keys)) == {}
    expected = {"id": "text", "properties__mag": "numeric", "properties__felt": "bigint", "properties__zip": "text"}
    expected |= {"properties__reviewed": "boolean", "properties__day": "text" if table.kind == "sqlite" else "date"}
    assert types_of(table).items() >= expected.items()
    query = "SELECT id FROM t WHERE properties__felt > 5 AND properties__reviewed AND properties__day > '2026-01-01'"
    assert list(table.query(query)) == [("2",)]

    later = [{"felt": "0.5"}, {"felt": "007"}, {"Mag": "strong"}, {"reviewed": 1}, {"day": "soon"}, {"zip": "7"}]
    receipt = table.load([{"id": str(id), "properties": each} for id, each in enumerate(later, 3)], **keys)

    assert table.reasons(receipt) == dict.fromkeys("4567", "invalid_value")
    assert ("properties__felt", {"id": "4", "properties__felt": "007"}) in [
        c[::2] for c in causes(table.project, receipt)
    ]
    assert types_of(table).items() >= (expected | {"properties__felt": "numeric"}).items()
    assert [felt for (felt,) in table.rows("properties__felt")] == [3, 12, Decimal("0.5"), None]


def test_a_sources_text_is_typed_by_its_first_values_and_afresh_by_a_full_refresh(table):
    project = table.project
    project.define({"type": "file", "path": "in.parquet"}, destination=table.block, infer_types=True)

    def load(id, n, ok, **options):
        columns = {"id": [id], "n": pa.array([n], pa.string()), "ok": pa.array([ok], pa.string())}
        pq.write_table(pa.table(columns), project.file.with_name("in.parquet"))
        assert table.reasons(project.run(**options)) == {}
        return list(table.rows("n, ok"))

    load(1, "1", None)
    assert load(2, "2", "true") == [(1, None), (2, True)]
    if table.kind != "mariadb":  # Its full refresh keeps the columns.
        assert load(3, "007", "false", full_refresh=True, allow_mass_delete=True) == [("007", False)]


def test_losses_are_allowed_in_a_users_table_and_a_refusal_names_its_column(table):
    table.query("CREATE TABLE t (id int PRIMARY KEY, price decimal(4,2), n int, name text NOT NULL)")
    rows = [{"id": 1, "price": 1.015, "n": "several"}, {"id": 2, "n": 2.5}, {"id": 2.5}, {"id": 4, "name": None}]
    rules = {"*": "round", "n": "null"}

    receipt = table.load([{"name": "a"} | row for row in rows], mode="upsert", key=["id"], on_inexact=rules)

    is_unsized = table.kind == "sqlite"  # It keeps any number of places.
    assert [(id, str(price), n) for id, price, n in table.rows("id, price, n")] == [
        (1, "1.015" if is_unsized else "1.02", None),
        (2, "None", None),
    ]
    assert receipt["notices"] == [
        *([] if is_unsized else ["1 value was rounded, as `on_inexact` allows: 1 in `price`."]),
        "2 values were made null, as `on_inexact` allows: 2 in `n`.",
    ]
    assert {cause[:2] for cause in causes(table.project, receipt)} == {
        ("id", "needs an integer; got a fraction"),
        ("name", "it cannot be null or missing"),
    }


def test_a_rule_applies_to_each_element_of_an_array(table):
    rows = [{"id": 1, "a": [1.5, None, 3], "b": [1, "several"]}, {"id": 2, "a": [7], "b": [8]}]
    types = dict.fromkeys("ab", "integer[]")

    receipt = table.load(rows, mode="append", types=types, on_inexact={"a": "round", "b": "null"})

    found = [[json.loads(cell) if isinstance(cell, str) else cell for cell in row] for row in table.rows("a, b")]
    assert found == [[[2, None, 3], [1, None]], [[7], [8]]]
    assert receipt["notices"] == [
        "1 value was rounded, as `on_inexact` allows: 1 in `a`.",
        "1 value was made null, as `on_inexact` allows: 1 in `b`.",
    ]


def test_postgres_names_the_column_of_a_constraint(project):
    columns = (
        "id int PRIMARY KEY, email text UNIQUE, age int CHECK (age > 0), boss int REFERENCES {0}, CHECK (id <> age)"
    )
    project.warehouse.query(f"CREATE TABLE {project.table} ({columns.format(project.table)})")
    rows = [{"email": "a"}, {"email": "a"}, {"age": -1}, {"boss": 99}, {"age": 4}]
    receipt = Table("postgres", project, {}, None).load([{"id": id} | row for id, row in enumerate(rows)], max_failed=9)

    assert [cause[0] for cause in causes(project, receipt)] == ["email", "age", "boss", None]
    assert "email,another row has the same value" in project.command("failures", receipt["job_run_id"], "--csv").out


def test_an_order_and_its_lines_get_the_same_types_in_any_order_of_pages(project, shop):
    lines = [{"unitPrice": "19.90", "Qty": "2", "sku": "12", "shipBy": {"at": "2026-03-04T10:00:00Z"}}, {"sku": "007"}]
    orders = [{"id": 7, "lines": lines[:1]}, {"id": 8, "lines": [{"unitPrice": "5", "Qty": None}, lines[1]]}]
    keys = {"unnest": {"path": "lines", "parent": {"order_id": "id"}}, "flatten": True, "names": "snake_case"}
    for shop.rows, shop.page_size in ((orders, 1), (orders[::-1], 1)):
        project.rename()
        project.define(shop.source(), mode="upsert", infer_types=True, **keys)
        assert "`unit_price` numeric" in preview(project).notices[0]
        project.run()
        query = f"SELECT unit_price * qty AS total, sku, ship_by__at FROM {project.table} WHERE order_id = 7"
        at = datetime(2026, 3, 4, 10, tzinfo=UTC)
        assert project.warehouse.query(query) == [{"total": Decimal("39.80"), "sku": "12", "ship_by__at": at}]


def test_a_retry_rounds_what_failed_and_a_preview_shows_it(project, shop):
    shop.rows = [{"id": 1, "at": SEVEN_PLACES, "born": "0000-00-00"}, {"id": 2}]
    keys = {"mode": "upsert", "key": ["id"], "changes_only": True, "types": {"at": "timestamptz", "born": "date"}}
    project.define(shop.source(), **keys)
    assert project.run()["owed"] == 1
    project.define(shop.source(), **keys, on_inexact={"at": "round", "born": "null"})
    assert preview(project).rows == [{"id": 1, "at": "2026-03-04T10:00:00.123457+00:00", "born": None}]

    receipt = project.command("retry", "--sync", project.sync, "--json").receipt

    assert (receipt["owed"], len(receipt["notices"])) == (0, 2)
    assert project.rows()[0] == {"id": 1, "at": datetime(2026, 3, 4, 10, 0, 0, 123457, UTC), "born": None}
    assert counts(project.run()) == {"read": 2, "unchanged": 2}


def test_an_append_of_cells_goes_on_once_their_types_are_inferred(project):
    project.define({"type": "file", "path": "in.csv"}, key=["id"], changes_only=True, infer_types=True)
    for text in ("1,2026-03-04,5\n", "1,2026-03-04,5\n2,2026-03-05,6\n"):
        project.file.with_name("in.csv").write_text(f"id,day,n\n{text}")
        assert project.run()["counts"]["delivered"] == 1

    assert project.rows() == [
        {"id": "1", "day": date(2026, 3, 4), "n": 5},
        {"id": "2", "day": date(2026, 3, 5), "n": 6},
    ]


def test_an_api_is_sent_the_rounded_value(project, shop, contacts):
    shop.rows = [{"id": 1, "n": 2.5, "code": "7"}]
    keys = {"types": {"n": "integer"}, "on_inexact": {"*": "round"}, "infer_types": True}
    define(project, shop.source(), contacts, mode="upsert", **keys)

    assert project.run()["notices"] == ["1 value was rounded, as `on_inexact` allows: 1 in `n`."]
    assert contacts.rows() == [{"id": 1, "n": 2, "code": "7"}]


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_inferred_types_hold_in_parquet(project, mode):
    ends = {"source": {"type": "file", "path": "in.csv"}, "destination": {"type": "file", "path": "out.parquet"}}
    project.write({"syncs": {project.sync: ends | {"mode": mode, "infer_types": True, "max_failed": 2}}})
    for text, failed in (("1,2026-03-04,007,true\n", 0), ("2.5,2026-03-05,7,false\n007,,,\n3,soon,,\n", 2)):
        project.file.with_name("in.csv").write_text(f"n,day,code,ok\n{text}")
        assert project.run()["counts"]["failed"] == failed

    written = pq.read_table(project.file.with_name("out.parquet"))
    assert written.schema.types == [pa.decimal128(38, 1), pa.date32(), pa.string(), pa.bool_()]
    assert written.to_pylist()[-1] == {"n": Decimal("2.5"), "day": date(2026, 3, 5), "code": "7", "ok": False}


@pytest.mark.parametrize(("rule", "words"), [({"id": "round"}, "must arrive exactly"), ({"n": None}, "in quotes")])
def test_mistakes_are_refused_before_a_run(project, shop, rule, words):
    project.define(shop.source(), key=["id"], on_inexact=rule)
    with pytest.raises(UsageError, match=words):
        project.run()
