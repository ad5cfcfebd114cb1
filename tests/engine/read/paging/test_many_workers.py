"""One read is shared among workers, within its limit of requests in flight."""

from datetime import timedelta

import pytest

from rowcall.connectors.testing import numbered_rows
from support.mischief import NUMBERED, with_and_without_total
from support.verdicts import assert_whole


@pytest.fixture
def project(project_on, two_workers):
    return project_on(two_workers)


@with_and_without_total
@pytest.mark.parametrize("paginator", NUMBERED)
def test_a_read_spreads_over_two_workers(project, api, paginator, gives_total):
    api.rows, api.gives_total, api.latency = numbered_rows(20_000), gives_total, timedelta(milliseconds=30)
    project.define(api.source(paginator, size=100) | {"headers": {"X-Worker": "${WORKER_NAME}"}}, key=["id"])
    assert_whole(project, project.run(), api.rows)
    # Past the first page, which one worker may fetch just to plan the read.
    assert {request.headers["X-Worker"] for request in api.requests[1:]} == {"worker-1", "worker-2"}
    assert 2 < api.peak_in_flight <= 8


@pytest.mark.parametrize("concurrency", [1, 3])
@with_and_without_total
@pytest.mark.parametrize("paginator", NUMBERED)
def test_requests_in_flight_never_exceed_concurrency(project, api, paginator, gives_total, concurrency):
    api.rows, api.gives_total, api.latency = numbered_rows(6_000), gives_total, timedelta(milliseconds=8)
    project.define(api.source(paginator, size=100), concurrency=concurrency)
    assert_whole(project, project.run(), api.rows)
    assert api.peak_in_flight <= concurrency


def test_pages_fetched_ahead_and_dropped_still_count_against_concurrency(project, api):
    api.rows, api.latency = numbered_rows(4_000), timedelta(milliseconds=20)

    def short_and_quick(request):
        if request.number % 5 == 0:
            page = api.page(request, at_most=40)
            page.delay = timedelta(0)
            return page
        return None

    api.on_request(short_and_quick)
    project.define(api.source("offset", size=100), concurrency=4)
    assert_whole(project, project.run(), api.rows)
    assert api.peak_in_flight <= 4
