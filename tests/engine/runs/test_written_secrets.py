"""Secrets that are written out in a definition: sealed where there is a key, and gone once nothing needs them."""

import uuid

import msgspec
import pytest

from rowcall.config.masking import masked, unmasked
from rowcall.config.sync import Endpoint, Notify, Sync
from rowcall.connectors.testing import Reply
from support.processes import wait_until
from support.receiver import Receiver

NO_KEY = {"ROWCALL_SECRET_KEY": ""}


@pytest.fixture
def secret():
    return uuid.uuid4().hex


def define(project, shop, token, **keys):
    shop.rows = [{"id": 1}]
    project.define(shop.source(auth={"type": "bearer", "token": token}), **keys)


def only_take(shop, token):
    shop.intercept = lambda request: (
        None if request.headers["Authorization"] == f"Bearer {token}" else Reply(status=401)
    )


def owe_a_row(project):
    project.warehouse.query(f"CREATE TABLE {project.table} (id bigint CONSTRAINT never CHECK (id < 0))")
    assert project.run()["owed"] == 1
    project.warehouse.query(f"ALTER TABLE {project.table} DROP CONSTRAINT never")


def held(project, table):
    """How many sealed secrets the sync's rows of a table hold."""
    name = "name" if table == "sync_definitions" else "sync"
    found = project.cluster.store.query(f"SELECT definition FROM {table} WHERE {name} = %s", [project.sync])
    return sum(bool(each.sealed) for row in found for each in msgspec.json.decode(row["definition"], type=Sync).masked)


def sync_of(settings):
    end = Endpoint(id="end", type="http", settings=settings)
    parent = Sync(name="parent", workspace="w", mode="append", source=end, destination=end)
    return msgspec.structs.replace(parent, name="child", parent=parent)


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "postgresql://ada:8675309@db/shop"},
        {"url": "host=db password='two 8675309 words' user=ada"},
        {"url": "https://8675309@example.com/{day}?api_key=8675309&day={day}"},
        {"auth": {"type": "basic", "username": "8675309"}},
        {"auth": {"type": "oauth2", "client_secret": "8675309", "token_url": "https://example.com?sig=8675309"}},
        {"headers": {"Authorization": "Bearer 8675309", "X-Key": "${PART}8675309"}},
        {"config": {"accounts": [{"password": 8675309}], "dsn": "mysql://ada:8675309@db"}},
        {"body": {"login": {"token": "{8675309}"}}},
        {"api_key": "8675309"},
    ],
    ids=str,
)
def test_each_way_to_write_a_secret_is_masked_and_restored(settings):
    sync = msgspec.structs.replace(sync_of(settings), notify=Notify(url="https://example.com/hooks/8675309"))
    public, secrets = masked(sync)
    assert b"8675309" not in msgspec.json.encode(public)
    assert unmasked(public, secrets) == sync


def test_references_and_what_is_no_secret_are_left_alone():
    settings = {
        "url": "https://ada:${PASSWORD}@example.com?key=${KEY}",
        "headers": {"Authorization": "Bearer ${TOKEN}"},
    }
    sync = sync_of(settings | {"results": {"key": "id"}, "query": "SELECT 1 WHERE password = :p"})
    assert masked(sync) == (sync, {})


def test_a_secret_is_sealed_and_leaves_with_the_file_and_the_last_resumable_run(project, shop, secret):
    define(project, shop, secret)
    only_take(shop, "another")
    stopped = project.run_to_failure()
    assert secret not in project.cluster.store.dump()

    define(project, shop, "${WORKER_NAME}")
    project.command("apply")
    assert (held(project, "sync_definitions"), held(project, "sync_runs")) == (0, 1)
    only_take(shop, secret)
    assert project.command("resume", stopped["job_run_id"], "--json").receipt["status"] == "completed"
    assert held(project, "sync_runs") == 0


def test_a_run_that_can_no_longer_be_resumed_gives_up_its_secret(project, shop, secret):
    define(project, shop, secret)
    only_take(shop, "another")
    for _ in range(2):
        project.run_to_failure()
        assert held(project, "sync_runs") == 1


def test_a_worker_seals_what_a_command_with_no_key_stored(project, shop, secret):
    define(project, shop, "${WORKER_NAME}")
    owe_a_row(project)
    define(project, shop, secret)
    assert project.command("apply", variables=NO_KEY).returncode == 0
    wait_until(lambda: held(project, "sync_definitions"), "the secret to be sealed")
    assert secret not in project.cluster.store.dump()
    only_take(shop, secret)
    project.file.unlink()  # So the run is made from the stored definition, by a command that cannot open it.
    assert project.command("retry", "--sync", project.sync, "--json", variables=NO_KEY).receipt["status"] == "completed"


def test_a_pending_notification_keeps_only_its_own_address(project, shop, secret):
    with Receiver() as hook:
        hook.refuse = lambda receipt: 503
        define(project, shop, secret, notify={"url": f"{hook.url}/{secret}"})
        project.run()
        assert (held(project, "sync_notifications"), secret in project.cluster.store.dump()) == (1, False)
        hook.refuse = lambda receipt: None
        wait_until(lambda: hook.taken, "the notification")
        assert hook.requests[-1].path == f"/{secret}"


def test_another_key_fails_the_run_and_says_so(project, shop, secret):
    define(project, shop, secret)
    error = project.command("run", project.sync, "--json", variables={"ROWCALL_SECRET_KEY": "other"}).receipt["error"]
    assert (error["code"], "another ROWCALL_SECRET_KEY" in error["message"], shop.requests) == ("auth_failed", True, [])


def test_with_no_key_a_secret_still_leaves(private_cluster, project_on, shop, secret):
    project = project_on(private_cluster(processes=1, variables=NO_KEY))
    define(project, shop, secret)
    only_take(shop, secret)
    owe_a_row(project)
    assert project.cluster.store.dump().count(secret) == 1
    name = project.sync
    project.rename()
    define(project, shop, "${WORKER_NAME}")
    assert project.command("apply", "--prune").returncode == 0
    assert secret not in project.cluster.store.dump()
    assert "Put the sync back" in project.command("retry", "--sync", name, "--json").receipt["error"]["message"]
