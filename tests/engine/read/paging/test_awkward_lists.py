"""Lists whose pages are hard to join: tiny ones, filtered ones, and links that cannot be rewritten."""

from dataclasses import replace

import pytest

from rowcall.connectors.testing import Reply, numbered_rows
from support.busy_api import BusyApi, Schedule
from support.mischief import with_and_without_total
from support.verdicts import assert_steady_rows_arrived_once, assert_whole

with_and_without_key = pytest.mark.parametrize("key", [["id"], None], ids=["key", "no_key"])
NEWEST_FIRST = replace(
    Schedule.draw(1), order="-updated_at", paginator="offset", sizing="honours", has_total=False, rows=300, size=10
)


def size_of(request):
    return int(request.query.get("limit") or request.query["per_page"])


def serve_links(api, parameter, *, hidden=(), links_from_the_last=False, is_signed=False):
    """Serve pages that link on by `offset` or `page`, and that leave out the `hidden` ids once they are cut."""

    def answer(request):
        size, start = size_of(request), api.start_of(request)
        if is_signed and request.query.get("signature", "") != request.query.get(parameter, ""):
            return Reply({}, status=403)
        rows, following = api.rows[start : start + size], start + size if parameter == "offset" else start // size + 2
        links_on = rows if links_from_the_last else start + size < len(api.rows)
        link = f"?limit={size}&{parameter}={following}" + f"&signature={following}" * is_signed
        body = {"data": [row for row in rows if row["id"] not in hidden], "meta": {"total": len(api.rows)}}
        return Reply(
            body if api.gives_total else {"data": body["data"]},
            headers=[("Link", f'<{link}>; rel="next"')] * bool(links_on),
        )

    api.on_request(answer)


@with_and_without_key
@pytest.mark.parametrize("paginator", ["page", "link"])
def test_a_position_that_no_page_size_can_straddle_is_passed(project, api, paginator, key):
    """With pages of 5, every size from 2 to 5 begins a page at row 61."""
    serve_links(api, "page")
    project.define(api.source(paginator, size=5), key=key, concurrency=1)
    receipt = project.run()
    assert_whole(project, receipt, api.rows)
    assert receipt["proof"]["checks"] == ["total"]
    assert sum(api.start_of(request) == 0 for request in api.requests) <= 5  # It did not start over.


@with_and_without_key
def test_a_list_of_one_row_takes_three_requests(project, api, key):
    api.rows, api.gives_total = api.rows[:1], False
    project.define(api.source("offset", size=10), key=key, concurrency=1)
    assert_whole(project, project.run(), api.rows)
    assert len(api.requests) == 3


@with_and_without_total
def test_offset_links_may_lead_on_from_the_last_page(project, api, gives_total):
    api.gives_total = gives_total
    serve_links(api, "offset", links_from_the_last=True)
    project.define(api.source("link", size=10))
    assert_whole(project, project.run(), api.rows)


@pytest.mark.parametrize("hidden", [[7], [25, 26, 48], range(20, 50)], ids=["first_page", "later", "whole_pages"])
@pytest.mark.parametrize("parameter", ["offset", "page"])
def test_links_to_pages_that_are_filtered_once_cut_lose_no_row(project, api, parameter, hidden):
    api.gives_total, hidden = False, [api.rows[index]["id"] for index in hidden]
    serve_links(api, parameter, hidden=hidden)
    project.define(api.source("link", size=10))
    assert_whole(project, project.run(), [row for row in api.rows if row["id"] not in hidden])


@with_and_without_key
@pytest.mark.parametrize("change", ["delete", "insert"])
def test_a_shift_under_signed_links_neither_loses_nor_doubles_a_row(project, api, change, key):
    before, new = list(api.rows), {"id": 0, "name": "new"}

    def shift(request):
        if request.query.get("page") == "4" and api.rows == before:
            api.rows = before[1:] if change == "delete" else [new, *before]

    api.on_request(shift)
    serve_links(api, "page", is_signed=True)
    project.define(api.source("link", size=10), key=key)
    assert_steady_rows_arrived_once(project, project.run(), before[1:], [new, *before])


def test_offsets_that_must_be_multiples_of_the_size_do_not_start_the_run_over(project, api):
    api.rows = numbered_rows(100)
    api.on_request(lambda request: Reply({}, status=400) if api.start_of(request) % 10 else None)
    project.define(api.source("offset", size=10), concurrency=1)
    assert_whole(project, project.run(), api.rows)
    assert sum(api.start_of(request) == 10 for request in api.requests) == 1
    assert len(api.requests) < 28


def test_a_least_page_size_does_not_start_the_run_over(project, api):
    def at_least_eight(request):
        size = max(8, size_of(request))
        start = (int(request.query["page"]) - 1) * size
        return Reply({"data": api.rows[start : start + size], "meta": {"total": len(api.rows)}})

    api.on_request(at_least_eight)
    project.define(api.source("page", size=10), key=["id"], concurrency=1)
    assert_whole(project, project.run(), api.rows)
    assert len(api.requests) < 15


def test_replace_keeps_an_unread_row_that_a_bulk_edit_buries_in_the_head(project):
    with BusyApi(NEWEST_FIRST) as api:
        api.list.before_request[12] = lambda: [api.list.edit(index) for index in (290, *[70] * 60)]
        source = api.source() | {"paginate": {"type": "keyset", "field": "updated_at", "param": "after"}}
        project.define(source | {"params": {"limit": 10}}, mode="replace", key=["id"])
        project.run()
        assert [row["id"] for row in project.rows()] == sorted(api.list.lived)


def test_a_bulk_edit_is_not_taken_for_a_key_that_is_not_unique(project):
    with BusyApi(replace(NEWEST_FIRST, order="updated_at")) as api:
        for request in range(8, 200, 30):
            api.list.before_request[request] = lambda: [api.list.edit(0) for _ in range(20)]
        project.define(api.source(), key=["id"], concurrency=1)
        assert_steady_rows_arrived_once(project, project.run(), api.list.stood.values(), api.list.ever)


def test_a_preview_shows_rows_that_differ_in_every_reply_once(project, api):
    def signed(request):
        page = api.page(request)
        page.body["data"] = [row | {"url": f"/{row['id']}?signature={request.number}"} for row in page.body["data"]]
        return page

    api.on_request(signed)
    project.define(api.source("cursor", size=10), mode="replace")
    assert project.command("preview", project.sync, "--json").receipt["counts"]["read"] == len(api.rows)
