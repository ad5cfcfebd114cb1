"""An end counts only when it is proven."""

import pytest

from rowcall.connectors.testing import PAGINATORS, Reply
from support.mischief import (
    CHAINS,
    NUMBERED,
    PAGED,
    on_page_holding,
    past_the_end,
    pointing_to,
    reads,
    serve_chain,
    with_and_without_total,
    with_meta,
)
from support.verdicts import assert_failed, assert_whole

ENDED_BY_AN_EMPTY_PAGE = (*NUMBERED, "keyset")


def refusal(status):
    return lambda request: Reply({"detail": "No such page."}, status=status)


def report_has_more(api):
    def with_has_more(request):
        page = api.page(request)
        return with_meta(page, has_more=api.start_of(request) + len(page.body["data"]) < len(api.rows))

    api.on_request(with_has_more)


@pytest.mark.parametrize("status", [400, 404, 416])
@reads(*ENDED_BY_AN_EMPTY_PAGE)
def test_a_refusal_past_the_end_is_the_end_once_the_total_is_reached(project, api, paginator, key, status):
    past_the_end(api, refusal(status))
    project.define(api.source(paginator, size=10), key=key)
    receipt = project.run()
    assert_whole(project, receipt, api.rows)
    assert receipt["proof"]["ended_by"] == "end_status"


@reads(*ENDED_BY_AN_EMPTY_PAGE)
def test_a_refusal_past_the_end_proves_nothing_without_a_total(project, api, paginator, key):
    api.gives_total = False
    past_the_end(api, refusal(404))
    project.define(api.source(paginator, size=10), key=key)
    receipt = project.run_to_failure()
    assert_failed(project, receipt, "unproven_end")
    assert "end_status" in receipt["error"]["message"]


def test_an_estimated_total_does_not_turn_a_refusal_into_the_end(project, api):
    past_the_end(api, refusal(404))
    project.define(api.source("page", size=10) | {"total_is_estimate": True})
    assert_failed(project, project.run_to_failure(), "unproven_end")


@pytest.mark.parametrize("end_status", [416, [404, 416]], ids=["number", "list"])
@reads(*ENDED_BY_AN_EMPTY_PAGE)
def test_end_status_names_the_refusal_that_is_the_end(project, api, paginator, key, end_status):
    api.gives_total = False
    past_the_end(api, refusal(416))
    project.define(api.source(paginator, size=10, end_status=end_status), key=key)
    receipt = project.run()
    assert_whole(project, receipt, api.rows)
    assert receipt["proof"]["ended_by"] == "end_status"


def test_end_status_covers_no_other_refusal(project, api):
    api.gives_total = False
    past_the_end(api, refusal(400))
    project.define(api.source("page", size=10, end_status=404))
    assert_failed(project, project.run_to_failure(), "unproven_end")


@pytest.mark.parametrize("paginate", [{}, {"end_status": 404}], ids=["unnamed", "end_status"])
@reads(*PAGED)
def test_a_refusal_short_of_the_total_fails(project, api, paginator, key, paginate):
    on_page_holding(api, 450, refusal(404))
    project.define(api.source(paginator, size=10, **paginate), key=key)
    assert_failed(project, project.run_to_failure(), "count_mismatch")


@pytest.mark.parametrize("paginator", CHAINS)
def test_a_refusal_in_a_chain_without_a_total_fails(project, api, paginator):
    api.gives_total = False
    on_page_holding(api, 450, refusal(404))
    project.define(api.source(paginator, size=10))
    assert_failed(project, project.run_to_failure(), "unproven_end", "source_refused")


@pytest.mark.parametrize("paginator", PAGINATORS)
def test_a_refused_first_page_is_not_an_empty_source(project, api, paginator):
    api.on_request(refusal(404))
    project.define(api.source(paginator, size=10))
    assert_failed(project, project.run_to_failure(), "source_refused")


def test_end_status_does_not_turn_a_wrong_path_into_an_empty_source(project, api):
    project.define(api.source("page", size=10, end_status=404) | {"path": "/misspelt"})
    assert_failed(project, project.run_to_failure(), "source_refused")


@reads(*ENDED_BY_AN_EMPTY_PAGE)
def test_the_last_page_again_is_the_end_once_the_total_is_reached(project, api, paginator, key):
    past_the_end(api, lambda request: api.page(request, start=90))
    project.define(api.source(paginator, size=10), key=key)
    receipt = project.run()
    assert_whole(project, receipt, api.rows)
    assert receipt["proof"]["ended_by"] == "repeated_page"


