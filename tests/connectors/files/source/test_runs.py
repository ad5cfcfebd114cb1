"""Files through a real worker, into Postgres."""

import gzip
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.file_source import Folder
from support.processes import wait_until
from support.verdicts import assert_failed, assert_whole

FORMAT = "JSONCompactEachRow"
GOOD = json.dumps({"format": FORMAT, "columns": ["id"], "row": [1], "ignored": True})
POISON = [
    ("malformed", '{"format": "JSONCompactEachRow", "columns": ['),
    ("unknown_format", json.dumps({"format": "CSV", "columns": ["id"], "row": [1]})),
    ("empty_envelope", json.dumps({"format": FORMAT, "columns": ["id"], "row": []})),
    ("duplicate_column", json.dumps({"format": FORMAT, "columns": ["id", "id"], "row": [1, 2]})),
    ("length_mismatch", json.dumps({"format": FORMAT, "columns": ["id"], "row": [1, 2]})),
]
TWO_FAULTS = [
    ("malformed", json.dumps({"format": "CSV", "columns": "id", "row": [1]})),
    ("unknown_format", json.dumps({"columns": [], "row": [1]})),
    ("empty_envelope", json.dumps({"format": FORMAT, "columns": ["id", "id"], "row": []})),
    ("duplicate_column", json.dumps({"format": FORMAT, "columns": ["id", "id"], "row": [1]})),
]


def define(project, name, content, *, source=None, **sync_keys):
    Folder(project.file.parent).write(name, content)
    project.define({"type": "file", "path": name} | (source or {}), **sync_keys)


def letters(project):
    query = "SELECT position, reason, body FROM sync_dead_letters WHERE sync = %s ORDER BY id"
    found = project.cluster.store.query(query, [project.sync])
    return [(json.loads(letter["position"]), letter["reason"], letter["body"].decode()) for letter in found]


@pytest.mark.parametrize(("disposition", "count"), [("parked", "dead_lettered"), ("dropped", "dropped")])
def test_each_reason_is_in_the_receipt_the_log_and_the_counter(project, disposition, count):
    content = "\r\n".join([GOOD, *(body for _, body in POISON)])
    define(project, "in.jsonl", content, source={"format": "envelopes"}, dead_letters=disposition == "parked")
    receipt = project.run()

    once_each = {reason: 1 for reason, _ in POISON}
    assert (receipt["status"], receipt["poison"]) == ("completed_with_failures", once_each)
    assert {name: n for name, n in receipt["counts"].items() if n} == {"read": 6, "delivered": 1, count: 5}
    assert project.rows() == [{"id": 1}]
    counters = project.cluster.store.query(
        "SELECT labels, value FROM sync_counters WHERE name = 'rowcall_ingest_poison_total' AND labels @> %s",
        [json.dumps({"sync": project.sync, "disposition": disposition})],
    )
    assert {counter["labels"]["reason"]: counter["value"] for counter in counters} == once_each
    logged = [line for line in project.cluster.worker_logs().splitlines() if project.sync in line and " ERROR " in line]
    for reason, line in zip(once_each, logged, strict=True):
        assert f"poison.{disposition}" in line
        assert f'reason="{reason}"' in line
    parked = [({"file": "in.jsonl", "line": line}, *letter) for line, letter in enumerate(POISON, 2)]
    assert letters(project) == (parked if disposition == "parked" else [])


def test_input_with_two_faults_gets_the_earlier_reason(project):
    define(project, "in.envelopes", "\n".join([GOOD, *(body for _, body in TWO_FAULTS)]))
    project.run()
    assert [(reason, body) for _, reason, body in letters(project)] == TWO_FAULTS


def test_rows_of_three_two_four_and_three_cells_deliver_two_and_park_two(project):
    define(project, "in.csv", "id,a,b\n1,x,y\n2,x\n3,x,y,z\n4,NA,007\n")
    assert project.run()["poison"] == {"length_mismatch": 2}
    assert project.rows() == [{"id": "1", "a": "x", "b": "y"}, {"id": "4", "a": "NA", "b": "007"}]
    assert letters(project) == [
        ({"file": "in.csv", "line": 3}, "length_mismatch", "2,x"),
        ({"file": "in.csv", "line": 4}, "length_mismatch", "3,x,y,z"),
    ]


def test_an_existing_table_gives_the_types_and_a_wrong_value_fails_its_row_alone(project):
    project.warehouse.query(f"CREATE TABLE {project.table} (id int, day date, total numeric(9,2), tags text[], z text)")
    content = 'Sales\n\nID; Day ;Total;Tags;Z\n1;03.04.2026;1.234,5;["a"];007\n2;13.04.2026;;;""\n3;31.02.2026;1;;\n'
    define(project, "in.csv", content)
    assert project.run()["counts"]["failed"] == 1
    assert project.rows() == [
        {"id": 1, "day": date(2026, 4, 3), "total": Decimal("1234.5"), "tags": ["a"], "z": "007"},
        {"id": 2, "day": date(2026, 4, 13), "total": None, "tags": None, "z": ""},
    ]


@pytest.mark.parametrize(
    ("name", "content", "path", "code", "words"),
    [
        ("in.csv", "id\n1\n", "out/*.csv", "bad_file", "No file matches out/*.csv"),
        ("in.csv.gz", gzip.compress(b"id\n" + b"1\n" * 99, mtime=0)[:-6], "*.gz", "bad_file", "in.csv.gz is cut short"),
        ("in.csv", "id,day\n1,03/04/2026\n", "in.csv", "ambiguous_value", "`date_format`"),
    ],
    ids=["no match", "cut", "ambiguous"],
)
def test_a_file_that_cannot_be_read_whole_fails_the_run_and_delivers_nothing(project, name, content, path, code, words):
    define(project, name, content, source={"path": path}, types={"day": "date"})
    receipt = project.run_to_failure()
    assert_failed(project, receipt, code)
    assert words in receipt["error"]["message"]


