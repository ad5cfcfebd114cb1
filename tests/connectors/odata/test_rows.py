"""Entities become plain rows, with their expanded collections whole."""

import pytest

from rowcall.connectors.testing import Reply
from support.paged_sources import first_page
from support.verdicts import assert_failed, assert_whole


def serve(service, **by_name):
    service.interfere = lambda request: Reply(by_name[request.path.rpartition("/")[2]])


@pytest.mark.parametrize("at", ["@odata.", "@"])
def test_an_expanded_collection_is_followed_to_its_end(project, service, at):
    serve(
        service,
        Parts={"value": [{"id": 1, "lines": [{"n": 1}], f"lines{at}nextLink": "Parts(1)/lines", f"lines{at}count": 3}]},
        lines={"value": [{"n": 2, f"tags{at}nextLink": "tags"}], f"{at}nextLink": "more"},
        tags={"value": ["a"]},
        more={"value": [{"n": 3, f"{at}id": "x"}]},
    )
    project.define(service.source())
    assert_whole(project, project.run(), [{"id": 1, "lines": [{"n": 1}, {"n": 2, "tags": ["a"]}, {"n": 3}]}])


def test_a_version_2_collection_is_followed_and_unwrapped(project, service):
    serve(
        service,
        Parts={"d": [{"id": 1, "lines": {"results": [{"n": 1, "__metadata": {}}], "__next": "lines"}}]},
        lines={"d": {"results": [{"n": "/Date(0)/"}]}},
    )
    project.define(service.source())
    assert first_page(project).rows == [{"id": 1, "lines": [{"n": 1}, {"n": "1970-01-01T00:00:00Z"}]}]


@pytest.mark.parametrize(
    ("control", "lines", "code"),
    [
        ({"lines@odata.count": 2}, None, "count_mismatch"),
        ({"lines@odata.nextLink": "lines"}, {"value": [], "@odata.nextLink": "lines"}, "no_progress"),
        ({"lines@odata.nextLink": "lines"}, {}, "bad_reply"),
    ],
)
def test_an_expanded_collection_that_cannot_be_whole_fails_the_run(project, service, control, lines, code):
    serve(service, Parts={"value": [{"id": 1, "lines": [{"n": 1}]} | control]}, lines=lines)
    project.define(service.source())
    assert_failed(project, project.run_to_failure(), code)


def test_only_the_protocols_own_names_are_dropped(project, service):
    kept = {"id": 1, "state@Display.V1.FormattedValue": "Open", "note": "/Date(0)/", "test": {"results": [1]}}
    serve(service, Parts={"value": [kept | {"@odata.etag": "x", "id@odata.type": "#Int64", "#Shop.Order": {}}]})
    project.define(service.source())
    assert first_page(project).rows == [kept]


@pytest.mark.parametrize("at", ["@odata.", "@"])
def test_an_expanded_reference_or_count_is_data(project, service, at):
    serve(service, Parts={"value": [{"id": 1, "maker": {f"{at}id": "Makers(7)"}, f"lines{at}count": 3}]})
    project.define(service.source(params={"$expand": "maker/$ref,lines/$count"}))
    assert first_page(project).rows == [{"id": 1, "maker": {f"{at}id": "Makers(7)"}, f"lines{at}count": 3}]


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ("/Date(1893456000123)/", "2030-01-01T00:00:00.123Z"),
        ("/Date(-62135596800000)/", "0001-01-01T00:00:00Z"),
        ("/Date(253402300799000+0000)/", "9999-12-31T23:59:59Z"),
        ("/Date(1893456000000-0090)/", "2030-01-01T00:00:00-01:30"),
        ("/Date(999999999999999)/", "/Date(999999999999999)/"),
        ("see /Date(0)/", "see /Date(0)/"),
    ],
)
def test_version_2_dates_become_iso(project, service, sent, expected):
    service.version, service.rows = "2", [{"id": 1, "at": sent}]
    project.define(service.source())
    assert first_page(project).rows == [{"id": 1, "at": expected}]
