"""Starting, waiting for and steering runs."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rowcall.connectors.testing import Reply, numbered_rows
from support.api import refusal, running_api
from support.processes import wait_until
from support.receiver import tally


@pytest.fixture
def query(project, apply):
    source = {"type": "postgres", "url": project.warehouse.url, "query": "select 1 as id, cast(:tier as text) as tier"}
    project.define(source, parameters={"tier": "gold"})
    return apply(project)


@pytest.fixture
def held(sender, apply):
    """A sync whose run stays live until `release` is set."""
    sender.release = threading.Event()
    sender.receiver.intercept = lambda request: Reply({}, held_until=sender.release)
    sender.define(numbered_rows(3))
    yield apply(sender.project)
    sender.release.set()


def test_a_post_with_no_body_is_accepted_and_runs_the_applied_definition(client, project, query):
    definition = "SELECT definition, applied_at FROM sync_definitions WHERE name = %s", [project.sync]
    before = project.cluster.store.query(*definition)
    project.file.unlink()
    reply = client.post(f"{query}/runs")
    assert (reply.status_code, reply.json()["sync"]) == (202, project.sync)
    receipt = client.ended(reply.json()["job_run_id"])
    assert client.get(reply.headers["Location"]).json() == receipt
    assert project.rows() == [{"id": 1, "tier": "gold"}]
    assert project.cluster.store.query(*definition) == before


def test_wait_answers_with_the_ended_receipt_and_null_binds(client, project, query):
    reply = client.post(f"{query}/runs", json={"wait": True, "parameters": {"tier": None}})
    assert (reply.status_code, tally(reply.json())) == (200, (1, 0, 0))
    assert project.rows() == [{"id": 1, "tier": None}]


@pytest.mark.parametrize("wait", ["false", "true"])
def test_a_bad_parameter_is_a_400_that_names_it_and_makes_no_run(client, project, query, wait):
    values = [
        "30",
        "true",
        "[1]",
        "[]",
        '{"a": 1}',
        "NaN",
        "1e999",
        "0.12345678901234567890123",
        r'"\u0000"',
        r'"\ud800"',
    ]
    for name, value in [*(("tier", value) for value in values), ("colour", "1")]:
        reply = client.post(f"{query}/runs", data=f'{{"wait": {wait}, "parameters": {{"{name}": {value}}}}}')
        assert refusal(reply) == (400, "bad_request")
        assert f"'{name}'" in reply.json()["error"]["message"]
    assert client.records("/v1/runs", sync=project.sync) == []


@pytest.mark.parametrize("field", ["source", "definition", "capture_errors", "allow_mass_delete"])
def test_a_request_cannot_change_a_sync(client, query, field):
    reply = client.post(f"{query}/runs", json={field: True})
    assert refusal(reply) == (400, "bad_request")
    assert field in reply.json()["error"]["message"]


def test_an_unknown_sync_or_run_is_a_404(client):
    for path in ("syncs/absent/runs", "runs/absent/cancel", "runs/absent/resume", "runs/absent/retry"):
        assert refusal(client.post(f"/v1/{path}")) == (404, "not_found")
    for path in ("", "/failed-records", "/dead-letters"):
        assert refusal(client.get(f"/v1/runs/absent{path}")) == (404, "not_found")


def test_of_requests_made_at_once_one_starts_a_run_and_its_id_returns_it_again(server, client, held, apply, project):
    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda _: server.client().post(f"{held}/runs"), range(8)))
    assert sorted(reply.status_code for reply in replies) == [202] + [409] * 7
    [live] = client.records("/v1/runs", sync=project.sync)
    same = {"job_run_id": live["job_run_id"]}
    again = client.post(f"{held}/runs", json=same)
    assert (again.status_code, again.json()["job_run_id"]) == (202, live["job_run_id"])

    project.rename()
    project.define({"type": "ingest"})
    assert refusal(client.post(f"{apply(project)}/runs", json=same)) == (409, "conflict")


def test_more_waiters_than_threads_or_connections_hold_up_no_one(server, client, sender, held):
    order = {"wait": True, "job_run_id": sender.project.sync}
    with ThreadPoolExecutor(60) as threads:
        waiters = [threads.submit(server.client().post, f"{held}/runs", json=order) for _ in range(60)]
        wait_until(lambda: sender.receiver.requests, "the run to start")
        assert client.get(f"/v1/runs/{sender.project.sync}").json()["status"] == "running"
        assert not any(waiter.done() for waiter in waiters)
        sender.release.set()
    assert {(w.result().status_code, w.result().json()["status"]) for w in waiters} == {(200, "completed")}


def test_a_wait_past_the_limit_is_a_202_and_the_run_goes_on(cluster, tmp_path, sender, held):
    with running_api(cluster, tmp_path, options=["--max-wait", "200ms"]) as server:
        reply = server.client().post(f"{held}/runs", json={"wait": True})
        assert reply.status_code == 202
        sender.release.set()
        assert server.client().ended(reply.json()["job_run_id"])["status"] == "completed"


def test_a_server_that_is_stopped_gives_those_who_wait_their_run(cluster, tmp_path, sender, held):
    with running_api(cluster, tmp_path) as server, ThreadPoolExecutor(1) as thread:
        waiter = thread.submit(server.client().post, f"{held}/runs", json={"wait": True})
        wait_until(lambda: sender.receiver.requests, "the run to start")
        server.stop(signal.SIGTERM)
        assert (waiter.result().status_code, waiter.result().json()["status"]) == (202, "running")


def test_a_cancelled_run_resumes_until_a_later_one_has_started(client, sender, held):
    first = client.post(f"{held}/runs").headers["Location"]
    assert client.post(f"{first}/cancel").json()["status"] == "cancelled"
    second = client.post(f"{held}/runs").headers["Location"]
    assert client.post(f"{second}/cancel").json()["status"] == "cancelled"
    sender.release.set()
    assert refusal(client.post(f"{first}/resume")) == (409, "conflict")
    assert tally(client.post(f"{second}/resume", json={"wait": True}).json()) == (3, 0, 0)


def test_retry_is_a_new_run_over_the_owed_rows(client, sender, apply):
    sender.define(numbered_rows(5))
    sender.receiver.refuse_ids(2, 4)
    first = client.post(f"{apply(sender.project)}/runs", json={"wait": True})
    assert tally(first.json()) == (3, 2, 2)
    sender.receiver.refuse_ids()
    retry = client.post(f"{first.headers['Location']}/retry", json={"wait": True}).json()
    assert (tally(retry), sender.receiver.ids) == ((2, 0, 0), [1, 2, 3, 4, 5])
    assert retry["job_run_id"] != first.json()["job_run_id"]


def test_retry_sends_to_a_new_destination_only_when_told_to(client, sender, apply):
    sender.receiver.refuse_ids(2)
    retry = f"/v1/runs/{sender.send(numbered_rows(2))['job_run_id']}/retry"
    sender.receiver.refuse_ids()
    sender.define(to={"path": "/new"})
    apply(sender.project)
    assert tally(client.post(retry, json={"wait": True}).json()) == (0, 0, 1)
    assert tally(client.post(retry, json={"wait": True, "to_new_destination": True}).json()) == (1, 0, 0)


def test_with_the_broker_down_a_run_is_accepted_and_starts_when_it_returns(
    private_cluster, project_on, tmp_path, api, apply
):
    cluster = private_cluster(processes=1)
    project = project_on(cluster)
    project.define(api.source("offset"))
    cluster.broker.stop()
    with running_api(cluster, tmp_path) as server:
        reply = server.client().post(f"{apply(project)}/runs")
        assert (reply.status_code, reply.json()["status"]) == (202, "queued")
        cluster.broker.start()
        assert tally(server.client().ended(reply.json()["job_run_id"])) == (95, 0, 0)


def test_a_full_refresh_puts_todays_rows_in_place_of_the_tables(client, project, query):
    for body in ({}, {"full_refresh": True}):
        assert client.post(f"{query}/runs", json=body | {"wait": True}).json()["status"] == "completed"
    assert project.rows() == [{"id": 1, "tier": "gold"}]
