"""Each way in which an OData service gives fewer rows ends whole, or fails."""

import pytest

from rowcall.connectors.testing import LoopbackServer, Reply
from support.odata import refusal
from support.verdicts import assert_failed, assert_steady_rows_arrived_once, assert_whole

SKIP = {"paginate": {"type": "skip"}}
KEYED = {"mode": "upsert", "key": ["id"]}


def is_later(request):
    return "$skiptoken" in request.query


@pytest.mark.parametrize("version", ["2", "3", "4.0", "4.01"])
@pytest.mark.parametrize("keys", [{}, SKIP], ids=["next_link", "skip"])
def test_each_version_is_read_whole_and_counted(project, service, version, keys):
    service.version = version
    project.define(service.source(**keys))
    receipt = project.run()
    assert_whole(project, receipt, service.rows)
    assert (receipt["proof"]["source_total"], receipt["proof"]["checks"]) == (
        55,
        ["total", "seams"] if keys else ["total"],
    )


def test_the_page_size_is_a_preference_on_every_page_and_never_a_top(project, service):
    project.define(service.source(page_size=30, headers={"prefer": "omit-values=nulls"}))
    project.run()
    assert [request.query.get("$top") for request in service.requests] == [None] * 3
    assert all(r.headers["Prefer"].startswith("omit-values=nulls,odata.maxpagesize=30,") for r in service.requests)


def test_an_empty_set_is_whole(project, service):
    service.rows = []
    project.define(service.source())
    assert_whole(project, project.run(), [])


@pytest.mark.parametrize("status", [400, 501])
def test_a_service_that_refuses_to_count_is_read_without(project, service, status):
    service.interfere = lambda request: "$count" in request.query and refusal(status)
    project.define(service.source())
    receipt = project.run()
    assert_whole(project, receipt, service.rows)
    assert receipt["proof"]["checks"] == []


@pytest.mark.parametrize("headers", [{}, {"Prefer": 'odata.include-annotations="Display.V1.FormattedValue"'}])
def test_a_capped_count_is_not_claimed_as_proof(project, service, headers):
    service.count_cap = 30
    project.define(service.source(headers=headers))
    receipt = project.run()
    assert_whole(project, receipt, service.rows)
    assert receipt["proof"]["source_total"] is None


def test_a_count_that_is_too_high_fails_unless_it_is_an_estimate(project, service):
    service.count = lambda rows: 60
    project.define(service.source())
    assert_failed(project, project.run_to_failure(), "count_mismatch")
    project.define(service.source(total_is_estimate=True))
    assert_whole(project, project.run(), service.rows)


@pytest.mark.parametrize("count", [len, None, lambda rows: 20], ids=["true", "none", "of_the_page"])
def test_a_cap_with_no_link_fails_and_skip_reads_past_it(project, service, count):
    service.links, service.count = None, count
    project.define(service.source())
    receipt = project.run_to_failure()
    assert_failed(project, receipt, "count_mismatch" if count is len else "unproven_end")
    assert "type: skip" in receipt["error"]["message"]
    project.define(service.source(**SKIP), **KEYED)
    assert_whole(project, project.run(), service.rows)
    assert service.requests[-1].query["$orderby"] == "id"


@pytest.mark.parametrize("how", ["ignored", "refused"])
def test_a_service_without_skip_is_read_by_links_only(project, service, how):
    service.ignores_skip = True
    service.interfere = lambda request: how == "refused" and "$skip" in request.query and refusal(400)
    project.define(service.source(**SKIP))
    assert_failed(project, project.run_to_failure(), "no_progress" if how == "ignored" else "source_refused")
    del service.rows[5:]
    project.define(service.source())
    assert_whole(project, project.run(), service.rows)


@pytest.mark.parametrize("limit", [100, 0])
def test_a_refused_top_is_lowered_or_left_out(project, service, limit):
    service.interfere = lambda request: int(request.query.get("$top", 0)) > limit and refusal(400)
    project.define(service.source(**SKIP))
    assert_whole(project, project.run(), service.rows)


def test_an_empty_page_with_a_link_is_no_end(project, service):
    service.count = None
    empty = Reply({"value": [], "@odata.nextLink": "Parts?resume=1"})
    service.interfere = lambda request: request.number == 1 and empty
    project.define(service.source())
    assert_whole(project, project.run(), service.rows)
    project.rename()
    service.interfere = lambda request: "$skip" in request.query and empty
    project.define(service.source(**SKIP))
    assert_failed(project, project.run_to_failure(), "unproven_end")


