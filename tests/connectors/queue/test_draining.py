"""What a run takes from a queue, and what it leaves."""

import bz2
import gzip
import json
import lzma
import pickle
import zlib

import pytest

from rowcall.connectors.testing import LoopbackServer, Reply, numbered_rows
from support.queues import envelope, envelopes, stored
from support.verdicts import assert_failed, assert_whole

POISON = [
    ("malformed", b'{"format": "JSONCompactEachRow", "columns": ["id"'),
    ("unknown_format", envelope(["id"], [1], format="CSV")),
    ("empty_envelope", envelope(["id"], [])),
    ("duplicate_column", envelope(["id", "id"], [1, 2])),
    ("length_mismatch", envelope(["id", "name"], [1])),
]


def letters(project):
    return [(letter["reason"], letter["body"]) for letter in stored(project, "sync_dead_letters")]


def test_a_run_drains_the_queue_and_the_inbox_and_the_next_takes_only_what_is_new(project, queue):
    rows = numbered_rows(2500)
    queue.send(envelopes(rows[:-1]))
    project.define(queue.source)
    receipt = project.run()
    assert_whole(project, receipt, rows[:-1])
    assert receipt["proof"]["ended_by"] == "empty_queue"
    assert (len(queue), stored(project, "sync_inbox")) == (0, [])
    queue.send(envelopes(rows[-1:]))
    assert project.run()["counts"]["read"] == 1
    assert project.rows() == rows


def test_an_empty_queue_completes_with_no_rows(project, queue):
    project.define(queue.source)
    assert_whole(project, project.run(), [])


@pytest.mark.parametrize("disposition", ["parked", "dropped"])
def test_each_reason_has_its_own_label_in_the_receipt_the_log_and_the_counter(project, queue, disposition):
    rows, parked = numbered_rows(2), disposition == "parked"
    # Each reason comes a different number of times, so that swapped labels would show.
    poison = [case for copies, case in enumerate(POISON, 1) for _ in range(copies)]
    expected = {reason: copies for copies, (reason, _) in enumerate(POISON, 1)}
    queue.send([*envelopes(rows[:1]), *(body for _, body in poison), *envelopes(rows[1:])])
    project.define(queue.source, dead_letters=parked)
    receipt = project.run()
    assert (receipt["status"], receipt["poison"]) == ("completed_with_failures", expected)
    counts = {name: count for name, count in receipt["counts"].items() if count}
    assert counts == {"read": 17, "delivered": 2, "dead_lettered" if parked else "dropped": 15}
    assert project.rows() == rows
    assert letters(project) == (poison if parked else [])
    assert (len(queue), stored(project, "sync_inbox")) == (0, [])
    counters = project.cluster.store.query(
        "SELECT * FROM sync_counters WHERE name = 'rowcall_ingest_poison_total' AND labels->>'sync' = %s",
        [project.sync],
    )
    assert {counter["labels"]["reason"]: counter["value"] for counter in counters} == expected
    assert {counter["labels"]["disposition"] for counter in counters} == {disposition}
    logged = [line for line in project.cluster.worker_logs().splitlines() if project.sync in line and " ERROR " in line]
    assert all(f"poison.{disposition}" in line for line in logged)
    assert {reason: sum(f'reason="{reason}"' in line for line in logged) for reason in expected} == expected


def test_a_message_with_two_faults_gets_the_earlier_reason(project, queue):
    cases = [
        ("malformed", envelope("id", [1], format="CSV")),
        ("unknown_format", envelope([], [], format="CSV")),
        ("empty_envelope", envelope(["id", "id"], [])),
        ("duplicate_column", envelope(["id", "id"], [1])),
    ]
    queue.send(body for _, body in cases)
    project.define(queue.source)
    project.run()
    assert letters(project) == cases


def test_plain_objects_are_upserted_in_queue_order(project, queue):
    queue.send(json.dumps({"id": version % 7, "version": version}) for version in range(2100))
    project.define(queue.source | {"format": "json"}, mode="upsert", key=["id"])
    assert project.run()["counts"]["delivered"] == 2100
    assert project.rows() == [{"id": key, "version": 2093 + key} for key in range(7)]


