"""A receipt's `timing`. Load only makes things slower, so each test asserts a least time, or that times add up."""

from datetime import datetime, timedelta

import pytest
from msgspec.structs import replace

from rowcall.connectors.testing import Reply, numbered_rows
from rowcall.records.timing import PARTS, Timesheet
from rowcall.service import runs, stores
from rowcall.store import timesheets
from support.databases import Databases
from support.processes import wait_until


def total(receipt):
    return sum(receipt["timing"][part] for part in PARTS)


def span(receipt):
    return (datetime.fromisoformat(receipt["ended_at"]) - datetime.fromisoformat(receipt["started_at"])).total_seconds()


def add_time(project, receipt, seconds):
    query = "UPDATE sync_runs SET created_at = created_at - %s WHERE job_run_id = %s"
    project.cluster.store.query(query, [timedelta(seconds=seconds), receipt["job_run_id"]])


def test_the_parts_add_up_over_several_workers_and_each_request_and_retry_counts(project, api):
    api.on_request(lambda request: Reply(status=503) if request.number == 3 else None)
    project.define(api.source("cursor", size=10), key=["id"])
    receipt = project.run()
    timing = receipt["timing"]
    assert (timing["requests"], timing["retries"]) == (len(api.requests), 1)
    assert all(timing[part] > 0 for part in ("queued", "reading", "writing", "publishing"))
    assert total(receipt) == pytest.approx(span(receipt), abs=0.01)


def test_a_slow_destination_counts_as_writing_once_however_many_requests_are_in_flight(sender):
    sender.receiver.latency = timedelta(milliseconds=300)
    receipt = sender.send(numbered_rows(16), to={"batch_size": 1})
    assert receipt["timing"]["writing"] > 0.3
    assert receipt["timing"]["throttled"] == 0
    assert receipt["timing"]["requests"] == 16 + len(sender.pages.requests)
    assert total(receipt) == pytest.approx(span(receipt), abs=0.01)


def test_a_rate_limit_counts_as_throttled(sender):
    receipt = sender.send(numbered_rows(4), to={"batch_size": 1, "rate_limit": "2/s"})
    assert receipt["timing"]["throttled"] > 0


def test_a_parked_run_is_throttled_and_time_stopped_is_left_out(project, sender):
    spent = Reply(status=429, headers=[("Retry-After", "86400")])
    sender.receiver.intercept = lambda request: spent
    sender.define(numbered_rows(3))
    run = sender.start()
    query = "SELECT 1 FROM sync_slices JOIN sync_runs r ON r.id = run_id WHERE sync = %s AND waiting_for IS NOT NULL"
    wait_until(lambda: project.cluster.store.query(query, [project.sync]), "the run to be parked")
    add_time(project, run, 3000)
    shown = project.command("show", run["job_run_id"]).out
    assert "50m " in shown.partition("reading, ")[2].partition(" throttled")[0]
    assert "in pauses that the destination asked for, so set its `rate_limit`" in shown

    project.command("cancel", run["job_run_id"])
    assert 3000 < sender.ended(run)["timing"]["throttled"] < 3120
    query = "UPDATE sync_runs SET created_at = created_at - %s, ended_at = ended_at - %s WHERE sync = %s"
    project.cluster.store.query(query, [timedelta(days=1), timedelta(days=1), project.sync])
    project.cluster.store.query("DELETE FROM sync_throttles WHERE name LIKE %s", ["%/destination/%"])
    sender.receiver.intercept = lambda request: None
    receipt = sender.resume(run)
    assert receipt["status"] == "completed"
    assert span(receipt) > 86_400
    assert 3000 < total(receipt) < 3120
    assert receipt["timing"]["retries"] >= 1
    assert "completed after 5" in project.command("show", run["job_run_id"]).out


def test_many_tables_are_timed_as_one_run(project, postgres):
    both = Databases(project, postgres)
    both.fill(*(f"table_{number}" for number in range(12)))
    both.define()
    receipt = project.run()
    unmetered = """SELECT t.sync FROM sync_runs t JOIN sync_runs whole ON whole.id = t.whole_id
                    WHERE whole.job_run_id = %s AND t.timesheet -> 'effort' -> 'writing' IS NULL"""
    assert project.cluster.store.query(unmetered, [receipt["job_run_id"]]) == []
    assert all(receipt["timing"][part] > 0 for part in ("reading", "writing", "publishing"))
    assert total(receipt) == pytest.approx(span(receipt), abs=0.01)


def test_work_on_tables_is_not_queued_time_while_their_leader_has_no_process(project, postgres):
    both = Databases(project, postgres)
    both.fill("one")
    both.define()
    receipt = project.run()
    with stores.connect(project.cluster.store.url) as conn:
        run = runs.get(conn, receipt["job_run_id"])
        conn.execute("UPDATE sync_runs SET ended_at = clock_timestamp() WHERE whole_id = %s", [run.id])
        sheet = timesheets.as_of_now(conn, replace(run, duration=run.duration + timedelta(hours=1)))
    assert sheet.timing({})["publishing"] > 3000


def test_time_with_no_worker_is_divided_by_what_the_slices_were_waiting_for():
    sheet = Timesheet().worked(2, "moving", {"reading": 6, "writing": 2, "requests.reading": 7})
    sheet = sheet.stood(20, "moving", unheld=16, unparked=5)
    assert sheet.timing({}) == {"reading": 3, "throttled": 11, "writing": 1, "publishing": 0, "queued": 5} | {
        "requests": 7,
        "retries": 0,
    }
