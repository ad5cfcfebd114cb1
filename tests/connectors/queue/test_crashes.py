"""Workers that die or freeze with messages in their hands."""

import signal
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta

import pytest

from rowcall.connectors.testing import LoopbackServer, Reply, numbered_rows
from support.processes import wait_until
from support.queues import envelopes, stored
from support.verdicts import assert_whole

ROWS = numbered_rows(2500)


@pytest.fixture
def project(project_on, private_cluster):
    return project_on(private_cluster(processes=1, variables={"ROWCALL_LEASE": "1s"}))


@contextmanager
def worker_held_while_storing(project, *, at):
    """Starts a run, and holds it as it stores its second batch: at the `insert`, or at the `commit`."""
    store, timing = project.cluster.store, "DEFERRED" if at == "commit" else "IMMEDIATE"
    store.query(f"""
        CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(42); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON sync_inbox INITIALLY {timing}
           FOR EACH ROW WHEN (NEW.id = 1500) EXECUTE FUNCTION hold()""")
    with store.connect() as gate:
        gate.execute("SELECT pg_advisory_lock(42)")
        command = project.start_command("run", project.sync, "--json")
        waiting = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objid = 42 AND NOT granted"
        wait_until(lambda: store.query(waiting), "the second batch")
        yield command


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_messages_taken_but_not_stored_come_back_to_the_same_run_in_order(project, queue, blow):
    queue.send(envelopes(ROWS))
    project.define(queue.source)
    [worker] = project.cluster.workers
    with worker_held_while_storing(project, at="insert") as command:
        worker.signal_group(blow)
    project.cluster.start_workers(processes=1)
    assert_whole(project, command.finish().receipt, ROWS)
    assert project.rows(order_by=None) == ROWS
    assert (len(queue), stored(project, "sync_inbox")) == (0, [])


def test_a_kill_between_storing_and_acknowledging_repeats_nothing_on_redis_and_one_batch_on_rabbitmq(project, queue):
    queue.send(envelopes(ROWS))
    with LoopbackServer(lambda request: Reply({})) as api:
        # One request holds every row, so that nothing is in flight at the kill.
        destination = {"type": "http", "url": api.url, "batch_size": 5000}
        project.write({"syncs": {project.sync: {"source": queue.source, "destination": destination, "mode": "append"}}})
        with worker_held_while_storing(project, at="commit") as command:
            project.cluster.workers[0].stop()
        wait_until(lambda: len(stored(project, "sync_inbox")) == 2000, "the commit")
        project.cluster.start_workers(processes=1)
        assert command.finish().receipt["status"] == "completed"
    repeated = ROWS[1000:2000] if queue.source["url"].startswith("amqp") else []
    arrived = Counter(row["id"] for request in api.requests for row in request.json)
    assert arrived == Counter(row["id"] for row in ROWS + repeated)


def test_a_worker_that_wakes_after_storing_takes_nothing_from_later_runs(project, queue_on, redis):
    queue, later = queue_on(redis), [{"id": 0, "name": "later"}]
    queue.send(envelopes(ROWS))
    project.define(queue.source)
    [frozen] = project.cluster.workers
    with worker_held_while_storing(project, at="commit") as command:
        frozen.signal_group(signal.SIGSTOP)
    project.cluster.start_workers(processes=1)
    assert_whole(project, command.finish().receipt, ROWS)
    queue.send(envelopes(later))
    frozen.signal_group(signal.SIGCONT)
    frozen.wait_until_it_gives_up_its_slice()
    assert project.run()["counts"]["read"] == 1
    assert project.rows() == later + ROWS
    assert redis.client().keys("rowcall.held.*") == []


@pytest.mark.services
def test_rabbitmq_keeps_the_connection_while_a_slow_destination_is_waited_for(project, queue_on, rabbitmq):
    queue, longer_than_heartbeats_allow = queue_on(rabbitmq), timedelta(seconds=4)
    queue.send(envelopes(numbered_rows(6000)))
    with LoopbackServer(lambda request: Reply({}, delay=longer_than_heartbeats_allow * (request.number == 1))) as api:
        destination = {"type": "http", "url": api.url, "batch_size": 500}
        sync = {"source": queue.source, "destination": destination, "mode": "append", "concurrency": 1}
        project.write({"syncs": {project.sync: sync | {"retry": {"attempts": 1}}}})
        assert project.run()["counts"]["delivered"] == 6000
