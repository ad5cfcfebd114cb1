from datetime import UTC, datetime
from decimal import Decimal

import pytest

from rowcall.connectors.testing import Reply
from rowcall.records.errors import PermanentError, ServerChoked, UsageError
from support.hosted import define_upload, destination_for, reasons
from support.hubspot import error


def people(number):
    return [{"email": f"p{n}@example.com", "city": "Oslo"} for n in range(number)]


def writer(hubspot, mode="upsert", key=("email",), paced=None, **keys):
    return destination_for(hubspot.destination(**keys), mode=mode, key=key, paced=paced)


@pytest.mark.parametrize("mode", ["append", "upsert"])
@pytest.mark.parametrize(("per_record", "traces"), [(False, True), (True, True), (True, False)])
def test_a_bad_row_fails_alone(project, hubspot, mode, per_record, traces):
    hubspot.errors_per_record, hubspot.echoes_trace_ids = per_record, traces
    rows = people(230)
    rows[117]["email"] = "nobody"
    define_upload(project, rows, hubspot.destination(), mode=mode, key=["email"])
    counts = project.run()["counts"]
    assert (counts["delivered"], counts["failed"]) == (229, 1)
    assert sorted(row["email"] for row in hubspot.rows()) == sorted(row["email"] for row in rows[:117] + rows[118:])
    assert max(len(request.json["inputs"]) for request in hubspot.requests) == 100


def test_rows_for_one_record_end_as_the_last_of_them(project, hubspot):
    emails = ["ann@example.com", "bo@example.com", "Ann@Example.com", "bo@example.com"]
    rows = [{"email": email, "city": str(n)} for n, email in enumerate(emails)]
    define_upload(project, rows, hubspot.destination(), mode="upsert", key=["email"])
    assert project.run()["counts"]["delivered"] == 4
    assert hubspot.rows() == [{"email": "ann@example.com", "city": "2"}, {"email": "bo@example.com", "city": "3"}]


def test_null_clears_a_property_and_an_absent_field_keeps_it(hubspot):
    hubspot.echoes_trace_ids = False
    hubspot.add(email="ann@example.com", city="Oslo", firstname="Ann")
    assert writer(hubspot).send([{"email": "ANN@example.com", "city": None}], "") == {}
    assert hubspot.rows() == [{"email": "ann@example.com", "firstname": "Ann"}]


def test_values_arrive_as_exact_text_or_fail_their_row(hubspot):
    sent = [True, 2**70, Decimal("1E-8"), ["a", "b"], {"a": 1}, datetime(2030, 1, 1, tzinfo=UTC)]
    sent += [Decimal("NaN"), ["a;b"], "\ud800"]
    faults = writer(hubspot, "append").send([{"city": value} for value in sent], "")
    assert reasons(faults) == {6: "out_of_range", 7: "invalid_value", 8: "unsendable"}
    texts = ["true", str(2**70), "0.00000001", "a;b", '{"a":1}', "2030-01-01T00:00:00Z"]
    assert [row["city"] for row in hubspot.rows()] == texts


def test_id_property_takes_the_rows_field_of_that_name_or_else_its_key(hubspot):
    destination = writer(hubspot, key=["firstname"], id_property="ext_key")
    faults = destination.send([{"firstname": 7}, {"firstname": "Bo", "ext_key": "b"}, {"firstname": " "}], "")
    assert reasons(faults) == {2: "null_key"}
    assert hubspot.rows() == [{"ext_key": "7"}, {"ext_key": "b", "firstname": "Bo"}]


def test_the_record_id_updates_and_never_creates(hubspot):
    id = hubspot.add(city="Oslo")
    destination = writer(hubspot, key=["id"], id_property="hs_object_id")
    assert reasons(destination.send([{"id": 9, "city": "Rome"}, {"id": id, "city": "Bergen"}], "")) == {0: "not_found"}
    assert hubspot.rows() == [{"city": "Bergen"}]
    hubspot.once(error(404, "OBJECT_NOT_FOUND", "Could not get some objects."))
    assert destination.send([{"id": 9, "city": "Rome"}], "").reason == "not_found"
    assert destination.delete([{"id": id}], "") == {}
    assert list(hubspot.archived) == [id]


