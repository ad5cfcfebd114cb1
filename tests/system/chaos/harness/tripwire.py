"""Where launched processes report each point that they reach, and wait while a fault strikes there."""

import queue
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from socketserver import StreamRequestHandler, ThreadingUnixStreamServer
from typing import NamedTuple


class Point(NamedTuple):
    stage: str  # plan, pump, finish, tables, sweep, follow, api or beat
    place: str  # store, destination, warehouse, message or claim
    side: str  # before or after


@dataclass
class Hit:
    """A process that stands at a fault's point until `released`, and is then told `answer`."""

    fault: object
    node: str
    pid: int
    answer: str = ""
    released: threading.Event = field(default_factory=threading.Event)


class Tripwire(ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, path):
        super().__init__(str(path), _Report)
        self.hits = queue.SimpleQueue()
        self.busy = {}  # The processes that are inside a task, and the slice that each was sent.
        self.removed = None  # The defence that workers are to do without.
        self._lock = threading.Lock()
        self.arm([])

    def arm(self, faults):
        with self._lock:
            self._armed, self._reached = list(faults), Counter()
            self.history = []  # Each process id and point, in order.
            while not self.hits.empty():
                self.hits.get().released.set()

    def disarm(self, fault):
        with self._lock, suppress(ValueError):
            self._armed.remove(fault)

    def answer(self, node, pid, slice_id, point):
        if point.side == "removed":
            return "yes" if point.place == self.removed else "no"
        if point.side == "needed":  # A quick run would otherwise send only one.
            return "yes" if any(fault.point.place == "message" for fault in self._armed) else "no"
        if point[1:] == ("task", "before"):
            self.busy[pid] = slice_id
        elif point.place == "task":
            self.busy.pop(pid, None)
        with self._lock:
            self.history.append((pid, point))
            self._reached[point] += 1
            due = [fault for fault in self._armed if fault.point == point and fault.nth <= self._reached[point]]
            hits = [Hit(fault, node, pid) for fault in due]
            for hit in hits:
                self.hits.put(hit)
                if not hit.fault.kind.recurs:
                    self._armed.remove(hit.fault)
        for hit in hits:
            hit.released.wait()
        return max((hit.answer for hit in hits), default="")


class _Report(StreamRequestHandler):
    def handle(self):
        with suppress(OSError):  # It may be killed at any time.
            if report := self.rfile.readline().decode():
                node, pid, slice_id, *point = report.split()
                self.wfile.write(self.server.answer(node, int(pid), int(slice_id), Point(*point)).encode())


@contextmanager
def running_tripwire(path):
    with Tripwire(path) as tripwire:
        threading.Thread(target=tripwire.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield tripwire
        finally:
            tripwire.shutdown()
