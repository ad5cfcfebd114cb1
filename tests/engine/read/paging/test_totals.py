"""The source's own count is a floor, never a place to stop."""

import pytest

from rowcall.connectors.testing import PAGINATORS, Reply
from support.mischief import NUMBERED, PAGED, reads, with_and_without_total, with_meta
from support.verdicts import assert_failed, assert_whole


def claim_total(api, total):
    api.on_request(lambda request: with_meta(api.page(request), total=total))


@reads(*PAGINATORS)
def test_ending_one_row_below_the_total_fails(project, api, paginator, key):
    claim_total(api, 96)
    project.define(api.source(paginator, size=10), key=key)
    receipt = project.run_to_failure()
    assert_failed(project, receipt, "count_mismatch")
    assert "95" in receipt["error"]["message"] and "96" in receipt["error"]["message"]


@reads(*NUMBERED)
def test_a_source_that_serves_only_a_window_of_a_large_total_fails(project, api, paginator, key):
    claim_total(api, 50_000)
    project.define(api.source(paginator, size=10), key=key)
    assert_failed(project, project.run_to_failure(), "count_mismatch")


@pytest.mark.parametrize("paginator", PAGINATORS)
def test_an_estimated_total_is_not_checked_and_not_claimed(project, api, paginator):
    claim_total(api, 500)
    project.define(api.source(paginator, size=10) | {"total_is_estimate": True})
    receipt = project.run()
    assert_whole(project, receipt, api.rows)
    assert "total" not in receipt["proof"]["checks"]


@pytest.mark.parametrize("total", [0, 30])
@reads(*PAGED)
def test_rows_beyond_the_total_are_read(project, api, paginator, key, total):
    claim_total(api, total)
    project.define(api.source(paginator, size=10), key=key)
    assert_whole(project, project.run(), api.rows)


def test_the_smallest_total_given_is_the_one_checked(project, api):
    api.on_request(lambda request: with_meta(api.page(request), total=95 if request.number == 4 else 120))
    project.define(api.source("cursor", size=10))
    receipt = project.run()
    assert_whole(project, receipt, api.rows)
    assert receipt["proof"]["source_total"] == 95


@pytest.mark.parametrize("paginator", NUMBERED)
def test_the_total_is_met_in_distinct_keys(project, api, paginator):
    api.rows[54] = api.rows[14] | {"name": "stands where another row should"}
    project.define(api.source(paginator, size=10), key=["id"])
    assert_failed(project, project.run_to_failure(), "count_mismatch", "source_shifted")


@with_and_without_total
@pytest.mark.parametrize("paginator", PAGINATORS)
def test_reaching_the_result_cap_fails(project, api, paginator, gives_total):
    api.gives_total = gives_total
    project.define(api.source(paginator, size=10) | {"result_cap": 95})
    assert_failed(project, project.run_to_failure(), "count_mismatch")


def test_staying_under_the_result_cap_succeeds(project, api):
    project.define(api.source("offset", size=10) | {"result_cap": 96}, key=["id"])
    assert_whole(project, project.run(), api.rows)


@pytest.mark.parametrize("paginator", PAGINATORS)
def test_a_misspelt_total_path_fails(project, api, paginator):
    project.define(api.source(paginator, size=10) | {"total": "meta.count"})
    assert_failed(project, project.run_to_failure(), "bad_reply")


@pytest.mark.parametrize("paginator", ["offset", "page", "cursor"])
def test_a_total_on_the_first_page_alone_is_checked(project, api, paginator):
    project.define(api.source(paginator, size=10))
    api.gives_total = False
    api.on_request(lambda request: None if api.start_of(request) else with_meta(api.page(request), total=96))
    assert_failed(project, project.run_to_failure(), "count_mismatch")


def serve_bare_lists_with_a_total_header(project, api, total):
    api.on_request(lambda request: Reply(api.page(request).body["data"], headers=[("x-total-count", str(total))]))
    source = {"type": "http", "url": f"{api.url}/page", "paginate": {"type": "page", "size": 10}}
    project.define(source | {"total_header": "X-Total-Count"})


def test_a_total_header_that_is_met_is_in_the_proof(project, api):
    serve_bare_lists_with_a_total_header(project, api, 95)
    receipt = project.run()
    assert_whole(project, receipt, api.rows)
    assert (receipt["proof"]["source_total"], receipt["proof"]["checks"]) == (95, ["total", "seams"])


def test_a_total_header_that_is_not_met_fails(project, api):
    serve_bare_lists_with_a_total_header(project, api, 96)
    assert_failed(project, project.run_to_failure(), "count_mismatch")
