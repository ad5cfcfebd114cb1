"""Reading in windows of time: edges, splits at the cap, resumes and a source that moves."""

from datetime import UTC, datetime

import pytest

from rowcall import UsageError
from rowcall.connectors.testing import Reply
from support.timed_api import TimedApi, bursty_rows, read_through_a_kill, stamp
from support.verdicts import assert_failed, assert_whole

INCREMENTAL = {"field": "at", "start": stamp(0)}
CENTURY = "36500d"


@pytest.mark.parametrize(
    ("edges", "gives_total", "key", "burst"), [("[)", False, None, 15), ("[]", True, ["id"], 6), ("()", True, None, 6)]
)
def test_full_windows_are_split_and_each_row_arrives_once(project, edges, gives_total, key, burst):
    rows = bursty_rows(120, seconds=600, burst=burst)
    with TimedApi(rows, cap=20, edges=edges, gives_total=gives_total) as api:
        project.define(api.source(size=CENTURY), incremental=INCREMENTAL, key=key)
        assert_whole(project, project.run(), rows)
        rows.append({"id": 999, "at": rows[-1]["at"]})
        assert project.run()["counts"]["delivered"] == 1
    assert project.rows() == rows


def test_a_burst_is_not_read_again_for_each_halving_of_its_window(project):
    rows = [{"id": number, "at": stamp(5000 + number // 12)} for number in range(36)]
    with TimedApi(rows, cap=20) as api:
        project.define(api.source(size=CENTURY, page=5), incremental=INCREMENTAL)
        assert_whole(project, project.run(), rows)
    windows = {(request.query["from"], request.query["to"]) for request in api.requests}
    assert sum(start <= stamp(5001) < end for start, end in windows) < 10


def test_a_killed_worker_costs_no_row(private_cluster, project_on):
    read_through_a_kill(private_cluster, project_on, rows=200, cap=40, gives_total=False)


def test_a_second_that_is_too_full_fails_the_run(project):
    with TimedApi([{"id": number, "at": stamp(3)} for number in range(25)], cap=20, gives_total=True) as api:
        project.define(api.source(size=CENTURY), incremental=INCREMENTAL)
        receipt = project.run_to_failure()
    assert_failed(project, receipt, "count_mismatch")
    assert f"from {stamp(3)} to {stamp(4)}" in receipt["error"]["message"]


def test_a_filter_that_the_api_ignores_fails_the_run(project):
    with TimedApi([{"id": 1, "at": stamp(3)}], cap=20) as api:
        source = api.source(size="100d")
        source["windows"] |= {"from_param": "after", "to_param": "before"}
        project.define(source, incremental=INCREMENTAL)
        assert_failed(project, project.run_to_failure(), "bad_configuration")


def test_a_resume_inside_a_window_that_is_held_back_loses_and_doubles_nothing(sender):
    project, rows = sender.project, [{"id": number, "at": stamp(number)} for number in range(1, 36)]
    with TimedApi(rows, cap=100) as api:
        api.intercept = lambda request: Reply(status=401) if int(request.query["offset"]) > 15 else None
        sender.define(source=api.source(size=CENTURY), mode="append", incremental=INCREMENTAL)
        receipt = project.run_to_failure()
        api.intercept = lambda request: None
        assert sender.resume(receipt)["counts"]["read"] == 35
    assert sender.receiver.ids == [row["id"] for row in rows]


def test_each_parent_has_its_own_windows_of_dates(project):
    rows = [{"id": number, "at": f"2026-01-{number // 4 + 1:02}"} for number in range(20)]
    with TimedApi(rows, cap=7) as api:
        source = api.source(size="200d") | {"path": "/{shop}", "for_each": {"values": ["a", "b"], "as": "shop"}}
        incremental = INCREMENTAL | {"send_as": "%Y-%m-%d"}
        project.define(source, incremental=incremental, key=["shop", "id"], columns={"shop": "shop", "id": "id"})
        assert project.run(to="2026-01-01", from_="2025-12-01")["counts"]["delivered"] == 0
        assert {request.query["to"] for request in api.requests} == {"2026-01-01"}
        project.run()
    assert sorted((row["shop"], row["id"]) for row in project.rows()) == [(s, n) for s in "ab" for n in range(20)]


def test_rows_that_are_edited_out_of_a_window_cost_no_other_row(project):
    rows = [{"id": number, "at": stamp(number)} for number in range(1, 46)]
    with TimedApi(rows, cap=100) as api:

        def edit(request):
            if int(request.query["offset"]) > 15 and rows[2]["id"] == 3:
                rows.append(rows.pop(2) | {"at": f"{datetime.now(UTC):%FT%TZ}"})

        api.intercept = edit
        project.define(api.source(size=CENTURY), incremental=INCREMENTAL, mode="upsert", key=["id"])
        project.run()
        assert [row["id"] for row in project.rows()] == list(range(1, 46))
        project.run(from_=stamp(0), to="2100-01-01")
        assert project.command("verify", project.sync).returncode == 0
    assert project.rows() == sorted(rows, key=lambda row: row["id"])


@pytest.mark.parametrize("keys", [{"mode": "mirror"}, {"incremental": {"field": "at"}}])
def test_windows_need_an_incremental_start(project, keys):
    with TimedApi([], cap=1) as api, pytest.raises(UsageError, match="needs `incremental` for `windows`"):
        project.define(api.source(size="1d"), key=["id"], **keys)
        project.run()
