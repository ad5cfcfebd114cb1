"""A 200 is not proof of a page."""

import gzip

import pytest

from rowcall.connectors.testing import PAGINATORS, Reply
from support.mischief import CHAINS, NUMBERED, on_page_holding, past_the_end, serve_chain, with_meta
from support.verdicts import assert_failed, assert_whole

FAULTS = {
    "error": lambda page: Reply({"data": [], "meta": page.body["meta"], "error": "try later"}),
    "errors_beside_rows": lambda page: Reply(page.body | {"data": page.body["data"][:2], "errors": [{"at": 3}]}),
    "ok_false": lambda page: Reply({"data": [], "meta": page.body["meta"], "ok": False}),
    "success_false": lambda page: Reply({"data": [], "meta": page.body["meta"], "success": False}),
    "html": lambda page: Reply(b"<html>Down for maintenance</html>", headers=[("Content-Type", "text/html")]),
    "no_body": lambda page: Reply(b""),
    "connection_cut": lambda page: Reply(page.body, cut_short=True),
    "json_cut": lambda page: Reply(page.encoded_body()[:-20]),
    "no_records_path": lambda page: Reply({"meta": page.body["meta"]}),
    "records_not_a_list": lambda page: Reply(page.body | {"data": "none"}),
}
EACH_KIND = ("error", "html", "connection_cut", "no_records_path")


@pytest.mark.parametrize(
    ("paginator", "fault"),
    [(name, fault) for name in PAGINATORS for fault in (FAULTS if name in ("offset", "cursor") else EACH_KIND)],
)
def test_a_page_that_stays_bad_is_retried_and_then_fails_the_run(project, api, paginator, fault):
    api.gives_total = False
    tries = on_page_holding(api, 450, lambda request: FAULTS[fault](api.page(request)))
    project.define(api.source(paginator, size=10), concurrency=1)
    assert_failed(project, project.run_to_failure(), "bad_reply")
    assert len(tries) == 3


@pytest.mark.parametrize("paginator", PAGINATORS)
def test_nothing_of_a_bad_reply_is_used_when_a_retry_succeeds(project, api, paginator):
    faults = list(FAULTS.values())
    on_page_holding(api, 450, lambda request: faults.pop()(api.page(request)), times=len(faults))
    project.define(api.source(paginator, size=10), retry={"attempts": len(faults) + 1, "max_wait": "5ms"})
    assert_whole(project, project.run(), api.rows)
    assert not faults


def test_empty_error_fields_are_no_error(project, api):
    api.on_request(lambda request: Reply(api.page(request).body | {"error": None, "errors": [], "ok": True}))
    project.define(api.source("cursor", size=10))
    assert_whole(project, project.run(), api.rows)


def test_error_when_marks_a_reply_as_an_error(project, api):
    on_page_holding(api, 450, lambda request: with_meta(api.page(request, at_most=0), state="degraded"))
    project.define(api.source("offset", size=10) | {"error_when": "meta.state == 'degraded'"})
    assert_failed(project, project.run_to_failure(), "bad_reply")


def test_error_when_replaces_the_usual_test(project, api):
    api.on_request(lambda request: Reply(api.page(request).body | {"errors": ["this field is deprecated"]}))
    project.define(api.source("offset", size=10) | {"error_when": "fatal"})
    assert_whole(project, project.run(), api.rows)


@pytest.mark.parametrize("paginator", PAGINATORS)
def test_a_misspelt_records_path_is_not_an_empty_source(project, api, paginator):
    api.gives_total = False
    project.define(api.source(paginator, size=10) | {"records": "date"})
    receipt = project.run_to_failure()
    assert_failed(project, receipt, "bad_reply")
    assert "records" in receipt["error"]["message"]


@pytest.mark.parametrize("paginator", CHAINS)
def test_a_null_list_ends_a_chain(project, api, paginator):
    serve_chain(api, paginator, {None: (api.rows, "a"), "a": (None, None)})
    project.define(api.source(paginator))
    assert_whole(project, project.run(), api.rows)


@pytest.mark.parametrize("paginator", [*NUMBERED, "keyset"])
def test_a_null_list_past_the_end_is_an_empty_page(project, api, paginator):
    past_the_end(api, lambda request: Reply(api.page(request).body | {"data": None}))
    project.define(api.source(paginator, size=10))
    assert_whole(project, project.run(), api.rows)


@pytest.mark.parametrize("paginator", CHAINS)
def test_a_null_list_with_a_way_on_is_a_bad_reply(project, api, paginator):
    api.gives_total = False
    serve_chain(api, paginator, {None: (api.rows[:10], "a"), "a": (None, "b"), "b": (api.rows[20:], None)})
    project.define(api.source(paginator))
    assert_failed(project, project.run_to_failure(), "bad_reply")


@pytest.mark.parametrize("paginator", [*NUMBERED, "keyset"])
def test_a_null_list_short_of_the_total_is_not_the_end(project, api, paginator):
    on_page_holding(api, 450, lambda request: Reply(api.page(request).body | {"data": None}))
    project.define(api.source(paginator, size=10))
    assert_failed(project, project.run_to_failure(), "bad_reply", "count_mismatch")


@pytest.mark.parametrize("compressed", [False, True], ids=["plain", "gzip"])
def test_a_reply_over_64_megabytes_fails(project, api, compressed):
    body = b'{"data": [], "meta": {"total": 0}}'.ljust(65 * 2**20)
    reply = Reply(gzip.compress(body, 1), headers=[("Content-Encoding", "gzip")]) if compressed else Reply(body)
    api.on_request(lambda request: reply)
    project.define(api.source("none"))
    assert_failed(project, project.run_to_failure(), "limit_exceeded")
