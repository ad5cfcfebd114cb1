from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from rowcall.connectors.testing import Reply
from rowcall.records.errors import PermanentError, TransientError, UsageError
from support.airtable import CREATED, THROTTLED, error
from support.hosted import destination_for, read_all, source_for


def seed(airtable, number):
    return [airtable.add({"Key": f"K{n}", "Qty": n}) for n in range(number)]


def keys(rows):
    return [row["Key"] for row in rows]


def test_the_defaults_read_every_record(project, airtable):
    seeded = seed(airtable, 230)
    airtable.scopes = {"data.records:read"}
    project.define(airtable.source(rate_limit=None))
    assert project.run()["counts"]["delivered"] == 230
    assert [row["id"] for row in project.rows()] == seeded
    assert project.rows()[0] == {"id": seeded[0], "createdTime": CREATED, "Key": "K0", "Qty": 0}
    assert [request.query["pageSize"] for request in airtable.requests] == ["100"] * 3


@pytest.mark.parametrize("fields", [None, ["Name", "Done"]])
def test_an_upsert_clears_a_cell_that_no_record_fills_any_more(project, airtable, fields):
    id = airtable.add({"Name": "Bolt", "Done": True})
    if fields:
        airtable.scopes = {"data.records:read"}
    project.define(airtable.source(fields=fields), mode="upsert", key=["id"])
    project.run()
    airtable.records[id] = {"Name": "", "Done": False}
    project.run()
    assert [(row["Name"], row["Done"]) for row in project.rows()] == [(None, None)]


def test_an_upsert_that_cannot_learn_the_fields_says_how_it_could(airtable):
    airtable.scopes = {"data.records:read"}
    with pytest.raises(PermanentError, match=r"`schema\.bases:read` or name them in `fields`"):
        source_for(airtable.source(), mode="upsert", key=["id"]).fetch(None)


def test_a_field_named_like_the_records_own_loses_nothing(airtable):
    airtable.fields = ["id", "fields.id", "createdTime"]
    id = airtable.add({"id": 1, "fields.id": 2, "createdTime": 3})
    assert read_all(source_for(airtable.source())) == [
        {"id": id, "createdTime": CREATED, "fields.id": 1, "fields.fields.id": 2, "fields.createdTime": 3}
    ]


def test_view_filter_and_fields_narrow_the_read(airtable):
    seed(airtable, 6)
    airtable.views["Even"] = lambda cells: cells["Qty"] % 2 == 0
    rows = read_all(source_for(airtable.source(view="Even", filter="{Qty} > 1", fields=["Key"], page_size=1)))
    assert [list(row.items())[2:] for row in rows] == [[("Key", "K2")], [("Key", "K4")]]


def test_a_parameter_stays_text_in_a_filter(airtable):
    name = "it's\\', TRUE(), '\n:name"
    airtable.add({"Key": "a", "Name": name})
    airtable.add({"Key": "b", "Name": ":name"})
    airtable.add({"Key": "c", "Name": "other"})
    block = airtable.source(filter="OR({Name} = :name, {Name} = ':name')")
    assert keys(read_all(source_for(block, parameters={"name": name}))) == ["a", "b"]


def test_a_request_too_long_for_a_url_is_posted(airtable):
    airtable.fields += [f"A field with a very long name, number {n}" for n in range(400)]
    seed(airtable, 3)
    assert keys(read_all(source_for(airtable.source(fields=airtable.fields, page_size=2)))) == ["K0", "K1", "K2"]


def test_an_empty_page_with_an_offset_does_not_end_the_read(project, airtable):
    seed(airtable, 8)

    def put_off(request):
        if request.number == 2:
            return Reply({"records": [], "offset": airtable.answer(airtable.requests[0]).body["offset"]})
        return None

    airtable.hook = put_off
    project.define(airtable.source(page_size=5))
    assert project.run()["counts"]["delivered"] == 8


@pytest.mark.parametrize(
    "reply",
    [
        Reply({}),
        Reply({"records": None}),
        Reply({"records": [{"id": "rec1"}]}),
        Reply({"records": [], "error": "SERVER_ERROR"}),
        Reply(b"<html>"),
        Reply({"records": []}, cut_short=True),
        Reply(status=503),
    ],
)
def test_an_unsound_page_is_never_the_last(airtable, reply):
    airtable.once(reply)
    with pytest.raises(TransientError):
        source_for(airtable.source()).fetch(None)


