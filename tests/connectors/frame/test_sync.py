"""`rowcall.sync`, with blocks, rows and Arrow."""

import json
import threading
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

import rowcall
from rowcall.connectors.testing import Reply, numbered_rows
from rowcall.service import runs, stores
from support.processes import wait_until
from support.receiver import Receiver


def parts_of(project, name):
    query = "SELECT start FROM sync_frame_parts JOIN sync_runs r ON r.id = run_id WHERE sync = %s"
    return project.cluster.store.query(query, [name])


def test_a_block_needs_no_file_and_one_destination_is_one_sync(project, api):
    first = project.sync_rows(api.source("cursor"), mode="upsert", key="id", changes_only=True)
    second = project.sync_rows(api.source("cursor"), mode="upsert", key="id", changes_only=True)
    assert (project.rows(), second["counts"]["unchanged"]) == (api.rows, 95)
    assert first["sync"] == second["sync"]
    project.rename()
    assert project.sync_rows([])["sync"] != first["sync"]
    assert not project.file.exists()


def test_arrow_arrives_exactly_with_its_types_and_leaves_the_store(project):
    columns = {
        "id": pa.array([1, 2], pa.int32()),
        "name": pa.array(["tab\there\\", None], pa.string_view()),
        "tier": pa.array(["gold", "tin"]).dictionary_encode(),
        "price": [Decimal("12345678901234567890.10"), None],
        "share": [0.1, float("inf")],
        "at": [datetime(2026, 1, 2, 3, 4, 5, 6, UTC), None],
        "day": [None, date(2026, 1, 2)],
        "more": [{"tags": ["a"]}, None],
    }
    receipt = project.sync_rows(pa.table(columns))
    assert project.rows() == pa.table(columns).to_pylist()
    assert parts_of(project, receipt["sync"]) == []


def test_an_empty_frame_makes_its_table(project):
    kinds = [pa.int64(), pa.float64(), pa.timestamp("ns"), pa.timestamp("us", "UTC"), pa.decimal128(5, 2), pa.binary()]
    project.sync_rows(pa.table({"id": pa.array([], pa.int64())} | {str(it): pa.array([], it) for it in kinds}))
    assert project.rows() == []


def test_a_stream_is_shared_between_workers_and_its_last_version_of_a_key_wins(project_on, two_workers):
    project = project_on(two_workers)
    stream = duckdb.sql("SELECT n % 50000 AS id, n FROM range(60001) t(n)")
    assert project.sync_rows(stream, mode="upsert", key="id")["counts"]["read"] == 60_001
    assert project.rows() == [{"id": n, "n": n + 50_000 * (n <= 10_000)} for n in range(50_000)]
    assert two_workers.worker_logs().count("slice.pumped") >= 2


def test_a_mirror_deletes_what_the_next_rows_lack_and_incremental_holds_back_the_old(project):
    project.sync_rows(iter(numbered_rows(3)), mode="mirror", key="id")
    assert project.sync_rows(pa.Table.from_pylist(numbered_rows(2)), mode="mirror", key="id")["counts"]["deleted"] == 1
    project.rename()
    for count in (2, 3):
        project.sync_rows(pa.table({"id": range(count)}), incremental={"field": "id", "format": "number"})
    assert project.rows() == [{"id": 0}, {"id": 1}, {"id": 2}]


def test_what_did_not_arrive_is_owed_and_sent_again_without_the_frame(project):
    project.warehouse.query(f"CREATE TABLE {project.table} (id int CONSTRAINT small CHECK (id < 2))")
    receipt = project.sync_rows([{"id": 1}, {"id": 2}, "no row"])
    assert (receipt["status"], receipt["owed"]) == ("completed_with_failures", 2)
    project.warehouse.query(f"ALTER TABLE {project.table} DROP CONSTRAINT small")
    letter = project.command("dead-letters", receipt["job_run_id"], "--json").receipt
    project.file.with_name("mended").write_text(json.dumps(letter | {"body": '{"id": 3}'}))
    assert project.command("retry", receipt["job_run_id"], "--corrected", "mended").returncode == 0
    assert project.rows() == [{"id": 1}, {"id": 2}, {"id": 3}]


