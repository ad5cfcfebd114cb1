"""Lists that change while they are read. `make chaos` runs 2,000 schedules of the same model."""

from dataclasses import replace

import pytest

from rowcall.connectors.testing import LoopbackServer, Reply, numbered_rows
from support.busy_api import BusyApi, Schedule
from support.busy_reads import read_busy_api
from support.mischief import NUMBERED, PAGED, with_and_without_total
from support.verdicts import assert_failed, assert_steady_rows_arrived_once, assert_whole

THOUSAND_ROWS = Schedule(
    seed=1,
    order="updated_at",
    paginator="offset",
    has_total=True,
    sizing="honours",
    has_key=True,
    purpose="append",
    rows=1000,
    size=100,
    concurrency=8,
    changes_a_request=0,
)


@pytest.mark.parametrize("seed", range(40))
def test_a_busy_read_succeeds_with_every_standing_row_once(project, seed):
    assert read_busy_api(project, Schedule.draw(seed)).succeeded


def ids_in(project):
    return [row["id"] for row in project.rows()]


@pytest.mark.parametrize("sizing", ["honours", "fixed"])
@pytest.mark.parametrize(("paginator", "key"), [("page_link", ["id"]), ("offset", None), ("page", None)])
def test_one_edit_in_a_list_sorted_by_time_neither_loses_nor_doubles_a_row(project, paginator, key, sizing):
    with BusyApi(replace(THOUSAND_ROWS, paginator=paginator, sizing=sizing)) as api:
        api.list.before_request[3] = lambda: api.list.edit(5)
        project.define(api.source(), key=key, incremental={"field": "updated_at", "param": "since"})
        assert project.run()["counts"]["delivered"] == 1000
        assert ids_in(project) == sorted(api.list.lived)


@pytest.mark.parametrize("paginator", ["cursor", "keyset", "offset", "page_link"])
@pytest.mark.parametrize("key", [["id"], None], ids=["key", "no_key"])
def test_replace_keeps_an_unread_row_that_jumps_to_the_head(project, paginator, key):
    with BusyApi(replace(THOUSAND_ROWS, order="-updated_at", paginator=paginator, has_total=False)) as api:
        api.list.before_request[4] = lambda: api.list.edit(990)
        project.define(api.source(), mode="replace", key=key, concurrency=1)
        project.run()
        assert ids_in(project) == sorted(api.list.lived)


@pytest.mark.parametrize("key", [["id"], None], ids=["key", "no_key"])
def test_a_count_that_an_insert_and_a_delete_leave_short_is_no_failure(project, key):
    with BusyApi(replace(THOUSAND_ROWS, order="-id", paginator="cursor")) as api:
        api.list.before_request[3] = lambda: (api.list.insert(), api.list.delete(900))
        project.define(api.source(), key=key)
        project.run()
        assert ids_in(project) == sorted(row["id"] for row in api.list.rows)


@pytest.mark.parametrize("paginator", ["offset", "page", "page_link"])
@pytest.mark.parametrize("has_key", [True, False], ids=["key", "no_key"])
def test_a_change_before_every_request_still_ends_in_success(project, paginator, has_key):
    busy = replace(THOUSAND_ROWS, order="-updated_at", paginator=paginator, has_key=has_key, changes_a_request=1)
    assert read_busy_api(project, busy).succeeded


@with_and_without_total
@pytest.mark.parametrize("order", ["-id", "id"])
@pytest.mark.parametrize("paginator", ["offset", "page", "page_link", "cursor", "keyset"])
def test_an_insert_for_each_request_is_not_chased(project, paginator, order, gives_total):
    with BusyApi(replace(THOUSAND_ROWS, order=order, paginator=paginator, has_total=gives_total)) as api:
        api.list.before_request = dict.fromkeys(range(2, 2000), api.list.insert)
        project.define(api.source(), key=["id"])
        assert_steady_rows_arrived_once(project, project.run(), api.list.stood.values(), api.list.ever)
        assert api.list.requests < 45


@pytest.mark.parametrize("has_key", [True, False], ids=["key", "no_key"])
@with_and_without_total
@pytest.mark.parametrize(
    ("paginator", "sizing", "allowed"),
    [("offset", "honours", 56), ("cursor", "honours", 53), ("page", "honours", 66), ("page_link", "fixed", 65)],
)
def test_a_still_source_pays_little(project, paginator, sizing, allowed, gives_total, has_key):
    """With no joins at all, these 50 pages would take 50 requests, and one more to find an empty page."""
    still = replace(THOUSAND_ROWS, rows=4990, paginator=paginator, sizing=sizing, has_total=gives_total)
    with BusyApi(still) as api:
        project.define(api.source(), key=["id"] if has_key else None, concurrency=1)
        assert project.run()["counts"]["delivered"] == 4990
        assert api.list.requests <= allowed


