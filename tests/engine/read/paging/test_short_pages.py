"""A page with fewer rows than were asked for is never the end."""

import pytest

from rowcall.connectors.testing import PAGINATORS, Reply, numbered_rows
from support.mischief import CHAINS, NUMBERED, PAGED, reads, serve_chain, with_and_without_total
from support.verdicts import assert_whole

ENDINGS = dict.fromkeys(PAGED, "empty_page") | dict.fromkeys(CHAINS, "no_next") | {"none": "single_reply"}


@with_and_without_total
@reads(*PAGINATORS)
def test_the_proof_claims_only_what_was_checked(project, api, paginator, key, gives_total):
    api.gives_total = gives_total
    project.define(api.source(paginator, size=10), key=key)
    receipt = project.run()
    assert_whole(project, receipt, api.rows)
    assert receipt["proof"] == {
        "ended_by": ENDINGS[paginator],
        "source_total": 95 if gives_total else None,
        "checks": ["total"] * gives_total + ["seams"] * (paginator in NUMBERED),
    }


@with_and_without_total
@reads(*PAGED)
def test_pages_capped_below_the_size_asked_lose_no_row(project, api, paginator, key, gives_total):
    api.gives_total, api.cap = gives_total, 7
    project.define(api.source(paginator, size=50), key=key)
    assert_whole(project, project.run(), api.rows)


@with_and_without_total
@reads("offset", "keyset", *CHAINS)
def test_pages_of_uneven_length_lose_no_row(project, api, paginator, key, gives_total):
    api.gives_total = gives_total
    lengths = [10, 10, 3, 10, 1, 9, 2]
    api.on_request(lambda request: api.page(request, at_most=lengths[request.number % len(lengths)]))
    project.define(api.source(paginator, size=10), key=key)
    assert_whole(project, project.run(), api.rows)


@with_and_without_total
@reads("offset")
def test_offsets_follow_a_cap_that_grows_after_the_first_page(project, api, paginator, key, gives_total):
    api.gives_total = gives_total
    api.on_request(lambda request: api.page(request, at_most=4), nth=1)
    project.define(api.source(paginator, size=25), key=key)
    assert_whole(project, project.run(), api.rows)


@with_and_without_total
@reads("offset")
def test_short_pages_inside_the_ranges_of_a_large_read_lose_no_row(project, api, paginator, key, gives_total):
    api.rows, api.gives_total = numbered_rows(12_000), gives_total
    api.on_request(lambda request: api.page(request, at_most=37) if request.number % 9 == 0 else None)
    project.define(api.source(paginator, size=100), key=key)
    assert_whole(project, project.run(), api.rows)


@with_and_without_total
@reads("page")
def test_short_numbered_pages_are_not_the_last(project, api, paginator, key, gives_total):
    api.gives_total = gives_total
    pages = dict(enumerate([api.rows[:3], api.rows[3:43], api.rows[43:44], api.rows[44:84], api.rows[84:]], start=1))
    api.on_request(lambda request: Reply({"data": pages.get(int(request.query["page"]), []), "meta": {"total": 95}}))
    project.define(api.source(paginator, size=40), key=key)
    assert_whole(project, project.run(), api.rows)


@with_and_without_total
def test_a_page_that_holds_only_the_overlap_row_is_not_the_end(project, api, gives_total):
    api.rows, api.gives_total, api.cap = api.rows[:12], gives_total, 1
    project.define(api.source("offset", size=10), key=["id"])
    assert_whole(project, project.run(), api.rows)


@pytest.mark.parametrize("paginator", CHAINS)
def test_empty_pages_with_a_token_are_not_the_end(project, api, paginator):
    api.gives_total = False
    pages = {None: ([], "a"), "a": (api.rows[:50], "b"), "b": ([], "c"), "c": ([], "d"), "d": (api.rows[50:], None)}
    serve_chain(api, paginator, pages)
    project.define(api.source(paginator))
    assert_whole(project, project.run(), api.rows)


def test_a_cursor_of_zero_is_a_token(project, api):
    api.gives_total = False
    serve_chain(api, "cursor", {None: (api.rows[:50], 0), "0": (api.rows[50:], None)})
    project.define(api.source("cursor"))
    assert_whole(project, project.run(), api.rows)


@pytest.mark.parametrize("count", [0, 1, 20])
@reads(*PAGINATORS)
def test_a_source_that_is_empty_or_ends_on_a_page_boundary_is_read_whole(project, api, paginator, key, count):
    api.rows = api.rows[:count]
    project.define(api.source(paginator, size=10), key=key)
    assert_whole(project, project.run(), api.rows)


@pytest.mark.parametrize("paginator", ["offset", "page"])
def test_the_size_may_be_left_to_the_source(project, api, paginator):
    api.cap, api.gives_total = 7, False
    project.define(api.source(paginator) | {"paginate": {"type": paginator}})
    assert_whole(project, project.run(), api.rows)


def test_pages_may_count_from_zero_under_other_names(project, api):
    def from_zero(request):
        size = int(request.query["n"])
        return api.page(request, start=int(request.query["p"]) * size, at_most=size)

    api.on_request(from_zero)
    project.define(api.source("page", size=10, first=0, param="p", size_param="n"))
    assert_whole(project, project.run(), api.rows)
