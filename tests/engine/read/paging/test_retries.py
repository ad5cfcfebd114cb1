"""A page that cannot be fetched is waited for or fails the run. It is never skipped."""

import threading

import pytest

from rowcall.connectors.testing import PAGINATORS, PagedApi, Reply
from support.mischief import NUMBERED, PAGED, on_page_holding, reads
from support.verdicts import assert_failed, assert_whole

PASSING_TROUBLES = [
    *(Reply(status=status) for status in (408, 429, 500, 502, 503, 504)),
    Reply(status=403, headers=[("Retry-After", "0")]),
    Reply(status=403, headers=[("X-RateLimit-Remaining", "0")]),
]


@reads(*PAGINATORS)
def test_every_passing_trouble_is_retried(project, api, paginator, key):
    troubles = list(PASSING_TROUBLES)
    on_page_holding(api, 450, lambda request: troubles.pop(), times=len(troubles))
    project.define(api.source(paginator, size=10), key=key, retry={"attempts": len(troubles) + 1, "max_wait": "5ms"})
    assert_whole(project, project.run(), api.rows)
    assert not troubles


@pytest.mark.parametrize(("status", "code"), [(503, "source_unavailable"), (429, "rate_limited")])
@pytest.mark.parametrize("paginator", PAGINATORS)
def test_a_page_that_never_comes_fails_the_run(project, api, paginator, status, code):
    api.gives_total = False
    tries = on_page_holding(api, 450, lambda request: Reply(status=status))
    # A 429 is not held against a request while others beside it get through, so that one is sent alone.
    project.define(api.source(paginator, size=10), concurrency=1 if status == 429 else 8)
    receipt = project.run_to_failure()
    assert_failed(project, receipt, code)
    assert str(status) in receipt["error"]["message"]
    assert len(tries) == 3


@pytest.mark.parametrize("paginator", NUMBERED)
def test_one_page_that_is_always_throttled_fails_a_parallel_read(project, api, paginator):
    on_page_holding(api, 450, lambda request: Reply(status=429))
    project.define(api.source(paginator, size=10))
    assert_failed(project, project.run_to_failure(), "rate_limited")


@pytest.mark.parametrize("paginator", PAGED)
def test_attempts_are_counted_for_each_request(project, api, paginator):
    for row_id in (10, 250, 450, 650, 950):
        on_page_holding(api, row_id, lambda request: Reply(status=500), times=2)
    project.define(api.source(paginator, size=10), retry={"attempts": 3, "max_wait": "5ms"})
    assert_whole(project, project.run(), api.rows)


@pytest.mark.parametrize("paginator", PAGINATORS)
def test_a_request_that_hangs_is_retried(project, api, paginator):
    hung = on_page_holding(api, 450, lambda request: Reply(held_until=threading.Event()), times=1)
    project.define(api.source(paginator, size=10) | {"timeout": "300ms"})
    assert_whole(project, project.run(), api.rows)
    assert hung


def test_a_request_that_always_hangs_fails_the_run(project, api):
    on_page_holding(api, 450, lambda request: Reply(held_until=threading.Event()))
    project.define(api.source("offset", size=10) | {"timeout": "200ms"})
    assert_failed(project, project.run_to_failure(), "source_unavailable")


def test_a_source_that_is_down_fails_the_run(project):
    with PagedApi() as api:
        project.define(api.source("offset"))
    assert_failed(project, project.run_to_failure(), "source_unavailable")


@pytest.mark.parametrize(
    ("status", "code"), [(401, "auth_failed"), (403, "auth_failed"), (405, "source_refused"), (422, "source_refused")]
)
@pytest.mark.parametrize("paginator", ["offset", "cursor"])
def test_a_lasting_refusal_fails_the_run_without_retries(project, api, paginator, status, code):
    tries = on_page_holding(api, 450, lambda request: Reply(status=status))
    project.define(api.source(paginator, size=10))
    assert_failed(project, project.run_to_failure(), code)
    assert len(tries) == 1
