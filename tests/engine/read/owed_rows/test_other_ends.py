"""Owed rows and dead letters go by themselves only to the destination that they were for, from the same source."""

import os
from unittest import mock

import pytest

import rowcall
from rowcall.connectors.testing import Reply
from rowcall.records.advice import first_step
from support.processes import child_environment
from support.receiver import Receiver, tally
from support.shop import Contacts, Shop, Table, at, counts, define

INCREMENTAL = {"mode": "upsert", "incremental": {"field": "changed", "param": "since"}}


def retry(project, *options):
    return project.command("retry", "--sync", project.sync, "--json", *options).receipt


def asks_for_the_flag(receipt):
    return first_step(receipt["advice"]).endswith("--to-new-destination")


def bearer(token):
    return {"auth": {"type": "bearer", "token": token}}


@pytest.fixture
def sandbox(project, shop, contacts):
    """An incremental sync that owes the first of two rows."""
    for id in (1, 2):
        shop.put(id, name="sandbox", changed=at(hours=id))
    contacts.refuse(1)
    define(project, shop.source(**bearer("test")), contacts, **INCREMENTAL)
    assert project.run()["owed"] == 1
    contacts.refuse()


@pytest.mark.parametrize("changed", ["source", "destination", "both", "token", "account", "destination token"])
def test_a_sandbox_row_stays_owed_until_it_is_sent_on_purpose(project, shop, contacts, sandbox, changed):
    with Shop() as live, Contacts() as production:
        source = {"source": live, "both": live}.get(changed, shop).source(**bearer("test"))
        destination = production if changed in ("destination", "both") else contacts
        if changed == "account":
            define(project, source | {"account": "test"}, destination, **INCREMENTAL)
            contacts.refuse(1)
            project.run()
            contacts.refuse()
        source |= {"token": bearer("live"), "account": {"account": "live"}}.get(changed, {})
        shop.rows = live.rows = [{"id": 3, "name": "live", "changed": at(hours=3)}]
        block = destination.block() | (bearer("live") if changed == "destination token" else {})
        define(project, source, mock.Mock(block=lambda: block), **INCREMENTAL)
        for receipt in (retry(project), project.run()):
            assert (receipt["owed"], asks_for_the_flag(receipt), 1 in destination.held) == (1, True, False)
        receipt = retry(project, "--to-new-destination")
        assert (receipt["owed"], receipt["notices"], destination.held[1]["name"]) == (0, [], "sandbox")


@pytest.mark.parametrize("how", ["run", "retry"])
def test_a_respelt_address_and_rotated_credentials_keep_them(project, shop, contacts, sandbox, how):
    block = contacts.block() | bearer("new") | {"url": contacts.url.replace("127.0.0.1", "localhost") + "/"}
    source = shop.source(params={"page_size": 50}, **bearer("rotated"))
    define(project, source, mock.Mock(block=lambda: block), **INCREMENTAL)
    receipt = project.run() if how == "run" else retry(project)
    assert (receipt["owed"], contacts.held[1]["name"]) == (0, "sandbox")


def test_a_row_waits_for_the_token_or_the_account_that_it_was_meant_for(sender, receiver):
    receiver.refuse_ids(1)
    sender.send([{"id": 1}, {"id": 2}], to=bearer("test"))
    sender.define([{"id": 2}], to=bearer("live"))
    assert tally(sender.retry()) == (0, 0, 1)
    sender.define([{"id": 2}], to=bearer("test") | {"account": "sandbox"})
    assert tally(sender.retry()) == (0, 1, 1)
    sender.define([{"id": 2}], to=bearer("rotated") | {"account": "sandbox"})
    receiver.refuse_ids()
    assert tally(sender.retry()) == (1, 0, 0)


def test_they_go_again_once_the_sync_points_back(sender, receiver):
    receiver.refuse_ids(1)
    first = sender.send([{"id": 1, "v": 1}, {"id": 2}])
    receiver.refuse_ids()
    with Receiver() as other:
        assert tally(sender.send([{"id": 1, "v": 2}], to={"url": other.url})) == (1, 0, 1)
    sender.define()
    assert tally(sender.retry(first)) == (1, 0, 0)


def test_one_is_not_moved_over_a_newer_version(sender, receiver):
    receiver.refuse_ids(1, 2, 3)
    first = sender.send([{"id": id, "v": "old"} for id in (1, 2, 3, 4)])
    receiver.refuse_ids(2)
    assert tally(sender.send([{"id": id, "v": "new"} for id in (1, 2)], to={"path": "/new"})) == (1, 1, 4)
    receiver.refuse_ids()
    with mock.patch.dict(os.environ, child_environment(sender.project.cluster.variables), clear=True):
        receipt = rowcall.retry(first["job_run_id"], file=sender.project.file, to_new_destination=True)
    assert tally(receipt) == (2, 0, 0)
    assert {id: row["v"] for id, row in receiver.latest.items()} == {1: "new", 2: "new", 3: "old", 4: "old"}


