"""Rows that the destination will not take."""

import pytest

from rowcall.connectors.testing import Reply, numbered_rows
from support.receiver import sending_from, tally


def test_one_row_that_spoils_a_batch_of_ten_fails_alone_and_is_all_that_retry_sends(sender, receiver):
    receiver.refuse_ids(7)
    receipt = sender.send(numbered_rows(10), to={"batch_size": 10})
    assert tally(receipt) == (9, 1, 1)
    assert receiver.ids == [1, 2, 3, 4, 5, 6, 8, 9, 10]
    receiver.refuse_ids()
    receiver.forget()
    retried = sender.project.command("retry", receipt["job_run_id"], "--json")
    assert (retried.returncode, tally(retried.receipt)) == (0, (1, 0, 0))
    assert [request.json for request in receiver.requests] == [[{"id": 7, "name": "row 7"}]]


def test_each_status_has_its_reason_and_is_not_tried_again(sender, receiver):
    reasons = {400: "bad_request", 404: "not_found", 409: "conflict", 410: "not_found", 413: "too_large"}
    reasons |= {418: "refused", 422: "unprocessable"}
    receiver.refuse = lambda row: row["id"] if row["id"] in reasons else None
    receipt = sender.send([{"id": status} for status in [*reasons, 200]], to={"path": "/{row.id}"})
    assert sender.reasons(receipt) == {status: (status, reason) for status, reason in reasons.items()}
    assert len(receiver.requests) == 8


def test_a_413_makes_later_batches_smaller(sender, receiver):
    receiver.intercept = lambda request: Reply(status=413) if len(request.json) > 30 else None
    assert tally(sender.send(numbered_rows(500), to={"batch_size": 100}, concurrency=1)) == (500, 0, 0)
    assert [len(request.json) for request in receiver.requests if len(request.json) > 30] == [100, 50, 50]
    assert receiver.ids == list(range(1, 501))


def test_one_row_that_is_too_large_leaves_later_batches_whole(sender, receiver):
    receiver.refuse_ids(3, answer=413)
    assert tally(sender.send(numbered_rows(200), to={"batch_size": 100}, concurrency=1)) == (199, 1, 1)
    assert len(receiver.requests[-1].json) == 100


@pytest.mark.parametrize(
    ("bad", "batch_size", "concurrency"),
    [([1], 1, 8), ([40], 1, 8), ([5, 6, 7], 1, 1), ([3, 13, 23, 33], 10, 8)],
    ids=["first", "last", "neighbours", "one_in_every_batch"],
)
def test_a_lasting_500_is_blamed_on_its_row_when_others_arrive(sender, receiver, bad, batch_size, concurrency):
    receiver.refuse_ids(*bad, answer=500)
    receipt = sender.send(numbered_rows(40), to={"batch_size": batch_size}, concurrency=concurrency)
    assert tally(receipt) == (40 - len(bad), len(bad), len(bad))
    assert sender.reasons(receipt) == dict.fromkeys(bad, (500, "server_error"))
    assert receiver.ids == [number for number in range(1, 41) if number not in bad]


def test_a_retry_keeps_what_arrived_though_its_last_rows_still_meet_a_500(sender, receiver):
    receiver.refuse_ids(2, 3, 4, answer=500)
    sender.send(numbered_rows(6))
    receiver.refuse_ids(3, 4, answer=500)
    assert tally(sender.retry()) == (1, 2, 2)


def test_fewer_than_a_thousand_refusals_are_the_rows_own_even_if_none_arrives(sender, receiver):
    receiver.refuse = lambda row: 422
    assert tally(sender.send(numbered_rows(150))) == (0, 150, 150)


def test_any_error_reply_becomes_valid_text_within_the_cap(private_cluster, project_on):
    def refusal(body, charset="utf-8", *headers, **options):
        return Reply(body, 422, [("Content-Type", f"text/plain; charset={charset}"), *headers], **options)

    replies = {
        1: refusal("é".encode() * 2_000_000),
        2: refusal(b"half of this", cut_short=True),
        3: refusal(b"not gzip", "utf-8", ("Content-Encoding", "gzip")),
        4: refusal("naïve".encode("latin-1"), "iso-8859-1"),
        5: refusal("naïve".encode("utf-16"), "utf-16"),
        6: refusal(b"a\0b\xff", "no-such-charset"),
        7: refusal(b""),
        8: Reply(b"boom", status=500),
    }
    with sending_from(project_on(private_cluster(processes=1))) as sender:
        assert sender.project.command("settings", "set", "capture_error_detail", "true").returncode == 0
        sender.receiver.refuse = lambda row: replies.get(row["id"])
        receipt = sender.send(numbered_rows(9), capture_errors=True)
        errors = {failure["record"]: failure.get("error") for failure in sender.failures(receipt)}
        assert "naïve" in sender.project.command("failures", receipt["job_run_id"], "--csv").out
        listed = sender.project.command("failures", "--sync", sender.project.sync, "--rows").out
    assert "\n  2 rows: naïve\n  1 row: ab?\n  1 row: half o\n  1 row: é" in listed
    assert '{"id":8,' in listed.partition("The rows")[2]
    gave_up = "The destination failed on this row at every attempt. The last reply was: boom"
    assert errors == {1: "é" * 1024, 2: "half o", 3: None, 4: "naïve", 5: "naïve", 6: "ab?", 7: None, 8: gave_up}


@pytest.mark.parametrize(("to", "copies", "requests"), [({}, 2, 101), ({"all_or_nothing": True}, 1, 13)])
def test_append_saves_no_row_more_than_twice_where_a_refused_batch_is_partly_kept(
    sender, receiver, to, copies, requests
):
    def keep_the_good_rows(request):
        good = [row for row in request.json if row["id"] != 1]
        if len(good) == len(request.json) or not to:
            receiver.taken += good
        return Reply({}, status=200 if len(good) == len(request.json) else 400)

    receiver.intercept = keep_the_good_rows
    assert tally(sender.send(numbered_rows(100), to={"batch_size": 100} | to, mode="append")) == (99, 1, 1)
    assert (receiver.ids, len(receiver.requests)) == (sorted([*range(2, 101)] * copies), requests)