@pytest.mark.parametrize("keys", [{}, SKIP], ids=["next_link", "skip"])
def test_a_delete_under_an_offset_loses_no_row(project, service, keys):
    ever, service.links = list(service.rows), "offset"

    def delete_once(request):
        if request.number == 2:
            del service.rows[3]

    service.interfere = delete_once
    project.define(service.source(**keys), **KEYED)
    assert_steady_rows_arrived_once(project, project.run(), service.rows, ever)


@pytest.mark.parametrize("sync", [{}, KEYED], ids=["no_key", "key"])
def test_an_offset_in_a_link_is_joined_though_the_count_stays_the_same(project, service, sync):
    ever, service.links = [*service.rows, {"id": 9000, "name": "new"}], "offset"

    def swap_once(request):
        if int(request.query.get("$skiptoken", 0)) > 30 and service.rows[-1] != ever[-1]:
            service.rows = ever[1:]

    service.interfere = swap_once
    project.define(service.source(), **sync)
    receipt = project.run()
    assert_steady_rows_arrived_once(project, receipt, ever[1:-1], ever)
    assert receipt["proof"]["checks"] == ["total", "seams"]


def test_a_relative_link_starts_from_the_context_and_is_sent_as_it_is(project, service):
    first = {"@odata.context": "../other/$metadata#Parts", "value": [], "@odata.nextLink": "Parts?t=a%2Bb+c,'d'"}
    service.interfere = lambda request: request.number == 1 and Reply(first)
    project.define(service.source())
    assert_whole(project, project.run(), service.rows)
    assert service.requests[1].target == "/other/Parts?t=a%2Bb+c,'d'"


def test_a_link_to_another_origin_is_sent_nothing(project, service):
    with LoopbackServer(lambda request: Reply({"value": []})) as other:
        service.interfere = lambda request: Reply({"value": [], "@odata.nextLink": f"{other.url}/Parts"})
        project.define(service.source())
        assert_failed(project, project.run_to_failure(), "foreign_origin")
    assert other.requests == []


@pytest.mark.parametrize("body", [b'{"value":[{"id":1},', {"value": [], "error": {"code": "x"}}, {}, {"value": None}])
def test_a_broken_200_is_no_end(project, service, body):
    service.interfere = lambda request: is_later(request) and Reply(body)
    project.define(service.source())
    assert_failed(project, project.run_to_failure(), "bad_reply")


def test_for_each_passes_over_a_parent_that_is_gone_only_if_told_to(project, service):
    service.interfere = lambda request: "gone" in request.path and refusal(404)
    url, loop = service.url + "/Makers('{maker}')/Parts", {"values": ["gone", "here"], "as": "maker"}
    project.define(service.source(url=url, for_each=loop))
    assert_failed(project, project.run_to_failure(), "source_refused")
    project.define(service.source(url=url, for_each=loop | {"gone_status": [404]}))
    assert_whole(project, project.run(), service.rows)


def test_an_expired_link_starts_the_read_over(project, service):
    service.interfere = lambda request: request.number == 3 and refusal(410)
    project.define(service.source())
    assert_whole(project, project.run(), service.rows)


@pytest.mark.parametrize(
    ("interfere", "code", "cause"),
    [
        (lambda request: refusal(401), "auth_failed", "Check `auth`"),
        (lambda request: refusal(403), "auth_failed", "lack a scope"),
        (lambda request: refusal(404), "source_refused", "no such entity set"),
        (lambda request: refusal(400, "0x8006", "No 'nmae' in 'private'"), "source_refused", "0x8006; about `nmae`)"),
        (lambda request: is_later(request) and refusal(400, "x", "private, expired"), "source_shifted", "has expired"),
    ],
)
def test_a_refusal_names_its_cause(project, service, interfere, code, cause):
    service.interfere = interfere
    project.define(service.source(params={"$select": "id,nmae"}, auth={"type": "bearer", "token": "private-token"}))
    receipt = project.run_to_failure()
    assert_failed(project, receipt, code)
    assert cause in receipt["error"]["message"]
    assert "private" not in receipt["error"]["message"]
