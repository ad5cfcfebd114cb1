"""One limit for all workers and syncs. A slow machine only delays requests, so each is bounded from the start."""

import time

import pytest

from rowcall.connectors.testing import numbered_rows
from support.verdicts import assert_whole

RATE = 20


@pytest.fixture
def arrivals(api):
    times = []
    api.on_request(lambda request: times.append(time.monotonic()))
    return times


def assert_within_the_rate(arrivals, started):
    assert all(earlier <= RATE * (at - started) for earlier, at in enumerate(arrivals))


def test_four_workers_stay_within_the_limit(private_cluster, project_on, api, arrivals):
    project = project_on(private_cluster(workers=4, processes=1, variables={"WORKER_NAME": "none"}))
    api.rows = numbered_rows(500)
    project.define(api.source("offset", size=10) | {"rate_limit": f"{RATE}/s", "headers": {"X-By": "${WORKER_NAME}"}})
    started = time.monotonic()
    assert_whole(project, project.run(), api.rows)
    assert len({request.headers["X-By"] for request in api.requests}) > 1
    assert_within_the_rate(arrivals, started)


def test_two_syncs_of_one_block_share_its_limit(project, api, arrivals):
    destination = {"type": "postgres", "url": project.warehouse.url}
    syncs = {
        f"{project.sync}_{n}": {"source": "shop", "destination": destination | {"table": f"{project.table}_{n}"}}
        for n in (1, 2)
    }
    block = api.source("cursor", size=4) | {"rate_limit": f"{RATE}/s"}
    project.write({"sources": {"shop": block}, "defaults": {"mode": "append"}, "syncs": syncs})
    started = time.monotonic()
    assert project.command("run", *syncs).returncode == 0
    assert len(arrivals) >= 48
    assert_within_the_rate(arrivals, started)
