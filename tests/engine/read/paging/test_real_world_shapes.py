"""Ways of paging that look safe and are not, and ways that look wrong and are fine."""

import itertools

import pytest

from rowcall import UsageError
from rowcall.connectors.testing import Reply
from support.mischief import delete_row, insert_row, on_page_holding, pointing_to, with_and_without_total, with_meta
from support.verdicts import assert_failed, assert_steady_rows_arrived_once, assert_whole

FOLLOWING_LINKS = pytest.mark.parametrize("paginator", ["link", "next_url"])


def link_by_page_number(api, paginator):
    """As Django REST Framework and GitHub do. Add it after the hooks that change rows."""

    def numbered(request):
        number = int(request.query.get("page", 1))
        rows = api.rows[(number - 1) * 10 : number * 10]
        reply = Reply({"data": rows, "meta": {"total": len(api.rows), "next": None}})
        more = number * 10 < len(api.rows)
        return pointing_to(f"{api.url}/{paginator}?page={number + 1}", paginator, reply) if more else reply

    api.on_request(numbered)


@FOLLOWING_LINKS
@pytest.mark.parametrize("key", [["id"], None], ids=["key", "no_key"])
@pytest.mark.parametrize("ids", [[10], [10, 20, 30], [-1], [-n for n in range(1, 16)], [900], [-999]])
def test_links_that_are_page_numbers_lose_and_double_nothing_when_rows_shift(project, api, paginator, key, ids):
    """Positive ids are deleted and negative ones inserted, after the third page."""
    before, inserted = list(api.rows), []

    def shift(_):
        for row_id in ids:
            delete_row(api, row_id) if row_id > 0 else inserted.append(insert_row(api, -row_id * 2 - 1))

    api.on_request(shift, nth=4)
    link_by_page_number(api, paginator)
    project.define(api.source(paginator), key=key)
    assert_steady_rows_arrived_once(project, project.run(), [r for r in before if r in api.rows], before + inserted)


@FOLLOWING_LINKS
def test_links_that_are_page_numbers_double_nothing_after_an_insert_with_no_total(project, api, paginator):
    api.gives_total, before = False, list(api.rows)
    api.on_request(lambda _: insert_row(api, 1), nth=4)
    link_by_page_number(api, paginator)
    project.define(api.source(paginator), key=["id"])
    assert_steady_rows_arrived_once(project, project.run(), before, api.rows)


@pytest.mark.parametrize("test", ["meta.more == true", "meta.last != null", 'meta.state == "more"'])
def test_a_comparison_that_jmespath_would_misread_is_refused(project, api, test):
    project.define(api.source("cursor", has_more=test))
    with pytest.raises(UsageError, match="as the name of a field"):
        project.run()


def test_has_more_that_names_no_field_of_the_reply_ends_nothing(project, api):
    api.gives_total = False
    project.define(api.source("cursor", size=10, has_more="meta.misspelt == `true`"))
    assert_whole(project, project.run(), api.rows)


@pytest.mark.parametrize("paginator", ["cursor", "offset", "page"])
@pytest.mark.parametrize("reply", [Reply(status=204), Reply({"data": None}), Reply({"data": [], "note": "later"})])
def test_after_has_more_an_empty_reply_that_does_not_say_false_is_no_end(project, api, paginator, reply):
    api.gives_total = False
    api.on_request(lambda request: reply if api.start_of(request) >= 30 else with_meta(api.page(request), more=True))
    project.define(api.source(paginator, size=10, has_more="meta.more"))
    assert_failed(project, project.run_to_failure(), "bad_reply")


def test_an_error_code_in_the_body_is_no_end(project, api):
    api.gives_total = False
    api.on_request(lambda request: Reply({"code": 500, "data": None}) if api.start_of(request) >= 30 else None)
    project.define(api.source("offset", size=10))
    assert_failed(project, project.run_to_failure(), "bad_reply")


@pytest.mark.parametrize("name", ["cursor", "offset", "after", "endCursor"])
def test_a_wrong_path_to_the_cursor_fails_whatever_the_cursor_is_called(project, api, name):
    api.gives_total = False
    api.on_request(lambda _: Reply({"data": api.rows[:10], "meta": {name: "abc"}}))
    project.define(api.source("cursor", next="wrong"))
    assert_failed(project, project.run_to_failure(), "unproven_end")


@with_and_without_total
def test_a_keyset_whose_parameter_is_inclusive_doubles_nothing(project, api, gives_total):
    api.gives_total = gives_total
    api.on_request(lambda request: api.page(request, start=max(0, api.start_of(request) - 1)))
    project.define(api.source("keyset", size=10))
    if gives_total:
        assert_whole(project, project.run(), api.rows)
    else:
        assert_failed(project, project.run_to_failure(), "no_progress")


def test_offsets_that_count_from_one_double_nothing_without_a_key(project, api):
    api.on_request(lambda request: api.page(request, start=max(0, api.start_of(request) - 1)))
    project.define(api.source("offset", size=10))
    assert_whole(project, project.run(), api.rows)


def test_an_empty_numbered_page_with_a_next_link_is_no_end(project, api):
    api.gives_total = False
    on_page_holding(api, 310, lambda _: Reply({"data": []}, headers=[("Link", '<?page=5>; rel="next"')]))
    project.define(api.source("page", size=10))
    assert_whole(project, project.run(), api.rows[:30] + api.rows[40:])


def test_a_source_that_links_on_from_every_empty_page_still_ends(project, api):
    api.gives_total = False
    api.on_request(lambda request: with_meta(api.page(request), next="/page?page=99"))
    project.define(api.source("page", size=10))
    assert_whole(project, project.run(), api.rows)


@pytest.mark.parametrize("key", [["id"], None], ids=["key", "no_key"])
@pytest.mark.parametrize("paginator", ["offset", "page"])
def test_a_source_that_gains_a_row_at_every_request_is_read_whole(project, api, paginator, key):
    before = list(api.rows)
    api.on_request(lambda request: insert_row(api, 10_000 + request.number))
    project.define(api.source(paginator, size=10), key=key)
    assert_steady_rows_arrived_once(project, project.run(), before, api.rows)


@pytest.mark.parametrize("tokens", [itertools.repeat("same"), map(str, itertools.count())], ids=["same", "fresh"])
def test_a_loop_is_noticed_though_a_field_changes_each_time(project, api, tokens):
    def ignore_the_cursor(request):
        rows = [row | {"signed": request.number} for row in api.rows[:10]]
        return Reply({"data": rows, "meta": {"total": 20, "next": next(tokens)}})

    api.on_request(ignore_the_cursor)
    project.define(api.source("cursor"), key=["id"])
    assert_failed(project, project.run_to_failure(), "no_progress")


def test_a_key_written_in_the_file_and_echoed_in_a_link_stays_out_of_the_destination(project, api):
    api.on_request(lambda _: Reply(status=401), nth=3)
    source = api.source("next_url", size=10)
    source["params"]["api_key"] = "written-out-key"
    project.define(source)
    run_id = project.run_to_failure()["job_run_id"]
    assert b"written-out-key".hex() not in project.warehouse.dump()
    assert project.command("resume", run_id).returncode == 0
    assert {request.query["api_key"] for request in api.requests} == {"written-out-key"}
