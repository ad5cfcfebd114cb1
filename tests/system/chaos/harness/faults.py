"""Every kind of fault.

Each strikes up to its first `yield`, while a process stands at the point. The rest mends it, yielding while it waits.
"""

import signal
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import psutil
import psycopg

from rowcall import Unavailable
from rowcall.service import runs
from support.processes import wait_until_still

from . import disks, garbage

UNTIL_THE_RUN_ENDS = float("inf")


class Kind(NamedTuple):
    name: str
    strike: Callable
    lasts: float  # In leases.
    may_fail_with: tuple  # The run may end with these codes, and must then be whole once it is resumed.
    recurs: bool


KINDS = {}


def kind(*, lasts=0.0, may_fail_with=(), recurs=False):
    def register(strike):
        KINDS[strike.__name__] = Kind(strike.__name__, strike, lasts, may_fail_with, recurs)

    return register


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _kill_child(scene, hit):
    _signal([child for child in scene.rig.children() if child.pid == hit.pid], signal.SIGKILL)


def _killed(workers):
    for worker in workers:
        worker.kill("SIGKILL")
    yield from _revived(workers)


def _revived(workers):
    yield
    for worker in workers:
        if worker.container.status == "exited":
            worker.restart()


def _frozen(node, pid):
    node.kill("SIGSTOP")
    wait_until_still(pid)
    yield
    node.kill("SIGCONT")


def crashed(server):
    server.crash()
    yield
    if not server.process.running:
        server.start()


def _backends(server, selecting="pid"):
    with suppress(psycopg.OperationalError):  # Another fault has taken it down.
        others = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
        query = f"SELECT {selecting} AS it FROM pg_stat_activity WHERE {others}"
        return [row["it"] for row in server.database("postgres").query(query)]
    return []


def _cut_connections(server):
    _backends(server, "pg_terminate_backend(pid)")


@kind()
def mark(scene, hit):
    """It does no harm, and only tells when its point was reached."""
    yield


@kind()
def kill_child(scene, hit):
    _kill_child(scene, hit)
    yield


@kind(lasts=0.1)
def kill_worker(scene, hit):
    yield from _killed([scene.worker(hit.node)])


@kind(lasts=0.1)
def kill_all_workers(scene, hit):
    yield from _killed(list(scene.setup.worker_cluster))


@kind()
def replace_worker(scene, hit):
    worker = scene.worker(hit.node)
    process = worker.container.process
    pid = process.running and process.pid
    worker.kill("SIGTERM")
    yield
    while process.running and process.pid == pid:
        yield
    yield from _revived([worker])


@kind(lasts=1.2)
def freeze_worker(scene, hit):
    """It wakes just as another takes its place."""
    yield from _frozen(scene.worker(hit.node), hit.pid)


@kind(lasts=UNTIL_THE_RUN_ENDS)
def freeze_worker_until_the_end(scene, hit):
    yield from _frozen(scene.worker(hit.node), hit.pid)


@kind(lasts=2.5)
def freeze_children(scene, hit):
    """Their parent goes on taking messages for them."""
    children = scene.rig.children(scene.worker(hit.node).container.process)
    _signal(children, signal.SIGSTOP)
    for child in children:
        wait_until_still(child.pid)
    yield
    _signal(children, signal.SIGCONT)


@kind(lasts=UNTIL_THE_RUN_ENDS, may_fail_with=("worker_lost",), recurs=True)
def deadly_slice(scene, hit):
    _kill_child(scene, hit)
    yield
    scene.rig.tripwire.disarm(hit.fault)


def _door_killed(scene):
    scene.door.process.stop()
    yield
    scene.door.process.start()


@kind()
def kill_api(scene, hit):
    yield from _door_killed(scene)


@kind()
def kill_beat(scene, hit):
    yield from _door_killed(scene)


@kind(lasts=0.5)
def kill_broker(scene, hit):
    scene.setup.broker.kill("SIGKILL")
    yield
    scene.setup.broker.restart()
    scene.setup.broker.ready()


@kind(lasts=1.2)
def freeze_broker(scene, hit):
    if scene.rig.broker.running:
        yield from _frozen(scene.setup.broker, scene.rig.broker.pid)
    else:
        yield


@kind()
def flush_broker(scene, hit):
    if scene.broker_answers() and scene.rig.broker_name == "redis":
        with scene.rig.broker.client() as client:
            client.flushall()
    elif scene.broker_answers():
        garbage.purge(scene.rig.broker)
    yield


@kind(lasts=0.5)
def crash_store(scene, hit):
    yield from crashed(scene.rig.store_server)


@kind(lasts=0.5)
def crash_destination(scene, hit):
    yield from crashed(scene.rig.warehouse_server)


@kind()
def cut_connections(scene, hit):
    _cut_connections(scene.rig.store_server)
    _cut_connections(scene.rig.warehouse_server)
    if scene.rig.broker_name == "redis" and scene.broker_answers():
        with scene.rig.broker.client() as client:
            client.client_kill_filter(_type="normal", skipme=True)
    yield


@kind()
def lose_reply(scene, hit):
    """The commit or the request went through, and the connection broke before its answer came."""
    hit.answer = "lose"
    yield


@kind(lasts=0.5, may_fail_with=("destination_refused",))
def fill_disk(scene, hit):
    """The destination's, or for an HTTP one the store's."""
    rig = scene.rig
    if scene.schedule.destination == "file":
        with scene.destination.disk.full(rig.children()):
            yield
    else:
        server = rig.warehouse_server if scene.schedule.destination == "postgres" else rig.store_server
        disks.refuse_writes(server, _backends(server))
        yield
        _cut_connections(server)


@kind()
def lose_message(scene, hit):
    hit.answer = "lose"
    yield


@kind()
def repeat_message(scene, hit):
    hit.answer = "repeat"
    yield


@kind()
def garble_message(scene, hit):
    hit.answer = "lose"
    if scene.broker_answers():
        garbage.send(scene.rig.broker, scene.random.choice(garbage.names_for(scene.rig.broker_name)))
    yield


@kind(may_fail_with=("cancelled",))
def cancel_while_publishing(scene, hit):
    with suppress(Unavailable), scene.store() as conn:
        runs.cancel(conn, scene.runs(conn)[0])
    yield


@kind(lasts=UNTIL_THE_RUN_ENDS, may_fail_with=("count_mismatch", "source_shifted"))
def end_source_early(scene, hit):
    scene.source.ends_early = True
    yield
    scene.source.ends_early = False