def test_a_failed_run_keeps_its_frame_until_it_is_resumed_or_another_starts(project, monkeypatch):
    destination = {"type": "postgres", "url": "${SET_LATER}", "table": project.table}
    for rows in ([{"id": 1}], [{"id": 2}]):
        with pytest.raises(rowcall.RunFailed, match="missing_variable") as failure:
            project.sync_rows(rows, destination, name=project.sync)
    assert len(parts_of(project, project.sync)) == 1
    project.file.with_name(".env").write_text(f"SET_LATER={project.warehouse.url}")
    for name, value in project.cluster.variables.items():
        monkeypatch.setenv(name, value)
    assert rowcall.resume(failure.value.receipt["job_run_id"])["status"] == "completed"
    assert (project.rows(), parts_of(project, project.sync)) == ([{"id": 2}], [])


def test_a_repeated_job_run_id_loads_nothing(project):
    receipts = [project.sync_rows([{"id": 1}], job_run_id=project.sync) for _ in range(2)]
    assert (receipts[0]["counts"], project.rows()) == (receipts[1]["counts"], [{"id": 1}])
    assert parts_of(project, receipts[0]["sync"]) == []


def test_a_frame_outlives_the_worker_that_was_reading_it(project_on, private_cluster):
    cluster = private_cluster(processes=1, variables={"ROWCALL_LEASE": "2s"})
    project, receipts = project_on(cluster), []
    with Receiver() as receiver:
        hang = Reply({}, held_until=threading.Event())
        receiver.intercept = lambda request: hang if receiver.rows_in(request)[0]["id"] >= 21_000 else None
        destination = {"type": "http", "url": receiver.url, "batch_size": 1000}
        frame = pa.table({"id": range(24_000)})
        caller = threading.Thread(target=lambda: receipts.append(project.sync_rows(frame, destination)))
        caller.start()
        wait_until(lambda: cluster.store.query("SELECT 1 FROM sync_runs WHERE read > 0"), "a checkpoint")
        cluster.workers[0].stop()
        receiver.intercept = lambda request: None
        cluster.start_workers(processes=1)
        caller.join()
    assert (receipts[0]["counts"]["delivered"], set(receiver.ids)) == (24_000, set(range(24_000)))


def test_an_iterable_that_raises_makes_no_run(project):
    def rows():
        yield from numbered_rows(6000)
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        project.sync_rows(rows(), name=project.sync)
    assert project.cluster.store.query("SELECT FROM sync_definitions WHERE name = %s", [project.sync]) == []


@pytest.mark.parametrize(
    ("source", "keys", "said"),
    [
        ("orders.csv", {}, "must be a dict with a `type`"),
        ({"id": [1, 2]}, {}, "must be a dict with a `type`"),
        ({"type": "frame"}, {}, "The source.type must be one of"),
        ([], {"mode": "upsert"}, "The sync needs a `key`"),
        ([], {"kee": "id"}, r"Unknown key `kee` in the sync\. "),
        ([], {"schedule": "0 * * * *"}, "`schedule` is for a sync in a project file"),
        ([], {"key": object()}, "cannot be of type object"),
        ([], {"name": "a b"}, "A name holds"),
        (pa.chunked_array([[1]]), {}, "is not a table"),
        (pa.table([[1], [2]], ["a", "a"]), {}, "two columns named 'a'"),
        (pa.table({"span": [pa.MonthDayNano([1, 2, 3])]}), {}, "column 'span' of type month_day_nano_interval"),
    ],
)
def test_bad_input_is_refused_in_plain_words(project, source, keys, said):
    with pytest.raises(rowcall.UsageError, match=said):
        project.sync_rows(source, **keys)


def test_nothing_but_the_call_can_run_a_frames_sync(project):
    name = project.sync_rows([{"id": 1}], mode="replace")["sync"]
    with stores.connect(project.cluster.store.url) as conn, pytest.raises(rowcall.UsageError, match="only `rowcall"):
        runs.enqueue_applied(conn, name, {}, None)