def test_pages_of_a_fixed_size_can_hide_a_row_from_any_reader_so_the_proof_claims_no_seams(project, api):
    """Row 115 stands throughout, yet every reply is the one that a still list without it would give."""
    still, hidden = api.rows, {"id": 115, "name": "hidden"}
    api.gives_total = False

    def come_and_go(request):
        number = int(request.query["page"])
        # Whenever a later page is asked for, the first row is away, and the hidden one has moved up to page 1.
        rows = [*still[number > 1 : 10], hidden, *still[10:]]
        assert rows[10 * number - 10 : 10 * number] == still[10 * number - 10 : 10 * number]
        return Reply({"data": rows[10 * number - 10 : 10 * number]})

    api.on_request(come_and_go)
    project.define(api.source("page", size=10), key=["id"])
    receipt = project.run()
    assert_whole(project, receipt, still)
    assert receipt["proof"]["checks"] == []


@pytest.mark.parametrize("first", [{}, {"first": 1}], ids=["unsaid", "first"])
def test_five_rows_whose_offsets_count_from_one_arrive_once(project, api, first):
    api.rows, api.gives_total = api.rows[:5], False
    api.on_request(lambda request: api.page(request, start=max(0, api.start_of(request) - 1)))
    project.define(api.source("offset", size=2, **first))
    assert_whole(project, project.run(), api.rows)


@pytest.mark.parametrize("key", [["id"], None], ids=["key", "no_key"])
@pytest.mark.parametrize("paginator", PAGED)
def test_a_field_that_differs_in_every_reply_is_no_sign_of_a_shift(project, api, paginator, key):
    def signed(request):
        page = api.page(request)
        page.body["data"] = [row | {"url": f"/{row['id']}?signature={request.number}"} for row in page.body["data"]]
        return page

    api.on_request(signed)
    project.define(api.source(paginator, size=10), mode="replace", key=key)
    project.run()
    assert ids_in(project) == [row["id"] for row in api.rows]


@pytest.mark.parametrize("key", [["id"], None], ids=["key", "no_key"])
def test_offsets_that_are_rounded_down_to_a_page_are_read_whole(project, api, key):
    api.on_request(lambda request: api.page(request, start=min(api.start_of(request), 100) // 10 * 10))
    api.rows = numbered_rows(100)
    project.define(api.source("offset", size=10), key=key)
    assert_whole(project, project.run(), api.rows)


@pytest.mark.parametrize("paginator", NUMBERED)
def test_a_key_that_is_not_unique_fails_a_moving_read_and_drops_no_row_in_silence(project, api, paginator):
    api.rows, api.gives_total = [row | {"id": index % 50} for index, row in enumerate(api.rows)], False
    api.on_request(lambda request: api.rows.pop(0), nth=4)
    project.define(api.source(paginator, size=10), key=["id"], concurrency=1)
    assert_failed(project, project.run_to_failure(), "source_shifted")


@pytest.mark.parametrize("refusal", [400, 403])
def test_a_link_that_may_not_be_rewritten_is_followed_as_it_is(project, api, refusal):
    def signed_links(request):
        number = int(request.query.get("page", 1))
        if request.query.get("signature", "s1") != f"s{number}":
            return Reply({}, status=refusal)
        link = [("Link", f'<?page={number + 1}&signature=s{number + 1}>; rel="next"')] * (number < 10)
        return Reply({"data": api.rows[10 * number - 10 : 10 * number], "meta": {"total": 95}}, headers=link)

    api.on_request(signed_links)
    project.define(api.source("link"), key=["id"])
    assert_whole(project, project.run(), api.rows)


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_each_parent_of_for_each_is_joined_too(project, mode):
    with BusyApi(replace(THOUSAND_ROWS, rows=300, size=20, order="-updated_at", changes_a_request=0.5)) as api:
        source = api.source() | {"params": {"of": "{of}"}, "for_each": {"as": "of", "values": ["one"]}}
        api.list.begin(busy=True)
        project.define(source, mode=mode, key=["id"])
        assert_steady_rows_arrived_once(project, project.run(), api.list.stood.values(), api.list.ever)
        assert len(set(ids_in(project))) == len(ids_in(project))


def test_a_careful_read_goes_on_after_resume_and_sends_an_api_no_row_twice(project, api):
    api.on_request(lambda request: api.rows.pop(0), nth=4)
    api.on_request(lambda request: Reply(status=503) if api.start_of(request) > 60 else None)
    before = list(api.rows)
    sync = {"source": api.source("offset", size=10), "mode": "append", "key": ["id"], "concurrency": 1}
    with LoopbackServer(lambda request: Reply({})) as receiver:
        sync |= {"destination": {"type": "http", "url": receiver.url, "batch_size": 5}, "retry": {"attempts": 1}}
        project.write({"syncs": {project.sync: sync}})
        failed = project.run_to_failure()
        api.clear_hooks()
        api.rows.pop(0)
        assert project.command("resume", failed["job_run_id"]).returncode == 0
    assert [row for request in receiver.requests for row in request.json] == before
