"""Rowcall never asks sooner than it was told to. Only lower bounds are checked, so a slow machine cannot fail these."""

import time
from datetime import timedelta
from email.utils import formatdate

import pytest

from rowcall.connectors.testing import Reply, numbered_rows
from support.mischief import on_page_holding
from support.verdicts import assert_whole


@pytest.fixture
def project(project_on, two_workers):
    return project_on(two_workers)


@pytest.fixture
def arrivals(api):
    """When each request arrived, by its number."""
    times = {}
    api.on_request(lambda request: times.update({request.number: time.monotonic()}))
    return times


def wait_after(project, api, arrivals, refusal):
    api.on_request(lambda request: refusal, nth=3)
    project.define(api.source("cursor", size=10))
    assert_whole(project, project.run(), api.rows)
    assert api.requests[3].target == api.requests[2].target
    return arrivals[4] - arrivals[3]


@pytest.mark.parametrize(("status", "seconds"), [(503, 1), (403, 1), (429, 3)])
def test_retry_after_in_seconds_is_obeyed_beyond_max_wait(project, api, arrivals, status, seconds):
    refusal = Reply(status=status, headers=[("Retry-After", str(seconds))])
    assert wait_after(project, api, arrivals, refusal) >= seconds


def test_retry_after_as_a_date_is_measured_on_the_servers_clock(project, api, arrivals):
    slow_clock = time.time() - 3600
    headers = [("Date", formatdate(slow_clock, usegmt=True)), ("Retry-After", formatdate(slow_clock + 1, usegmt=True))]
    assert wait_after(project, api, arrivals, Reply(status=429, headers=headers)) >= 1


@pytest.mark.parametrize("value", ["soon", "-5", "inf", "nan", "Thu, 01 Jan 1970 00:00:00 GMT"])
def test_a_retry_after_that_makes_no_sense_falls_back_to_backoff(project, api, value):
    api.on_request(lambda request: Reply(status=429, headers=[("Retry-After", value)]), nth=3)
    project.define(api.source("cursor", size=10))
    assert_whole(project, project.run(), api.rows)


def test_a_429_pauses_every_worker(project, api, arrivals):
    api.rows, api.latency = numbered_rows(20_000), timedelta(milliseconds=30)
    refused = on_page_holding(api, 2_050, lambda request: Reply(status=429, headers=[("Retry-After", "2")]), times=1)
    project.define(api.source("offset", size=100))
    assert_whole(project, project.run(), api.rows)
    paused_at = arrivals[refused[0].number]
    # The first half of the pause is left for requests already on their way, and for the word to spread.
    assert [at for at in arrivals.values() if paused_at + 1 < at < paused_at + 2] == []
    assert sum(at >= paused_at + 2 for at in arrivals.values()) > 1


def test_a_rate_limit_holds_across_two_workers(project, api, arrivals):
    rate = 40
    api.rows = numbered_rows(12_000)
    source = api.source("offset", size=100) | {"rate_limit": f"{rate}/s", "headers": {"X-Worker": "${WORKER_NAME}"}}
    project.define(source)
    started = time.monotonic()
    assert_whole(project, project.run(), api.rows)
    assert {request.headers["X-Worker"] for request in api.requests[1:]} == {"worker-1", "worker-2"}
    in_flight = 8
    assert all(number <= in_flight + rate * (at - started) for number, at in arrivals.items())
