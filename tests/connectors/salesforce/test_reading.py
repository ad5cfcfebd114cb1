from datetime import UTC, datetime, timedelta, timezone

import pytest

import rowcall
from rowcall.connectors.salesforce import soql
from rowcall.connectors.testing import Reply
from rowcall.records.errors import TransientError
from support import unattached
from support.salesforce import TOKEN, error
from support.verdicts import assert_failed

QUERY = "SELECT Id, Name FROM Account"
SORTED = f"{QUERY} ORDER BY Name"  # Which cannot be taken up again at an Id.


def seed(org, count):
    return org.seed("Account", [{"Name": f"n{number}"} for number in range(count)])


def is_later_page(request):
    return "/query/" in request.path


def assert_all_arrived(project, org, receipt):
    wanted = org.records("Account", "Id", "Name")
    assert sorted((row["Id"], row["Name"]) for row in project.rows(None)) == [tuple(row.values()) for row in wanted]
    assert (receipt["proof"]["source_total"], receipt["proof"]["checks"]) == (len(wanted), ["total"])


@pytest.mark.parametrize(("page_size", "largest_page"), [(1, 2000), (5000, 2000), (1000, 70)])
def test_an_object_arrives_whole_whatever_the_page_size(project, org, page_size, largest_page):
    seed(org, 450)
    org.largest_page = largest_page
    project.define(org.source(object="Account", page_size=page_size))
    assert_all_arrived(project, org, project.run())
    assert set(project.rows(None)[0]) == {"Id", "IsDeleted", "SystemModstamp", "Name", "Key__c", "Seen__c"}


def test_fields_that_are_too_many_for_a_url_all_arrive(project, org):
    wide = {f"A_field_with_a_long_name_{number}__c": "string" for number in range(600)}
    org.define("Account", Name="string", **wide)
    org.seed("Account", [{"Name": f"n{n}", "A_field_with_a_long_name_599__c": "last"} for n in range(5)])
    org.largest_page = 2
    project.define(org.source(object="Account"))
    assert_all_arrived(project, org, project.run())
    assert {row["A_field_with_a_long_name_599__c"] for row in project.rows(None)} == {"last"}


def test_deleted_records_come_whole_where_the_fields_are_too_many_for_a_url(org):
    wide = {f"A_field_with_a_long_name_{number}__c": str(number) for number in range(600)}
    org.define("Account", **dict.fromkeys(wide, "string"))
    ids = org.seed("Account", [wide | {"IsDeleted": number != 1} for number in range(200)])
    rows = unattached.source(org.source(object="Account", include_deleted=True)).fetch(None).rows
    assert rows == [org.record("Account", record_id) for record_id in ids]


def test_chosen_fields_come_with_the_id_and_without_attributes(org):
    [record_id] = org.seed("Account", [{"Name": "a", "Owner": {"Email": "o@example.com"}}])
    page = unattached.source(org.source(object="Account", fields=["name", "Owner.Email"])).fetch(None)
    assert page.rows == [{"Id": record_id, "Name": "a", "Owner": {"Email": "o@example.com"}}]
    assert page.clock


@pytest.mark.parametrize(("include_deleted", "count"), [(False, 2), (True, 3)])
def test_deleted_records_come_only_on_request(org, include_deleted, count):
    org.record("Account", seed(org, 3)[0])["IsDeleted"] = True
    assert len(unattached.source(org.source(query=QUERY, include_deleted=include_deleted)).fetch(None).rows) == count


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda page: page.pop("nextRecordsUrl", None), "bad_reply"),
        (lambda page: page.pop("totalSize"), "bad_reply"),
        (lambda page: page.update(records=None), "bad_reply"),
        (lambda page: page.update(done=True), "count_mismatch"),
        (lambda page: page["records"].pop(), "count_mismatch"),
        (lambda page: page.update(nextRecordsUrl="http://127.0.0.1:1/query/x"), "foreign_origin"),
    ],
)
def test_a_page_that_hides_rows_fails_the_run(project, org, change, code):
    seed(org, 9)
    org.largest_page = 3
    org.tamper = lambda request, reply: is_later_page(request) and change(reply.body)
    project.define(org.source(query=SORTED))
    assert_failed(project, project.run_to_failure(), code)


@pytest.mark.parametrize("keys", [{"object": "Account"}, {"query": QUERY}, {"object": "Account", "wide": 600}])
def test_an_org_that_never_stops_deleting_is_read_whole_and_once(project, org, keys):
    wide = {f"A_field_with_a_long_name_{number}__c": "string" for number in range(keys.get("wide", 0))}
    org.define("Account", Name="string", **wide)
    ids = seed(org, 30)
    org.largest_page = 3
    doomed = ids[4::4]
    org.tamper = lambda request, reply: (
        "/query" in request.path and doomed and org.record("Account", doomed.pop(0)).update(IsDeleted=True)
    )
    project.define(org.source(**{key: value for key, value in keys.items() if key != "wide"}))
    assert project.run()["proof"]["checks"] == ["total"]
    read = [row["Id"] for row in project.rows(None)]
    assert len(set(read)) == len(read) and {row["Id"] for row in org.records("Account", "Id")} <= set(read)
    assert sum(request.path.endswith("/query") and ">" not in request.query["q"] for request in org.requests) == 1