@pytest.mark.parametrize("errors", [[], [{}], [{"context": {"objectWriteTraceId": ["unheard of"]}}]])
def test_an_input_that_is_confirmed_nowhere_has_failed(hubspot, errors):
    result = {"id": "1", "properties": {"email": "p1@example.com"}}
    hubspot.once(Reply({"status": "COMPLETE", "results": [result], "errors": errors}, 207 if errors else 200))
    assert reasons(writer(hubspot).send(people(3), "")) == {0: "unconfirmed", 2: "unconfirmed"}


def test_a_batch_refused_whole_is_one_fault_and_a_500_is_a_choke(hubspot):
    hubspot.add(email="p1@example.com")
    destination = writer(hubspot, "append")
    assert destination.send(people(2), "")[:2] == (409, "conflict")
    hubspot.once(Reply(status=500))
    with pytest.raises(ServerChoked):
        destination.send(people(1), "")


@pytest.mark.parametrize("per_record", [False, True])
@pytest.mark.parametrize(
    ("fields", "keys", "cause"),
    [
        ({"cty": "Oslo"}, {}, "no property `cty`. Did you mean `city`?"),
        ({"createdate": "2030"}, {}, "`createdate` of HubSpot's `contacts`"),
        ({}, {"id_property": "city"}, "`city`, which is not a unique property"),
        ({}, {"object": "contracts"}, "no such object"),
    ],
)
def test_an_error_about_the_sync_fails_the_run_and_no_row(hubspot, per_record, fields, keys, cause):
    hubspot.errors_per_record = per_record
    with pytest.raises(PermanentError) as raised:
        writer(hubspot, **keys).send([people(1)[0] | fields], "")
    assert cause in raised.value.message


def test_an_unknown_property_is_also_found_among_an_errors_details(hubspot):
    detail = {"code": "PROPERTY_DOESNT_EXIST", "context": {"propertyName": ["city"]}}
    hubspot.once(error(400, "VALIDATION_ERROR", "Invalid input", errors=[detail]))
    with pytest.raises(PermanentError, match="no property `city`"):
        writer(hubspot).send(people(1), "")


def test_a_missing_scope_is_named(project, hubspot):
    hubspot.scopes = {"read"}
    define_upload(project, people(2), hubspot.destination(), mode="append")
    receipt = project.run_to_failure()
    assert (receipt["error"]["code"], receipt["counts"]["failed"]) == ("auth_failed", 0)
    assert "`crm.objects.contacts.write`" in receipt["error"]["message"]


@pytest.mark.parametrize(
    ("sync", "advice"),
    [({"mode": "replace"}, "use `mode: mirror`"), ({"mode": "upsert", "key": ["a", "b"]}, "shorten `key`")],
)
def test_a_sync_that_cannot_work_is_refused_before_it_runs(project, hubspot, sync, advice):
    define_upload(project, people(1), hubspot.destination(), **sync)
    with pytest.raises(UsageError, match=advice):
        project.run()


def test_delete_archives_only_the_records_that_hold_the_keys(hubspot):
    gone, paced = hubspot.add(email="ann@example.com"), []
    hubspot.add(email="bo@example.com", hs_additional_emails="old@example.com")
    keys = [{"email": email} for email in ("ann@example.com", "old@example.com", "never@example.com", gone)]
    assert writer(hubspot, "mirror", paced=paced).delete(keys, "") == {}
    assert list(hubspot.archived) == [gone]
    assert len(paced) == len(hubspot.requests) - 1


def test_a_key_is_never_taken_for_a_record_id(hubspot):
    other = hubspot.add(ext_key="a")
    own = hubspot.add(ext_key=other)
    assert writer(hubspot, "mirror", ["id"], id_property="ext_key").delete([{"id": int(other)}], "") == {}
    assert list(hubspot.archived) == [own]


def test_a_lookup_that_says_nothing_of_a_key_does_not_count_it_as_gone(hubspot):
    hubspot.once(Reply({"results": [], "errors": [{"category": "INTERNAL_ERROR"}]}, 207))
    assert writer(hubspot, "mirror").delete([{"email": "ann@example.com"}], "").reason == "unconfirmed"


def test_mirror_takes_no_row_whose_key_could_delete_another_rows_record(hubspot):
    with pytest.raises(PermanentError, match=r"Set `key: \[email\]`"):
        writer(hubspot, "mirror", ["city"], id_property="email").send(people(1), "")
    assert hubspot.requests == []