@pytest.mark.parametrize("first", ["run", "retry"])
def test_an_append_does_not_give_its_new_destination_an_owed_row_twice(project, shop, first):
    shop.rows = [{"id": 1, "name": "long", "changed": at(hours=1)}, {"id": 2, "name": "x", "changed": at(hours=2)}]
    keys = INCREMENTAL | {"mode": "append"}
    project.define(shop.source(), destination={"table": f"{project.table}_old"}, types={"name": "varchar(1)"}, **keys)
    assert project.run()["owed"] == 1
    project.define(shop.source(), **keys)
    if first == "retry":
        retry(project, "--to-new-destination")
    project.run()
    receipt = retry(project, "--to-new-destination")
    assert (receipt["owed"], [row["id"] for row in project.rows()]) == (0, [1, 2])


def test_an_api_is_not_given_an_owed_row_with_no_key_twice(sender, receiver):
    receiver.refuse_ids(1)
    sender.send([{"id": 1}, {"id": 2}], mode="append", key=[])
    with Receiver() as other:
        assert tally(sender.send([{"id": 1}, {"id": 2}], to={"url": other.url}, mode="append", key=[])) == (2, 0, 1)
        assert tally(retry(sender.project, "--to-new-destination")) == (0, 0, 0)


def test_a_dead_letter_waits_too(project, contacts):
    project.file.with_name("rows.jsonl").write_text('{"id": 1}\n{"id": 2\n')
    source, table = {"type": "file", "path": "rows.jsonl"}, Table(project)
    define(project, source, contacts, mode="upsert")
    assert project.run()["owed"] == 1
    letter = project.command("dead-letters", "--sync", project.sync, "--json").receipt
    project.file.with_name("mended.jsonl").write_text(f'{{"id": {letter["id"]}, "body": "{{\\"id\\": 2}}"}}')
    define(project, source, table, mode="upsert")
    receipt = retry(project, "--corrected", "mended.jsonl")
    assert (counts(receipt), receipt["owed"], asks_for_the_flag(receipt)) == ({}, 1, True)
    assert (retry(project, "--to-new-destination")["owed"], table.rows()) == (0, [{"id": 2}])


def test_what_no_read_can_confirm_waits_after_the_credentials_change(project, contacts):
    project.file.with_name("crm.py").write_text("def rows():\n    return [{'id': 1}, 'no row', {'id': 3}]\n")
    source = {"type": "python", "function": "crm:rows"}
    define(project, source | {"config": {"token": "test"}}, contacts, mode="upsert")
    contacts.refuse(1)
    assert project.run()["owed"] == 2
    contacts.refuse()
    letter = project.command("dead-letters", "--sync", project.sync, "--json").receipt
    project.file.with_name("mended.jsonl").write_text(f'{{"id": {letter["id"]}, "body": "{{\\"id\\": 2}}"}}')
    define(project, source | {"config": {"token": "live"}}, contacts, mode="upsert")
    receipt = retry(project, "--corrected", "mended.jsonl")
    assert (receipt["owed"], asks_for_the_flag(receipt), set(contacts.held)) == (2, True, {3})
    assert (retry(project, "--to-new-destination")["owed"], set(contacts.held)) == (0, {1, 2, 3})


@pytest.mark.parametrize("changed", ["API", "TOKEN"])
def test_a_resumed_retry_does_not_follow_a_variable_elsewhere(private_cluster, project_on, shop, contacts, changed):
    cluster, variables = private_cluster(workers=0), {"API": contacts.url, "TOKEN": "test-token"}
    project, [worker] = project_on(cluster), cluster.start_workers(processes=1, variables=variables)
    shop.rows = [{"id": 1}, {"id": 2}]
    contacts.refuse(1)
    block = contacts.block() | {"url": "${API}"} | bearer("${TOKEN}")
    define(project, shop.source(), mock.Mock(block=lambda: block), mode="upsert")
    project.run()
    contacts.intercept = lambda request: Reply(status=401)
    stopped = retry(project)
    worker.stop()
    contacts.intercept, contacts.refused = lambda request: None, set()
    shop.remove(1)
    with Contacts() as production:
        variables[changed] = {"API": production.url, "TOKEN": "live-token"}[changed]
        cluster.start_workers(processes=1, variables=variables)
        receipt = project.command("resume", stopped["job_run_id"], "--json").receipt
        assert (stopped["status"], receipt["owed"], [*production.held, *contacts.held]) == ("failed", 1, [2])
