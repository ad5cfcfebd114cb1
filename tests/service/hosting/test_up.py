"""`rowcall up` holds the whole service, and takes all of it along when it ends."""

import os
import re
import signal
import socket
from contextlib import suppress

import psutil
import pytest
import requests

from rowcall.service import stores, tokens
from rowcall.service.local import attach
from support.api import Client
from support.cluster import ROWCALL
from support.flower import wait_for_a_run, wait_for_workers
from support.local import ROWS, programs_without_redis
from support.processes import PATIENCE_SECONDS, wait_until


def role_in(url, token):
    with stores.connect(url) as conn:
        return tokens.role_of(conn, token)


def answers(client, path):
    with suppress(requests.ConnectionError):
        return client.get(path).status_code == 200


def have_ended(processes):
    def has_ended(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))


@pytest.mark.parametrize("broker", ["redis", "files"])
def test_a_posted_run_ends_and_shows_in_flower_while_other_commands_share_the_stack(local, start_up, tmp_path, broker):
    up = start_up(**({"PATH": programs_without_redis(tmp_path)} if broker == "files" else {}))
    wait_for_workers(up.flower, 1)

    assert up.run("orders")["counts"]["delivered"] == len(ROWS)
    wait_for_a_run(up.flower)
    assert local.command("run", "refunds").returncode == 0
    assert len(up.api.get("/v1/runs").json()["records"]) == 2
    assert (local.home / "stack" / "redis.log").exists() == (broker == "redis")
    assert (local.home / "stack" / "supervisor.log").read_text().count("worker.started") == 1
    assert all(up.token not in log.read_text() for log in local.home.glob("stack/*.log"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_its_end_revokes_the_token_and_leaves_nothing_running_even_under_a_live_run(local, start_up, number):
    reached, _ = local.stall_api()
    up = start_up()
    assert up.api.post("/v1/syncs/orders/runs").status_code == 202
    assert reached.wait(PATIENCE_SECONDS)
    started = [*psutil.Process(up.process.pid).children(True), *local.supervisor().children(True)]

    os.killpg(up.process.pid, number)
    up.process.wait(PATIENCE_SECONDS)

    if number == signal.SIGKILL:
        local.wait_until_stopped()
        wait_until(lambda: have_ended(started), "every process to end")
    else:
        assert (up.process.returncode, up.process.stderr.read()) == (0, "")
    assert local.processes() == []
    assert have_ended(started)
    with attach(local.home, worker=False) as stack:
        assert role_in(stack.database_url, up.token) is None


def test_for_a_cluster_it_brings_its_own_worker_and_restarts_each_part_that_dies(
    local, start_up, private_cluster, postgres
):
    cluster = private_cluster(workers=0)
    destination = postgres.create_database("warehouse")
    up = start_up(**cluster.variables, ROWCALL_LOCAL_URL=destination.url)
    parts = [
        child for child in psutil.Process(up.process.pid).children() if "-P -m rowcall" in " ".join(child.cmdline())
    ]

    for part in parts:
        part.kill()

    reported = {up.process.stderr.readline().split()[1] for _ in parts}
    assert reported == {"api", "flower", "beat", "cluster-worker"}
    wait_until(lambda: answers(up.api, "/healthz") and answers(up.flower, "/"), "the API and Flower to be back")
    assert up.run("orders")["status"] == "completed"
    assert destination.rows("orders") == ROWS
    assert not (local.home / "stack" / "postgres").exists()
    wait_until(lambda: "beat.ready" in (local.home / "stack" / "beat.log").read_text(), "beat to be back")

    up.process.kill()

    local.wait_until_stopped()
    assert role_in(cluster.store.url, up.token) is None


def test_it_says_how_to_sign_in_refuses_a_twin_and_ends_when_its_stack_is_stopped(local, start_up):
    up = local.popen([*ROWCALL, "up", "--port", "0", "--flower-port", "0"])
    banner = ""
    while "Ctrl-C" not in banner:
        banner += (line := up.stdout.readline())
        assert line, up.stderr.read()
    token = re.search(r"^ +(rowcall_\S+)$", banner, re.MULTILINE)[1]
    with Client(re.search(r"Pages and API +(\S+)", banner)[1], token) as api:
        assert api.get("/v1/runs").status_code == 200

    twin = local.command("up")
    assert (twin.returncode, "already running" in twin.err) == (2, True)

    local.supervisor().kill()
    assert up.wait(PATIENCE_SECONDS) == 1
    assert "supervisor.log" in up.stderr.read()
    local.wait_until_stopped()

    # The store went first, so that token is left for the next start to revoke.
    with Client(start_up().api.url, token) as api:
        assert api.get("/v1/runs").status_code == 401


@pytest.mark.parametrize(("option", "other"), [("--port", "--flower-port"), ("--flower-port", "--port")])
def test_a_taken_port_is_named_before_anything_starts(local, option, other):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        up = local.command("up", option, port, other, 0)

    assert up.returncode == 2
    assert up.err == f"Port {port} cannot be used: address already in use. Choose another with {option}.\n"
    assert not (local.home / "stack" / "postgres").exists()


def test_a_variable_that_a_sync_lacks_is_named(local):
    up = local.command("up", SHOP_TOKEN=None)

    assert (up.returncode, "SHOP_TOKEN" in up.err) == (2, True)
