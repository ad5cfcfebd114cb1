"""A small sync ends while a huge one goes on. The huge ones here would last for minutes, or for ever."""

from datetime import timedelta

import pytest

from rowcall.connectors.testing import LoopbackServer, Reply
from rowcall.service import runs, stores
from support.cluster import capped_cluster
from support.crowd import ends_of, enqueue
from support.processes import wait_until

ENDLESS_FUNCTION = """
import itertools, time
def rows():
    for n in itertools.count():
        yield [{"id": n, "pad": "x" * 100}] * 2500
        time.sleep(0.2)
"""
ENDLESS_QUERY = """
SELECT n, CASE WHEN n % 2500 = 0 THEN pg_sleep(0.2)::text END AS nap FROM (SELECT generate_series(1, 1000000000) n) s
"""


def slow_page(request):
    offset = int(request.query.get("offset", 0))
    ids = range(offset, offset + 10) if request.path == "/" else [request.number]
    page = {"data": [{"id": id} for id in ids]}
    page |= {"/": {"total": 10**7}, "/chain": {"next": f"token-{request.number}"}}.get(request.path, {})
    return Reply(page, delay=timedelta(milliseconds=500 if request.path.startswith("/parents") else 20))


@pytest.fixture
def huge(project):
    """Sources, by kind."""
    (project.file.parent / "endless.py").write_text(ENDLESS_FUNCTION)
    with LoopbackServer(slow_page) as server:
        http = {"type": "http", "url": server.url, "records": "data"}
        parents = {"values": list(range(3000)), "as": "parent"}
        sources = {
            "offsets": http | {"total": "total", "paginate": {"type": "offset", "size": 10}},
            "cursor": http | {"path": "/chain", "paginate": {"type": "cursor", "next": "next"}},
            "for_each": http | {"path": "/parents/{parent}", "paginate": {"type": "none"}, "for_each": parents},
            "query": {"type": "postgres", "url": project.warehouse.url, "query": ENDLESS_QUERY},
            "python": {"type": "python", "function": "endless:rows"},
        }
        yield sources


@pytest.mark.parametrize("kinds", ["offsets", "for_each", "query", "python", "query cursor"])
def test_a_small_sync_is_not_starved(project, api, huge, kinds):
    sources = {kind: huge[kind] for kind in kinds.split()} | {"small": api.source("cursor")}
    syncs = {
        f"{project.sync}_{kind}": {
            "source": source,
            "destination": {"type": "postgres", "url": project.warehouse.url, "table": f"{project.table}_{kind}"},
            "mode": "append",
        }
        for kind, source in sources.items()
    }
    project.write({"syncs": syncs})
    *others, small = syncs
    ids = list(enqueue(project, *others).values())
    with stores.connect(project.cluster.store.url) as conn:
        try:
            wait_until(lambda: all(runs.get(conn, id).read for id in ids), "the huge syncs to be under way")
            end = ends_of(project, enqueue(project, small))[small]
            assert (end["status"], end["delivered"]) == ("completed", 95)
            assert [runs.get(conn, id).status for id in ids] == ["running"] * len(ids)
        finally:
            for id in ids:
                runs.cancel(conn, runs.get(conn, id))


@pytest.mark.parametrize("stack", ["cluster", "local"])
def test_reads_that_cannot_pause_get_spare_processes_up_to_a_bound(postgres, tmp_path, project_on, huge, stack):
    """The local stack's broker is a folder, which Celery serves with another kind of pool."""
    broker = {"ROWCALL_BROKER_URL": f"filesystem://{tmp_path}"} if stack == "local" else {}
    variables = broker | {"ROWCALL_SPARE_PROCESSES": "1"}
    with capped_cluster(postgres, tmp_path, variables) as cluster, stores.connect(cluster.store.url) as conn:
        project, [worker] = project_on(cluster), cluster.workers
        (project.file.parent / "endless.py").write_text(ENDLESS_FUNCTION)
        asleep = huge["query"] | {"query": "SELECT pg_sleep(300)::text AS id"}
        sources = {"a": asleep, "b": huge["python"], "c": asleep, "small": asleep | {"query": "SELECT 1 AS id"}}
        to = {"type": "postgres", "url": project.warehouse.url}
        syncs = {
            name: {"source": source, "destination": to | {"table": f"{project.table}_{name}"}, "mode": "append"}
            for name, source in sources.items()
        }
        project.write({"syncs": syncs})
        reading = "SELECT 1 FROM sync_slices WHERE kind = 'read' AND state = 'leased'"

        def occupy(*names, processes):
            ids = enqueue(project, *names)
            wait_until(lambda: len(cluster.store.query(reading)) == processes, "the long reads to begin")
            return ids

        long = occupy("a", "b", processes=2)
        assert ends_of(project, enqueue(project, "small"))["small"]["status"] == "completed"

        long |= occupy("c", processes=3)
        queued = enqueue(project, "small")
        wait_until(lambda: "waiting for a free worker process" in project.command("show", queued["small"]).out, "why")
        waiting = project.command("show", queued["small"], "--json").receipt["waiting"]
        assert "free worker process (3 busy" in waiting and "ROWCALL_SPARE_PROCESSES" in waiting

        for id in long.values():
            runs.cancel(conn, runs.get(conn, id))
        assert ends_of(project, queued)["small"]["status"] == "completed"
        wait_until(lambda: "processes=2" in worker.log().rpartition("worker.resized")[2], "the spare to stop")
        assert ends_of(project, enqueue(project, "small"))["small"]["status"] == "completed"
        assert "ERROR" not in worker.log()
