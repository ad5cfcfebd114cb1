"""What is peculiar to RabbitMQ."""

import json
import re
import threading
from contextlib import closing

import amqp
import pytest

from rowcall.config.sync import Endpoint, Sync
from rowcall.connectors.queue.rabbitmq import RabbitQueue
from rowcall.connectors.queue.settings import QueueSourceSettings
from rowcall.connectors.testing import numbered_rows
from support.contexts import plain_context
from support.queues import envelopes
from support.rabbitmq import PASSWORD
from support.verdicts import assert_failed, assert_whole

pytestmark = pytest.mark.services


@pytest.fixture
def broker(rabbitmq):
    return rabbitmq


def reader_of(queue):
    end = Endpoint(id="end", type="queue", settings={"url": queue.source["url"], "queue": queue.name})
    sync = Sync(name="sync", workspace="default", source=end, destination=end, mode="append")
    return RabbitQueue(QueueSourceSettings(**end.settings), plain_context(sync, staging_id=queue.name))


@pytest.mark.parametrize("held", [2, 4], ids=["some", "all"])
def test_messages_that_come_back_after_their_readers_lock_has_gone_are_still_taken_first(queue, held):
    bodies = envelopes(numbered_rows(4))
    queue.send(bodies)
    lost = reader_of(queue)
    lost.take(held, 1000)
    # The two steps in which RabbitMQ drops a connection, drawn apart.
    lost._channel.queue_delete(f"rowcall.reader.{queue.name}")
    threading.Timer(0.2, lost._connection.collect).start()
    with closing(reader_of(queue)) as reader:
        assert [message.body for message in reader.take(4, 1000)] == bodies
        reader.acknowledge()
    with pytest.raises(amqp.NotFound):
        queue.channel.queue_declare(f"rowcall.reader.{queue.name}.taking", passive=True)


@pytest.mark.parametrize(
    "declaration",
    [{"queue_arguments": {"x-queue-type": "quorum"}}, {"max_priority": 5, "durable": False, "auto_delete": True}],
    ids=["quorum", "auto_delete"],
)
def test_a_queue_is_read_and_kept_as_its_owner_declared_it(project, queue_on, rabbitmq, declaration):
    queue, rows = queue_on(rabbitmq, **declaration), numbered_rows(120)
    queue.send(envelopes(rows))
    project.define(queue.source)
    assert_whole(project, project.run(), rows)
    assert queue.entity.queue_declare(passive=True).message_count == 0


def test_a_missing_queue_fails_the_run_and_is_not_created(project, queue):
    project.define(queue.source | {"queue": "misspelt"})
    receipt = project.run_to_failure()
    assert_failed(project, receipt, "source_refused")
    assert "misspelt" in receipt["error"]["message"]
    with pytest.raises(amqp.NotFound):
        queue.channel.queue_declare("misspelt", passive=True)


@pytest.mark.parametrize(
    "declaration", [{"exclusive": True}, {"queue_arguments": {"x-queue-type": "stream"}}], ids=["exclusive", "stream"]
)
def test_a_queue_that_cannot_be_fetched_from_fails_the_run(project, queue_on, rabbitmq, declaration):
    project.define(queue_on(rabbitmq, **declaration).source)
    assert_failed(project, project.run_to_failure(), "source_refused")


@pytest.mark.parametrize(
    ("right", "wrong"),
    [(PASSWORD, "wrong-s3cret"), ("rowcall:", "reader:"), ("//$", "/elsewhere")],
    ids=["password", "rights", "virtual_host"],
)
def test_refused_access_fails_at_once_and_shows_no_password(project, queue, right, wrong):
    project.define(queue.source | {"url": re.sub(right, wrong, queue.source["url"])})
    receipt = project.run_to_failure()
    assert_failed(project, receipt, "auth_failed")
    assert "s3cret" not in json.dumps(receipt) + project.cluster.worker_logs()
