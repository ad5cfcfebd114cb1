"""Whatever is refused, and however it is batched, the receipt agrees with the server."""

import random

import pytest

from rowcall.connectors.testing import Reply
from support.receiver import tally


@pytest.mark.parametrize("seed", range(6))
def test_receipts_and_owed_rows_match_what_the_server_holds(sender, receiver, seed):
    chance = random.Random(seed)
    newest, refused, blips = {}, {}, set()

    def answer(request):
        if request.number in blips:
            return Reply(status=503)
        batch = receiver.rows_in(request)
        statuses = [refused.get(row["id"]) for row in batch]
        if whole := next((status for status in statuses if status not in (None, 200)), None):
            return Reply(status=whole)
        receiver.taken += [row for row in batch if row["id"] not in refused]
        return Reply([{"ok": status is None} for status in statuses])

    receiver.intercept = answer
    for turn in range(6):
        refused = {number: chance.choice([200, 400, 413, 422]) for number in chance.sample(range(40), 12)}
        blips = {len(receiver.requests) + chance.randint(1, 20) for _ in range(2)}
        sender.page_size, before = chance.choice([3, 10, 100]), len(receiver.taken)
        rows = [{"id": chance.randrange(40), "version": [turn, n]} for n in range(chance.randint(0, 60))]
        to = {"batch_size": chance.choice([1, 2, 7, 50]), "results": {"ok": "ok"}}
        sender.define(rows, to=to, concurrency=chance.choice([1, 8]))
        if turn and chance.random() < 0.4 and sender.failures():
            rows = [row for number, row in newest.items() if receiver.latest.get(number) != row]
            receipt = sender.retry()
        else:
            receipt = sender.project.run()
        newest |= {row["id"]: row for row in rows}
        missing = {number: row for number, row in newest.items() if receiver.latest.get(number) != row}
        failed = sum(row["id"] in refused for row in rows)
        assert len(receiver.taken) - before == len(rows) - failed
        assert tally(receipt) == (len(rows) - failed, failed, len(missing))
        assert {failure["record"]: failure["row"] for failure in sender.failures()} == missing
    refused, blips = {}, set()
    assert not missing or tally(sender.retry()) == (len(missing), 0, 0)
    assert receiver.latest == newest
