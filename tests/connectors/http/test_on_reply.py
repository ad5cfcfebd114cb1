"""`on_reply`, and the 403s that mean a wait or one row's failure."""

from datetime import timedelta

import pytest

from rowcall.connectors.testing import Reply
from rowcall.records.errors import PermanentError, TransientError
from support import unattached
from support.receiver import tally
from support.verdicts import assert_whole

RULES = [
    {"status": [400], "when": "code == 'BUSY'", "do": "retry"},
    {"when": "contains(@, 'slow down')", "do": "wait", "wait": "PT5S"},
    {"status": [400, 503], "do": "fail"},
]


@pytest.mark.parametrize(
    ("reply", "code", "seconds"),
    [
        (Reply({"code": "BUSY"}, 400), "_unavailable", None),
        (Reply(b"Please slow down"), "rate_limited", 5),
        (Reply({"code": "BUSY"}, 503), "_refused", "never"),
        (Reply({"error": {"errors": [{"reason": "rateLimitExceeded"}]}}, 403), "rate_limited", None),
        (Reply({"error": {"errors": [{"reason": "quotaExceeded"}]}}, 403), "rate_limited", 900),
        (Reply({"error": {"errors": [{"reason": "dailyLimitExceeded"}]}}, 403), "rate_limited", 900),
        (Reply([{"errorCode": "REQUEST_LIMIT_EXCEEDED"}], 403), "rate_limited", 900),
        (Reply({"message": "You have exceeded a secondary rate limit."}, 403), "rate_limited", 60),
        (Reply({"error": {"errors": [{"reason": "storageQuotaExceeded"}]}}, 403), "auth_failed", "never"),
    ],
)
def test_the_first_rule_that_matches_decides_at_either_end(api, reply, code, seconds):
    api.on_request(lambda _: reply)
    source = unattached.source(api.source("none") | {"on_reply": RULES})
    destination = unattached.destination({"type": "http", "url": api.url, "on_reply": RULES})
    for request in (lambda: source.fetch(None), lambda: destination.send([{"id": 1}], "batch")):
        with pytest.raises(PermanentError if seconds == "never" else TransientError) as raised:
            request()
        assert raised.value.code.endswith(code)
        assert seconds == "never" or raised.value.retry_after == (seconds and timedelta(seconds=seconds))


def test_end_ends_a_read_but_not_short_of_its_total(project, api):
    rules = [{"status": 422, "when": "code == 'DONE'", "do": "end"}]
    last = 95
    api.on_request(lambda request: Reply({"code": "DONE"}, 422) if api.start_of(request) >= last else None)
    project.define(api.source("keyset", size=50) | {"on_reply": rules, "total": False})
    assert_whole(project, project.run(), api.rows)
    last = 50
    project.define(api.source("keyset", size=50) | {"on_reply": rules})
    assert project.run_to_failure()["error"]["code"] == "count_mismatch"


def test_fail_row_finds_the_row_in_its_batch(sender):
    sender.receiver.refuse_ids(3, answer=Reply({"saved": False}))
    to = {"batch_size": 4, "on_reply": [{"when": "saved == `false`", "do": "fail_row"}]}
    receipt = sender.send([{"id": number} for number in range(1, 6)], to=to)
    assert (tally(receipt), list(sender.reasons(receipt).values())) == ((4, 1, 1), [(200, "refused")])


def test_a_403_at_a_rows_own_address_fails_that_row_unless_all_get_one(sender):
    rows, to = [{"id": number} for number in range(1, 4)], {"method": "PUT", "path": "/acl/{row.id}"}
    sender.receiver.refuse_ids(1, 2, 3, answer=403)
    receipt = sender.send(rows, to=to, key=())
    assert (receipt["error"]["code"], receipt["owed"]) == ("auth_failed", 0)
    sender.receiver.refuse_ids(1, answer=403)
    receipt = sender.resume(receipt)
    assert (tally(receipt), list(sender.reasons(receipt).values())) == ((2, 1, 1), [(403, "refused_by_policy")])
