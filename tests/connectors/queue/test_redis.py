"""What is peculiar to Redis."""

import json

import pytest

from rowcall.connectors.testing import numbered_rows
from support.broker import running_redis
from support.queues import envelopes, stored
from support.verdicts import assert_failed, assert_whole


@pytest.fixture
def broker(redis):
    return redis


def test_entries_pushed_without_kombu_are_delivered_or_parked(project, queue, redis):
    unreadable = [b"", b"\xff\xfe", b"[1]", b"not json", b"[" * 100_000]
    bad_base64 = json.dumps({"body": "%%%", "properties": {"delivery_tag": "1", "body_encoding": "base64"}})
    same_tag = json.dumps({"body": '{"id": 2}', "properties": {"delivery_tag": "1"}})
    redis.client().lpush(queue.name, '{"id": 1}', '{"id": 1}', *unreadable, bad_base64, same_tag, same_tag)
    project.define(queue.source | {"format": "json"})
    project.run()
    assert project.rows() == [{"id": 1}, {"id": 1}, {"id": 2}, {"id": 2}]
    assert [letter["body"] for letter in stored(project, "sync_dead_letters")] == [*unreadable, b"%%%"]


def test_messages_of_every_priority_are_read_most_urgent_first(project, queue):
    for priority in (9, 0, 6, 3):
        queue.send(envelopes([{"id": priority}]), priority=priority)
    project.define(queue.source)
    project.run()
    assert project.rows(order_by=None) == [{"id": 0}, {"id": 3}, {"id": 6}, {"id": 9}]


def test_another_consumers_unacknowledged_message_is_left_alone_even_on_rowcalls_own_broker(project, queue_on):
    queue, rows = queue_on(project.cluster.broker), numbered_rows(3)
    queue.send(envelopes(rows))
    theirs = queue.entity.get()
    project.define(queue.source)
    assert_whole(project, project.run(), rows[1:])
    assert project.cluster.broker.client().hexists("unacked", theirs.delivery_tag)
    theirs.ack()


def test_a_redis_that_is_out_of_memory_can_be_drained(project, queue_on):
    with running_redis() as full:
        queue, rows = queue_on(full), numbered_rows(3)
        queue.send(envelopes(rows))
        full.client().config_set("maxmemory", 1)
        project.define(queue.source)
        assert_whole(project, project.run(), rows)


def test_a_key_that_is_not_a_list_fails_the_run(project, queue, redis):
    redis.client().set(queue.name, "text")
    project.define(queue.source)
    assert_failed(project, project.run_to_failure(), "source_refused")


def test_a_wrong_password_fails_at_once_and_is_never_shown(project):
    with running_redis() as guarded:
        guarded.client().config_set("requirepass", "the-right-one")
        project.define({"type": "queue", "url": guarded.url.replace("://", "://:wrong-s3cret@"), "queue": "orders"})
        receipt = project.run_to_failure()
    assert_failed(project, receipt, "auth_failed")
    assert "Gave up" not in receipt["error"]["message"]
    assert "wrong-s3cret" not in json.dumps(receipt) + project.cluster.worker_logs()
