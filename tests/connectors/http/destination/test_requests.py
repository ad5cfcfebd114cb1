"""What is sent, and where."""

from datetime import timedelta

import pytest

from rowcall.connectors.testing import Reply, numbered_rows
from rowcall.records.errors import UsageError
from support.receiver import Receiver, tally


def test_rows_go_one_object_a_request_unless_told_otherwise(sender, receiver):
    rows = numbered_rows(250)
    assert tally(sender.send(rows)) == (250, 0, 0)
    assert sorted((request.json for request in receiver.requests), key=lambda row: row["id"]) == rows
    assert {(r.method, r.headers["Content-Type"]) for r in receiver.requests} == {("POST", "application/json")}
    assert len({request.headers["Idempotency-Key"] for request in receiver.requests}) == 250


def test_batches_are_arrays_even_of_one_row_and_can_be_wrapped(sender, receiver):
    to = {"batch_size": 10, "wrap": "records", "method": "PUT", "auth": {"type": "bearer", "token": "sesame"}}
    assert tally(sender.send(numbered_rows(21), to=to)) == (21, 0, 0)
    assert sorted(len(request.json["records"]) for request in receiver.requests) == [1, 10, 10]
    assert {(r.method, r.headers["Authorization"]) for r in receiver.requests} == {("PUT", "Bearer sesame")}


def test_an_empty_source_sends_nothing(sender, receiver):
    assert tally(sender.send([], to={"batch_size": 10})) == (0, 0, 0)
    assert receiver.requests == []


def test_values_in_a_path_are_encoded(sender, receiver):
    rows = [{"id": value} for value in ("a/b", "é ?#", "../up", "100%", 7)]
    assert tally(sender.send(rows, to={"path": "/contacts/{row.id}/notes"})) == (5, 0, 0)
    expected = ("a%2Fb", "%C3%A9%20%3F%23", "..%2Fup", "100%25", "7")
    assert {request.target for request in receiver.requests} == {f"/contacts/{text}/notes" for text in expected}


def test_a_value_that_cannot_stand_in_a_path_fails_its_row_unsent(sender, receiver):
    rows = [{"id": n, "to": {"slug": slug}} for n, slug in enumerate(["fine", None, "", ".", "..", [1], "\ud800"])]
    receipt = sender.send(rows, to={"path": "/contacts/{row.to.slug}"})
    assert sender.reasons(receipt) == dict.fromkeys(range(1, 7), (0, "unsendable"))
    assert [request.target for request in receiver.requests] == ["/contacts/fine"]


def test_what_json_cannot_carry_and_a_null_key_fail_their_rows_alone(sender, receiver):
    rows = [{"id": 1, "v": "NaN"}, {"id": 2, "v": float("nan")}, {"id": 3, "v": "\ud800"}, {"id": None}, {"id": 5}]
    receipt = sender.send(rows, to={"batch_size": 5})
    assert sender.reasons(receipt) == {2: (0, "unsendable"), 3: (0, "unsendable"), None: (0, "null_key")}
    assert receiver.ids == [1, 5]


def test_identical_rows_have_different_idempotency_keys_and_a_repeat_has_the_same(sender, receiver):
    receiver.intercept = lambda request: Reply(status=503) if request.number == 1 else None
    assert tally(sender.send([{"id": 1}] * 2, mode="append", key=(), concurrency=1)) == (2, 0, 0)
    first, repeat, second = (request.headers["Idempotency-Key"] for request in receiver.requests)
    assert first == repeat != second


def test_a_later_version_of_a_key_never_overtakes_an_earlier(sender, receiver):
    sender.page_size = 7
    rows = [{"id": version % 5, "version": version} for version in range(40)]
    slow = Reply(status=503, delay=timedelta(milliseconds=20))
    receiver.intercept = lambda request: slow if request.number % 9 == 1 else None
    assert tally(sender.send(rows)) == (40, 0, 0)
    assert sorted(receiver.taken, key=lambda row: row["id"]) == sorted(rows, key=lambda row: row["id"])


def test_a_version_that_shared_its_batch_with_a_500_is_not_sent_after_a_later_one(sender, receiver):
    receiver.refuse_ids(2, answer=500)
    rows = [{"id": 1, "v": "old"}, {"id": 2}, {"id": 1, "v": "new"}, {"id": 3}]
    assert tally(sender.send(rows, to={"batch_size": 2})) == (3, 1, 1)
    assert receiver.latest[1]["v"] == "new"


@pytest.mark.parametrize("status", [307, 308])
def test_a_redirect_that_keeps_the_body_is_followed(sender, receiver, status):
    receiver.intercept = lambda r: Reply(status=status, headers=[("Location", "/new")]) if r.path == "/old" else None
    assert tally(sender.send(numbered_rows(3), to={"path": "/old"})) == (3, 0, 0)
    assert receiver.ids == [1, 2, 3]


@pytest.mark.parametrize("status", [301, 302, 303])
def test_a_redirect_that_would_drop_the_body_fails_the_run(sender, receiver, status):
    receiver.intercept = lambda request: Reply(status=status, headers=[("Location", "/new")])
    assert sender.send(numbered_rows(3), to={"path": "/old"})["error"]["code"] == "destination_refused"
    assert {request.path for request in receiver.requests} == {"/old"}


def test_another_origin_is_sent_nothing(sender, receiver):
    with Receiver() as other:
        receiver.intercept = lambda request: Reply(status=307, headers=[("Location", other.url)])
        assert sender.send(numbered_rows(3))["error"]["code"] == "foreign_origin"
        assert other.requests == []


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"to": {"path": "/{row.id}", "batch_size": 2}}, "`batch_size` must be 1"),
        ({"to": {"headers": {"X-Id": "{row.id}"}}}, "only in its path"),
        ({"mode": "replace"}, "use `mode: mirror`"),
        ({"to": {"results": {"key": "id"}}, "mode": "append", "key": ()}, "`key`, which is not set"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_a_run(sender, options, complaint):
    with pytest.raises(UsageError, match=complaint):
        sender.send([], **options)
