"""Only the configured origin is ever asked for a page."""

import pytest

from rowcall.connectors.testing import PAGINATORS, PagedApi, Reply
from support.mischief import on_page_holding, pointing_to
from support.verdicts import assert_failed


@pytest.fixture
def elsewhere(api):
    with PagedApi(api.rows) as server:
        yield server


@pytest.mark.parametrize("form", ["http://{other}", "//{other}", "http://{own}@{other}", "https://{own}"])
@pytest.mark.parametrize("paginator", ["link", "next_url"])
def test_a_next_link_to_another_origin_fails_and_is_not_followed(project, api, elsewhere, paginator, form):
    origin = form.format(own=f"127.0.0.1:{api.port}", other=f"127.0.0.1:{elsewhere.port}")
    on_page_holding(api, 450, lambda request: pointing_to(f"{origin}/{paginator}", paginator, api.page(request)))
    project.define(api.source(paginator, size=10))
    assert_failed(project, project.run_to_failure(), "foreign_origin")
    assert elsewhere.requests == []


@pytest.mark.parametrize("paginator", PAGINATORS)
def test_a_redirect_to_another_origin_fails_and_is_not_followed(project, api, elsewhere, paginator):
    on_page_holding(api, 450, lambda request: Reply(status=302, headers=[("Location", elsewhere.url + request.target)]))
    project.define(api.source(paginator, size=10))
    assert_failed(project, project.run_to_failure(), "foreign_origin")
    assert elsewhere.requests == []
