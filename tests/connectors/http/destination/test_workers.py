"""Sending from several workers, and from one that dies."""

import threading
from collections import defaultdict
from datetime import timedelta

from rowcall.connectors.testing import Reply, numbered_rows
from support.processes import wait_until
from support.receiver import sending_from, tally


def test_two_workers_reach_concurrency_never_exceed_it_and_pool_their_failures(two_workers, project_on, api):
    api.rows = numbered_rows(600)
    with sending_from(project_on(two_workers)) as sender:
        receiver = sender.receiver
        receiver.latency = timedelta(milliseconds=15)
        receiver.refuse = lambda row: 422 if row["id"] % 50 == 0 else None
        to = {"headers": {"X-Worker": "${WORKER_NAME}"}}
        receipt = sender.send(source=api.source("offset", size=20), to=to, concurrency=6)
        assert tally(receipt) == (588, 12, 12)
        assert list(sender.reasons(receipt)) == list(range(50, 601, 50))
    assert (receiver.peak_in_flight, len(receiver.requests)) == (6, 600)
    assert len({r.headers["X-Worker"] for r in receiver.requests if r.json["id"] % 50 == 0}) == 2


def test_batches_sent_again_after_a_kill_keep_their_idempotency_keys(private_cluster, project_on):
    cluster = private_cluster(processes=1, variables={"ROWCALL_LEASE": "2s"})
    with sending_from(project_on(cluster)) as sender:
        receiver, sender.page_size = sender.receiver, 30
        hang = Reply(held_until=threading.Event())
        receiver.refuse = lambda row: hang if row["id"] == 200 else 422 if row["id"] in (10, 220) else None
        sender.define(numbered_rows(400), to={"batch_size": 20})
        receipt = sender.start()
        wait_until(lambda: 221 in receiver.ids, "a batch beyond the one that hangs")
        cluster.workers[0].stop()
        receiver.refuse_ids(10, 220)
        cluster.start_workers(processes=1)
        assert tally(sender.ended(receipt)) == (398, 2, 2)
    keys = defaultdict(list)
    for request in receiver.requests:
        keys[request.body].append(request.headers["Idempotency-Key"])
    assert receiver.ids.count(221) == 2
    assert {len(set(sent)) for sent in keys.values()} == {1}
    distinct = {request.headers["Idempotency-Key"]: request.json for request in receiver.requests}
    arrived = [row["id"] for rows in distinct.values() if not {10, 220} & {r["id"] for r in rows} for row in rows]
    assert sorted(arrived) == [number for number in range(1, 401) if number not in (10, 220)]
