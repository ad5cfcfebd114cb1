from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from rowcall.connectors.testing import Reply
from rowcall.records.errors import PermanentError, TransientError
from support.hosted import destination_for, read_all, source_for
from support.hubspot import FakeHubspot, error, throttled

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
MANY_NAMES = [f"a_custom_property_with_a_long_name_{n}" for n in range(300)]


def seed(hubspot, number, **options):
    return [hubspot.add(email=f"p{n}@example.com", **options) for n in range(number)]


def changes(hubspot, field="updatedAt", since=NOON, **keys):
    return source_for(hubspot.source(**keys), incremental={"field": field}, since=since)


def ids(rows):
    return [row["id"] for row in rows]


def is_later_page(request):
    return "after" in request.query


def test_the_defaults_read_every_record_with_all_its_properties(project, hubspot):
    seeded = seed(hubspot, 230, city="Oslo", firstname="", at=NOON)
    project.define(hubspot.source(rate_limit=None, search_rate_limit=None))
    assert project.run()["counts"]["delivered"] == 230
    rows = {row["id"]: row for row in project.rows()}
    assert rows.keys() == set(seeded)
    expected = {"updatedAt": "2030-01-01T12:00:00.000Z", "archived": False, "city": "Oslo"}
    assert rows["51"].items() >= expected.items()
    assert rows["51"].get("firstname") is None
    assert [request.query["limit"] for request in hubspot.sent("/objects/contacts")] == ["100"] * 3


def test_only_the_properties_asked_for_are_returned(hubspot):
    seed(hubspot, 1, city="Oslo")
    [row] = read_all(source_for(hubspot.source(properties=["id", "city", "firstname"])))
    assert list(row) == ["id", "createdAt", "updatedAt", "archived", "city", "firstname"]
    assert (row["city"], row["firstname"]) == ("Oslo", None)


def test_a_property_named_like_a_field_of_the_record_hides_nothing():
    with FakeHubspot(properties=["archived"]) as hubspot:
        hubspot.add(archived="in the cellar")
        [row] = read_all(source_for(hubspot.source()))
    assert (row["archived"], row["properties.archived"]) == (False, "in the cellar")


@pytest.mark.parametrize("since", [None, NOON])
def test_properties_too_many_for_one_request_all_arrive(hubspot, since):
    hubspot.properties += MANY_NAMES
    seeded, paced = seed(hubspot, 5, at=NOON, **{MANY_NAMES[-1]: "last"}), []
    rows = read_all(source_for(hubspot.source(page_size=3), since=since, paced=paced))
    assert [(row["id"], row[MANY_NAMES[-1]]) for row in rows] == [(id, "last") for id in seeded]
    assert len(paced) >= len(hubspot.requests) - 2  # The engine paces the two pages.


def test_a_batch_read_may_lack_only_records_that_were_deleted(hubspot):
    hubspot.properties += MANY_NAMES
    first, second = seed(hubspot, 2)
    source = source_for(hubspot.source())
    failed = {"status": "COMPLETE", "results": [], "errors": [{"category": "INTERNAL_ERROR"}]}
    hubspot.once(Reply(failed, 207), lambda request: request.method == "POST")
    with pytest.raises(TransientError, match="left records out"):
        source.fetch(None)
    hubspot.hook = lambda request: request.method == "POST" and hubspot.records.pop(first) and None
    assert ids(source.fetch(None).rows) == [second]


def test_short_and_empty_pages_do_not_end_the_read(project, hubspot):
    seed(hubspot, 12)
    hubspot.once(Reply({"results": [], "paging": {"next": {"after": "056"}}}), is_later_page)
    project.define(hubspot.source(page_size=5))
    assert project.run()["counts"]["delivered"] == 12


@pytest.mark.parametrize(
    "reply",
    [
        Reply({}),
        Reply({"results": None}),
        Reply({"results": [{"id": "7"}]}),
        Reply({"status": "error", "results": []}),
        Reply({"results": []}, 207),
        Reply(b"<html>"),
        Reply({"results": []}, cut_short=True),
        Reply(status=524),
    ],
)
def test_an_unsound_page_is_never_the_last(hubspot, reply):
    hubspot.once(reply, is_later_page)
    with pytest.raises(TransientError):
        source_for(hubspot.source()).fetch("51")


def test_a_cursor_that_is_refused_starts_the_read_over_and_then_fails_it(project, hubspot):
    seed(hubspot, 8)
    refusal = error(400, "VALIDATION_ERROR", "Invalid after")
    hubspot.once(refusal, is_later_page)
    project.define(hubspot.source(page_size=5))
    assert project.run()["counts"]["read"] == len(project.rows()) == 8
    hubspot.hook = lambda request: is_later_page(request) and refusal
    assert "cursor has expired" in project.run_to_failure()["error"]["message"]


@pytest.mark.parametrize(
    ("keys", "scopes", "cause"),
    [
        ({"auth": {"type": "bearer", "token": "pat-wrong"}}, {"read"}, "the token is wrong"),
        ({}, set(), "lacks a scope. Give it one of `crm.objects.contacts.read`"),
        ({"object": "contracts"}, {"read"}, "no such object"),
        ({"object": "../owners"}, {"read"}, "`object` must be a name"),
        ({"properties": ["emial"]}, {"read"}, "no property `emial`. Did you mean `email`?"),
    ],
)
def test_a_mistake_fails_the_run_and_names_its_cause(project, hubspot, keys, scopes, cause):
    hubspot.scopes = scopes
    project.define(hubspot.source(**keys))
    message = project.run_to_failure()["error"]["message"]
    assert cause in message
    assert "pat-" not in message


