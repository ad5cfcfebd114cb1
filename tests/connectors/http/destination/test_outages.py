"""Trouble that is no row's fault."""

import threading

import pytest

from rowcall.connectors.testing import Reply, numbered_rows
from support.processes import wait_until
from support.receiver import Receiver, tally

TROUBLE = {
    401: "auth_failed",
    404: "destination_refused",
    429: "rate_limited",
    500: "destination_unavailable",
    503: "destination_unavailable",
}


def assert_no_row_is_blamed(sender, receipt, code):
    assert (receipt["status"], receipt["error"]["code"]) == ("failed", code)
    assert (receipt["counts"]["failed"], receipt["owed"], sender.failures(receipt)) == (0, 0, [])


def test_what_may_pass_is_tried_again_and_nothing_arrives_twice(sender, receiver):
    replies = {status: Reply(status=status) for status in (408, 429, 500, 502, 503, 504)}
    receiver.refuse = lambda row: replies.pop(row["id"], None)
    assert tally(sender.send(numbered_rows(510), to={"batch_size": 2})) == (510, 0, 0)
    assert (replies, receiver.ids) == ({}, list(range(1, 511)))


@pytest.mark.parametrize("after", [0, 130], ids=["from_the_start", "mid_run"])
@pytest.mark.parametrize(("status", "code"), TROUBLE.items())
def test_lasting_trouble_fails_the_run_and_resume_finishes_it(sender, receiver, status, code, after):
    receiver.intercept = lambda request: Reply(status=status) if len(receiver.taken) >= after else None
    receipt = sender.send(numbered_rows(300), to={"batch_size": 5})
    assert_no_row_is_blamed(sender, receipt, code)
    assert receipt["counts"]["delivered"] <= len(receiver.taken)
    receiver.intercept = lambda request: None
    assert tally(sender.resume(receipt)) == (300, 0, 0)
    assert set(receiver.ids) == set(range(1, 301))


def test_a_503_for_one_row_is_an_outage_though_others_arrive(sender, receiver):
    receiver.refuse_ids(3, answer=503)
    assert_no_row_is_blamed(sender, sender.send(numbered_rows(10)), "destination_unavailable")


def test_a_500_for_the_only_row_sent_is_an_outage(sender, receiver):
    receiver.refuse = lambda row: 500
    receipt = sender.send([{"id": 1}, {"id": ".."}], to={"path": "/{row.id}"})
    assert_no_row_is_blamed(sender, receipt, "destination_unavailable")


def test_a_server_that_has_gone_fails_the_run(sender):
    with Receiver() as gone:
        sender.define(numbered_rows(3), to={"url": gone.url})
    assert_no_row_is_blamed(sender, sender.project.run_to_failure(), "destination_unavailable")


def test_a_404_for_every_row_sent_is_a_wrong_url(sender, receiver):
    receiver.refuse = lambda row: 404
    receipt = sender.send([*numbered_rows(120), {"id": None}], to={"path": "/contact/{row.id}"})
    assert_no_row_is_blamed(sender, receipt, "destination_refused")


def test_a_web_page_is_a_wrong_url(sender, receiver):
    receiver.intercept = lambda request: Reply(b"<!DOCTYPE html><p>Sign in")
    assert_no_row_is_blamed(sender, sender.send(numbered_rows(3)), "destination_refused")


def test_a_thousand_refusals_before_any_success_fail_the_run_though_later_rows_would_arrive(sender, receiver):
    receiver.intercept = lambda request: Reply([{"ok": row["id"] > 1000} for row in request.json])
    receipt = sender.send(numbered_rows(3000), to={"batch_size": 100, "results": {"ok": "ok"}})
    assert (receipt["error"]["code"], receipt["counts"]["failed"], receipt["owed"]) == ("destination_refused", 0, 0)


@pytest.mark.parametrize("is_mended", [True, False])
def test_a_sample_of_a_thousand_refusals_is_listed_until_the_run_is_resumed(sender, receiver, is_mended):
    receiver.intercept = lambda request: Reply([{"ok": False} for _ in request.json])
    to = {"batch_size": 100, "results": {"ok": "ok"}}
    receipt = sender.send(numbered_rows(1100), to=to, changes_only=True)
    sample = [{"record": n, "code": 200, "reason": "refused"} for n in range(1, 6)]
    assert (sender.failures(receipt), sender.failures()) == (sample, [])
    if is_mended:
        receiver.intercept = lambda request: Reply([{"ok": row["id"] != 2} for row in request.json])
        assert tally(sender.resume(receipt)) == (1099, 1, 1)
        assert list(sender.reasons(receipt)) == [2]
    else:
        assert sender.failures(sender.resume(receipt)) == sample
        shown = sender.project.command("failures", receipt["job_run_id"]).out
        assert ("rowcall resume" in shown, "rowcall retry" in shown) == (True, False)


def test_refusals_followed_by_a_401_mark_no_row(sender, receiver):
    receiver.refuse = lambda row: 422 if row["id"] < 150 else 401
    assert_no_row_is_blamed(sender, sender.send(numbered_rows(200)), "auth_failed")


def test_rows_sent_before_the_source_failed_are_not_sent_again(sender, receiver, api):
    api.on_request(lambda request: Reply(status=401), nth=4)
    receipt = sender.send(source=api.source("cursor", size=10))
    assert (receipt["status"], receipt["counts"]["delivered"]) == ("failed", 30)
    assert tally(sender.resume(receipt)) == (95, 0, 0)
    assert receiver.ids == [row["id"] for row in api.rows]


def test_cancel_stops_the_sending_and_resume_finishes_it(sender, receiver):
    released = threading.Event()
    receiver.intercept = lambda request: Reply(status=503, held_until=released) if request.json["id"] > 100 else None
    sender.define(numbered_rows(300), concurrency=2, retry={"attempts": 1000, "max_wait": "10ms"})
    receipt = sender.start()
    run, store = receipt["job_run_id"], sender.project.cluster.store
    wait_until(lambda: store.query("SELECT 1 FROM sync_runs WHERE job_run_id = %s AND read = 100", [run]), "a commit")
    cancel = sender.project.start_command("cancel", run, "--json")
    wait_until(lambda: f'slice.stopping job_run_id="{run}"' in sender.project.cluster.worker_logs(), "a stop")
    released.set()
    cancelled = cancel.finish().receipt
    assert (cancelled["status"], cancelled["counts"]["delivered"], cancelled["owed"]) == ("cancelled", 100, 0)
    assert max(request.json["id"] for request in receiver.requests) == 102
    receiver.intercept = lambda request: None
    assert tally(sender.resume(receipt)) == (300, 0, 0)
    assert receiver.ids == list(range(1, 301))


def test_a_long_pause_holds_no_worker_for_a_run_that_has_sent_nothing(sender, receiver):
    receiver.intercept = lambda request: Reply(status=429, headers=[("Retry-After", "3600")])
    sender.define(numbered_rows(1), retry={"attempts": 1})

    def set_aside_then_cancel(why):
        run = sender.start()["job_run_id"]
        wait_until(lambda: why in sender.project.command("show", run).out, "the run to be set aside")
        sender.project.command("cancel", run)

    set_aside_then_cancel("answered 429")
    set_aside_then_cancel("asked for a pause")
    assert len(receiver.requests) == 1
