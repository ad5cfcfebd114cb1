"""A program that imports Rowcall once, then forks a `python -m rowcall` for each request on its standard input.

`support.forks` is its client. It ends when its input closes.
"""

import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

PACKAGES = ("cli", "config", "records", "store", "engine", "service")
MODULES = (
    "celery.app.amqp",
    "celery.app.control",
    "celery.apps.worker",
    "celery.concurrency.prefork",
    "celery.events.dispatcher",
    "celery.worker.autoscale",
    "celery.worker.components",
    "celery.worker.consumer",
    "celery.worker.strategy",
    "cffi.cparser",
    "encodings.idna",
    "kombu.transport.redis",
    "psycopg_pool",
)
LARGEST_REQUEST = 1 << 20


def import_rowcall():
    for package in PACKAGES:
        path = importlib.import_module(f"rowcall.{package}").__path__
        for module in pkgutil.walk_packages(path, f"rowcall.{package}."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
    for name in MODULES:
        importlib.import_module(name)
    importlib.import_module("rowcall.connectors.registry").preload()
    assert "rowcall.tasks.app" not in sys.modules, "It reads the environment, so each process has to import it itself."
    gc.freeze()


def serve():
    """Fork for each request. Returns only in a child, with its request and its three standard streams."""
    requests, reports = socket.socket(fileno=os.dup(0)), {}

    def report_exits(*_):
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with suppress(ConnectionError), reports.pop(ended[0]) as report:
                    report.send(b"%d" % os.waitstatus_to_exitcode(ended[1]))

    signal.signal(signal.SIGCHLD, report_exits)
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Fixtures still need it after a Ctrl-C.
    while True:
        request, descriptors, *_ = socket.recv_fds(requests, LARGEST_REQUEST, 4)
        if not request:
            sys.exit()
        report, streams = socket.socket(fileno=descriptors[0]), descriptors[1:]
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        if not (pid := os.fork()):
            break
        reports[pid] = report
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        for stream in streams:
            os.close(stream)
    signal.signal(signal.SIGINT, on_interrupt)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    request = json.loads(request)
    if request["new_session"]:
        os.setsid()
    report.send(b"%d" % os.getpid())  # Only now can its group be signalled.
    for each in (requests, report, *reports.values()):
        each.close()
    return request, streams


def run(request, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request["directory"])
    os.environ.clear()
    os.environ.update(request["environment"])
    sys.path.insert(0, str(Path.cwd()))
    sys.argv[1:] = request["arguments"]
    runpy.run_module("rowcall", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    import_rowcall()
    run(*serve())
