"""A run that may have published its rows. No worker runs here, so nothing resumes it unasked."""

import pytest

from rowcall.engine.runs import lifecycle, triggers
from rowcall.records.receipt import Proven
from rowcall.service import failures, runs, stores
from rowcall.store import runs as stored_runs
from support.api import refusal, running_api
from support.cluster import running_cluster
from support.letters import park


@pytest.fixture(scope="module")
def cluster(postgres, tmp_path_factory):
    with running_cluster(postgres, tmp_path_factory.mktemp("cluster"), workers=0) as idle:
        yield idle


@pytest.fixture(scope="module")
def server(cluster, tmp_path_factory):
    with running_api(cluster, tmp_path_factory.mktemp("api")) as started:
        yield started


def lose_touch(conn, run, code):
    stored_runs.note_proof(conn, run.id, Proven.by("empty_queue"), resends_owed=False)
    stored_runs.begin_publishing(conn, run.id)
    lifecycle.fail(conn, stored_runs.lock(conn, run.id), code, "It lost touch.")


@pytest.fixture
def failed_publishing(cluster, project, apply):
    def make(source, code):
        project.define(source)
        apply(project)
        with stores.connect(cluster.store.url) as conn, conn.transaction():
            run = runs.enqueue_applied(conn, project.sync, {}, None)
            if run.snapshot.ingests:
                stored_runs.note_reads_inbox(conn, run.id)
            lose_touch(conn, run, code)
        return run

    return make


def test_no_new_run_takes_pushed_rows_that_may_have_arrived_already(client, failed_publishing):
    run = failed_publishing({"type": "ingest"}, "worker_lost")
    path = f"/v1/syncs/{run.sync}/runs"
    assert refusal(client.post(path)) == (409, "conflict")
    assert client.post(path, json={"job_run_id": run.job_run_id}).json()["status"] == "failed"
    assert client.post(f"/v1/runs/{run.job_run_id}/resume").json()["status"] == "queued"


def test_another_destination_may_take_them(client, failed_publishing, project, apply):
    run = failed_publishing({"type": "ingest"}, "worker_lost")
    project.define({"type": "ingest"}, destination={"table": f"other_{project.table}"})
    apply(project)
    assert client.post(f"/v1/syncs/{run.sync}/runs").status_code == 202


@pytest.mark.parametrize("code", ["worker_lost", "auth_failed", "missing_variable", "store_unavailable"])
def test_a_retry_is_refused_however_the_publisher_lost_touch(client, api, failed_publishing, code):
    run = failed_publishing(api.source("offset"), code)
    assert refusal(client.post(f"/v1/runs/{run.job_run_id}/retry")) == (409, "conflict")


def test_newly_pushed_rows_resume_a_retry_that_may_have_published_so_that_it_is_not_sent_again(
    client, cluster, project, apply
):
    project.define({"type": "ingest"})
    apply(project)
    with stores.connect(cluster.store.url) as conn:
        first = runs.enqueue_applied(conn, project.sync, {}, None)
        park(conn, first)
        runs.cancel(conn, first)
        retry = failures.retry_applied(conn, failures.subject(conn, None, project.sync), {}, None)
        lose_touch(conn, retry, "worker_lost")
        with conn.transaction():
            triggers.start(conn, project.sync, cause="ingest")
    listed = [(it["job_run_id"], it["status"]) for it in client.records("/v1/runs", sync=project.sync)]
    assert listed == [(retry.job_run_id, "queued"), (first.job_run_id, "cancelled")]
