"""What goes out: methods, bodies, parameters, redirects and compression."""

import gzip
from contextlib import suppress
from urllib.parse import unquote

import pytest

import rowcall
from rowcall.connectors.testing import Reply
from support.mischief import on_page_holding, past_the_end, serve_chain
from support.verdicts import assert_failed, assert_whole

AWKWARD = 'a/b?c=d&e#f "é" 100% +{tier}'


def test_params_and_headers_go_out_with_every_page(project, api):
    source = api.source("offset", size=10) | {"params": {"state": "open", "deep": True}, "headers": {"X-Team": "red"}}
    project.define(source | {"path": "/offset?v=2"})
    assert_whole(project, project.run(), api.rows)
    sent = {(r.query["v"], r.query["state"], r.query["deep"], r.headers["X-Team"]) for r in api.requests}
    assert sent == {("2", "open", "true", "red")}


@pytest.mark.parametrize("send_in", ["query", "body"])
@pytest.mark.parametrize(("paginator", "param"), [("offset", "offset"), ("page", "page"), ("cursor", "cursor")])
def test_a_post_carries_its_body_and_its_position(project, api, paginator, param, send_in):
    body = {"filter": {"states": ["open", "paid"]}}
    project.define(api.source(paginator, size=10, send_in=send_in) | {"method": "POST", "body": body})
    assert_whole(project, project.run(), api.rows)
    for request in api.requests:
        assert (request.method, request.headers.get_content_type()) == ("POST", "application/json")
        assert request.json["filter"] == body["filter"]
    last = api.requests[-1]
    assert (param in last.query, param in last.json) == (send_in == "query", send_in == "body")


def test_a_cursor_goes_back_exactly_as_it_came(project, api):
    token = "a+b/c==&d %41 {tier} ${HOME}"
    serve_chain(api, "cursor", {None: (api.rows[:50], token), token: (api.rows[50:], None)})
    project.define(api.source("cursor"), parameters={"tier": "gold"})
    assert_whole(project, project.run(), api.rows)


def test_run_parameters_are_encoded_in_the_path_the_query_and_the_body(project, api):
    source = api.source("none") | {
        "path": "/tiers/{tier}/none",
        "method": "POST",
        "params": {"tier": "{tier}"},
        "body": {"tier": "{tier}", "label": "is {tier}", "nested": [{"least": "{least}"}]},
    }
    project.define(source, parameters={"tier": "gold", "least": 1})
    assert_whole(project, project.run(parameters={"tier": AWKWARD, "least": 7}), api.rows)
    [request] = api.requests
    assert [unquote(part) for part in request.path.split("/")] == ["", "tiers", AWKWARD, "none"]
    assert request.query == {"tier": AWKWARD}
    assert request.json == {"tier": AWKWARD, "label": f"is {AWKWARD}", "nested": [{"least": 7}]}


def test_a_run_parameter_cannot_read_the_environment(project, api):
    project.define(api.source("none") | {"params": {"tier": "{tier}"}}, parameters={"tier": "gold"})
    project.run(parameters={"tier": "${ROWCALL_DATABASE_URL}"})
    assert api.requests[0].query == {"tier": "${ROWCALL_DATABASE_URL}"}


def test_a_run_parameter_cannot_climb_out_of_its_place_in_the_path(project, api):
    project.define(api.source("none") | {"path": "/tiers/{tier}/none"}, parameters={"tier": "gold"})
    with suppress(rowcall.UsageError, rowcall.RunFailed):
        project.run(parameters={"tier": ".."})
    assert {request.path for request in api.requests} <= {"/tiers/%2E%2E/none"}


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_within_the_origin_is_followed_with_credentials(project, api, status):
    def moved(request):
        return (
            None if "/new/" in request.path else Reply(status=status, headers=[("Location", f"/new{request.target}")])
        )

    api.on_request(moved)
    project.define(api.source("offset", size=10) | {"auth": {"type": "bearer", "token": "open-sesame"}})
    assert_whole(project, project.run(), api.rows)
    assert {request.headers["Authorization"] for request in api.requests} == {"Bearer open-sesame"}


def test_a_redirected_post_keeps_its_body(project, api):
    api.on_request(lambda request: Reply(status=307, headers=[("Location", "/new/none")]), nth=1)
    project.define(api.source("none") | {"method": "POST", "body": {"state": "open"}})
    assert_whole(project, project.run(), api.rows)
    assert (api.requests[1].method, api.requests[1].json) == ("POST", {"state": "open"})


def test_a_relative_link_is_resolved_against_the_address_that_answered(project, api):
    first_page = Reply(
        {"data": api.rows[:50], "meta": {"total": 95}}, headers=[("Link", "<link?cursor=after-500>; rel=next")]
    )
    api.on_request(lambda request: Reply(status=302, headers=[("Location", "/new/link")]), nth=1)
    api.on_request(lambda request: first_page, nth=2)
    project.define(api.source("link"))
    assert_whole(project, project.run(), api.rows)
    assert api.requests[2].path == "/new/link"


def test_endless_redirects_fail_the_run(project, api):
    api.on_request(lambda request: Reply(status=302, headers=[("Location", request.target)]))
    project.define(api.source("none"))
    assert_failed(project, project.run_to_failure(), "bad_reply", "source_refused")


def test_a_304_is_not_the_end(project, api):
    api.gives_total = False
    on_page_holding(api, 450, lambda request: Reply(status=304))
    project.define(api.source("cursor", size=10))
    assert_failed(project, project.run_to_failure(), "source_refused")


def test_a_204_past_the_end_is_an_empty_page(project, api):
    api.gives_total = False
    past_the_end(api, lambda request: Reply(status=204))
    project.define(api.source("page", size=10))
    assert_whole(project, project.run(), api.rows)


@pytest.mark.parametrize(("paginator", "gives_total"), [("cursor", True), ("page", True), ("page", False)])
def test_a_204_with_rows_known_to_follow_is_a_bad_reply(project, api, paginator, gives_total):
    api.gives_total = gives_total
    on_page_holding(api, 450, lambda request: Reply(status=204))
    project.define(api.source(paginator, size=10))
    assert_failed(project, project.run_to_failure(), "bad_reply")


def compressed(page):
    return Reply(gzip.compress(page.encoded_body()), headers=[("Content-Encoding", "gzip")])


def test_gzip_is_asked_for_and_understood(project, api):
    api.on_request(lambda request: compressed(api.page(request)))
    project.define(api.source("offset", size=10))
    assert_whole(project, project.run(), api.rows)
    assert all("gzip" in request.headers["Accept-Encoding"] for request in api.requests)


def test_broken_gzip_is_a_bad_reply(project, api):
    api.on_request(lambda request: Reply(b"not gzip at all", headers=[("Content-Encoding", "gzip")]))
    project.define(api.source("none"))
    assert_failed(project, project.run_to_failure(), "bad_reply")