@pytest.mark.parametrize("change", [lambda page: page["records"].pop(0), lambda page: page.update(done=True)])
def test_what_a_page_leaves_out_is_asked_for_again(project, org, change):
    seed(org, 9)
    org.largest_page = 3
    org.tamper = lambda request, reply: is_later_page(request) and change(reply.body)
    project.define(org.source(query=QUERY))
    assert_all_arrived(project, org, project.run())


def test_a_record_deleted_during_a_sorted_read_starts_it_over(project, org):
    last = org.record("Account", seed(org, 9)[-1])
    org.largest_page = 3
    org.tamper = lambda request, reply: "q" in request.query and last.update(IsDeleted=True)
    project.define(org.source(query=SORTED))
    assert_all_arrived(project, org, project.run())


def test_pages_that_look_the_same_all_arrive_unless_the_cursor_stands_still(project, org):
    org.seed("Account", [{"Name": "same"}] * 9)
    org.largest_page = 3
    project.define(org.source(query="SELECT Name FROM Account"))
    assert project.run()["counts"]["delivered"] == 9
    org.tamper = lambda request, reply: is_later_page(request) and reply.body.update(nextRecordsUrl=request.path)
    assert project.run_to_failure()["error"]["code"] == "no_progress"


@pytest.mark.parametrize(("status", "query"), [(400, QUERY), (404, SORTED)])
def test_an_expired_locator_loses_nothing(project, org, status, query):
    seed(org, 9)
    org.largest_page, org.expired_status = 3, status
    org.intercept = lambda request: org.locators.clear() if request.number == 3 else None
    project.define(org.source(query=query))
    assert_all_arrived(project, org, project.run())


def test_a_locator_that_always_expires_is_named(project, org):
    seed(org, 9)
    org.largest_page = 3
    org.intercept = lambda request: org.locators.clear()
    project.define(org.source(query=SORTED))
    assert "cursor expire" in project.run_to_failure()["error"]["message"]


def test_a_child_subquery_is_followed_to_its_end_and_counted(org):
    children = [{"Email": f"{number}@example.com"} for number in range(5)]
    org.seed("Account", [{"Name": "a", "Contacts": children}, {"Name": "b"}])
    org.child_page = 2
    source = unattached.source(org.source(query="SELECT Name, (SELECT Email FROM Contacts) FROM Account"))
    assert source.fetch(None).rows == [{"Name": "a", "Contacts": children}, {"Name": "b", "Contacts": None}]
    org.tamper = lambda request, reply: is_later_page(request) and reply.body.update(done=True)
    with pytest.raises(TransientError, match="4 of the 5"):
        source.fetch(None)


@pytest.mark.parametrize("name", ["x' OR Name != '", "back\\", "two\nlines", ":name"])
def test_a_parameter_stays_a_value(org, name):
    org.seed("Account", [{"Name": name}, {"Name": "other"}])
    source = unattached.source(org.source(query=f"{QUERY} WHERE Name = :name"), parameters={"name": name})
    assert [row["Name"] for row in source.fetch(None).rows] == [name]


def test_literals_of_each_kind():
    query = "A = :a AND B = :b AND C > DATE :c AND D = LAST_N_DAYS:30 AND E = 'it\\'s :a' AND F = :f"
    bound = soql.bind(query, {"a": None, "b": 1e-7, "c": "2030-01-31", "f": True})
    assert (
        bound == "A = null AND B = 0.0000001 AND C > 2030-01-31 AND D = LAST_N_DAYS:30 AND E = 'it\\'s :a' AND F = true"
    )
    with pytest.raises(ValueError, match="follows DATE"):
        soql.bind("C > DATE :c", {"c": "2030-01-31 OR Id != null"})


def test_a_condition_is_added_to_the_outer_query_only():
    inner = "SELECT Id, (SELECT Id FROM Items WHERE A = 1 LIMIT 2) FROM Order"
    assert soql.narrowed(inner, "X") == f"{inner} WHERE X"
    assert (
        soql.narrowed(f"{inner} where B = 'order' OR C = 2 order by Id", "X")
        == f"{inner} where (B = 'order' OR C = 2) AND (X) order by Id"
    )


