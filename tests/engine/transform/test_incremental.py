"""Incremental reads of an API that compares `since` exclusively. Every row must be there once."""

from datetime import UTC, datetime

import pytest

from rowcall.connectors.testing import Reply
from rowcall.records.errors import UsageError
from support.shop import Table, at, counts, define, now

SINCE = {"field": "changed", "param": "since"}


@pytest.fixture(params=["append", "upsert"])
def mode(request):
    return request.param


@pytest.fixture
def follow(project, shop, mode):
    def define_sync(source=None, incremental=None, **keys):
        keys = {"key": ["id"], "incremental": SINCE | (incremental or {})} | keys
        project.define(shop.source(**source or {}), mode=mode, **keys)

    define_sync()
    return define_sync


def ids(project):
    return [row["id"] for row in project.rows()]


def test_a_later_run_asks_from_the_mark_and_takes_ties_nulls_and_the_next_microsecond(project, shop, follow):
    shop.rows = [{"id": 1, "changed": at(days=-9)}, {"id": 2, "changed": at()}, {"id": 3, "changed": None}]
    project.run()
    shop.rows += [{"id": 4, "changed": at()}, {"id": 5, "changed": at(microseconds=1)}, {"id": 6, "changed": None}]

    assert counts(project.run()) == {"read": 5, "delivered": 3, "unchanged": 2}
    assert shop.requests[-1].query["since"] == "2020-01-01T11:59:59Z"
    assert counts(project.run()) == {"read": 5, "unchanged": 5}
    assert ids(project) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("hours", [-12, -8, 9])
def test_a_late_row_arrives_whatever_zone_its_time_does_not_name(project, shop, follow, hours):
    follow(incremental={"param": None})
    shop.put(2, changed=now(hours=hours).removesuffix("+00:00"))
    project.run()
    shop.put(1, changed=now(hours=hours, minutes=-1).removesuffix("+00:00"))
    project.run()
    assert ids(project) == [1, 2]


def test_a_row_that_becomes_visible_after_a_later_one_arrives(project, shop, follow):
    early = now(seconds=-20)
    shop.put(2, changed=now())
    project.run()
    shop.put(1, changed=early)
    project.run()
    assert ids(project) == [1, 2]


def test_lookback_reaches_older_rows_and_a_longer_one_repeats_none(project, shop, follow):
    follow(incremental={"lookback": "1h"})
    shop.rows = [{"id": 1, "changed": at(hours=-2)}, {"id": 3, "changed": at()}]
    project.run()
    shop.put(2, changed=at(minutes=-30))
    follow(incremental={"lookback": "9h"})
    project.run()
    assert ids(project) == [1, 2, 3]


def test_rows_changed_during_the_run_arrive_in_their_last_version(project, shop, follow, mode):
    shop.page_size, shop.rows = 2, [{"id": n, "changed": at(), "name": "old"} for n in range(1, 7)]

    def change_one_behind_then_one_ahead(request):
        if request.number == 2:
            shop.put(1, changed=now(), name="new")
            shop.put(6, changed=now(seconds=5), name="new")

    shop.intercept = change_one_behind_then_one_ahead
    project.run()
    assert project.run()["counts"]["delivered"] == 1
    held = sorted((row["id"], row["name"]) for row in project.rows() if row["id"] in (1, 6))
    assert held == [(1, "new"), *[(1, "old")] * (mode == "append"), (6, "new")]


def test_a_failed_run_moves_no_mark(project, shop, follow):
    shop.page_size, shop.rows = 2, [{"id": n, "changed": at(minutes=-n)} for n in range(1, 6)]
    shop.intercept = lambda request: Reply(status=503) if "cursor" in request.query else None
    project.run_to_failure()
    shop.intercept = lambda request: None
    project.run()
    assert ids(project) == [1, 2, 3, 4, 5]


