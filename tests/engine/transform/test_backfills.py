"""Backfills, through each door, and the mark as an API wants it written."""

from datetime import UTC, date, datetime

import pytest

from rowcall import UsageError
from rowcall.connectors.testing import Reply
from rowcall.records.moments import moment_of
from support import unattached
from support.api import running_api

INCREMENTAL = {"field": "at", "param": "since", "start": "2026-03-05"}


@pytest.fixture
def days(api):
    """A row for each of nine days. The API ignores `since`."""
    api.rows = [{"id": day, "at": f"2026-03-0{day}T12:00:00Z"} for day in range(1, 10)]
    return api.source("cursor") | {"params": {}}


def ids(project):
    return [row["id"] for row in project.rows()]


def test_a_backfill_reads_its_range_and_leaves_the_mark(project, api, days, cluster, tmp_path):
    project.define(days, mode="upsert", key=["id"], incremental=INCREMENTAL)
    receipt = project.run(from_=date(2026, 3, 8))
    assert (ids(project), receipt["counts"]["filtered"]) == ([8, 9], 7)
    assert "does not move the mark" in receipt["notices"][0]
    project.run()
    assert ids(project) == [5, 6, 7, 8, 9]
    command = project.command("run", project.sync, "--from", "2026-03-02", "--to", "2026-03-03T12:00:00Z", "--json")
    assert (command.receipt["counts"]["delivered"], ids(project)[:2]) == (1, [2, 5])
    assert api.requests[-1].query["since"] == "2026-03-01T23:59:59Z"
    with running_api(cluster, tmp_path) as server:
        reply = server.client().post(f"/v1/syncs/{project.sync}/runs", json={"from": "2026-03-09", "wait": True})
    assert reply.json()["counts"]["delivered"] == 1
    assert project.run()["counts"]["delivered"] == 0
    assert api.requests[-1].query["since"] == "2026-03-09T11:59:59Z"


def test_a_backfill_into_a_dropped_table_does_not_pass_for_its_refill(project, days):
    project.define(days, mode="upsert", key=["id"], incremental=INCREMENTAL)
    project.run()
    project.warehouse.query(f"DROP TABLE {project.table}")
    project.run(from_="2026-03-08")
    project.run()
    assert ids(project) == [5, 6, 7, 8, 9]


def test_a_row_that_is_owed_outside_the_range_stays_owed(sender, days):
    sender.receiver.refuse_ids(9)
    assert sender.send(source=days, incremental=INCREMENTAL, where="id > `0`")["owed"] == 1
    assert sender.project.run(from_="2026-03-01", to="2026-03-03")["owed"] == 1
    assert sender.receiver.ids == [1, 2, 5, 6, 7, 8]


def test_an_append_is_backfilled_only_before_its_start(project, days):
    project.define(days, incremental=INCREMENTAL)
    project.run()
    with pytest.raises(UsageError, match="would double"):
        project.run(from_="2026-03-01", to="2026-03-06")
    project.run(from_="2026-03-01", to="2026-03-05")
    project.run()
    assert ids(project) == list(range(1, 10))


@pytest.mark.parametrize(
    ("incremental", "options", "cause"),
    [
        (None, {"to": "2026-03-01"}, "no `incremental.field`"),
        (INCREMENTAL, {"from_": "yesterday"}, "neither a time"),
        (INCREMENTAL, {"from_": "2026-03-02", "to": "2026-03-01"}, "start before it ends"),
        (INCREMENTAL, {"from_": 5}, "must be times"),
        (INCREMENTAL, {"to": "2026-04-01", "full_refresh": True}, "not both"),
        (INCREMENTAL | {"send_as": "%Y-%m"}, {}, "strftime"),
    ],
)
def test_what_is_no_range_makes_no_run(project, api, days, incremental, options, cause):
    project.define(days, mode="upsert", key=["id"], incremental=incremental)
    with pytest.raises(UsageError, match=cause):
        project.run(**options)
    assert api.requests == []


@pytest.mark.parametrize(
    ("keys", "sent"),
    [
        ({"send_as": "epoch"}, "1793511029"),
        ({"send_as": "epoch_ms"}, "1793511029000"),
        ({"send_as": "%d/%m/%Y"}, "01/11/2026"),
        ({"timezone": "Asia/Tokyo"}, "2026-11-01T14:30:29+09:00"),
        ({"send_as": "%Y-%m-%dT%H:%MZ", "timezone": "Asia/Tokyo"}, "2026-11-01T05:30Z"),
        # It is 01:30 there, and will be again in an hour.
        ({"send_as": "%Y-%m-%d %H:%M", "timezone": "America/New_York"}, "2026-11-01 00:30"),
    ],
)
def test_the_mark_is_written_as_the_api_wants(api, days, keys, sent):
    since = datetime(2026, 11, 1, 5, 30, 30, 500, tzinfo=UTC)
    unattached.source(days, since=since, incremental=INCREMENTAL | keys).fetch(None)
    assert api.requests[0].query["since"] == sent


def test_a_date_field_is_sent_as_a_date(project, api):
    api.rows = [{"id": 1, "at": "2026-03-02"}]
    api.on_request(lambda request: Reply(status=400) if len(request.query.get("since", "")) > 10 else None)
    project.define(api.source("cursor"), incremental={"field": "at", "param": "since"})
    project.run()
    api.rows.append({"id": 2, "at": "2026-03-02"})
    assert project.run()["counts"]["delivered"] == 1
    assert api.requests[-1].query["since"] == "2026-03-01"


def test_times_with_no_zone_are_in_timezone(project, api):
    api.rows = [{"id": 1, "at": "2026-03-02 09:00:00"}]
    project.define(api.source("cursor"), incremental=INCREMENTAL | {"start": None, "timezone": "Asia/Tokyo"})
    project.run()
    assert project.run()["counts"]["unchanged"] == 1
    assert moment_of(api.requests[-1].query["since"], None) == datetime(2026, 3, 1, 23, 59, 59, tzinfo=UTC)
