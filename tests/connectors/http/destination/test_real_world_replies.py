"""Replies that look like success and are not, and the other way round."""

import threading

import pytest

from rowcall import UsageError
from rowcall.connectors.testing import Reply, numbered_rows
from support.receiver import tally

ROWS = numbered_rows(10)


def answer_each(receiver, item_for):
    receiver.intercept = lambda request: Reply({"results": [item_for(row) for row in receiver.rows_in(request)]})


@pytest.mark.parametrize(
    ("results", "no"),
    [
        ({"error": "error"}, {"success": False, "errors": ["bad"]}),
        ({"key": "id"}, {"status": "failed"}),
        ({"key": "id"}, {"code": 422}),
    ],
)
def test_an_item_that_says_no_in_a_usual_way_fails_whatever_results_names(sender, receiver, results, no):
    answer_each(receiver, lambda row: {"id": row["id"]} | (no if row["id"] < 3 else {}))
    assert tally(sender.send(ROWS, to={"batch_size": 10, "results": {"path": "results"} | results})) == (8, 2, 2)


def test_an_ok_test_on_a_field_that_is_absent_confirms_nothing(sender, receiver):
    receiver.intercept = lambda _: Reply({"note": "sign in first"})
    assert tally(sender.send(ROWS, to={"results": {"ok": "state != 'failed'"}})) == (0, 10, 10)


def test_a_reply_that_lists_only_failures_is_read_only_when_results_says_so(sender, receiver):
    receiver.intercept = lambda _: Reply({"errors": [{"id": 2, "message": "bad"}]})
    results = {"path": "errors", "key": "id"}
    with pytest.raises(UsageError, match="lists: failures"):
        sender.send(ROWS, to={"batch_size": 10, "results": results})
    to = {"batch_size": 10, "results": results | {"lists": "failures"}}
    assert tally(sender.send(ROWS, to=to)) == (9, 1, 1)
    assert sender.reasons() == {2: (200, "refused")}
    for reply in ({"other": "shape"}, {"errors": [{"id": "nobody's"}]}):
        receiver.intercept = lambda _, reply=reply: Reply(reply)
        assert tally(sender.send(ROWS, to=to)) == (0, 10, 10)


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Reply({"results": [{"success": True}, {"success": False}]}), "unconfirmed_rows"),
        (Reply({"status": "error", "code": 401}), "unconfirmed_rows"),
        (Reply(b"\xef\xbb\xbf<!-- sign in --><html></html>"), "destination_refused"),
    ],
)
def test_without_results_a_200_that_plainly_failed_fails_the_run(sender, receiver, reply, code):
    receiver.intercept = lambda _: reply
    assert sender.send(ROWS, to={"batch_size": 2})["error"]["code"] == code


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_rows_own_fields_echoed_back_are_no_verdict(sender, receiver, wrapped):
    receiver.intercept = lambda request: Reply({"data": [request.json]} if wrapped else request.json, status=201)
    assert tally(sender.send([{"id": 1, "success": False, "status": "failed", "error": "disk"}])) == (1, 0, 0)


def test_a_put_to_a_rows_own_address_is_keyed_by_it(sender, receiver):
    receiver.refuse = lambda row: 422 if row.get("bad") else None
    options = {"to": {"method": "PUT", "path": "/contacts/{row.id}"}, "mode": "append", "key": ()}
    assert tally(sender.send([{"id": 1}, {"id": 2, "bad": True}], **options)) == (1, 1, 1)
    assert tally(sender.send([{"id": 1}, {"id": 2}], **options)) == (2, 0, 0)


def test_a_409_for_a_request_that_is_still_being_worked_on_is_waited_out_under_the_same_key(sender, receiver):
    replies = iter([Reply({}, held_until=threading.Event()), Reply(status=409), Reply({})])
    receiver.intercept = lambda _: next(replies)
    assert tally(sender.send(ROWS, to={"batch_size": 10, "timeout": "500ms"})) == (10, 0, 0)
    assert len({request.headers["Idempotency-Key"] for request in receiver.requests}) == 1


def test_bad_rows_at_the_very_end_do_not_block_the_sync(sender, receiver):
    receiver.refuse_ids(8, 9, 10, answer=500)
    assert tally(sender.send(ROWS)) == (7, 3, 3)
    assert sorted(receiver.latest) == list(range(1, 8))


def test_a_short_outage_of_500s_fails_no_row(sender, receiver):
    receiver.intercept = lambda request: Reply(status=500) if request.number <= 6 else None
    assert tally(sender.send(ROWS, concurrency=1)) == (10, 0, 0)


def test_a_row_that_was_not_kept_stays_owed_when_another_takes_its_key(sender, receiver):
    receiver.refuse_ids(2)
    assert tally(sender.send([{"id": 1, "no": 9}, {"id": 2, "no": 8}], keep_failed_rows=False)) == (1, 1, 1)
    assert tally(sender.send([{"id": 7, "no": 2}], key=["no"], keep_failed_rows=False)) == (1, 0, 1)


def test_a_number_of_rows_as_max_failed_stops_the_sending(sender, receiver):
    receiver.refuse = lambda row: 422 if row["id"] > 1 else None
    receiver.latency = receiver.latency.resolution * 5000
    assert sender.send(numbered_rows(20_000), max_failed=5)["error"]["code"] == "too_many_failed"
    assert len(receiver.requests) < 20_000


def test_a_misspelt_key_fails_the_run_and_names_the_field(sender):
    error = sender.send(ROWS, key=["ID"])["error"]
    assert (error["code"], "Did you mean `id`" in error["message"]) == ("bad_configuration", True)
