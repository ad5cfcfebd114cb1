"""The servers and workers that schedules share: a store, a warehouse on a server of its own, and a broker."""

import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import psutil
import psycopg

from rowcall.service import stores
from rowcall.store import slices
from support.broker import running_redis
from support.change_capture import running_logical_postgres
from support.cluster import Cluster, Worker
from support.paths import TESTS
from support.postgres import running_postgres
from support.processes import Process
from support.rabbitmq import running_rabbitmq

from .tripwire import running_tripwire

SHORT_LEASE = "2s"
_BROKERS = {"redis": running_redis, "rabbitmq": running_rabbitmq}
_END_LEASES = """
    UPDATE sync_slices SET not_before = now()
     WHERE id IN (SELECT id FROM sync_slices WHERE id = ANY(%s) AND state = 'leased' FOR UPDATE SKIP LOCKED)
"""


def _is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class Rig:
    def __init__(
        self, stack, directory, *, broker="redis", start_method="fork", lease=SHORT_LEASE, hurries=True, clickhouse=None
    ):
        """One that `hurries` ends a dead process's lease at once. One with `clickhouse` can play any warehouse."""
        self.clickhouse = clickhouse
        self._hurries, self._stack = hurries, stack
        self.directory, self.broker_name, self.start_method = directory, broker, start_method
        self.store_server = stack.enter_context(running_postgres())
        self.store = self.store_server.create_database("store")
        stores.migrate(self.store.url)
        self.broker = stack.enter_context(_BROKERS[broker]())
        sockets = stack.enter_context(tempfile.TemporaryDirectory(prefix="rowcall-chaos-"))
        self.tripwire = stack.enter_context(running_tripwire(Path(sockets, "tripwire")))
        variables = {"ROWCALL_LEASE": lease, "ROWCALL_START_METHOD": start_method, "WORKER_NAME": "none"}
        self.cluster = Cluster(self.store, self.broker, directory, variables)
        self.workers = self.cluster.workers
        for name in ("worker-1", "worker-2"):
            self.workers.append(stack.enter_context(self.launched(name, "worker", "--processes", 2, kind=Worker)))
        self.source = self.store_server.create_database("source")
        self.warehouse_server = stack.enter_context(running_postgres())
        self.warehouse = self.warehouse_server.create_database("warehouse")

    @cached_property
    def logical_server(self):
        """A source whose log can be read."""
        return self._stack.enter_context(running_logical_postgres())

    def launched(self, name, *arguments, kind=Process):
        variables = self.cluster.variables | {
            "CHAOS_NODE": name,
            "CHAOS_TRIPWIRE": self.tripwire.server_address,
            "CHAOS_WAREHOUSES": self.clickhouse and "yes",
            "PYTHONPATH": str(TESTS),
            "TMPDIR": str(self.directory),  # A killed process cannot remove its temporary files.
            "WORKER_NAME": name,
        }
        command = [sys.executable, "-m", f"{__package__}.launcher", *arguments]
        process = kind(command, self.directory / f"{name}.log", variables=variables)
        process.name = name
        return process

    def children(self, *workers):
        found = []
        for worker in workers or self.workers:
            with suppress(psutil.NoSuchProcess):
                found += psutil.Process(worker.pid).children() if worker.running else []
        return found

    @property
    def is_idle(self):
        return not self.tripwire.busy

    def bury_the_dead(self):
        busy = self.tripwire.busy
        dead = [busy.pop(pid, 0) for pid in list(busy) if not _is_alive(pid)]
        if dead and self._hurries:
            with suppress(psycopg.OperationalError), self.store.connect() as conn:
                conn.execute(_END_LEASES, [dead])
                slices.wake_workers(conn)

    def restore(self):
        """Start whatever an earlier test has left down."""
        for server in (self.store_server, self.warehouse_server):
            if not server.process.running:
                server.start()
        for process in (self.broker, *self.workers):
            if not process.running:
                process.stop()
                process.start()


@contextmanager
def running_rig(directory, **options):
    with ExitStack() as stack:
        yield Rig(stack, directory, **options)
