"""A source that goes round in circles fails the run."""

import pytest

from support.mischief import CHAINS, PAGED, chain_page, reads, serve_chain, with_and_without_total
from support.verdicts import assert_failed


@pytest.mark.parametrize("paginator", CHAINS)
def test_a_repeated_cursor_fails(project, api, paginator):
    serve_chain(api, paginator, {None: (api.rows[:10], "a"), "a": (api.rows[10:20], "a")})
    project.define(api.source(paginator))
    receipt = project.run_to_failure()
    assert_failed(project, receipt, "no_progress")
    assert receipt["counts"]["read"] <= 20


@pytest.mark.parametrize("rows_a_page", [10, 0])
@pytest.mark.parametrize("paginator", CHAINS)
def test_a_cycle_of_cursors_fails(project, api, paginator, rows_a_page):
    steps = [(None, "a"), ("a", "b"), ("b", "c"), ("c", "a")]
    pages = {token: (api.rows[10 * n :][:rows_a_page], following) for n, (token, following) in enumerate(steps)}
    serve_chain(api, paginator, pages)
    project.define(api.source(paginator))
    receipt = project.run_to_failure()
    assert_failed(project, receipt, "no_progress")
    assert receipt["counts"]["read"] <= 4 * rows_a_page


@pytest.mark.parametrize("paginator", CHAINS)
def test_fresh_cursors_over_the_same_rows_fail(project, api, paginator):
    api.on_request(lambda request: chain_page(api, paginator, api.rows[:10], f"token-{request.number}"))
    project.define(api.source(paginator))
    receipt = project.run_to_failure()
    assert_failed(project, receipt, "no_progress")
    assert receipt["counts"]["read"] <= 10


@with_and_without_total
@reads(*PAGED)
def test_a_source_that_ignores_the_position_fails(project, api, paginator, key, gives_total):
    api.gives_total = gives_total
    api.on_request(lambda request: api.page(request, start=0))
    project.define(api.source(paginator, size=10), key=key)
    receipt = project.run_to_failure()
    assert_failed(project, receipt, "no_progress")
    assert receipt["counts"]["read"] <= 10


@with_and_without_total
@reads("offset", "page", "keyset")
def test_a_source_that_wraps_round_to_its_start_fails(project, api, paginator, key, gives_total):
    api.gives_total = gives_total
    api.on_request(lambda request: api.page(request, start=api.start_of(request) % 30))
    project.define(api.source(paginator, size=10), key=key)
    receipt = project.run_to_failure()
    # With seams, the wrap is first seen as a broken one.
    assert_failed(project, receipt, "no_progress", *(["source_shifted"] if key else []))