def test_a_repeated_key_ends_as_its_version_in_the_last_file(project):
    for number in range(1, 5):
        define(project, f"{number}.csv", f"id,v\n1,{number}\n", source={"path": "*.csv"}, mode="upsert", key=["id"])
    project.run()
    assert project.rows() == [{"id": "1", "v": "4"}]


def test_parquet_values_are_ones_that_postgres_takes_exactly(project):
    row = {
        "id": 2**64 - 1,
        "exact": Decimal("0." + "123" * 10),
        "at": datetime(2026, 3, 4, 5, 6, 7, 8, tzinfo=UTC),
        "data": b"\0\xff",
        "nested": {"a": [1, None]},
    }
    kinds = {"id": pa.uint64(), "at": pa.timestamp("ns", "Asia/Tokyo")}
    table = pa.table({name: pa.array([value], kinds.get(name)) for name, value in row.items()})
    pq.write_table(table, project.file.with_name("in.parquet"))
    project.define({"type": "file", "path": "in.parquet"}, types={"at": "timestamptz", "data": "bytea"})
    assert_whole(project, project.run(), [row])


def test_a_worker_killed_mid_file_doubles_and_loses_no_row(private_cluster, project_on):
    cluster = private_cluster(processes=1, variables={"ROWCALL_LEASE": "2s"})
    project, count = project_on(cluster), 200_000
    lines = (f'{n},"two\nlines"\n' if n % 20_000 else f"{n},x,y\n" for n in range(1, count + 1))
    define(project, "in.csv", "id,note\n" + "".join(lines), types={"id": "bigint"})
    command = project.start_command("run", project.sync, "--json")
    wait_until(lambda: "poison.parked" in cluster.worker_logs(), "the read to be under way")
    cluster.workers[0].stop()
    assert len(letters(project)) < 10
    cluster.start_workers(processes=1)

    counts = command.finish().receipt["counts"]
    assert (counts["read"], counts["delivered"], counts["dead_lettered"]) == (count, count - 10, 10)
    query = f"SELECT count(*) AS rows, count(DISTINCT id) AS ids FROM {project.table}"
    assert project.warehouse.query(query) == [{"rows": count - 10, "ids": count - 10}]
    assert [position["line"] for position, _, _ in letters(project)] == [39_999 * n + 1 for n in range(1, 11)]


@pytest.mark.parametrize(
    "setting", [{"delimiter": ";;"}, {"encoding": "hex"}, {"decimal": ";"}, {"date_format": "DD/MM/YYYY"}], ids=str
)
def test_a_wrong_setting_is_refused_before_any_run(project, setting):
    define(project, "in.csv", "id\n1\n", source=setting)
    command = project.command("run", project.sync)
    assert command.returncode == 2
    assert next(iter(setting)) in command.err


@pytest.mark.services
def test_files_of_several_formats_are_read_from_s3(s3, s3_cluster, project_on):
    project, bucket = project_on(s3_cluster), s3.new_bucket()
    pq.write_table(pa.table({"id": ["3"]}), saved := pa.BufferOutputStream())
    files = {"a.csv": b"id\n1\n", "b [1].jsonl.gz": gzip.compress(b'{"id": "2"}\n?'), "c.parquet": saved.getvalue()}
    for name, content in files.items():
        s3.fs.pipe_file(f"{bucket}/in/{name}", bytes(content))
    project.define({"type": "file", "path": f"s3://{bucket}/in/*"})
    assert project.run()["counts"]["delivered"] == 3
    assert project.rows() == [{"id": "1"}, {"id": "2"}, {"id": "3"}]
    assert letters(project) == [({"file": "b [1].jsonl.gz", "line": 2}, "malformed", "?")]

    project.rename()
    project.define({"type": "file", "path": f"s3://{bucket}/out/*"})
    assert_failed(project, project.run_to_failure(), "bad_file")


def test_headings_match_key_types_and_the_table_and_null_words_are_counted(project):
    content = "ID,AMOUNT,Ordered On\n1,NA,25.03.2026\n2,\\N,NULL\n"
    define(project, "in.csv", content, mode="upsert", key=["id"], types={"id": "int", "ordered_on": "date"})
    project.warehouse.query(f"CREATE TABLE {project.table} (id int PRIMARY KEY, amount numeric, ordered_on date)")
    [notice] = project.run()["notices"]
    assert notice.startswith("3 values were read as null") and notice.endswith("2 in `AMOUNT`, 1 in `ordered_on`.")
    define(project, "in.csv", "I D,Amount,orderedon\n2,5,2026-01-02\n", mode="upsert", key=["id"])
    project.run()
    assert project.rows() == [
        {"id": 1, "amount": None, "ordered_on": date(2026, 3, 25)},
        {"id": 2, "amount": 5, "ordered_on": date(2026, 1, 2)},
    ]


def test_a_typed_value_in_no_known_form_fails_its_row(project):
    rows = [("2026/03/25", "1"), ("25 Mar 2026", "1"), ("46106", "1"), (46106, "1"), (None, "$1.5"), (None, "n/a")]
    content = "".join(json.dumps({"id": id, "on": on, "n": n}) + "\n" for id, (on, n) in enumerate(rows))
    define(project, "in.jsonl", content, types={"on": "date", "n": "numeric"})
    assert project.run()["counts"]["failed"] == 4
    assert [row["on"] for row in project.rows()] == [date(2026, 3, 25)] * 2
