"""Tokens in headers, totals that no setting names, and the settings for unusual numbering."""

import pytest

from rowcall import UsageError
from rowcall.connectors.testing import Reply, numbered_rows
from support.mischief import delete_row
from support.paged_sources import first_page
from support.verdicts import assert_failed, assert_steady_rows_arrived_once, assert_whole


def serve_tokens_in(api, header, paginator="cursor"):
    def answer(request):
        reply = api.page(request)
        return Reply({"data": reply.body["data"]}, headers=[(header, reply.body["meta"]["next"] or "")])

    api.rows, api.gives_total = numbered_rows(250), False
    api.on_request(answer)
    return api.source(paginator)


@pytest.mark.parametrize("header", ["NextPageToken", "X-Next-Page", "x-ms-continuation"])
def test_a_token_in_a_header_fails_until_next_header_names_it(project, api, header):
    source = serve_tokens_in(api, header)
    project.define(source | {"paginate": {"type": "cursor", "next": "NextPageToken"}})
    receipt = project.run_to_failure()
    assert_failed(project, receipt, "unproven_end")
    assert f"next_header: {header}" in receipt["error"]["message"]
    project.define(source | {"paginate": {"type": "cursor", "next_header": header.upper()}})
    assert_whole(project, project.run(), api.rows)


def test_a_url_in_a_header_is_followed(project, api):
    source = serve_tokens_in(api, "X-Next", "next_url")
    project.define(source | {"paginate": {"type": "next_url", "next_header": "X-Next"}})
    assert_whole(project, project.run(), api.rows)


def test_a_page_number_in_a_header_is_joined(project, api):
    def answer(request):
        number = int(request.query.get("page", 1))
        following = str(number + 1) if number * 10 < len(api.rows) else ""
        return Reply({"data": api.rows[number * 10 - 10 : number * 10]}, headers=[("X-Next-Page", following)])

    api.gives_total, before = False, list(api.rows)
    api.on_request(lambda _: delete_row(api, 30), nth=6)
    api.on_request(answer)
    paginate = {"type": "cursor", "param": "page", "next_header": "X-Next-Page"}
    project.define(api.source("cursor") | {"paginate": paginate}, key=["id"])
    assert_steady_rows_arrived_once(project, project.run(), api.rows, before)


@pytest.mark.parametrize("keys", [{}, {"next": "next", "next_header": "X-Next"}], ids=["neither", "both"])
def test_a_cursor_comes_from_one_place(project, api, keys):
    project.define(api.source("cursor") | {"paginate": {"type": "cursor"} | keys})
    with pytest.raises(UsageError, match="`next` or `next_header`"):
        project.run()


@pytest.mark.parametrize("paginator", ["offset", "page", "cursor"])
def test_a_hidden_cap_under_a_total_that_no_setting_names_deletes_nothing(project, api, paginator):
    everything = api.rows = numbered_rows(1000)
    source = api.source(paginator) | {"total": None}
    project.define(source, mode="mirror", key=["id"])
    assert_whole(project, project.run(), everything)
    api.rows = everything[:600]
    api.on_request(lambda request: Reply(api.page(request).body | {"total": 1000}))
    api.gives_total = False
    error = project.run_to_failure()["error"]
    assert error["code"] == "unproven_end"
    assert "`total` says 1,000" in error["message"] and "`total: false`" in error["message"]
    assert project.rows() == everything
    project.rename()
    project.define(source | {"total": False})
    assert_whole(project, project.run(), api.rows)


def test_a_total_that_no_setting_names_may_count_the_inner_rows(project, api):
    api.on_request(lambda _: Reply({"data": [{"lines": api.rows}], "total": 95}))
    project.define(api.source("none") | {"total": None, "records": "data[].lines[]"})
    assert_whole(project, project.run(), api.rows)