def test_what_a_failed_run_sent_to_an_api_is_not_sent_again(project, shop, contacts):
    define(project, shop.source(), contacts, mode="append", incremental=SINCE)
    shop.page_size, shop.rows = 2, [{"id": n, "changed": at(minutes=n)} for n in range(1, 6)]
    shop.intercept = lambda request: Reply(status=503) if "cursor" in request.query else None
    project.run_to_failure()
    shop.intercept = lambda request: None
    assert counts(project.run()) == {"read": 5, "delivered": 3, "unchanged": 2}
    assert sorted(row["id"] for row in contacts.sent) == [1, 2, 3, 4, 5]


def test_each_parameter_value_has_its_own_mark(project, shop, follow):
    follow({"params": {"tier": "{tier}"}}, parameters={"tier": "gold"})
    shop.rows = [{"id": 1, "changed": at(), "tier": "gold"}, {"id": 2, "changed": at(days=-1), "tier": "iron"}]
    for tier in ("gold", "iron", "gold", "iron"):
        project.run(parameters={"tier": tier})
    assert ids(project) == [1, 2]


def test_a_new_address_starts_afresh_and_a_new_key_does_not(project, shop):
    shop.rows = [{"id": 1, "changed": at(days=-1)}, {"id": 2, "changed": at()}]

    def delivered(**params):
        project.define(shop.source(params=params), mode="upsert", key=["id"], incremental=SINCE)
        return project.run()["counts"]["delivered"]

    assert [delivered(api_key="one"), delivered(api_key="two"), delivered(project_key="north")] == [2, 0, 2]


def test_a_dropped_table_is_filled_again(project, shop, follow):
    shop.rows = [{"id": 1, "changed": at(days=-1)}, {"id": 2, "changed": at()}]
    project.run()
    project.warehouse.query(f"DROP TABLE {project.table}")
    project.run()
    assert ids(project) == [1, 2]


def test_identical_rows_with_no_key_are_each_delivered(project, shop):
    project.define(shop.source(), incremental=SINCE)
    for copies in (2, 3, 3):
        shop.rows = [{"name": "click", "changed": at()}] * copies
        project.run()
        assert len(project.rows(order_by=None)) == copies


def test_owed_rows_go_out_again_once(project, shop, mode):
    table = Table(project, "id bigint, changed text" + ", PRIMARY KEY (id)" * (mode == "upsert"))
    define(project, shop.source(), table, mode=mode, incremental=SINCE)
    shop.rows = [{"id": 1, "changed": at(days=-1)}, {"id": 2, "changed": at()}, {"id": 3, "changed": at()}]
    table.refuse(1, 2)
    assert [project.run()["owed"], project.run()["owed"]] == [2, 2]
    table.refuse()
    receipt = project.run()
    assert (receipt["status"], receipt["owed"], receipt["counts"]["delivered"]) == ("completed", 0, 2)
    assert ids(project) == [1, 2, 3]


def test_an_owed_row_is_not_written_over_its_newer_version(project, shop, either_destination):
    define(project, shop.source(), either_destination, mode="upsert", incremental=SINCE)
    shop.put(1, changed=at(), name="old")
    either_destination.refuse(1)
    project.run()
    either_destination.refuse()
    shop.put(1, changed=at(days=1), name="new")
    assert counts(project.run()) == {"read": 1, "delivered": 1}
    assert either_destination.rows() == shop.rows


@pytest.mark.parametrize(("written_as", "scale"), [("epoch", 1), ("epoch_ms", 1000)])
def test_epoch_marks_are_sent_as_they_came_wherever_the_parameter_stands(project, shop, written_as, scale):
    seconds = int(datetime(2021, 5, 1, tzinfo=UTC).timestamp())
    shop.rows = [{"id": 1, "created": seconds * scale}]
    incremental = {"field": "created", "param": "from", "format": written_as, "start": "2021-01-01"}
    project.define(shop.source(params={"filter": "created>{from}"}), incremental=incremental)
    project.run()
    project.run()
    assert shop.requests[-1].query == {"filter": f"created>{(seconds - 1) * scale}"}
    assert ids(project) == [1]


