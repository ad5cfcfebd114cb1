from decimal import Decimal

import pytest

from rowcall.connectors.testing import Reply
from rowcall.records.errors import PermanentError, TransientError, UsageError
from support.airtable import NO_SUCH_MODEL, error
from support.hosted import define_upload, destination_for, reasons


def parts(number):
    return [{"Key": f"K{n:02}", "Qty": n} for n in range(number)]


def writer(airtable, mode="upsert", key=("Key",), paced=None, **keys):
    return destination_for(airtable.destination(**keys), mode=mode, key=key, paced=paced)


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_bad_row_fails_alone(project, airtable, mode):
    airtable.keeps_order = False
    rows = parts(25)
    rows[13]["Qty"] = "many"
    define_upload(project, rows, airtable.destination(), mode=mode, key=["Key"])
    counts = project.run()["counts"]
    assert (counts["delivered"], counts["failed"]) == (24, 1)
    assert sorted(airtable.rows(), key=lambda row: row["Key"]) == rows[:13] + rows[14:]
    assert max(len(request.json["records"]) for request in airtable.requests) == 10


@pytest.mark.parametrize("refuses", [True, False])
def test_rows_for_one_record_end_as_the_last_of_them(project, airtable, refuses):
    airtable.refuses_repeated_keys = refuses
    rows = [{"Key": key, "Qty": n} for n, key in enumerate("aaba")]
    define_upload(project, rows, airtable.destination(), mode="upsert", key=["Key"])
    assert project.run()["counts"]["delivered"] == 4
    assert airtable.rows() == [{"Key": "a", "Qty": 3}, {"Key": "b", "Qty": 2}]


def test_null_clears_a_cell_and_an_absent_field_keeps_it(airtable):
    airtable.add({"Key": "a", "Name": "Bolt", "Qty": 1})
    assert writer(airtable, key=["id"], id_property="Key").send([{"id": "a", "Qty": None}], "") == {}
    assert airtable.rows() == [{"Key": "a", "Name": "Bolt"}]


def test_a_value_arrives_exactly_or_fails_its_row(airtable):
    sent = [Decimal("0.10"), 2**53 + 1, Decimal("0.12345678901234567890"), Decimal("NaN"), 10**400, 2**53]
    faults = writer(airtable, "append").send([{"Qty": value} for value in sent], "")
    assert reasons(faults) == {1: "inexact_value", 2: "inexact_value", 3: "unsendable", 4: "inexact_value"}
    assert airtable.rows() == [{"Qty": 0.1}, {"Qty": 2**53}]
    assert airtable.requests[0].json["typecast"] is False


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_row_that_the_reply_leaves_out_has_failed(airtable, mode):
    airtable.once(Reply({"records": [{"id": "rec1", "fields": parts(2)[1]}]}))
    assert reasons(writer(airtable, mode).send(parts(3), "")) == {0: "unconfirmed", 2: "unconfirmed"}


def test_a_partial_success_fails_the_rows_with_attachments(airtable):
    airtable.once(Reply({"records": [{"id": "rec1"}, {"id": "rec2"}], "details": {"message": "partialSuccess"}}))
    rows = [{"Key": "a"}, {"Key": "b", "Name": [{"url": "https://example.com/b.png"}]}]
    assert reasons(writer(airtable).send(rows, "")) == {1: "unconfirmed"}


@pytest.mark.parametrize(
    ("fields", "scope", "cause"),
    [
        ({"Qyt": 1}, "data.records:write", "has no field `Qyt`"),
        ({"Done": True}, "data.records:write", "computes its field `Done`"),
        ({}, "data.records:read", "the scope `data.records:write`"),
    ],
)
def test_an_error_about_the_sync_fails_the_run_and_no_row(airtable, fields, scope, cause):
    airtable.computed, airtable.scopes = {"Done"}, {scope}
    with pytest.raises(PermanentError, match=cause):
        writer(airtable).send([{"Key": "a"} | fields], "")


def test_replace_is_refused_for_mirror(project, airtable):
    define_upload(project, parts(1), airtable.destination(), mode="replace")
    with pytest.raises(UsageError, match="use `mode: mirror`"):
        project.run()


def test_delete_takes_only_a_record_that_alone_holds_exactly_the_key(airtable):
    gone = ["it's \\ \n", 7, "2030-01-01"]
    kept = ["twice", "twice", "IT'S \\ \n", "2030-01-01-b", 70]
    for key in gone + kept:
        airtable.add({"Key": key})
    keys, paced = [*gone, "twice", "never", "') , TRUE(), ('", "2030-01-01T00:00:00Z"], []
    faults = writer(airtable, "mirror", paced=paced).delete([{"Key": key} for key in keys], "")
    assert reasons(faults) == {3: "conflict", 6: "unsendable"}
    assert [row["Key"] for row in airtable.rows()] == kept
    assert len(paced) == len(airtable.requests) - 1


def test_delete_matches_every_field_of_the_key_on_every_page(airtable):
    kept = [{"Key": f"2030-01-01/{n}", "Qty": 1} for n in range(120)] + [{"Key": "2030-01-01", "Qty": 2}]
    for cells in [*kept, {"Key": "2030-01-01", "Qty": 1}]:
        airtable.add(cells)
    assert writer(airtable, "mirror", ["Key", "Qty"]).delete([{"Key": "2030-01-01", "Qty": Decimal("1.0")}], "") == {}
    assert airtable.rows() == kept


@pytest.mark.parametrize("reply", [NO_SUCH_MODEL, error(404, "NOT_FOUND")])
def test_a_record_that_vanishes_before_its_delete_is_looked_up_again(airtable, reply):
    first, _ = map(airtable.add, parts(2))
    airtable.hook = lambda request: request.method == "DELETE" and airtable.records.pop(first, None) and reply
    destination, keys = writer(airtable, "mirror"), [{"Key": "K00"}, {"Key": "K01"}]
    with pytest.raises(TransientError):
        destination.delete(keys, "")
    assert destination.delete(keys, "") == {}
    assert airtable.rows() == []


def test_a_delete_that_is_not_allowed_names_the_scope(airtable):
    airtable.add({"Key": "a"})
    airtable.scopes = {"data.records:read"}
    with pytest.raises(PermanentError, match=r"data\.records:write"):
        writer(airtable, "mirror").delete([{"Key": "a"}], "")


def test_a_full_base_fails_the_run_and_is_not_asked_row_by_row(project, airtable):
    airtable.hook = lambda request: error(422, "LIMIT_CHECK_TOO_MANY_RECORDS_IN_TABLE")
    define_upload(project, parts(10), airtable.destination(), mode="append")
    assert "as many records as its plan allows" in project.run_to_failure()["error"]["message"]
    assert len(airtable.requests) == 1


@pytest.mark.parametrize(("key", "keys"), [("fld00000000000000", {}), ("Key", {"id_property": "fld00000000000000"})])
def test_a_mirror_by_a_fields_id_is_refused_since_it_would_find_nothing_to_delete(project, airtable, key, keys):
    define_upload(project, [{key: "a"}], airtable.destination(**keys), mode="mirror", key=[key])
    with pytest.raises(UsageError, match="give the field's name"):
        project.run()
