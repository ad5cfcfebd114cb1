"""A typed value gets the same verdict in every table, and in Parquet."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rowcall.connectors.functions.values import row_from_object
from rowcall.connectors.shared.parquet.values import column_reader
from rowcall.service import failures, stores
from support.sql_destination import Database

from .conftest import Table, emptied_mariadb

TYPES = {"day": "date", "n": "integer", "code": "varchar(3)", "price": "numeric(4,2)", "u": "uuid", "at": "time(0)"}
SAME_DAY = ["2026-03-25", "2026-03-25T00:00:00Z", "25.03.2026", "Wed, 25 Mar 2026", "2026-W13-3"]
REFUSED = [
    ("day", "2026-W10", "invalid_value"),
    ("day", 1701011212345, "invalid_value"),
    ("day", "03/04/2026", "inexact_value"),
    ("day", "2026-02-30", "out_of_range"),
    ("n", "several", "invalid_value"),
    ("n", "0x1F", "invalid_value"),
    ("n", 7.5, "inexact_value"),
    ("n", 2**31, "out_of_range"),
    ("code", "abcd", "too_large"),
    ("price", 1.005, "inexact_value"),
    ("price", 100, "out_of_range"),
    ("u", "nonesuch", "invalid_value"),
    ("at", "10:00:00.5", "inexact_value"),
]


def check_verdicts(table):
    rows = [{field: value} for field, value, _ in REFUSED] + [{"day": day} for day in SAME_DAY]
    rows = [{"id": number} | row for number, row in enumerate(rows)]

    # The format keeps the source from working out the order of day and month, so that the table must judge.
    receipt = table.load(rows, source={"date_format": "%Y-%m-%d"}, types=TYPES, mode="append", max_failed=len(rows))

    assert table.reasons(receipt) == {number: reason for number, (*_, reason) in enumerate(REFUSED)}
    with stores.connect(table.project.cluster.store.url) as conn:
        for about in (
            failures.subject(conn, receipt["job_run_id"], None),
            failures.subject(conn, None, receipt["sync"]),
        ):
            found = sorted(failures.records(conn, about, with_rows=True), key=lambda record: record["row"]["id"])
            assert [record["field"] for record in found] == [field for field, *_ in REFUSED]
            assert found[4]["detail"] == "needs an integer; got text"
            groups = {
                (group.field, group.detail): group.rows for _, found in failures.groups(conn, about) for group in found
            }
            assert groups["n", "needs an integer; got text"] == 2


def test_every_table_gives_the_same_verdicts(table):
    check_verdicts(table)

    assert [str(day) for (day,) in table.rows("day")] == ["2026-03-25"] * len(SAME_DAY)


def test_parquet_gives_the_same_verdicts(project):
    def define(source, **keys):
        project.write({"syncs": {project.sync: {"source": source} | keys}})

    project.define = define  # The usual one adds a table's keys to the destination.
    check_verdicts(Table("parquet", project, {"type": "file", "path": "out.parquet"}, None))

    assert "needs an integer; got text" in project.command("failures", "--sync", project.sync).out

    days = pq.read_table(project.file.with_name("out.parquet"))["day"].to_pylist()
    assert list(map(str, days)) == ["2026-03-25"] * len(SAME_DAY)


def test_a_column_that_turns_to_text_in_the_source_keeps_its_spelling(table):
    project = table.project
    project.define({"type": "file", "path": "in.parquet"}, destination=table.block, mode="upsert", key=["id"])
    for columns in ({"id": [1], "zip": [10115]}, {"id": [2, 3], "zip": ["01067", "+49"]}):
        pq.write_table(pa.table(columns), project.file.with_name("in.parquet"))
        assert table.reasons(project.run_to_any_end()) == {}

    assert table.rows("zip") == [("10115",), ("01067",), ("+49",)]


def test_epoch_milliseconds_are_not_read_as_the_year_1701(tmp_path):
    db = Database("duckdb", tmp_path)
    db.query("CREATE TABLE t (id int, v timestamp)")

    assert db.run([{"id": 1, "v": 1701011212345}]) == {0: "invalid_value"}


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("mariadb", marks=pytest.mark.services)])
def test_a_real_keeps_its_digits_in_a_wider_column(request, tmp_path, kind):
    db = Database(kind, tmp_path, emptied_mariadb(request) if kind == "mariadb" else None)
    db.run([{"id": 1, "v": Decimal("0.1")}], source_types={"v": "real"})

    assert db.rows("v") == [(0.1,)]


@pytest.mark.parametrize("last", ["0.1234567890123456789012", "7"])
def test_floats_stay_numbers_in_duckdb(tmp_path, last):
    db, numbers = Database("duckdb", tmp_path), ["0.25", "12.5", "0.0012345678901234567", "1.2e-45", last]
    for number, text in enumerate(numbers):
        assert db.run([{"id": number, "v": Decimal(text)}]) == {}
        if number in (2, 3):
            assert db.query("SELECT max(v * v * v) FROM t") == [(12.5**3,)]

    assert [Decimal(str(value)) for (value,) in db.rows("v")] == list(map(Decimal, numbers))


def test_a_parquet_time_in_a_far_year_is_that_time():
    day = (290_000 - 2000) // 400 * 146_097 + 10_957
    columns = [pa.array([day * 86_400_000_000], pa.timestamp("us", "UTC")), pa.array([day], pa.date32())]

    read = [column_reader(pa.field("v", column.type))[1](column) for column in columns]

    assert read == [["290000-01-01T00:00:00Z"], ["290000-01-01"]]


def test_an_int96_time_in_a_far_year_reaches_json_lines(project):
    day = (290_000 - 2000) // 400 * 146_097 + 10_957
    written = pa.table({"v": pa.array([day * 86_400], pa.timestamp("s"))})
    pq.write_table(written, project.file.with_name("in.parquet"), use_deprecated_int96_timestamps=True)
    ends = {"source": {"type": "file", "path": "in.parquet"}, "destination": {"type": "file", "path": "out.jsonl"}}
    project.write({"syncs": {project.sync: ends | {"mode": "append"}}})
    project.run()

    assert project.file.with_name("out.jsonl").read_text() == '{"v":"290000-01-01T00:00:00"}\n'


def test_the_missing_values_of_pandas_are_null():
    row = {"n": float("nan"), "at": type("NaTType", (), {})(), "flag": type("NAType", (), {})()}

    assert row_from_object(row) == dict.fromkeys(row)