def test_without_a_parameter_old_rows_are_read_and_held_back(project, shop):
    project.define(shop.source(), incremental={"field": "id", "start": "2"})
    shop.rows = [{"id": n} for n in (1, 2, 3)]
    assert counts(project.run()) == {"read": 3, "delivered": 2, "filtered": 1}
    shop.put(4)
    assert counts(project.run()) == {"read": 4, "delivered": 1, "unchanged": 3}


@pytest.mark.parametrize(
    ("values", "field", "advice"),
    [
        ([at()], "chnged", "Did you mean `changed`?"),
        ([at()], "stamp", "which no row has"),
        ([at(), 1700000000], "changed", "both times and numbers"),
        (["last week"], "changed", "not an ISO time or a number"),
    ],
)
def test_a_cursor_that_cannot_be_followed_fails_the_run(project, shop, values, field, advice):
    shop.rows = [{"id": n, "changed": value} for n, value in enumerate(values)]
    project.define(shop.source(), incremental={"field": field})
    assert advice in project.run_to_failure()["error"]["message"]
    assert project.rows() is None


@pytest.mark.parametrize("removing", ["mirror", "replace"])
def test_a_mode_that_removes_rows_is_refused(project, shop, removing):
    project.define(shop.source(), mode=removing, key=["id"], incremental=SINCE)
    with pytest.raises(UsageError, match="would remove every row that it did not read"):
        project.run()


def test_state_shows_moves_and_resets_the_mark(project, shop):
    project.define(shop.source(), mode="upsert", key=["id"], incremental=SINCE)
    shop.rows = [{"id": n, "changed": at(days=n)} for n in (1, 2, 3)]
    project.run()
    assert project.command("state", project.sync, "--json").receipt["mark"] == "2020-01-04T12:00:00Z"
    assert "2020-01-03T00:00:00Z" in project.command("state", "set", project.sync, "2020-01-03").out
    assert [project.run()["counts"]["delivered"] for _ in range(2)] == [2, 0]
    assert project.command("state", "reset", project.sync).returncode == 0
    assert project.run()["counts"]["delivered"] == 3


def test_a_dropped_table_is_filled_again_for_every_parameter_value(project, shop, follow):
    follow({"params": {"tier": "{tier}"}}, parameters={"tier": "gold"})
    shop.rows = [{"id": 1, "changed": at(), "tier": "gold"}, {"id": 2, "changed": at(), "tier": "iron"}]
    for _ in range(2):
        project.warehouse.query(f"DROP TABLE IF EXISTS {project.table}")
        for tier in ("gold", "iron"):
            project.run(parameters={"tier": tier})
        assert ids(project) == [1, 2]


@pytest.mark.parametrize("key", [["id"], None])
def test_other_columns_append_no_row_again(project, shop, key):
    shop.rows = [{"id": 1, "changed": at(), "name": "x"}, {"id": 2, "changed": None, "name": "y"}]
    for columns in (None, {"id": "id"}, {"id": "id", "label": "name"}, None):
        project.define(shop.source(), key=key, incremental=SINCE, columns=columns)
        project.run()
        assert ids(project) == [1, 2]


def test_a_field_that_columns_leave_out_may_change_freely(project, shop, follow):
    follow(columns={"id": "id"})
    for signature, delivered in (("a", 1), ("b", 0)):
        shop.put(1, changed=at(), link=signature)
        assert project.run()["counts"]["delivered"] == delivered


def test_a_longer_lookback_upserts_older_rows_just_once(project, shop):
    shop.rows = [{"id": 1, "changed": at(hours=-2)}, {"id": 2, "changed": at()}]
    for lookback, delivered in (("1h", 2), ("9h", 1), ("9h", 0)):
        project.define(shop.source(), mode="upsert", key=["id"], incremental=SINCE | {"lookback": lookback})
        assert project.run()["counts"]["delivered"] == delivered


def test_the_first_day_of_the_calendar_stands_for_no_time(project, shop):
    project.define(shop.source(), incremental={"field": "changed", "lookback": "1h"})
    shop.put(1, changed="0001-01-01T00:00:00")
    assert [project.run()["counts"]["delivered"] for _ in range(2)] == [1, 0]
