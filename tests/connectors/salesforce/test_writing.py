from decimal import Decimal

import pytest

import rowcall
from support import unattached
from support.receiver import tally


def accounts(count):
    return [{"Key__c": f"k{number}", "Name": f"n{number}"} for number in range(count)]


def send(sender, org, rows, *, mode="upsert", key=("Key__c",), **keys):
    return sender.send(rows, to=org.destination(**{"object": "Account"} | keys), mode=mode, key=key)


def stored(org):
    return sorted(org.records("Account", "Key__c", "Name"), key=lambda row: int(row["Key__c"][1:]))


def mirror(org, key="Key__c"):
    return unattached.destination(org.destination(object="Account"), mode="mirror", key=[key])


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_rows_arrive_in_batches_that_salesforce_takes(sender, org, mode):
    sender.page_size = 1000
    assert tally(send(sender, org, accounts(450), mode=mode)) == (450, 0, 0)
    assert stored(org) == accounts(450)
    assert sorted(len(request.json["records"]) for request in org.requests) == [50, 200, 200]


def test_a_repeated_key_ends_as_its_last_version_and_null_clears(sender, org):
    org.seed("Account", accounts(2))
    rows = [{"Key__c": "k0", "Name": "b"}, {"Key__c": "k1", "Name": None}, {"Key__c": "k0", "Name": "c"}]
    assert tally(send(sender, org, rows)) == (3, 0, 0)
    assert stored(org) == [rows[2], rows[1]]


def test_the_key_goes_into_id_property_where_the_rows_lack_it(sender, org):
    assert tally(send(sender, org, [{"id": "k0", "Name": "n0"}], key=["id"], id_property="Key__c")) == (1, 0, 0)
    assert stored(org) == accounts(1)


def test_id_property_is_found_in_any_letter_case(sender, org):
    rows = [{"id": 7, "key__c": "k0", "Name": "n0"}]
    assert tally(send(sender, org, rows, key=["id"], id_property="Key__c")) == (1, 0, 0)
    assert stored(org) == accounts(1)


def test_matching_on_id_updates_and_never_creates(sender, org):
    [known], unknown = org.seed("Account", accounts(1)), "001000000000099AAA"
    receipt = send(sender, org, [{"id": known, "Name": "new"}, {"id": unknown, "Name": "x"}], key=["id"])
    assert sender.reasons(receipt) == {unknown: (200, "missing_reference")}
    assert org.records("Account", "Name") == [{"Name": "new"}]


def test_a_row_without_its_match_field_fails_alone(org):
    faults = mirror(org).send([{"Key__c": " ", "Name": "a"}, *accounts(1)], "place")
    assert ({index: fault.reason for index, fault in faults.items()}, stored(org)) == ({0: "null_key"}, accounts(1))


def test_errors_inside_a_200_are_failed_records(sender, org):
    org.refuse = lambda record: {"k1": "REQUIRED_FIELD_MISSING", "k2": "SOMETHING_NEW"}.get(record["Key__c"])
    receipt = send(sender, org, accounts(4))
    assert tally(receipt) == (2, 2, 2)
    assert sender.reasons(receipt) == {"k1": (200, "null_value"), "k2": (200, "refused")}


def test_a_locked_row_is_sent_again_alone(sender, org):
    locks = {"k1": 2, "k2": 99}

    def refuse(record):
        locks[record["Key__c"]] = locks.get(record["Key__c"], 0) - 1
        return "UNABLE_TO_LOCK_ROW" if locks[record["Key__c"]] >= 0 else None

    org.refuse = refuse
    receipt = send(sender, org, accounts(3), mode="append")
    assert stored(org) == accounts(2)
    assert sender.reasons(receipt) == {"k2": (200, "conflict")}


def test_too_few_results_confirm_no_row(sender, org):
    org.tamper = lambda request, reply: reply.body.pop()
    assert set(sender.reasons(send(sender, org, accounts(3))).values()) == {(200, "unconfirmed")}


def test_a_value_that_json_lacks_fails_its_row_alone(org):
    faults = mirror(org).send([{"Key__c": "k9", "Name": Decimal("NaN")}, *accounts(1)], "place")
    assert ({index: fault.reason for index, fault in faults.items()}, stored(org)) == ({0: "unsendable"}, accounts(1))


@pytest.mark.parametrize(
    ("extra", "keys", "whole", "words"),
    [
        ({"Nmae": "x"}, {}, True, "no field `Nmae`"),
        ({"Nmae": "x"}, {}, False, "no field `Nmae`"),
        ({"SystemModstamp": "x"}, {}, True, "cannot write `Account.SystemModstamp`"),
        ({"id": 1}, {}, True, "only Salesforce sets"),
        ({}, {"object": "Acount"}, True, "no object `Acount`"),
        ({}, {"object": "Acount", "mode": "append"}, True, "no object `Acount`"),
        ({}, {"id_property": "Name"}, True, "no external ID"),
    ],
)
def test_a_wrong_name_fails_the_run_and_no_row(sender, org, extra, keys, whole, words):
    org.unknown_field_fails_request = whole
    receipt = send(sender, org, [row | extra for row in accounts(2)], **keys)
    assert words in receipt["error"]["message"]
    assert (receipt["status"], receipt["counts"]["failed"], stored(org)) == ("failed", 0, [])


def test_delete_removes_just_those_keys_however_long_and_forgives_the_gone(org):
    keys = [{"Key__c": f"{number}'{'x' * 200}"} for number in range(200)]
    org.seed("Account", keys[1:] + accounts(1))
    assert mirror(org).delete(keys, "place") == {}
    assert stored(org) == accounts(1)


def test_delete_spares_what_it_cannot_be_sure_of(org):
    org.seed("Account", [{"Key__c": key} for key in ("twice", "twice", "RENAMED", "kept")])
    org.refuse = lambda record: "DELETE_FAILED"
    faults = mirror(org).delete([{"Key__c": key} for key in ("twice", "renamed", "kept")], "place")
    assert {index: fault.reason for index, fault in faults.items()} == {0: "duplicate_key", 2: "refused"}


def test_delete_by_id_can_be_repeated(org):
    first, second = org.seed("Account", accounts(2))
    for _ in range(2):
        assert mirror(org, "Id").delete([{"Id": second}, {"Id": f"x,{first}"}], "place") == {}
    assert stored(org) == accounts(1)


def test_replace_is_refused(sender, org):
    with pytest.raises(rowcall.UsageError, match="mirror"):
        send(sender, org, [], mode="replace")


@pytest.mark.parametrize(("headers", "owner"), [({}, "ann"), ({"sforce-auto-assign": "TRUE"}, "queue")])
def test_assignment_rules_run_only_on_request(org, headers, owner):
    org.define("Lead", Key__c="external", OwnerId="reference")
    org.seed("Lead", [{"Key__c": "k", "OwnerId": "ann"}])
    org.assignment_rule = {"OwnerId": "queue"}
    leads = unattached.destination(org.destination(object="Lead", headers=headers), mode="upsert", key=["Key__c"])
    assert leads.send([{"Key__c": "k"}], "") == {}
    assert org.records("Lead", "OwnerId") == [{"OwnerId": owner}]
