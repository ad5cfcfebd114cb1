"""Runs mixed syncs for MINUTES, then checks that all that they used is back where it began. Started by `make soak`."""

import os
import time
from collections import Counter
from datetime import timedelta

import psutil
import pytest
from psycopg.rows import tuple_row

from rowcall.connectors.testing import PagedApi, Reply, numbered_rows
from rowcall.store import retention
from support.crowd import ends_of, enqueue
from support.shop import Contacts, Shop, at

MINUTES = float(os.environ.get("MINUTES", 30))
WARMING_ROUNDS = 8  # Each process imports what a kind of sync needs when it first meets one.
SETTLING_SECONDS = 300  # A pool closes one idle connection a minute.
ROWS = 300
# How far a figure may end above its start. Allocators keep pages, and pools keep sockets for the next request.
SLACK = {"MB": 15, "descriptors": 16, "connections": 2}
ENDS = {"broken": "failed", "unreachable_table": "failed", "refusing": "completed_with_failures"}


class Mix:
    def __init__(self, project, api, broken, shop, contacts):
        self._project, self._shop, self._servers = project, shop, (api, broken, shop, contacts)
        self.rounds, self.ends = 0, Counter()
        contacts.refuse(3)
        broken.on_request(lambda request: Reply(status=500) if broken.start_of(request) >= 100 else None)
        (project.file.parent / "rows.csv").write_text("id,name\n" + "".join(f"{n},row {n}\n" for n in range(ROWS)))
        (project.file.parent / "made.py").write_text(f"def rows(): return [{{'id': n}} for n in range({ROWS})]")
        query = {"type": "postgres", "url": project.warehouse.url, "query": f"SELECT generate_series(1, {ROWS}) id"}
        since = {"field": "changed", "param": "since"}
        project.write(
            {
                "syncs": {
                    "offsets": self._sync("offsets", api.source("offset"), "replace"),
                    "mirrored": self._sync("mirrored", shop.source(), "mirror"),
                    "increments": self._sync("increments", shop.source(), "upsert", incremental=since),
                    "from_file": self._sync("from_file", {"type": "file", "path": "rows.csv"}, "upsert"),
                    "function": self._sync("function", {"type": "python", "function": "made:rows"}, "replace"),
                    "to_file": self._sync("", query, "replace", destination={"type": "file", "path": "out.csv"}),
                    "refusing": self._sync(
                        "", query, "upsert", destination=contacts.block(), changes_only=True, where="id < `20`"
                    ),
                    "broken": self._sync("broken", broken.source("cursor"), "append"),
                    "unreachable_table": self._sync("none", query | {"query": "SELECT * FROM missing"}, "append"),
                }
            }
        )

    def _sync(self, table, source, mode, **keys):
        destination = {"type": "postgres", "url": self._project.warehouse.url, "table": table}
        retry = {"attempts": 2, "max_wait": "10ms"}
        return {"source": source, "destination": destination, "mode": mode, "key": ["id"], "retry": retry} | keys

    def run_round(self):
        """The shop's rows move on: the oldest goes, and a new one comes."""
        self.rounds += 1
        self._shop.rows = [{"id": n, "changed": at(hours=n)} for n in range(self.rounds, self.rounds + ROWS)]
        ends = {name: end["status"] for name, end in ends_of(self._project, enqueue(self._project)).items()}
        assert ends == {name: ENDS.get(name, "completed") for name in ends}
        assert self._project.warehouse.rows("mirrored") == self._shop.rows
        assert len(self._project.warehouse.rows("increments")) == ROWS + self.rounds - 1
        self.ends.update(ends.values())
        for server in self._servers:
            server.requests.clear()


def figures(project):
    """Once retention has taken the runs that have ended, as it would in time."""
    cluster, found = project.cluster, {}
    with cluster.store.connect(row_factory=tuple_row) as conn:
        while retention.delete_runs(conn, timedelta()) + retention.delete_decisions(conn, timedelta()):
            pass
        for (table,) in conn.execute("SELECT relname FROM pg_stat_user_tables ORDER BY 1").fetchall():
            [(found[f"{table} rows"],)] = conn.execute(f"SELECT count(*) FROM {table}")
        [(found["Postgres connections"],)] = conn.execute(
            "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'rowcall%'"
        )
    found["destination tables"] = len(project.warehouse.query("SELECT 1 FROM pg_stat_user_tables"))
    found["project files"] = len([path for path in project.file.parent.rglob("*") if "__pycache__" not in path.parts])
    with cluster.broker.client() as redis:
        found["Redis keys"], found["Redis messages"] = redis.dbsize(), redis.llen("rowcall")
    for worker in cluster.workers:
        family = [main := psutil.Process(worker.pid), *main.children(recursive=True)]
        found[f"{worker.name} processes"] = len(family)
        for process in family:
            name = f"{worker.name} process {process.pid}"
            found[f"{name} MB"] = process.memory_info().rss // 2**20
            found[f"{name} threads"], found[f"{name} descriptors"] = process.num_threads(), process.num_fds()
    return found


def grown(before, after):
    return [name for name in after if after[name] > before.get(name, 0) + SLACK.get(name.split()[-1], 0)]


@pytest.mark.timeout(0)
def test_everything_is_back_where_it_began(private_cluster, project_on):
    project = project_on(private_cluster(workers=2, processes=1))
    rows = numbered_rows(ROWS)
    with PagedApi(rows) as api, PagedApi(rows) as broken, Shop() as shop, Contacts() as contacts:
        mix = Mix(project, api, broken, shop, contacts)
        for _ in range(WARMING_ROUNDS):
            mix.run_round()
        time.sleep(2)
        before, end = figures(project), time.monotonic() + MINUTES * 60
        while (began := time.monotonic()) < end:
            mix.run_round()
            time.sleep(min(2, time.monotonic() - began))  # Leaves the machine to others for up to half the time.
        deadline = time.monotonic() + SETTLING_SECONDS
        while grown(before, after := figures(project)) and time.monotonic() < deadline:
            time.sleep(2)

    print(f"\n{MINUTES:g} minutes, {mix.rounds} rounds with the warming, runs: {dict(mix.ends)}")
    print(f"{'':45}{'before':>8}{'after':>8}")
    for name, figure in after.items():
        print(f"{name:45}{before.get(name, '-'):>8}{figure:>8}")
    assert grown(before, after) == []
