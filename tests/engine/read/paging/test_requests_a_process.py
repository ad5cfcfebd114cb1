"""A worker's own limit on requests holds beneath a sync's `concurrency`."""

from datetime import timedelta

import pytest

from rowcall.connectors.testing import numbered_rows
from support.cluster import ROWCALL, Worker
from support.verdicts import assert_whole


def read_slowly(project, api):
    api.rows, api.latency = numbered_rows(6_000), timedelta(milliseconds=30)
    source = api.source("offset", size=100) | {"headers": {"X-Worker": "${WORKER_NAME}"}}
    project.define(source, key=["id"], concurrency=64)
    assert_whole(project, project.run(), api.rows)


def test_each_worker_keeps_to_the_variable(private_cluster, project_on, api):
    cluster = private_cluster(workers=2, processes=1, variables={"ROWCALL_REQUESTS": "2", "WORKER_NAME": "none"})
    read_slowly(project_on(cluster), api)
    assert 2 <= api.peak_in_flight <= 4


def test_the_option_overrides_the_variable(private_cluster, project_on, api, tmp_path):
    cluster = private_cluster(workers=0, variables={"ROWCALL_REQUESTS": "30", "WORKER_NAME": "one"})
    command = [*ROWCALL, "worker", "--processes", 1, "--requests", 3]
    with Worker(command, tmp_path / "worker.log", variables=cluster.variables) as worker:
        worker.wait_until_ready()
        read_slowly(project_on(cluster), api)
    assert 2 <= api.peak_in_flight <= 3


@pytest.mark.parametrize("value", ["0", "many"])
def test_a_worker_does_not_start_with_a_bad_limit(project, value):
    command = project.command("worker", variables={"ROWCALL_REQUESTS": value})
    assert command.returncode == 2
    assert "ROWCALL_REQUESTS must be a whole number" in command.err
