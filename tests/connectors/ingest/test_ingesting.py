import itertools
import json
import threading
from datetime import timedelta
from itertools import pairwise

import pytest

from rowcall.connectors.testing import Reply
from rowcall.engine.runs import lifecycle
from rowcall.engine.runs.triggers import wait_after
from rowcall.records.poison import Unreadable, row_from_either
from rowcall.service import runs
from rowcall.store import definitions, slices
from rowcall.store import runs as stored_runs
from support.processes import wait_until
from support.queues import envelope, stored
from support.receiver import Receiver


def send_to(ingest, receiver, **keys):
    sync = {"source": {"type": "ingest"}, "destination": {"type": "http", "url": receiver.url}, "mode": "append"}
    ingest.project.write({"syncs": {ingest.project.sync: sync | keys}})
    ingest.apply_file()


def test_pushed_rows_and_envelopes_arrive_with_nobody_starting_a_run(ingest):
    ingest.apply()
    ingest.push([{"id": 1}, envelope(["id"], [2]), envelope(["id"], [3, 4]), b"[5]"])
    [receipt] = ingest.drained()
    assert ingest.project.rows() == [{"id": 1}, {"id": 2}]
    assert (receipt["status"], receipt["proof"]["ended_by"]) == ("completed_with_failures", "empty_queue")
    assert receipt["poison"] == {"length_mismatch": 1, "malformed": 1}
    assert ingest.counter("rowcall_rows_total", "outcome") == {"delivered": 2, "dead_lettered": 2}
    assert ingest.counter("rowcall_runs_total", "status") == {"completed_with_failures": 1}


def test_a_corrected_message_keeps_its_place_among_the_versions_of_its_row(ingest):
    project = ingest.project
    ingest.apply(mode="upsert", key=["id"])
    ingest.push([{"id": 1, "v": "old"}, b'{"id": 1, "v": "mended"', b'{"id": 2, "v": "mended"', {"id": 2, "v": "new"}])
    ingest.drained()
    letters = map(json.loads, project.command("dead-letters", "--sync", project.sync, "--json").out.splitlines())
    mended = "\n".join(json.dumps(letter | {"body": letter["body"] + "}"}) for letter in letters)
    project.file.with_name("mended.jsonl").write_text(mended)
    assert project.command("retry", "--sync", project.sync, "--corrected", "mended.jsonl").returncode == 0
    assert project.rows() == [{"id": 1, "v": "mended"}, {"id": 2, "v": "new"}]


@pytest.mark.parametrize("body", [b'{"format": "pdf"}', b'{"row": 7}', b'{"columns": ["a"]}', b"{}"])
def test_one_field_of_an_envelope_leaves_a_row_a_row(body):
    assert len(row_from_either(body)) == body.count(b":")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b'{"format": "JSONCompactEachRow"}', "empty_envelope"),
        (b'{"columns": ["a"], "row": [1]}', "unknown_format"),
        (b'{"format": "CSV", "row": [1]}', "unknown_format"),
    ],
)
def test_a_damaged_envelope_is_poison_and_not_a_row(body, reason):
    with pytest.raises(Unreadable) as fault:
        row_from_either(body)
    assert fault.value.reason == reason


@pytest.mark.parametrize(("format", "poison"), [("json", {}), ("envelopes", {"unknown_format": 2})])
def test_a_named_format_holds_for_every_body(ingest, format, poison):
    ingest.apply({"format": format})
    ingest.push([{"id": 1}, {"id": 2, "columns": 3, "row": 4} if format == "json" else {"id": 2}])
    [receipt] = ingest.drained()
    assert (receipt["counts"]["read"], receipt["poison"]) == (2, poison)


def test_replace_is_refused(project):
    project.define({"type": "ingest"}, mode="replace")
    command = project.command("check")
    assert (command.returncode, "`append` or `upsert`" in command.err) == (2, True)


def test_under_steady_load_runs_end_at_most_once_a_second_and_each_row_arrives_once(ingest):
    ingest.apply()
    ids, enough = itertools.count(), threading.Event()

    def produce():
        with ingest.connect() as conn:
            while not enough.wait(0.005):
                ingest.add(conn, [{"id": next(ids)} for _ in range(20)])

    producers = [threading.Thread(target=produce) for _ in range(3)]
    for producer in producers:
        producer.start()
    try:
        ingest.ended(3)
    finally:
        enough.set()
        for producer in producers:
            producer.join()
    assert {receipt["status"] for receipt in ingest.drained()} == {"completed"}
    assert [row["id"] for row in ingest.project.rows()] == list(range(next(ids)))
    starts = [run["created_at"] for run in stored(ingest.project, "sync_runs")]
    assert min(later - earlier for earlier, later in pairwise(starts)) > timedelta(seconds=0.9)


def test_rows_that_commit_after_later_ones_are_neither_lost_nor_read_out_of_order(ingest):
    ingest.apply(mode="upsert", key=["id"])
    with ingest.connect() as slow, slow.transaction():
        ingest.add(slow, [{"id": 1, "version": 1}, {"id": 2, "version": 1}])
        ingest.push([{"id": 1, "version": 2}])
        waiting = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
        wait_until(lambda: ingest.store.query(waiting), "the run to wait for the slow insert")
    ingest.drained()
    assert ingest.project.rows() == [{"id": 1, "version": 2}, {"id": 2, "version": 1}]


