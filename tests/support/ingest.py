import json

from rowcall.records.sources import Message
from rowcall.service import projects, reports, stores
from rowcall.store import inbox, runs, slices
from support.processes import wait_until


class Ingest:
    """An `ingest` sync, whose rows are stored as the API stores them."""

    def __init__(self, project):
        self.project = project
        self.store = project.cluster.store

    def apply(self, source=None, **keys):
        self.project.define({"type": "ingest"} | (source or {}), **keys)
        self.apply_file()

    def apply_file(self):
        with self.connect() as conn:
            stores.apply(conn, list(projects.load(self.project.file).syncs.values()))

    def connect(self):
        return stores.connect(self.store.url)

    def add(self, conn, bodies):
        messages = [Message(body if isinstance(body, bytes) else json.dumps(body).encode(), None) for body in bodies]
        inbox.add(conn, self.project.sync, messages)
        slices.wake_workers(conn)

    def push(self, bodies):
        with self.connect() as conn:
            self.add(conn, bodies)

    def receipts(self):
        with self.connect() as conn:
            return [reports.receipt(conn, run) for run in runs.latest(conn, sync=self.project.sync, limit=1000)][::-1]

    def ended(self, count):
        def enough():
            ended = [receipt for receipt in self.receipts() if receipt["status"] not in ("queued", "running")]
            return len(ended) >= count and ended

        return wait_until(enough, f"{count} runs to end")

    def drained(self):
        query = """SELECT 1 FROM sync_inbox WHERE sync = %(sync)s
                   UNION ALL SELECT 1 FROM sync_runs WHERE sync = %(sync)s AND ended_at IS NULL LIMIT 1"""
        wait_until(lambda: not self.store.query(query, {"sync": self.project.sync}), "the inbox to empty")
        return self.receipts()

    def counter(self, name, label):
        query = "SELECT labels ->> %s AS label, value FROM sync_counters WHERE name = %s AND labels ->> 'sync' = %s"
        return {row["label"]: row["value"] for row in self.store.query(query, [label, name, self.project.sync])}
