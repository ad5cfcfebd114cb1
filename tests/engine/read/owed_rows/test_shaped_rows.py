"""An owed row is kept as it was shaped, and is read again once the shaping has changed."""

import json
import uuid
from hashlib import sha256

import pytest

from rowcall.connectors.testing import Reply
from support.shop import Table, at, counts, define

OLD = {"id": "id", "name": "name"}
NEW = {"id": "id", "name": "label"}
INCREMENTAL = {"incremental": {"field": "changed", "param": "since"}}


@pytest.fixture
def picky(project, shop):
    """A table with no key of its own, which refuses the second of the shop's rows under OLD."""
    for id in (1, 2, 3):
        shop.put(id, name="bad" if id == 2 else f"name {id}", label=f"label {id}", changed=at(hours=id))
    return Table(project, "id bigint, name text CHECK (name <> 'bad')")


def retry(project):
    return project.command("retry", "--sync", project.sync, "--json").receipt


def names(table):
    return [row["name"] for row in table.rows()]


def test_a_dropped_or_hashed_field_of_a_failed_row_is_not_stored(sender, end):
    ssn, email = uuid.uuid4().hex, uuid.uuid4().hex
    rows = [{"id": id, "v": v, "ssn": ssn, "email": email} for id, v in ((1, -1), (2, 2))]
    for _ in range(2):  # The second run brings the owed row up to date.
        sender.send(rows, to=end.to, columns={"id": "id", "v": "v", "note": "sha256(email)"})
    dump = sender.project.cluster.store.dump()
    assert (ssn in dump, email in dump) == (False, False)
    assert [each["row"] for each in sender.failures()] == [
        {"id": 1, "v": -1, "note": sha256(email.encode()).hexdigest()}
    ]
    end.mend()
    assert (sender.retry()["owed"], end.values()) == (0, {1: -1, 2: 2})


@pytest.mark.parametrize("edit", [{"columns": NEW}, {"where": "id != `2`"}, {"columns": {}}], ids=str)
def test_a_retry_does_not_send_a_row_of_older_shaping(project, shop, either_destination, edit):
    shop.rows = [{"id": id, "name": "old", "label": "new"} for id in (1, 2)]
    either_destination.refuse(2)
    define(project, shop.source(), either_destination, mode="upsert", columns=OLD)
    project.run()
    either_destination.refuse()
    define(project, shop.source(), either_destination, mode="upsert", **{"columns": OLD} | edit)
    refused = project.command("retry", "--sync", project.sync)
    assert (refused.returncode, refused.out, len(either_destination.rows())) == (2, "", 1)
    assert "1 row cannot be resent, since the shaping has changed" in refused.err


@pytest.mark.parametrize(
    "keys", [{}, {"changes_only": True}, INCREMENTAL, INCREMENTAL | {"changes_only": True}], ids=str
)
def test_the_next_run_reads_it_again(project, shop, either_destination, keys):
    for id in (1, 2, 3):
        shop.put(id, name="old", label="new", changed=at(hours=id))
    either_destination.refuse(1)
    define(project, shop.source(), either_destination, mode="upsert", columns=OLD, **keys)
    assert project.run()["owed"] == 1
    either_destination.refuse()
    define(project, shop.source(), either_destination, mode="upsert", columns=NEW, **keys)
    assert project.run()["owed"] == 0
    assert either_destination.rows()[0] == {"id": 1, "name": "new"}


@pytest.mark.parametrize("key", [["id"], []], ids=["keyed", "keyless"])
def test_an_incremental_append_reads_it_again_and_doubles_no_other(project, shop, picky, key):
    define(project, shop.source(), picky, mode="append", key=key, columns=OLD, **INCREMENTAL)
    assert project.run()["owed"] == 1
    define(project, shop.source(), picky, mode="append", key=key, columns=NEW, **INCREMENTAL)
    shop.page_size = 1
    shop.intercept = lambda request: Reply(status=403) if request.query.get("cursor") == "2" else None
    stopped = project.run_to_failure()
    shop.intercept = lambda request: None
    receipt = project.command("resume", stopped["job_run_id"], "--json").receipt
    assert (counts(receipt), receipt["owed"]) == ({"read": 2, "delivered": 1, "unchanged": 1}, 0)
    assert names(picky) == ["name 1", "label 2", "name 3"]


def test_a_file_that_was_read_is_read_again_for_its_owed_row_alone(project, shop, picky):
    project.file.with_name("a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in shop.rows))
    for columns, owed in ((OLD, 1), (NEW, 0)):
        define(project, {"type": "file", "path": "*.jsonl"}, picky, mode="append", columns=columns, incremental={})
        assert project.run()["owed"] == owed
    assert names(picky) == ["name 1", "label 2", "name 3"]


def test_it_is_read_again_under_its_parent(project, shop, picky):
    source = shop.source(params={"of": "{parent}"}, for_each={"values": ["p"], "as": "parent"})
    for name, owed in (("name", 1), ("join(' ', [parent, label])", 0)):
        define(project, source, picky, mode="append", columns={"id": "id", "name": name}, **INCREMENTAL)
        assert project.run()["owed"] == owed
    assert names(picky) == ["name 1", "p label 2", "name 3"]


def test_it_is_found_under_its_old_key(project, shop, contacts):
    shop.rows = [{"id": 1, "next": 2}, {"id": 2, "next": 3}]
    contacts.refuse(2)
    define(project, shop.source(), contacts, mode="upsert", columns={"id": "id"})
    project.run()
    contacts.refuse(3)
    define(project, shop.source(), contacts, mode="upsert", columns={"id": "next"})
    assert project.command("retry", "--sync", project.sync).returncode == 2
    assert project.run()["owed"] == 1
    assert project.command("failures", "--sync", project.sync, "--rows", "--json").receipt["row"] == {"id": 3}


def test_one_that_the_new_where_leaves_out_is_no_longer_owed(project, shop, picky):
    for where, owed in ((None, 1), ("name != 'bad'", 0)):
        define(project, shop.source(), picky, mode="append", columns=OLD, where=where, **INCREMENTAL)
        assert project.run()["owed"] == owed
    assert names(picky) == ["name 1", "name 3"]


def test_one_that_the_source_has_lost_stays_owed_and_is_sought_once(project, shop, picky):
    define(project, shop.source(), picky, mode="append", columns=OLD, **INCREMENTAL)
    project.run()
    shop.remove(2)
    define(project, shop.source(), picky, mode="append", columns=NEW, **INCREMENTAL)
    assert project.run()["owed"] == 1
    shop.requests.clear()
    receipt = project.run()
    assert (receipt["owed"], [it["action"] for it in receipt["advice"][0]["actions"]]) == (1, ["failures", "discard"])
    assert all("since" in request.query for request in shop.requests)


def test_rows_with_no_key_that_only_the_new_shaping_tells_apart_are_not_guessed_at(project, shop, picky):
    shop.rows[0]["name"] = "bad"
    for columns in ({"name": "name"}, NEW):
        define(project, shop.source(), picky, mode="append", key=[], columns=columns, **INCREMENTAL)
        assert project.run()["owed"] == 2
    assert names(picky) == ["name 3"]