@pytest.mark.parametrize(("dead_letters", "disposition"), [(True, "parked"), (False, "dropped")])
def test_poison_that_a_failed_run_accounted_for_is_not_counted_again(ingest, dead_letters, disposition):
    ingest.apply(max_failed="0", dead_letters=dead_letters)
    ingest.push([{"id": 1}, b"{", {"id": 2}])
    ingest.ended(1)
    ingest.apply(dead_letters=dead_letters)
    failed, following = ingest.drained()
    assert (failed["error"]["code"], failed["poison"]) == ("too_many_failed", {"malformed": 1})
    assert (following["status"], following["counts"]["read"]) == ("completed", 2)
    assert ingest.project.rows() == [{"id": 1}, {"id": 2}]
    assert ingest.counter("rowcall_ingest_poison_total", "disposition") == {disposition: 1}
    assert len(stored(ingest.project, "sync_dead_letters")) == dead_letters


def test_a_read_that_begins_again_keeps_its_poison_and_meters_no_row_twice(ingest):
    ingest.apply(max_failed="0")
    ingest.push([{"id": 1}, b"{"])
    [first] = ingest.ended(1)
    with ingest.connect() as conn, conn.transaction():
        definitions.prune(conn, ingest.project.sync)  # So that no later run starts.
        run = runs.get(conn, first["job_run_id"])
        slices.remove_all(conn, run.id)
        runs.resume(conn, run)
    [again] = ingest.ended(1)
    assert (again["counts"], again["poison"]) == (first["counts"], {"malformed": 1})
    assert ingest.counter("rowcall_runs_total", "status") == {"failed": 2}
    assert ingest.counter("rowcall_rows_total", "outcome") == {"dead_lettered": 1}


def test_an_outage_is_waited_out_and_loses_nothing(ingest):
    with Receiver() as receiver:
        receiver.intercept = lambda _: Reply({}, status=401)
        send_to(ingest, receiver)
        ingest.push([{"id": 1}])
        ingest.ended(1)
        receiver.intercept = lambda _: None
        assert [receipt["status"] for receipt in ingest.drained()] == ["failed", "completed"]
    failed, following = stored(ingest.project, "sync_runs")
    assert following["created_at"] - failed["ended_at"] > wait_after(1) * 0.9
    assert receiver.ids == [1]


def test_the_wait_doubles_with_each_failure_up_to_five_minutes():
    assert [wait_after(failures).total_seconds() for failures in (0, 1, 2, 3, 9, 5000)] == [0, 2, 4, 8, 300, 300]


def test_a_run_that_may_have_published_is_resumed_so_that_no_row_is_appended_twice(ingest):
    ingest.apply()
    sync = ingest.project.sync
    with ingest.connect() as conn:
        # Stops the publisher between the destination's commit and the store's.
        conn.execute(
            f"""
            CREATE FUNCTION {sync}() RETURNS trigger LANGUAGE plpgsql AS
                'BEGIN RAISE admin_shutdown; END';
            CREATE TRIGGER {sync} BEFORE UPDATE ON sync_runs FOR EACH ROW
                WHEN (new.sync = '{sync}' AND new.phase = 'published') EXECUTE FUNCTION {sync}()
            """
        )
        ingest.push([{"id": 1}])
        wait_until(ingest.project.rows, "the destination to commit")
        with conn.transaction():
            [run] = stored_runs.latest(conn, sync=sync, limit=1)
            lifecycle.fail(conn, stored_runs.lock(conn, run.id), "worker_lost", "Its workers died.")
        conn.execute(f"DROP FUNCTION {sync} CASCADE")
    assert [receipt["status"] for receipt in ingest.drained()] == ["completed"]
    assert ingest.project.rows() == [{"id": 1}]


def test_a_killed_workers_lease_is_counted_as_expired_and_its_rows_arrive(private_cluster, project_on, ingest_on):
    cluster = private_cluster(processes=1, variables={"ROWCALL_LEASE": "1s"})
    ingest = ingest_on(project_on(cluster))
    with Receiver() as receiver:
        receiver.intercept = lambda request: request.number == 1 and Reply({}, held_until=threading.Event())
        send_to(ingest, receiver)
        ingest.push([{"id": 1}])
        wait_until(lambda: receiver.requests, "the first request")
        cluster.workers[0].stop()
        cluster.start_workers(processes=1)
        assert [receipt["status"] for receipt in ingest.drained()] == ["completed"]
    assert receiver.ids == [1]
    assert ingest.counter("rowcall_expired_leases_total", "sync") == {ingest.project.sync: 1}


def test_only_a_run_that_is_not_a_retry_counts_as_the_syncs_last_success(ingest):
    def succeeded_at():
        return ingest.store.query("SELECT succeeded_at FROM sync_definitions WHERE name = %s", [ingest.project.sync])

    ingest.apply()
    assert succeeded_at() == [{"succeeded_at": None}]
    ingest.push([b"{"])
    ingest.drained()
    after_the_run = succeeded_at()
    assert ingest.project.command("retry", "--sync", ingest.project.sync).returncode == 3
    assert succeeded_at() == after_the_run != [{"succeeded_at": None}]


def test_a_row_that_an_expression_cannot_work_on_is_parked_and_holds_up_no_other(ingest):
    project, columns = ingest.project, {"id": "id"}
    ingest.apply(mode="upsert", key=["id"], changes_only=True, columns=columns, where="total > `1`")
    ingest.push([{"id": 1, "total": "5"}, {"id": 2, "total": 5}, {"id": 3, "total": 0}])
    [receipt] = ingest.ended(1)
    assert (project.rows(), receipt["poison"], receipt["counts"]["filtered"]) == ([{"id": 2}], {"malformed": 1}, 1)
    ingest.apply(mode="upsert", key=["id"], changes_only=True, columns=columns, where="to_number(total) > `1`")
    assert project.command("retry", "--sync", project.sync, "--json").receipt["owed"] == 0
    assert project.rows() == [{"id": 1}, {"id": 2}]
