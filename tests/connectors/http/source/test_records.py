"""`records`: paths that filter, flatten or miss the rows, and items that are not rows."""

import json

import pytest

from rowcall import UsageError
from rowcall.connectors.testing import PAGINATORS, Reply
from support.mischief import PAGED, delete_row, insert_row, reads
from support.verdicts import assert_failed, assert_steady_rows_arrived_once, assert_whole

OPEN = "data[?state=='open']"


def serve(api, change):
    """Serve each row as `change` has it."""

    def changed(request):
        reply = api.page(request)
        reply.body["data"] = list(map(change, reply.body["data"]))
        return reply

    api.on_request(changed)


def with_lines(api):
    """Give orders from none to three lines each, and return the lines."""
    api.rows = [row | {"lines": [{"id": row["id"] + n} for n in range(row["id"] // 10 % 4)]} for row in api.rows]
    return [line for row in api.rows for line in row["lines"]]


def with_closed_pages(api):
    """Close all rows of the first and third pages of ten, and return the others."""
    api.rows = [row | {"state": "closed" if n // 10 in (0, 2) else "open"} for n, row in enumerate(api.rows)]
    return [row for row in api.rows if row["state"] == "open"]


def test_lines_of_orders_are_paged_by_the_order(project, api):
    lines = [[{"id": 1}, {"id": 2}, {"id": 3}], [{"id": 4}], [{"id": 5}, {"id": 6}]]
    api.rows = [{"lines": each} for each in lines]
    api.on_request(lambda request: Reply(api.page(request).body["data"], headers=[("X-Total-Count", "3")]))
    source = api.source("offset", size=2) | {"records": "[].lines[]", "total": None, "total_header": "X-Total-Count"}
    project.define(source, key=["id"])
    assert_whole(project, project.run(), [line for each in lines for line in each])


@reads(*PAGINATORS)
def test_a_path_that_flattens_gives_every_row(project, api, paginator, key):
    lines = with_lines(api)
    project.define(api.source(paginator, size=10) | {"records": "data[].lines[]"}, key=key)
    assert_whole(project, project.run(), lines)


@pytest.mark.parametrize("paginator", PAGED)
def test_a_page_that_a_filter_empties_is_no_end(project, api, paginator):
    api.gives_total, wanted = paginator in ("offset", "cursor"), with_closed_pages(api)
    project.define(api.source(paginator, size=10) | {"records": OPEN}, key=["id"])
    assert_whole(project, project.run(), wanted)


def test_the_total_counts_items_however_many_rows_they_hold(project, api):
    with_lines(api)
    project.define(api.source("cursor", size=10) | {"records": "data[].lines[]"})
    api.on_request(lambda _: Reply({"data": api.rows[:80], "meta": {"total": 95, "next": None}}))
    assert_failed(project, project.run_to_failure(), "count_mismatch")


def test_a_mirror_of_a_filtered_path_deletes_only_what_left_it(project, api):
    api.gives_total, wanted = False, with_closed_pages(api)
    project.define(api.source("page", size=10) | {"records": OPEN}, mode="mirror", key=["id"])
    assert_whole(project, project.run(), wanted)
    wanted.pop(40)["state"] = "closed"
    assert project.run()["counts"]["deleted"] == 1
    assert project.rows() == wanted


def test_an_incremental_read_follows_a_field_of_the_inner_rows(project, api):
    lines = with_lines(api)
    source = api.source("offset", size=10) | {"records": "data[].lines[]"}
    project.define(source, mode="upsert", key=["id"], incremental={"field": "id"})
    assert_whole(project, project.run(), lines)
    api.rows[0]["lines"].append({"id": 5000})
    assert project.run()["counts"]["delivered"] == 1
    assert project.rows() == [*lines, {"id": 5000}]


def test_each_parent_is_paged_by_its_items(project, api):
    lines = with_lines(api)
    source = api.source("offset", size=10) | {"records": "data[].lines[]", "path": "/{shop}/offset"}
    loop = {"values": ["a", "b"], "as": "shop"}
    project.define(source | {"for_each": loop}, key=["shop", "id"], columns={"shop": "shop", "id": "id"})
    project.run()
    assert sorted((row["shop"], row["id"]) for row in project.rows()) == [(s, n["id"]) for s in "ab" for n in lines]


@pytest.mark.parametrize("paginator", ["offset", "page"])
def test_a_flattened_list_that_moves_loses_and_doubles_nothing(project, api, paginator):
    ever = with_lines(api)
    api.on_request(lambda _: delete_row(api, 30), nth=5)
    project.define(api.source(paginator, size=10) | {"records": "data[].lines[]"}, key=["id"])
    receipt = project.run()
    assert_steady_rows_arrived_once(project, receipt, [line for row in api.rows for line in row["lines"]], ever)


def test_one_row_for_each_item_is_joined_by_its_key(project, api):
    """The score differs in every reply, so only the row inside the item can be known again."""
    before = list(api.rows)
    api.on_request(lambda _: delete_row(api, 30), nth=4)
    serve(api, lambda row: {"_score": len(api.requests), "_source": row})
    project.define(api.source("offset", size=10) | {"records": "data[]._source"}, key=["id"])
    receipt = project.run()
    assert_steady_rows_arrived_once(project, receipt, api.rows, before)
    assert "seams" in receipt["proof"]["checks"]


def test_offsets_that_count_the_rows_inside_one_wrapper_fail(project, api):
    def wrapped(request):
        reply = api.page(request)
        return Reply(reply.body | {"data": [{"hits": reply.body["data"]}]})

    api.on_request(wrapped)
    project.define(api.source("offset", size=10) | {"records": "data[].hits[]"})
    receipt = project.run_to_failure()
    assert_failed(project, receipt, "no_progress")
    assert "`[0]`" in receipt["error"]["message"]
    project.define(api.source("offset", size=10) | {"records": "data[0].hits"})
    assert_whole(project, project.run(), api.rows)


@pytest.mark.parametrize("records", ["data[:5]", "[data, more][]", "data[?id > `3`] | [1:]", "*.items[]"])
def test_a_path_that_cannot_be_paged_is_refused(project, api, records):
    project.define(api.source("page", size=10) | {"records": records})
    with pytest.raises(UsageError, match="which list the API pages by"):
        project.run()
    assert api.requests == []


def test_any_path_will_do_for_one_reply(project, api):
    project.define(api.source("none") | {"records": "data[:5]", "total": None})
    assert_whole(project, project.run(), api.rows[:5])


@reads(*PAGINATORS)
def test_items_that_are_not_objects_are_poison(project, api, paginator, key):
    """One ends a page, so it serves as a seam, and one ends the list."""
    bad = {100: None, 450: None, 460: "text", 950: None}
    serve(api, lambda row: bad.get(row["id"], row))
    project.define(api.source(paginator, size=10), key=key)
    receipt = project.run_to_any_end()
    assert (receipt["status"], receipt["poison"]["malformed"]) == ("completed_with_failures", 4)
    assert (receipt["counts"]["read"], receipt["counts"]["delivered"]) == (95, 91)
    assert project.rows() == [row for row in api.rows if row["id"] not in bad]


@pytest.mark.parametrize("records", ["data", "data[].node"])
def test_an_item_can_be_corrected_and_retried(project, api, records):
    def as_item(row):
        return row if records == "data" else {"node": row}

    api.rows = [{"id": number, "name": "x"} for number in range(1, 1001)]
    serve(api, lambda row: as_item(None if row["id"] == 500 else row))
    project.define(api.source("offset") | {"records": records}, key=["id"])
    receipt = project.run_to_any_end()
    assert (receipt["counts"]["delivered"], receipt["counts"]["dead_lettered"]) == (999, 1)
    letter = json.loads(project.command("dead-letters", receipt["job_run_id"], "--json").out)
    assert (letter["position"], json.loads(letter["body"])) == ({"item": 500}, as_item(None))
    corrected = project.file.with_name("letters.jsonl")
    corrected.write_text(json.dumps(letter | {"body": json.dumps(as_item(api.rows[499]))}))
    assert project.command("retry", receipt["job_run_id"], "--corrected", corrected).returncode == 0
    assert project.rows() == api.rows


@pytest.mark.parametrize("paginator", ["offset", "page"])
def test_nulls_in_a_list_that_moves_are_each_counted_once(project, api, paginator):
    before, bad = list(api.rows), (50, 400, 420, 440, 800)
    for nth in (4, 9, 11, 13):
        api.on_request(lambda request: insert_row(api, request.number * 2 + 101) and None, nth=nth)
    serve(api, lambda row: None if row["id"] in bad else row)
    project.define(api.source(paginator, size=10), key=["id"], columns={"id": "abs(id)", "name": "name"})
    receipt = project.run_to_any_end()
    assert (receipt["error"], receipt["counts"]["dead_lettered"]) == (None, 5)
    assert [row for row in project.rows() if row in before] == [row for row in before if row["id"] not in bad]


def test_a_list_with_no_object_is_a_wrong_path(project, api):
    project.define(api.source("offset", size=10) | {"records": "data[].[name]"})
    receipt = project.run_to_failure()
    assert_failed(project, receipt, "bad_reply")
    assert "`records`" in receipt["error"]["message"]


@pytest.mark.parametrize("records", ["data", "data || `[]`", "data[].node || `[]`"])
@pytest.mark.parametrize(
    ("wrap", "advice"),
    [
        (lambda rows: rows, "The reply is itself a list"),
        (lambda rows: {"links": [{"rel": "self"}], "result": {"items": rows}}, "a list at `result.items`"),
    ],
    ids=["bare", "deeper"],
)
def test_a_path_that_misses_the_rows_is_told_where_they_are(project, api, records, wrap, advice):
    api.gives_total = False
    api.on_request(lambda request: Reply(wrap(api.page(request).body["data"])))
    project.define(api.source("offset") | {"records": records})
    receipt = project.run_to_failure()
    assert_failed(project, receipt, "bad_reply")
    assert advice in receipt["error"]["message"]
    assert "||" not in receipt["error"]["message"]


@pytest.mark.parametrize(
    ("body", "is_empty"),
    [({"resultSizeEstimate": 0}, True), ({"total": 0, "link": [{"url": "x"}]}, True), ({"note": "later"}, False)],
)
def test_a_fallback_is_advised_only_for_a_reply_that_is_plainly_empty(project, api, body, is_empty):
    api.gives_total = False
    api.on_request(lambda _: Reply(body))
    project.define(api.source("offset"))
    assert ("data || `[]`" in project.run_to_failure()["error"]["message"]) == is_empty
    project.define(api.source("offset") | {"records": "data || `[]`"})
    assert_whole(project, project.run(), [])
