"""A run to an API that stops early counts the rows that were taken, and does not send them again."""

import threading
from datetime import timedelta

import pytest

from rowcall.connectors.testing import Reply, numbered_rows
from rowcall.service import runs
from support.processes import wait_until
from support.receiver import sending_from, tally
from support.shop import counts, define


def query(project, rows):
    return {"type": "postgres", "url": project.warehouse.url, "query": f"SELECT generate_series(1, {rows}) AS id"}


def cancel_after(sender, started, rows):
    wait_until(lambda: len(sender.receiver.taken) >= rows, "rows to arrive")
    with sender.store() as conn:
        assert runs.cancel(conn, runs.get(conn, started["job_run_id"])).status == "cancelled"
    return sender.ended(started)


@pytest.mark.parametrize(("source", "mode"), [("offset", "append"), ("query", "append"), ("query", "upsert")])
def test_cancel_and_resume_send_each_row_once(project, sender, receiver, api, source, mode):
    api.rows, receiver.latency = numbered_rows(2000), timedelta(milliseconds=200)
    block = query(project, 2000) if source == "query" else api.source(source, size=100)
    sender.define(source=block, mode=mode, to={"batch_size": 10})
    cancelled = cancel_after(sender, sender.start(), 300)
    assert cancelled["counts"]["read"] == cancelled["counts"]["delivered"] == len(receiver.taken) < 2000
    receiver.latency = timedelta()
    assert tally(sender.resume(cancelled)) == (2000, 0, 0)
    assert receiver.ids == list(range(1, 2001))


@pytest.mark.parametrize("keys", [{"changes_only": True}, {"incremental": {"field": "id"}}], ids=lambda keys: min(keys))
def test_a_query_that_holds_rows_back_is_resumed_with_no_repeat(project, sender, receiver, keys):
    receiver.refuse_ids(25, answer=401)
    failed = sender.send(source=query(project, 40), mode="append", concurrency=1, **keys)
    assert failed["counts"]["delivered"] == len(receiver.taken) == 24
    receiver.refuse_ids()
    assert sender.resume(failed)["counts"]["read"] == 40
    assert receiver.ids == list(range(1, 41))


def test_a_failed_run_counts_the_rows_that_were_taken(sender, receiver):
    receiver.refuse_ids(3, answer=503)
    failed = sender.send(numbered_rows(6), retry={"attempts": 4, "max_wait": "200ms"})
    assert (failed["status"], counts(failed)) == ("failed", {"read": 5, "delivered": 5})
    assert counts(sender.resume(failed)) == {"read": 5, "delivered": 5}
    receiver.refuse_ids()
    assert tally(sender.resume(failed)) == (6, 0, 0)
    assert receiver.ids == [1, 2, 3, 4, 5, 6]


def test_one_slice_that_fails_waits_for_the_answers_to_the_others(sender, receiver, api):
    api.rows, receiver.latency = numbered_rows(600), timedelta(milliseconds=100)
    receiver.refuse = lambda row: 401 if row["id"] > 200 and min(receiver.ids[-20:] or [0]) > 200 else None
    failed = sender.send(source=api.source("offset", size=50), mode="append")
    assert (failed["error"]["code"], failed["counts"]["delivered"]) == ("auth_failed", len(receiver.taken))
    receiver.refuse, receiver.latency = lambda row: None, timedelta()
    assert tally(sender.resume(failed)) == (600, 0, 0)
    assert receiver.ids == list(range(1, 601))


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_row_that_changed_before_the_resume_is_sent_again(sender, receiver, mode):
    receiver.refuse_ids(3, answer=401)
    failed = sender.send(numbered_rows(3), mode=mode, concurrency=1)
    receiver.refuse_ids()
    sender.rows[0]["name"] = "edited"
    assert tally(sender.resume(failed)) == (3, 0, 0)
    assert [row["name"] for row in receiver.taken] == ["row 1", "row 2", "edited", "row 3"]


def test_a_version_that_was_taken_is_sent_again_after_an_earlier_one(sender, receiver):
    receiver.refuse_ids(2, answer=401)
    failed = sender.send([{"id": 1, "v": "last"}, {"id": 2}], concurrency=1)
    receiver.refuse_ids()
    sender.rows, sender.page_size = [{"id": 1, "v": "first"}, {"id": 2}, {"id": 1, "v": "last"}], 2
    assert tally(sender.resume(failed)) == (3, 0, 0)
    assert receiver.latest[1]["v"] == "last"


@pytest.mark.parametrize("keys", [{}, {"incremental": {"field": "id"}}], ids=["plain", "incremental"])
def test_a_run_is_resumed_after_a_retry_of_its_refused_rows(sender, receiver, keys):
    receiver.refuse = lambda row: 401 if row["id"] > 144 else 422 if 10 < row["id"] < 28 else None
    to = {"auth": {"type": "bearer", "token": "written-in-the-file"}, "batch_size": 8}
    sender.page_size = 72
    stopped = sender.send(numbered_rows(1000), to=to, mode="append", concurrency=1, **keys)
    assert counts(stopped) == {"read": 144, "delivered": 127, "failed": 17}
    receiver.refuse_ids()
    assert tally(sender.retry(stopped)) == (17, 0, 0)
    assert tally(sender.resume(stopped)) == (983, 17, 0)
    assert receiver.ids == list(range(1, 1001))


@pytest.mark.parametrize("edit", [{}, {"types": {"id": "bigint"}}], ids=["as it was", "edited"])
def test_a_mirror_resumed_after_a_retry_deletes_only_what_has_left(project, sender, shop, either_destination, edit):
    keys = {"mode": "mirror", "changes_only": True, "max_failed": "50%"}
    define(project, shop.source(), either_destination, **keys)
    shop.rows, shop.page_size = numbered_rows(6), 3
    either_destination.refuse(1)
    project.run()
    shop.remove(6)
    shop.put(5, name="edited")
    shop.intercept = lambda request: Reply(status=401) if "cursor" in request.query else None
    stopped = project.run_to_failure()
    either_destination.refuse()
    shop.intercept = lambda request: None
    define(project, shop.source(), either_destination, **keys | edit)
    assert tally(sender.retry()) == (1, 0, 0)
    resumed = sender.resume(stopped)
    assert (resumed["counts"]["read"], resumed["counts"]["deleted"], resumed["owed"]) == (5, 1, 0)
    assert either_destination.rows() == shop.rows


def test_a_cancel_does_not_wait_for_ever_for_a_worker_that_died(private_cluster, project_on):
    cluster = private_cluster(processes=1, variables={"ROWCALL_LEASE": "2s"})
    with sending_from(project_on(cluster)) as sender:
        receiver, hang = sender.receiver, Reply(held_until=threading.Event())
        receiver.refuse = lambda row: hang if row["id"] == 2 else None
        sender.define(numbered_rows(2))
        started = sender.start()
        wait_until(lambda: len(receiver.requests) == 2, "both requests")
        cluster.workers[0].stop()
        cancel_after(sender, started, 1)