@pytest.mark.parametrize("hides_token", [False, True])
@pytest.mark.parametrize("cap", [100, 250])
def test_search_reads_past_its_cap_when_all_records_share_a_time(hubspot, cap, hides_token):
    hubspot.search_cap, hubspot.cap_hides_token = cap, hides_token
    hubspot.add(at=NOON - timedelta(milliseconds=1))
    seeded = seed(hubspot, 600, at=NOON)
    assert ids(read_all(changes(hubspot, since=NOON + timedelta(microseconds=999)))) == seeded


def test_search_reads_over_ten_thousand_records(hubspot):
    seeded = seed(hubspot, 10_050, at=NOON)
    assert ids(read_all(changes(hubspot, properties=["email"]))) == seeded
    assert {request.json["limit"] for request in hubspot.sent("/search")} == {200}


def test_a_delete_during_a_search_skips_no_other_record(hubspot):
    seeded = seed(hubspot, 6, at=NOON)
    source = changes(hubspot, page_size=3)
    following = source.fetch(None).next
    del hubspot.records[seeded[0]]
    assert ids(source.fetch(following).rows) == seeded[3:]


def test_an_empty_search_page_with_a_token_is_followed(hubspot):
    seeded = seed(hubspot, 3, at=NOON)
    hubspot.once(Reply({"total": 3, "results": [], "paging": {"next": {"after": "1"}}}), lambda request: request.body)
    assert ids(read_all(changes(hubspot))) == seeded[1:]


@pytest.mark.parametrize(
    "body",
    [
        {"total": 3, "results": []},
        {"results": []},
        {"total": 2, "results": [{"id": "9", "properties": {}}, {"id": "8", "properties": {}}]},
    ],
)
def test_a_search_that_cannot_be_continued_is_not_an_end(hubspot, body):
    hubspot.once(Reply(body), lambda request: request.body)
    with pytest.raises(TransientError):
        changes(hubspot).fetch(None)


def test_other_objects_have_their_own_modified_property():
    with FakeHubspot("deals") as hubspot:
        old, new = hubspot.add(at=NOON - timedelta(days=1)), hubspot.add(at=NOON)
        hubspot.update(old, at=NOON)
        assert ids(read_all(changes(hubspot))) == [old, new]
        assert ids(read_all(changes(hubspot, "createdAt"))) == [new]


def test_following_a_property_reads_it_and_the_records_that_lack_it(hubspot):
    hubspot.properties.append("score")
    for score in ("4", "5", None):
        hubspot.add(score=score)
    rows = read_all(changes(hubspot, "score", Decimal(5), properties=["email"]))
    assert [row["score"] for row in rows] == ["5", None]
    with pytest.raises(PermanentError, match=r"Did you mean `score`\? `incremental\.field`"):
        changes(hubspot, "scor").fetch(None)


def test_a_record_that_search_has_yet_to_index_lies_after_the_clock(hubspot):
    late = hubspot.add(at=datetime.now(UTC) - timedelta(minutes=2))
    hubspot.unindexed.add(late)
    page = changes(hubspot, since=datetime(2000, 1, 1, tzinfo=UTC)).fetch(None)
    assert page.rows == []
    hubspot.unindexed.clear()
    assert ids(read_all(changes(hubspot, since=page.clock))) == [late]


def test_an_account_has_one_quota_and_another_for_search(hubspot):
    limits = {"rate_limit": None, "search_rate_limit": None}
    reading = source_for(hubspot.source(**limits), name="one").quota
    searching = changes(hubspot, **limits).quota
    assert reading == destination_for(hubspot.destination(rate_limit=None, object="deals"), name="other").quota
    assert (reading.per_second, searching.per_second) == (10, 5)
    other = source_for(hubspot.source(auth={"type": "bearer", "token": "another"})).quota
    assert len({reading.name, searching.name, other.name}) == 3


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [
        (throttled("TEN_SECONDLY_ROLLING"), 10),
        (throttled("SECONDLY"), 1),
        (Reply(status=423), 2),
        (Reply(status=477, headers=[("Retry-After", "86400")]), 86400),
    ],
)
def test_each_kind_of_wait_is_as_long_as_hubspot_needs(hubspot, reply, seconds):
    hubspot.once(reply)
    with pytest.raises(TransientError) as raised:
        source_for(hubspot.source()).fetch(None)
    assert raised.value.retry_after == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("told", "readable", "minutes"),
    [("Asia/Tokyo", None, 3 * 60 + 1), (None, "US/Eastern", 17 * 60 + 1), (None, None, 24 * 60)],
)
def test_a_spent_daily_quota_waits_for_the_accounts_midnight(hubspot, told, readable, minutes):
    hubspot.timezone = readable
    hubspot.once(Reply(throttled("DAILY").body, 429, [("Date", "Tue, 01 Jan 2030 12:00:00 GMT")]))
    with pytest.raises(TransientError, match="daily quota") as raised:
        source_for(hubspot.source(timezone=told)).fetch(None)
    assert (raised.value.code, raised.value.retry_after) == ("rate_limited", timedelta(minutes=minutes))
