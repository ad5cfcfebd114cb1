"""A store, a broker and real workers."""

import sys
from contextlib import contextmanager
from unittest import mock

from .broker import running_redis
from .forks import ROWCALL
from .paths import ROOT
from .processes import Process


class Worker(Process):
    def wait_until_ready(self):
        self.wait_for_log("worker.ready")

    def wait_until_it_gives_up_its_slice(self):
        """One that froze inside a transaction wakes to find its connection gone, before it finds its lease gone."""
        events = ("slice.lease_lost", "store.unavailable")
        self.wait_until(lambda: any(event in self.log() for event in events), "the worker to give up its slice")


class Cluster:
    def __init__(self, store, broker, directory, variables):
        self.store = store
        self.broker = broker
        self.workers = []
        self.variables = {"ROWCALL_DATABASE_URL": store.url, "ROWCALL_BROKER_URL": broker.url}
        self.variables |= {"ROWCALL_SECRET_KEY": "a key for the tests"} | variables
        self._directory = directory

    def start_workers(self, count=1, *, processes=2, variables=None):
        """Start workers side by side, and return them once all are ready. Each has its own `${WORKER_NAME}`."""
        for _ in range(count):
            name = f"worker-{len(self.workers) + 1}"
            own_variables = self.variables | {"WORKER_NAME": name} | (variables or {})
            command = [*ROWCALL, "worker", "--processes", processes]
            worker = Worker(command, self._directory / f"{name}.log", variables=own_variables)
            worker.name = name
            self.workers.append(worker.start())
        started = self.workers[len(self.workers) - count :]
        for worker in started:
            worker.wait_until_ready()
        return started

    def worker_logs(self):
        return "\n".join(worker.log() for worker in self.workers)


@contextmanager
def running_cluster(postgres, directory, *, workers=1, processes=2, variables=None):
    """An empty store and a broker of its own. `variables` reach its workers and the commands run against it."""
    with running_redis() as broker:
        store = postgres.create_store() if workers else postgres.create_database("store")  # Workers would migrate it.
        cluster = Cluster(store, broker, directory, variables or {})
        try:
            cluster.start_workers(workers, processes=processes)
            yield cluster
        finally:
            for worker in cluster.workers:
                worker.stop()


@contextmanager
def capped_cluster(postgres, directory, variables=None):
    """One worker of two processes, with short turns and little memory."""
    with running_cluster(postgres, directory, workers=0, variables=variables) as capped:
        with mock.patch("support.cluster.ROWCALL", [sys.executable, ROOT / "tests/system/limits/capped_worker.py"]):
            capped.start_workers()
        yield capped
