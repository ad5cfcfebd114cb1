"""The broker of a machine without Redis."""

import re
import threading
import time
from queue import Empty

import kombu
import psutil
import pytest

from rowcall.tasks.app import broker_settings
from support.processes import wait_until

MESSAGES = 1500


def channel_on(folder):
    settings = broker_settings(f"filesystem://{folder}")
    options = {"transport": settings.get("broker_transport"), "transport_options": settings["broker_transport_options"]}
    return kombu.Connection(settings["broker_url"], **options).channel()


def test_a_message_is_never_taken_half_written(tmp_path):
    sender, receiver = channel_on(tmp_path), channel_on(tmp_path)
    sending = threading.Thread(target=lambda: [sender._put("work", {"n": n}) for n in range(MESSAGES)])
    sending.start()
    taken = []
    while sending.is_alive() or any(tmp_path.glob("*.msg")):
        try:
            taken.append(receiver._get("work")["n"])
        except Empty:
            continue
    assert sorted(taken) == list(range(MESSAGES))


def test_bindings_made_at_the_same_moment_are_all_kept(tmp_path):
    channels = [channel_on(tmp_path) for _ in range(4)]
    exchanges = [f"exchange{number}" for number in range(150)]
    together = threading.Barrier(len(channels), timeout=10)

    def bind(channel, queue):
        for exchange in exchanges:
            together.wait()
            channel._queue_bind(exchange, "", "", queue)

    threads = [threading.Thread(target=bind, args=[channel, f"queue{n}"]) for n, channel in enumerate(channels)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert {len(channels[0].get_table(exchange)) for exchange in exchanges} == {len(channels)}


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_worker_goes_on_after_its_idle_processes_are_killed(private_cluster, project_on, api, tmp_path, start_method):
    """One of them holds the lock of the queue that they share."""
    variables = {"ROWCALL_BROKER_URL": f"filesystem://{tmp_path}", "ROWCALL_START_METHOD": start_method}
    cluster = private_cluster(processes=1, variables=variables)
    project, [worker] = project_on(cluster), cluster.workers
    project.define(api.source("offset"))
    project.run()
    idle = psutil.Process(int(wait_until(lambda: re.search(r"(\d+)\] run.succeeded", worker.log()), "its log")[1]))
    time.sleep(0.3)  # Nothing shows when it has gone back to the queue.

    idle.kill()

    assert project.command("run", project.sync, "--json").receipt["counts"]["delivered"] == 95
