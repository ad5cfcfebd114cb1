"""Secrets reach the source, and nowhere else."""

import json
import re
import threading
from base64 import b64decode, b64encode
from contextlib import contextmanager

import pytest

from rowcall.connectors.testing import PagedApi, Reply
from support.cluster import running_cluster
from support.mischief import on_page_holding, pointing_to

# Its first word survives every escaping, and the rest makes the escaped forms differ from the plain one.
MARK = "canary7f3a9c"
SECRET = f"{MARK}+/=&k"
BASIC = b64encode(f"ada:{SECRET}".encode()).decode()
PLACES = {
    "bearer": lambda secret: {"auth": {"type": "bearer", "token": secret}},
    "basic": lambda secret: {"auth": {"type": "basic", "username": "ada", "password": secret}},
    "api_key_header": lambda secret: {"auth": {"type": "api_key", "key": secret, "header": "X-Api-Key"}},
    "api_key_param": lambda secret: {"auth": {"type": "api_key", "key": secret, "param": "api_key"}},
    "params": lambda secret: {"params": {"limit": 10, "token": secret}},
    "headers": lambda secret: {"headers": {"X-Token": secret}},
    "path": lambda secret: {"path": f"/bots/{secret}/next_url"},
}


@pytest.fixture(scope="module")
def cluster(postgres, tmp_path_factory):
    variables = {"SECRET": SECRET, "PLAIN_SECRET": MARK, "BROKEN_SECRET": f"{MARK}\nsecond line"}
    with running_cluster(postgres, tmp_path_factory.mktemp("cluster"), variables=variables) as own:
        yield own


@pytest.fixture
def elsewhere():
    with PagedApi() as server:
        yield server


@contextmanager
def watching_the_broker(cluster):
    """Collect every command that Redis is sent, with message bodies decoded."""
    seen = []
    with cluster.broker.client() as client, client.monitor() as monitor:
        yield seen
        client.echo("enough")
        while (command := monitor.next_command()["command"]) != "ECHO enough":
            seen.append(command)
            seen.extend(b64decode(body).decode() for body in re.findall(r'"body": "([\w+/=]+)"', command))


def echo(request):
    return f"{request.target} {request.headers}"


def troubles(api, elsewhere):
    """Replies that quote the request back, credentials and all."""
    return {
        "unauthorized": lambda request: Reply({"error": echo(request)}, status=401),
        "refused": lambda request: Reply({"error": echo(request)}, status=400),
        "unavailable": lambda request: Reply({"error": echo(request)}, status=503),
        "error_in_a_200": lambda request: Reply({"error": echo(request)}),
        "html": lambda request: Reply(f"<html>{echo(request)}</html>".encode()),
        "hang": lambda request: Reply(held_until=threading.Event()),
        "redirect": lambda request: Reply(status=302, headers=[("Location", elsewhere.url + request.target)]),
        "foreign_link": lambda request: pointing_to(elsewhere.url + request.target, "next_url", api.page(request)),
        "loop": lambda request: pointing_to(api.url + request.target, "next_url", api.page(request)),
    }


def read_well_and_badly(project, api, elsewhere, keys, only=None):
    """Yield the receipt of a good read, and then of one that meets each trouble."""
    project.define(
        api.source("next_url", size=10) | keys | {"timeout": "250ms"}, retry={"attempts": 2, "max_wait": "5ms"}
    )
    yield project.run()
    sent = echo(api.requests[-1])
    assert any(form in sent for form in (MARK, BASIC))
    for name, trouble in troubles(api, elsewhere).items():
        if only is None or name in only:
            api.clear_hooks()
            on_page_holding(api, 450, trouble)
            yield project.run_to_failure()


def assert_no_secret_in(**texts):
    leaks = [
        (place, line) for place, text in texts.items() for line in text.splitlines() if MARK in line or BASIC in line
    ]
    assert leaks == []


@pytest.mark.parametrize("place", PLACES)
def test_a_secret_from_the_environment_is_never_shown_stored_or_queued(project, api, elsewhere, place):
    keys = PLACES[place]("${PLAIN_SECRET}" if place == "path" else "${SECRET}")
    only = None if place in ("bearer", "api_key_param", "path") else ("unauthorized", "error_in_a_200", "loop")
    stored = []
    with watching_the_broker(project.cluster) as commands:
        for receipt in read_well_and_badly(project, api, elsewhere, keys, only):
            # After each run, since a later one may clear the checkpoints of an earlier.
            stored += [json.dumps(receipt), project.cluster.store.dump()]
    assert any("LPUSH" in command for command in commands)
    assert_no_secret_in(
        receipts_and_store="\n".join(stored), broker="\n".join(commands), logs=project.cluster.worker_logs()
    )


def test_a_key_echoed_in_next_links_is_in_no_checkpoint_and_no_output(project, api):
    on_page_holding(api, 450, lambda request: Reply({"error": echo(request)}, status=503))
    project.define(api.source("link", size=10) | PLACES["api_key_param"]("${SECRET}"))
    failed = project.command("run", project.sync, "--job-run-id", project.sync)
    assert_no_secret_in(store=project.cluster.store.dump(), destination=project.warehouse.dump())
    shown = [project.command(*words) for words in (["show", project.sync], ["check"])]
    api.clear_hooks()
    resumed = project.command("resume", project.sync, "--json")

    assert (failed.returncode, resumed.returncode, project.rows()) == (1, 0, api.rows)
    assert {request.query["api_key"] for request in api.requests} == {SECRET}
    assert_no_secret_in(output="\n".join(command.out + command.err for command in [failed, *shown, resumed]))


def test_a_secret_that_is_not_a_valid_header_is_not_quoted_in_the_error(project, api):
    project.define(api.source("none") | PLACES["bearer"]("${BROKEN_SECRET}"))
    command = project.command("run", project.sync)
    assert command.returncode in (1, 2)
    assert "Traceback" not in command.err
    assert_no_secret_in(
        output=command.out + command.err, store=project.cluster.store.dump(), logs=project.cluster.worker_logs()
    )


def test_a_token_written_in_the_file_is_masked_in_logs_and_receipts(project_on, private_cluster, api, elsewhere):
    project = project_on(private_cluster(processes=1))
    receipts = []
    with watching_the_broker(project.cluster) as commands:
        for place in ("basic", "api_key_param"):
            api.clear_hooks()
            only = ("unauthorized", "error_in_a_200", "redirect", "loop")
            receipts += read_well_and_badly(project, api, elsewhere, PLACES[place](SECRET), only)
    assert_no_secret_in(receipts=json.dumps(receipts), broker="\n".join(commands), logs=project.cluster.worker_logs())
