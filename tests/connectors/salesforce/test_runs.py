"""The examples of docs/connectors/salesforce.md, over several runs."""

import pytest

from support.oauth import Provider

COLUMNS = {"Key__c": "ref", "Name": "name"}


def people(numbers):
    return [{"ref": f"k{number}", "name": f"n{number}"} for number in numbers]


def test_incremental_with_the_address_from_another_host(project, org):
    stamps = [f"2020-01-0{day}T00:00:00.000+0000" for day in (1, 2, 3, 4)]
    first, *_ = org.seed("Account", [{"Name": "old", "SystemModstamp": stamp} for stamp in stamps[:3]])
    with Provider() as login:
        login.extras = {"instance_url": org.url}
        org.intercept = lambda request: setattr(org, "token", login.issued[-1])
        source = {"type": "salesforce", "auth": login.auth(), "object": "Account"}
        project.define(source, mode="upsert", key=["Id"], incremental={"lookback": "10m"})
        assert project.run()["counts"]["delivered"] == 3
        org.record("Account", first).update(Name="new", SystemModstamp=stamps[3])
        org.seed("Account", [{"Name": "late", "SystemModstamp": "2020-01-02T23:55:00.000+0000"}])
        assert project.run()["counts"]["delivered"] == 2
    assert ">= 2020-01-02T23:50:00Z" in org.requests[-1].query["q"]
    assert sorted(row["Name"] for row in project.rows(None)) == ["late", "new", "old", "old"]


@pytest.mark.parametrize("changes_only", [False, True])
@pytest.mark.parametrize("key", ["Key__c", "id"])
def test_mirror_deletes_only_what_it_delivered(sender, org, changes_only, key):
    org.seed("Account", [{"Key__c": "theirs", "Name": "kept"}])
    to = org.destination(object="Account", id_property="Key__c")
    sync = {"mode": "mirror", "key": [key], "columns": {key: "ref", "Name": "name"}, "changes_only": changes_only}
    sender.send(people(range(4)), to=to, **sync)
    counts = sender.send([*people([0, 1]), {"ref": "k2", "name": None}], to=to, **sync)["counts"]
    assert (counts["delivered"], counts["deleted"]) == (1 if changes_only else 3, 1)
    names = {row["Key__c"]: row["Name"] for row in org.records("Account")}
    assert names == {"theirs": "kept", "k0": "n0", "k1": "n1", "k2": None}


def test_clear_blanks_a_record_and_keeps_it(sender, org):
    for rows in (people(range(3)), people(range(2))):
        to = org.destination(object="Account")
        sender.send(rows, to=to, mode="mirror", key=["Key__c"], columns=COLUMNS, on_delete="clear")
    assert [row["Name"] for row in org.records("Account")] == ["n0", "n1", None]


def test_clear_forgives_an_id_that_has_been_purged(sender, org):
    rows = [{"ref": record_id, "name": "a"} for record_id in org.seed("Account", [{}, {}, {}])]
    sync = {"mode": "mirror", "key": ["Id"], "columns": {"Id": "ref", "Name": "name"}, "on_delete": "clear"}
    sender.send(rows, to=org.destination(object="Account"), **sync)
    org.record("Account", rows.pop()["ref"])["IsDeleted"] = True
    assert sender.send(rows, to=org.destination(object="Account"), **sync)["status"] == "completed"


def test_clear_brings_back_no_record_that_someone_deleted(sender, org):
    [deleted] = org.seed("Account", [{"Key__c": "k1"}])
    sync = {"mode": "mirror", "key": ["Key__c"], "columns": COLUMNS, "on_delete": "clear"}
    sender.send(people(range(3)), to=org.destination(object="Account"), **sync)
    org.record("Account", deleted)["IsDeleted"] = True
    receipt = sender.send(people([0]), to=org.destination(object="Account"), **sync)
    assert (receipt["status"], receipt["counts"]["deleted"]) == ("completed", 2)
    assert {row["Key__c"]: row["Name"] for row in org.records("Account")} == {"k0": "n0", "k2": None}
