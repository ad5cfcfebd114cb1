"""A small sync ends while a huge one goes on. The huge ones here would last for minutes, or for ever."""

from datetime import timedelta

import pytest

from rowcall.connectors.testing import LoopbackServer, Reply
from rowcall.service import runs, stores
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
