"""A 2xx is not proof for each row."""

import pytest

from rowcall.connectors.testing import Reply, numbered_rows
from support.receiver import tally

BY_ORDER = {"path": "items", "ok": "ok", "error": "why"}
BY_KEY = BY_ORDER | {"key": "id"}
FAILURES = {"path": "errors", "lists": "failures"}
REFUSED, UNCONFIRMED = (200, "refused"), (200, "unconfirmed")
NONE_CONFIRMED = dict.fromkeys([1, 2, 3], UNCONFIRMED)


def items(*verdicts):
    return {"items": [{"id": number, "ok": ok} for number, ok in verdicts]}


CASES = {
    "one_error_by_order": (BY_ORDER, items((1, True), (2, False), (3, True)), {2: REFUSED}),
    "one_error_by_key": (BY_KEY, items(("3", False), ("1", True), ("2", True)), {3: REFUSED}),
    "too_few_by_order": (BY_ORDER, items((1, True), (3, True)), NONE_CONFIRMED),
    "too_few_by_key": (BY_KEY, items((1, True), (3, True), (9, True)), {2: UNCONFIRMED}),
    "no_items": (BY_KEY, {"items": []}, NONE_CONFIRMED),
    "not_json": (BY_ORDER, b"thanks", NONE_CONFIRMED),
    "no_verdict": (BY_ORDER, items((1, True), (2, None), (3, True)), {2: UNCONFIRMED}),
    "taken_then_refused": (BY_KEY, items((1, True), (2, True), (3, True), (1, False)), {1: REFUSED}),
    "error_beside_an_id": ({"ok": "id", "error": "why"}, [{"id": 1}, {"id": 2, "why": "no"}, {"id": 3}], {2: REFUSED}),
    "usual_error_fields": ({}, [{}, {"errors": ["no"]}, {"success": False}], {2: REFUSED, 3: REFUSED}),
    "failure_by_index": (FAILURES | {"index": "index"}, {"errors": [{"index": 1}]}, {2: REFUSED}),
    "index_from_one": (FAILURES | {"index": "line", "first": 1}, {"errors": [{"line": "3"}]}, {3: REFUSED}),
    "index_past_the_batch": (FAILURES | {"index": "index"}, {"errors": [{"index": 3}]}, NONE_CONFIRMED),
    "no_index": (FAILURES | {"index": "index"}, {"errors": [{"index": True}]}, NONE_CONFIRMED),
    "rows_by_index": (
        {"index": "n", "ok": "ok"},
        [{"n": 2, "ok": False}, {"n": 0, "ok": 1}],
        {2: UNCONFIRMED, 3: REFUSED},
    ),
    "failure_by_key": (FAILURES | {"key": "ref"}, {"errors": [{"ref": 1}]}, {1: REFUSED}),
    "index_or_key": (FAILURES | {"key": "index"}, {"errors": [{"index": 1}]}, NONE_CONFIRMED),
    "rows_by_index_or_key": ({"key": "at.rowIndex"}, [{"at": {"rowIndex": n}} for n in range(3)], NONE_CONFIRMED),
}


@pytest.mark.parametrize(("results", "body", "reasons"), CASES.values(), ids=CASES)
def test_only_rows_that_the_reply_confirms_are_delivered(sender, receiver, results, body, reasons):
    receiver.intercept = lambda request: Reply(body)
    receipt = sender.send(numbered_rows(3), to={"batch_size": 3, "results": results})
    assert tally(receipt) == (3 - len(reasons), len(reasons), len(reasons))
    assert sender.reasons(receipt) == reasons
    assert len(receiver.requests) == 1


def test_results_are_matched_on_a_key_of_several_fields(sender, receiver):
    receiver.intercept = lambda r: Reply([row | {"ok": row["b"] != 2} for row in reversed(r.json)], status=207)
    to = {"batch_size": 2, "results": {"ok": "ok", "key": "[a, b]"}}
    [failure] = sender.failures(sender.send([{"a": 1, "b": 1}, {"a": 1, "b": 2}], to=to, key=["a", "b"]))
    assert (failure["record"], failure["code"]) == ([1, 2], 207)


@pytest.mark.parametrize("reply", [Reply({}, status=207), Reply({"errors": ["row 2"]}), Reply([{}, {"errors": ["x"]}])])
def test_a_hint_of_failed_rows_without_results_fails_the_run(sender, receiver, reply):
    receiver.intercept = lambda request: reply
    receipt = sender.send(numbered_rows(2), to={"batch_size": 2})
    assert (receipt["error"]["code"], receipt["counts"]["delivered"]) == ("unconfirmed_rows", 0)
    assert "`results`" in receipt["error"]["message"]


def test_a_2xx_with_no_hint_of_failure_delivers(sender, receiver):
    replies = [Reply({"errors": []}), Reply(status=204), Reply(b"OK", status=202)]
    receiver.intercept = lambda request: replies[request.json["id"] - 1]
    assert tally(sender.send(numbered_rows(3))) == (3, 0, 0)