@pytest.mark.parametrize(
    "keys",
    [{"object": "Account"}, {"query": "SELECT Name, SystemModstamp FROM Account WHERE Name != 'x' OR Name = 'y'"}],
)
def test_incremental_reads_from_the_mark_without_rounding_up(org, keys):
    stamps = {f"n{second}": f"2030-01-01T00:00:0{second}.000+0000" for second in (4, 5, 6)}
    org.seed("Account", [{"Name": name, "SystemModstamp": stamp} for name, stamp in stamps.items()])
    since = datetime(2030, 1, 1, 2, 0, 5, 900_000, tzinfo=timezone(timedelta(hours=2)))
    source = unattached.source(org.source(**keys), since=since, incremental={"field": "SystemModstamp"})
    assert [row["Name"] for row in source.fetch(None).rows] == ["n5", "n6"]


def test_incremental_on_a_date_reads_its_nulls_too(org):
    org.seed("Account", [{"Seen__c": day} for day in ("2030-01-01", "2030-01-02", None)])
    block, since = org.source(object="Account", fields=["Name"]), datetime(2030, 1, 2, 9, tzinfo=UTC)
    page = unattached.source(block, since=since, incremental={"field": "Seen__c"}).fetch(None)
    assert [row["Seen__c"] for row in page.rows] == ["2030-01-02", None]


def test_a_spent_daily_quota_asks_for_a_long_wait_and_a_busy_org_does_not(org):
    org.requests_left = 0
    source = unattached.source(org.source(query=QUERY))
    with pytest.raises(TransientError, match="daily quota") as spent:
        source.fetch(None)
    assert (spent.value.code, spent.value.retry_after) == ("rate_limited", timedelta(hours=1))
    org.intercept = lambda request: error(403, "REQUEST_LIMIT_EXCEEDED", "ConcurrentPerOrgLongTxn Limit exceeded.")
    with pytest.raises(TransientError, match="long requests") as busy:
        source.fetch(None)
    assert busy.value.retry_after is None


@pytest.mark.parametrize(
    ("keys", "reply", "words"),
    [
        ({"object": "Acount"}, None, "no object `Acount`"),
        ({"query": "SELECT Id FROM Acount"}, None, "no object `Acount`"),
        ({"object": "Account", "fields": ["Nmae"]}, None, "Did you mean `Name`?"),
        ({"query": "SELECT Id, Nmae FROM Account"}, None, "no field `Nmae`"),
        ({"query": f"{QUERY} WHERE Name = '{'x' * 17_000}'"}, None, "too long for a URL"),
        ({"query": QUERY, "auth": {"type": "bearer", "token": "wrong-sesame"}}, None, "INVALID_SESSION_ID"),
        ({"query": QUERY}, error(403, "API_DISABLED_FOR_ORG"), "API Enabled"),
        ({"query": QUERY}, error(403, "INSUFFICIENT_ACCESS"), "`api` scope"),
        ({"query": SORTED}, error(400, "QUERY_TIMEOUT"), "Narrow the query"),
        ({"query": QUERY}, Reply(b"<html>"), "HTML"),
    ],
)
def test_a_refusal_names_its_cause_and_no_secret(project, org, keys, reply, words):
    org.intercept = lambda request: reply
    project.define(org.source(**keys))
    message = project.run_to_failure()["error"]["message"]
    assert words in message
    assert not any(hidden in message for hidden in (TOKEN, "sesame", "must not be shown"))


@pytest.mark.parametrize(
    ("keys", "sync_keys", "words"),
    [
        ({"query": f"{QUERY} offset 0"}, {}, "OFFSET"),
        ({"query": "SELECT count( ) FROM Account"}, {}, "COUNT"),
        ({"query": f"{QUERY} WHERE Name = :name"}, {}, "not declared"),
        ({"query": QUERY, "object": "Account"}, {}, "not both"),
        ({"object": "Account WHERE x"}, {}, "API name"),
        ({"query": QUERY}, {"incremental": {}}, "must select SystemModstamp"),
        ({"query": "SELECT SystemModstamp FROM Account LIMIT 5"}, {"incremental": {}}, "LIMIT"),
    ],
)
def test_settings_that_would_lose_rows_make_no_run(project, org, keys, sync_keys, words):
    project.define(org.source(**keys), **sync_keys)
    with pytest.raises(rowcall.UsageError, match=words):
        project.run()


def test_with_oauth2_the_address_comes_with_the_token_which_is_renewed(project, org):
    seed(org, 9)
    org.largest_page = 3
    org.tamper = lambda request, reply: "q" in request.query and setattr(org, "token", "00Dxx!the-next-one")
    auth = {"type": "oauth2", "token_url": f"{org.url}/services/oauth2/token", "client_id": "a", "client_secret": "shh"}
    project.define({"type": "salesforce", "auth": auth, "query": QUERY})
    assert_all_arrived(project, org, project.run())