@pytest.mark.parametrize(
    ("fields", "headers", "expected"),
    [
        ({"totalCount": "900"}, {}, 900),
        ({"meta": {"pagination": {"total_entries": 900}}}, {}, 900),
        ({"total": {"value": 900, "relation": "eq"}}, {}, 900),
        ({"count": 900, "next": None, "previous": None}, {}, 900),
        ({"count": 2, "next": None, "previous": None, "total": 900}, {}, 900),
        ({"total": 5000, "total_filtered": 900}, {}, 900),
        ({}, {"X-Total-Count": "900"}, 900),
        ({}, {"Content-Range": "items 0-1/900"}, 900),
        ({}, {"Content-Range": "bytes 0-899/900", "X-Total-Pages": "900", "X-RateLimit-Total": "900"}, None),
        ({"count": 900}, {}, None),
        ({"count": 100, "next": None, "previous": None}, {}, None),  # The page size that was asked for.
        ({"total_pages": 900, "total_amount": 900, "totalTime": 900, "total_size": 900}, {}, None),
        ({"total": 900, "currency": "EUR"}, {}, None),
        ({"id": "in_1", "total": 900}, {}, None),
        ({"total": 900.0, "_shards": {"total": 900}, "usage": {"total": 900}}, {}, None),
    ],
)
def test_only_a_count_of_the_rows_looks_like_a_total(project, api, fields, headers, expected):
    api.on_request(lambda _: Reply({"data": [{"total": 7000}]} | fields, headers=list(headers.items())))
    project.define(api.source("cursor") | {"total": None})
    hint = first_page(project).hinted_total
    assert (hint and hint[0]) == expected


@pytest.mark.parametrize("overlap", [True, False], ids=["overlap", "no_overlap"])
@pytest.mark.parametrize("size", [2, 3])
def test_offsets_that_count_from_one_are_read_once_or_name_first(project, api, size, overlap):
    api.rows, api.gives_total = numbered_rows(5), False
    api.on_request(lambda request: api.page(request, start=max(0, api.start_of(request) - 1)))
    project.define(api.source("offset", size=size, overlap=overlap))
    receipt = project.run_to_any_end()
    if receipt["error"]:
        assert "`paginate.first: 1`" in receipt["error"]["message"]
    else:
        assert_whole(project, receipt, api.rows)
    project.rename()
    asked = len(api.requests)
    project.define(api.source("offset", size=size, overlap=overlap, first=1))
    assert_whole(project, project.run(), api.rows)
    assert min(int(request.query["offset"]) for request in api.requests[asked:]) == 1


@pytest.mark.parametrize("overlap", [True, False], ids=["overlap", "no_overlap"])
def test_page_sizes_vary_unless_overlap_is_off(project, api, overlap):
    project.define(api.source("page", size=10, overlap=overlap), key=["id"])
    receipt = project.run()
    assert_whole(project, receipt, api.rows)
    assert ({request.query["per_page"] for request in api.requests} != {"10"}) == overlap
    assert ("seams" in receipt["proof"]["checks"]) == overlap


@pytest.mark.parametrize("key", [["id"], None], ids=["key", "no_key"])
def test_a_key_that_looks_like_an_offset_is_followed_as_given(project, api, key):
    def answer(request):
        rest = [row for row in api.rows if row["id"] >= int(request.query.get("start", 0))]
        return Reply({"data": rest[:10], "meta": {"next": rest[10:] and f"?start={rest[10]['id']}"}})

    api.rows, api.gives_total = [*numbered_rows(25), *numbered_rows(60, step=500)], False
    api.on_request(answer)
    project.define(api.source("next_url"), key=key)
    assert_whole(project, project.run(), api.rows)


def test_advice_leaves_out_what_is_already_set(project, api):
    api.on_request(lambda request: api.page(request, start=0))
    project.define(api.source("cursor", size=10, has_more="meta.more") | {"total_is_estimate": True})
    message = project.run_to_failure()["error"]["message"]
    assert "has_more" not in message and "`total`" not in message
    project.define(api.source("cursor") | {"error_when": "meta"})
    assert "set `error_when`" not in project.run_to_failure()["error"]["message"]