def test_an_http_destination_gets_every_row_in_order_and_a_refused_one_is_owed(project, queue):
    rows = numbered_rows(1100)
    queue.send([*envelopes(rows), b"poison"])
    with LoopbackServer(lambda request: Reply({}, status=422 if rows[-1] in request.json else 200)) as api:
        destination = {"type": "http", "url": api.url, "batch_size": 30}
        sync = {"source": queue.source, "destination": destination, "mode": "append", "concurrency": 1}
        project.write({"syncs": {project.sync: sync}})
        receipt = project.run()
    assert [row for request in api.requests if rows[-1] not in request.json for row in request.json] == rows[:-1]
    assert [receipt["counts"][name] for name in ("delivered", "failed", "dead_lettered")] == [1099, 1, 1]
    assert (len(queue), stored(project, "sync_inbox")) == (0, [])


def test_identical_messages_are_never_merged(project, queue):
    rows = numbered_rows(1) * 3
    queue.send(envelopes(rows), message_id="the-same")
    project.define(queue.source)
    assert_whole(project, project.run(), rows)


def test_bodies_are_bytes_whatever_they_claim_to_be(project, queue, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    rows, unreadable = numbered_rows(1), [pickle.dumps(Trap()), b"", b'{"name": "\xff"}']
    queue.send([*envelopes(rows), unreadable[0]], content_type="application/x-python-serialize")
    queue.send(unreadable[1:], content_encoding="latin-1")
    project.define(queue.source)
    project.run()
    assert project.rows() == rows
    assert letters(project) == [("malformed", body) for body in unreadable]
    assert not (tmp_path / "unpickled").exists()


def test_compressed_bodies_are_read_and_damaged_ones_parked_as_they_came(project, queue):
    rows = numbered_rows(4)
    *by_kombu, by_gzip = envelopes(rows)
    for body, compression in zip(by_kombu, ["zlib", "bzip2", "lzma"], strict=True):
        queue.send([body], compression=compression)
    damaged = [library.compress(by_gzip)[:-3] for library in (gzip, zlib, bz2, lzma)]
    queue.send([gzip.compress(by_gzip), *damaged])
    project.define(queue.source)
    project.run()
    assert project.rows() == rows
    assert letters(project) == [("malformed", body) for body in damaged]


def test_a_message_over_the_size_limit_is_parked_whole_and_one_at_the_limit_is_read(project, queue):
    largest = b'{"id": 1}'.ljust(16 * 2**20)
    too_large = [largest + b" ", zlib.compress(largest + b" ")]
    queue.send([*too_large, largest])
    project.define(queue.source | {"format": "json"})
    project.run()
    assert project.rows() == [{"id": 1}]
    assert letters(project) == [("malformed", body) for body in too_large]
    assert all("16 MB" in letter["description"] for letter in stored(project, "sync_dead_letters"))


def test_what_a_failed_run_took_is_delivered_once_by_the_next(project, queue):
    rows = numbered_rows(30)
    queue.send([*envelopes(rows[:20]), b"poison"])
    project.define(queue.source, max_failed="0")
    assert_failed(project, project.run_to_failure(), "too_many_failed")
    assert (len(queue), len(stored(project, "sync_inbox"))) == (0, 20)
    assert letters(project) == [("malformed", b"poison")]
    queue.send(envelopes(rows[20:]))
    project.define(queue.source)
    receipt = project.run()
    assert (receipt["counts"]["read"], receipt["poison"]) == (30, {})
    assert project.rows() == rows
    assert (letters(project), stored(project, "sync_inbox")) == ([("malformed", b"poison")], [])


def test_a_producer_that_outruns_the_destination_does_not_keep_a_run_alive(project, queue_on, redis):
    queue, [body], sent = queue_on(redis), envelopes(numbered_rows(1)), []

    def produce(count):
        redis.client().lpush(queue.name, *[body] * count)
        sent.append(count)

    def answer(request):
        produce(len(request.json))
        return Reply({})

    produce(5000)
    with LoopbackServer(answer) as api:
        destination = {"type": "http", "url": api.url, "batch_size": 500}
        sync = {"source": queue.source, "destination": destination, "mode": "append", "concurrency": 1}
        project.write({"syncs": {project.sync: sync}})
        receipt = project.run()
    assert (receipt["status"], receipt["proof"]["ended_by"]) == ("completed", "backlog")
    assert receipt["counts"]["delivered"] + len(queue) == sum(sent)


@pytest.mark.parametrize(
    ("url", "mode", "advice"),
    [("redis://127.0.0.1", "replace", "`append` or `upsert`"), ("sqs://", "append", "must start with redis://")],
)
def test_check_refuses_what_a_queue_cannot_do(project, url, mode, advice):
    project.define({"type": "queue", "url": url, "queue": "orders"}, mode=mode)
    command = project.command("check")
    assert command.returncode == 2
    assert advice in command.err
