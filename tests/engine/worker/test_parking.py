"""Long waits hold no worker: this cluster has a single process."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from rowcall.connectors.testing import PagedApi, Reply, numbered_rows
from rowcall.service import reports, runs
from support.cluster import running_cluster
from support.processes import wait_until
from support.verdicts import assert_whole

SPENT = Reply(status=429, headers=[("Retry-After", "86400")])
ONE_ATTEMPT = {"attempts": 1}


@pytest.fixture(scope="module")
def cluster(postgres, tmp_path_factory):
    with running_cluster(postgres, tmp_path_factory.mktemp("cluster"), processes=1) as cluster:
        yield cluster


def waiting(sender, run):
    """Why the run is parked, once it is, or None once it has ended."""

    def settled():
        with sender.store() as conn:
            found = runs.get(conn, run["job_run_id"])
            doing = reports.report(conn, found).doing or ""
        return [doing if found.is_live else None] if not found.is_live or re.match(r"waiting (until|\d)", doing) else []

    return wait_until(settled, "the run to be parked")[0]


def skip_the_wait(cluster):
    cluster.store.query("DELETE FROM sync_throttles")
    cluster.store.query("UPDATE sync_slices SET not_before = now(), announced_at = NULL WHERE state = 'ready'")
    cluster.store.query("NOTIFY rowcall_work")


def assert_another_sync_runs(project_on, cluster):
    other = project_on(cluster)
    with PagedApi(numbered_rows(5)) as api:
        other.define(api.source("cursor"))
        assert_whole(other, other.run(), api.rows)


def test_a_spent_quota_parks_every_sync_of_the_block_and_costs_no_attempt(project, project_on, cluster, api, sender):
    api.on_request(lambda request: SPENT if request.number in (3, 4, 5) else None)
    block, started = api.source("cursor", size=10), []
    for _ in range(2):
        project.rename()
        destination = {"type": "postgres", "url": project.warehouse.url, "table": project.table}
        sync = {"source": "shop", "destination": destination, "mode": "append", "retry": ONE_ATTEMPT}
        project.write({"sources": {"shop": block}, "syncs": {project.sync: sync}})
        started.append(sender.start())
        assert "answered 429" in waiting(sender, started[-1])
    assert len(api.requests) == 3
    shown = project.command("show", started[1]["job_run_id"], variables={"TZ": "UTC"}).out
    until = datetime.fromisoformat(re.search(r"waiting until (.{16}) UTC: .*answered 429", shown)[1] + "Z")
    assert timedelta(hours=23) < until - datetime.now(UTC) <= timedelta(days=1)
    assert_another_sync_runs(project_on, cluster)
    for requests in (4, 5):
        skip_the_wait(cluster)
        assert all(waiting(sender, run) for run in started)
        assert len(api.requests) == requests
    skip_the_wait(cluster)
    assert sender.ended(started[0])["counts"]["delivered"] == len(api.rows)
    assert_whole(project, sender.ended(started[1]), api.rows)


def test_a_destinations_spent_quota_parks_the_run(project_on, cluster, sender):
    receiver, rows = sender.receiver, numbered_rows(300)
    receiver.intercept = lambda request: SPENT if request.number > 12 else None
    sender.define(rows, to={"batch_size": 10}, retry=ONE_ATTEMPT)
    run = sender.start()
    assert re.match("waiting until .*answered 429", waiting(sender, run))
    assert_another_sync_runs(project_on, cluster)
    receiver.intercept = lambda request: None
    skip_the_wait(cluster)
    assert sender.ended(run)["counts"]["delivered"] == len(rows)
    assert set(receiver.ids) == {row["id"] for row in rows}


def slots_until_the_end(sender, run, server):
    """Each wait is for the rate limit, and is followed by exactly one request."""
    slots = 1
    while why := waiting(sender, run):
        assert "`rate_limit`" in why
        assert len(server.requests) == slots
        skip_the_wait(sender.project.cluster)
        slots += 1
    return slots


@pytest.mark.parametrize("paginator", ["offset", "page", "cursor", "link"])
@pytest.mark.parametrize("key", [None, ["id"]], ids=["no_key", "key"])
def test_a_slow_source_wastes_no_slot(project, project_on, cluster, api, sender, paginator, key):
    project.define(api.source(paginator, size=25), key=key, concurrency=1)
    project.run()
    needed = len(api.requests)
    api.requests.clear()
    project.rename()
    project.define(api.source(paginator, size=25) | {"rate_limit": "1/h"}, key=key, concurrency=8)
    run = sender.start()
    waiting(sender, run)
    assert_another_sync_runs(project_on, cluster)
    assert slots_until_the_end(sender, run, api) <= needed
    assert_whole(project, sender.ended(run), api.rows)


def test_a_slow_destination_wastes_no_slot(project_on, cluster, sender):
    sender.page_size, rows = 5, numbered_rows(40)
    sender.define(rows, to={"batch_size": 10, "rate_limit": "1/h"}, concurrency=8)
    run = sender.start()
    waiting(sender, run)
    assert_another_sync_runs(project_on, cluster)
    slots_until_the_end(sender, run, sender.receiver)
    assert sender.ended(run)["status"] == "completed"
    assert sender.receiver.taken == rows