def test_an_expired_offset_starts_the_read_over_and_then_fails_it(project, airtable):
    seeded = seed(airtable, 12)
    airtable.hook = lambda request: request.number == 3 and airtable.expire_offsets()
    project.define(airtable.source(page_size=5))
    assert project.run()["counts"]["read"] == 12
    assert [row["id"] for row in project.rows()] == seeded
    airtable.hook = lambda request: airtable.expire_offsets()
    assert "let its paging offset expire" in project.run_to_failure()["error"]["message"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"auth": {"type": "bearer", "token": "pat-wrong"}}, "the token is wrong"),
        ({"table": "Bolts"}, "no such base or table"),
        ({"view": "Odd"}, "no such view"),
        ({"filter": "{Amount} > 1"}, "a formula is not valid"),
        ({"fields": ["Nmae"]}, "no field `Nmae`. Did you mean `Name`?"),
    ],
)
def test_a_mistake_fails_the_run_and_names_its_cause(project, airtable, settings, cause):
    project.define(airtable.source(**settings))
    message = project.run_to_failure()["error"]["message"]
    assert cause in message
    assert "pat-" not in message


@pytest.mark.parametrize(
    ("settings", "sync", "advice"),
    [
        ({}, {"incremental": {"lookback": "1m"}}, "Last modified time"),
        ({"filter": "{Name} = :name"}, {}, "not declared"),
        ({"filter": "{Name} = '{name}'"}, {"parameters": {"name": "a"}}, "write :name"),
        ({"fields": ["fld0123456789abcd"]}, {}, "give the name"),
    ],
)
def test_a_sync_that_cannot_work_is_refused_before_it_runs(project, airtable, settings, sync, advice):
    project.define(airtable.source(**settings), **sync)
    with pytest.raises(UsageError, match=advice):
        project.run()


def test_a_429_waits_thirty_seconds_and_a_monthly_quota_fails(airtable):
    source = source_for(airtable.source())
    airtable.once(THROTTLED)
    with pytest.raises(TransientError) as raised:
        source.fetch(None)
    assert (raised.value.code, raised.value.retry_after) == ("rate_limited", timedelta(seconds=30))
    airtable.once(error(429, "PUBLIC_API_BILLING_LIMIT_EXCEEDED"))
    with pytest.raises(PermanentError, match="monthly quota"):
        source.fetch(None)


def test_the_page_waits_for_its_turn_after_the_fields_are_asked_for(airtable):
    paced, turns_before = [], []
    airtable.hook = lambda request: turns_before.append(len(paced))
    source_for(airtable.source(), mode="upsert", key=["id"], paced=paced).fetch(None)
    assert turns_before == [0, 1]


def test_a_base_has_one_quota(airtable):
    quota = source_for(airtable.source(rate_limit=None), name="one").quota
    assert quota == destination_for(airtable.destination(rate_limit=None, table="Other"), name="other").quota
    assert quota.per_second == 5
    assert quota.name != source_for(airtable.source(base="appOther")).quota.name


def test_an_incremental_read_takes_ties_and_blank_cells(airtable):
    airtable.fields.append("Last {edit}")
    times = {"old": "2030-01-01T11:59:59.000Z", "tie": "2030-01-01T12:00:00.500Z", "blank": None, "broken": "#ERROR!"}
    for key, time in times.items():
        airtable.add({"Key": key, "Last {edit}": time})
    airtable.add({"Key": "filtered"})
    since = datetime(2030, 1, 1, 14, 0, 0, 500_000, timezone(timedelta(hours=2)))
    block = airtable.source(fields=["Key"], filter="{Key} != 'filtered'")
    page = source_for(block, incremental={"field": "Last {edit}"}, since=since).fetch(None)
    assert [(row["Key"], row["Last {edit}"]) for row in page.rows] == list(times.items())[1:]
    assert page.clock <= datetime.now(UTC)


@pytest.mark.parametrize(
    ("field", "since", "expected"),
    [
        ("Qty", Decimal(2), ["K0", "K2"]),  # A formula cannot tell 0 from a blank.
        ("createdTime", datetime(2030, 1, 1, tzinfo=UTC), ["K0", "K1", "K2"]),
        ("createdTime", datetime(2030, 1, 2, tzinfo=UTC), []),
    ],
)
def test_a_number_or_the_time_of_creation_can_be_followed(airtable, field, since, expected):
    seed(airtable, 3)
    assert keys(read_all(source_for(airtable.source(), incremental={"field": field}, since=since))) == expected


def test_withheld_cells_are_not_taken_for_empty_ones(airtable):
    details = {"message": "cellsRedactedDueToLimitedPermissions", "reasons": ["restrictedPermissions"]}
    airtable.once(Reply({"records": [{"id": "rec1", "fields": {}}], "details": details}))
    with pytest.raises(PermanentError, match="withheld cells"):
        source_for(airtable.source()).fetch(None)
