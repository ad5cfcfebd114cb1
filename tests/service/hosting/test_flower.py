"""What `rowcall flower` shows, and to whom."""

import re
import socket
from contextlib import contextmanager

import psutil
import pytest

from support.api import Client
from support.cluster import ROWCALL
from support.flower import live_workers, wait_for_a_run, wait_for_workers
from support.processes import Process
from support.project import Command

PASSWORD, BROKER_PASSWORD = "petals:and,stems", "broker-s3cret"


@contextmanager
def running_flower(cluster, directory, *arguments, **variables):
    command = [*ROWCALL, "flower", "--port", 0, "--log-level", "debug", *arguments]
    with Process(command, directory / "flower.log", variables=cluster.variables | variables) as process:
        port = process.wait_until(lambda: re.search(r"flower\.ready.*port=(\d+)\n", process.log()), "it was ready")[1]
        with Client(f"http://127.0.0.1:{port}", None) as client:
            yield process, client


def test_it_listens_on_loopback_shows_workers_and_tasks_and_controls_nothing(project, api, cluster, tmp_path):
    with running_flower(cluster, tmp_path, FLOWER_UNAUTHENTICATED_API="true") as (process, flower):
        wait_for_workers(flower, 1)
        project.define(api.source("link"))
        project.run()
        wait_for_a_run(flower)

        listening = [each for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"]
        assert [each.laddr.ip for each in listening] == ["127.0.0.1"]
        [worker] = live_workers(flower)
        for path in (f"worker/pool/grow/{worker}", "task/revoke/any", "task/async-apply/rowcall.cleanup"):
            assert flower.post(f"/api/{path}").status_code == 403


def test_a_password_guards_all_but_the_health_check_and_no_password_is_shown(private_cluster, tmp_path):
    cluster = private_cluster(workers=0)
    with cluster.broker.client() as redis:
        redis.config_set("requirepass", BROKER_PASSWORD)
    cluster.variables["ROWCALL_BROKER_URL"] = cluster.broker.url.replace("://", f"://:{BROKER_PASSWORD}@")
    cluster.start_workers(processes=1)

    with running_flower(cluster, tmp_path, "--basic-auth", f"ops:{PASSWORD}") as (process, flower):
        flower.auth = ("ops", PASSWORD)
        wait_for_workers(flower, 1)
        paths = ["/", "/tasks", "/broker", "/metrics", f"/worker/{live_workers(flower)[0]}", "/api/workers"]
        pages = [flower.get(path) for path in paths]

        assert {page.status_code for page in pages} == {200}
        assert "broker_url" in pages[-1].text
        shown = "\n".join([*(page.text for page in pages), process.log(), *psutil.Process(process.pid).cmdline()])
        assert PASSWORD not in shown
        assert BROKER_PASSWORD not in shown
        for flower.auth in (None, ("ops", "petals:and")):
            assert {flower.get(path).status_code for path in paths} == {401}
            assert flower.get("/healthcheck").text == "OK"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_any_address_but_loopback_is_refused_without_a_password(tmp_path, host):
    flower = Command(["flower", "--host", host, "--port", 0], tmp_path, {"ROWCALL_FLOWER_AUTH": ""}).finish()

    assert flower.returncode == 2
    assert "ROWCALL_FLOWER_AUTH" in flower.err


@pytest.mark.parametrize("credentials", ["s3cret", "s3cret:", ":s3cret", "ops:s3creté"])
def test_malformed_credentials_are_refused_without_being_quoted(tmp_path, credentials):
    flower = Command(["flower", "--basic-auth", credentials], tmp_path, {}).finish()

    assert (flower.returncode, "USER:PASSWORD" in flower.err, "s3cret" in flower.err) == (2, True, False)


def test_a_taken_port_is_named(cluster, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        flower = Command(["flower", "--port", port], tmp_path, cluster.variables).finish()

    assert flower.returncode == 2
    assert f"127.0.0.1:{port}: Address already in use" in flower.err
