"""The pace of a wait, and the end of one that no client is left to see."""

import asyncio
from contextlib import closing
from datetime import timedelta

from fastapi import Request

from rowcall.api.pool import ConnectionPool
from rowcall.api.waiting import Waiter, pause_after
from rowcall.service import runs, stores
from support.processes import PATIENCE_SECONDS


def test_a_wait_ends_when_its_client_goes_and_leaves_the_run_alone(private_cluster, project_on, api, apply):
    project = project_on(private_cluster(workers=0))
    project.define(api.source("offset"))
    apply(project)
    messages = iter(["http.request", "http.request", "http.disconnect"])

    async def receive():
        return {"type": next(messages)}

    url = project.cluster.store.url
    with stores.connect(url) as conn, closing(ConnectionPool(url)) as pool:
        runs.enqueue_applied(conn, project.sync, {}, "left")
        waiting = Waiter(pool, timedelta(days=1)).wait("left", Request({"type": "http"}, receive))
        asyncio.run(asyncio.wait_for(waiting, PATIENCE_SECONDS))
        assert (list(messages), runs.get(conn, "left").status) == ([], "queued")


def test_looks_are_close_together_at_first_and_never_far_apart():
    assert [pause_after(waited) for waited in (0, 0.5, 300)] == [0.01, 0.05, 0.1]