@reads(*ENDED_BY_AN_EMPTY_PAGE)
def test_the_last_page_again_proves_nothing_without_a_total(project, api, paginator, key):
    api.gives_total = False
    past_the_end(api, lambda request: api.page(request, start=90))
    project.define(api.source(paginator, size=10), key=key)
    assert_failed(project, project.run_to_failure(), "no_progress", "unproven_end")


@reads("offset")
def test_an_offset_clamped_to_the_last_full_page_doubles_no_row(project, api, paginator, key):
    past_the_end(api, lambda request: api.page(request, start=85))
    project.define(api.source(paginator, size=10), key=key)
    receipt = project.run_to_any_end()
    if receipt["status"] == "failed":
        assert_failed(project, receipt, "no_progress", "unproven_end", "source_shifted")
    else:
        assert_whole(project, receipt, api.rows)


@reads(*PAGED)
def test_has_more_false_ends_the_read(project, api, paginator, key):
    api.gives_total = False
    past_the_end(api, refusal(404))
    report_has_more(api)
    project.define(api.source(paginator, size=10, has_more="meta.has_more"), key=key)
    receipt = project.run()
    assert_whole(project, receipt, api.rows)
    assert receipt["proof"]["ended_by"] == "has_more"


def test_an_empty_numbered_page_that_has_more_is_not_the_end(project, api):
    api.gives_total = False
    pages = {"1": api.rows[:50], "2": [], "3": api.rows[50:]}
    api.on_request(
        lambda request: Reply({"data": pages.get(number := request.query["page"], []), "more": number < "3"})
    )
    project.define(api.source("page", has_more="more"))
    assert_whole(project, project.run(), api.rows)


@pytest.mark.parametrize("paginator", ["offset", "keyset", *CHAINS, "none"])
def test_has_more_true_with_no_way_on_fails(project, api, paginator):
    api.gives_total = False
    api.on_request(lambda request: with_meta(api.page(request), has_more=True))
    project.define(api.source(paginator, size=10, has_more="meta.has_more"))
    assert_failed(project, project.run_to_failure(), "unproven_end")


@pytest.mark.parametrize("paginator", PAGED)
def test_has_more_false_short_of_the_total_fails(project, api, paginator):
    api.on_request(lambda request: with_meta(api.page(request), has_more=False))
    project.define(api.source(paginator, size=10, has_more="meta.has_more"))
    assert_failed(project, project.run_to_failure(), "count_mismatch")


@pytest.mark.parametrize("paginator", ["offset", "cursor"])
def test_a_misspelt_has_more_does_not_end_the_read_early(project, api, paginator):
    api.gives_total = False
    report_has_more(api)
    project.define(api.source(paginator, size=10, has_more="meta.hasMore"))
    receipt = project.run_to_any_end()
    if receipt["status"] == "failed":
        assert_failed(project, receipt, "bad_reply", "unproven_end")
    else:
        assert_whole(project, receipt, api.rows)


@pytest.mark.parametrize("paginator", ["cursor", "next_url"])
def test_a_misspelt_next_path_is_not_a_single_page(project, api, paginator):
    api.gives_total = False
    project.define(api.source(paginator, size=10, next="meta.nxt"))
    receipt = project.run_to_failure()
    assert_failed(project, receipt, "unproven_end")
    assert "meta.next" in receipt["error"]["message"]


@pytest.mark.parametrize("last_token", [None, ""], ids=["null", "empty"])
def test_a_null_or_empty_cursor_ends_a_chain(project, api, last_token):
    serve_chain(api, "cursor", {None: (api.rows[:50], "a"), "a": (api.rows[50:], last_token)})
    project.define(api.source("cursor"))
    assert_whole(project, project.run(), api.rows)


@pytest.mark.parametrize("where", ["link", "next_url"])
def test_a_single_reply_with_a_next_link_fails(project, api, where):
    api.gives_total, api.cap = False, 10
    api.on_request(lambda request: pointing_to(f"{api.url}/none?page=2", where, api.page(request)))
    project.define(api.source("none"))
    assert_failed(project, project.run_to_failure(), "unproven_end")


@with_and_without_total
def test_a_keyset_whose_values_tie_fails(project, api, gives_total):
    api.rows, api.gives_total = [row | {"day": index // 3} for index, row in enumerate(api.rows)], gives_total
    api.on_request(lambda request: api.page(request, start=3 * (int(request.query.get("since", -1)) + 1)))
    project.define(api.source("keyset", size=10, field="day", param="since"))
    assert_failed(project, project.run_to_failure(), "unproven_end")


def test_a_keyset_field_that_rows_lack_fails(project, api):
    api.gives_total = False
    project.define(api.source("keyset", size=10, field="Id"))
    assert_failed(project, project.run_to_failure(), "unproven_end", "bad_reply")
