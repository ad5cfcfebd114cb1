"""Rows come and go during a read, and every row that stood still arrives once."""

import random
from dataclasses import replace
from datetime import timedelta

import pytest

from rowcall.connectors.testing import Reply, numbered_rows
from support.mischief import CHAINS, NUMBERED, delete_row, insert_row, on_page_holding, reads, with_and_without_total
from support.verdicts import assert_failed, assert_steady_rows_arrived_once, assert_whole

CHANGES = {
    "delete_behind": lambda api: delete_row(api, 30),
    "insert_behind": lambda api: insert_row(api, 35),
    "delete_ahead": lambda api: delete_row(api, 900),
    "insert_ahead": lambda api: insert_row(api, 905),
    "delete_several_pages": lambda api: [delete_row(api, row_id) for row_id in range(10, 260, 10)],
    "delete_behind_and_insert_ahead": lambda api: (delete_row(api, 30), insert_row(api, 905)),
}
in_turn_and_in_parallel = pytest.mark.parametrize("concurrency", [1, 8])


def read_through_a_change(project, api, change):
    before = list(api.rows)
    changed = on_page_holding(api, 450, lambda request: CHANGES[change](api), times=1)
    receipt = project.run()
    assert changed
    assert_steady_rows_arrived_once(project, receipt, [row for row in before if row in api.rows], before + api.rows)
    return receipt


def first_page_requests(api):
    return [request for request in api.requests if api.start_of(request) == 0]


@in_turn_and_in_parallel
@with_and_without_total
@pytest.mark.parametrize("change", CHANGES)
def test_seams_carry_an_offset_read_through_any_change(project, api, change, gives_total, concurrency):
    api.gives_total = gives_total
    project.define(api.source("offset", size=10), key=["id"], concurrency=concurrency)
    assert "seams" in read_through_a_change(project, api, change)["proof"]["checks"]


@in_turn_and_in_parallel
@pytest.mark.parametrize("change", ["delete_behind", "insert_behind", "delete_several_pages"])
@pytest.mark.parametrize(("paginator", "key"), [("offset", None), ("page", None), ("page", ["id"])])
def test_a_changed_total_starts_a_read_without_seams_over(project, api, paginator, key, change, concurrency):
    project.define(api.source(paginator, size=10), key=key, concurrency=concurrency)
    read_through_a_change(project, api, change)


@in_turn_and_in_parallel
def test_a_key_seen_twice_starts_a_page_read_over(project, api, concurrency):
    api.gives_total = False
    project.define(api.source("page", size=10), key=["id"], concurrency=concurrency)
    read_through_a_change(project, api, "insert_behind")


@pytest.mark.parametrize("change", ["delete_behind", "insert_behind", "delete_ahead", "insert_ahead"])
@pytest.mark.parametrize("paginator", ["keyset", *CHAINS])
def test_a_chain_reads_straight_through_a_change(project, api, paginator, change):
    project.define(api.source(paginator, size=10))
    read_through_a_change(project, api, change)
    assert len(first_page_requests(api)) == 1


@with_and_without_total
@reads(*NUMBERED)
def test_a_row_inserted_into_a_page_that_is_being_retried_pushes_no_other_out(
    project, api, paginator, key, gives_total
):
    """Pages fetched ahead are older than the retried one, so the row pushed off its end is on neither."""
    api.rows, api.gives_total = api.rows[:28], gives_total
    before = list(api.rows)
    on_page_holding(api, 150, lambda request: Reply(status=503, headers=[("Retry-After", "0.2")]), times=1)
    on_page_holding(api, 150, lambda request: insert_row(api, 155), times=1)
    project.define(api.source(paginator, size=10), key=key)
    assert_steady_rows_arrived_once(project, project.run(), before, api.rows)


@pytest.mark.parametrize("paginator", NUMBERED)
def test_equal_rows_on_both_sides_of_a_page_break_are_not_taken_for_a_shift(project, api, paginator):
    api.rows[10], api.gives_total = api.rows[9], False
    project.define(api.source(paginator, size=10))
    assert_whole(project, project.run(), api.rows)


def test_an_insert_that_brings_the_last_page_back_is_not_taken_for_a_loop(project, api):
    api.rows, api.gives_total = api.rows[:20], False
    before = list(api.rows)
    # The pages start at 0, 9 and 18. After the insert, the one at 19 holds what the one at 18 did.
    api.on_request(lambda request: insert_row(api, 5), nth=4)
    project.define(api.source("offset", size=10), key=["id"], concurrency=1)
    assert_steady_rows_arrived_once(project, project.run(), before, api.rows)


def let_later_slices_end_first(api):
    """Stall the first slice early on, so that a change further into it falls between it and the others."""
    on_page_holding(api, 11_500, lambda request: replace(api.page(request), delay=timedelta(seconds=1)), times=1)


def test_a_seam_that_breaks_between_two_slices_is_noticed(project, api):
    api.rows = numbered_rows(6_000, step=10)
    before = list(api.rows)
    let_later_slices_end_first(api)
    on_page_holding(api, 19_500, lambda request: (insert_row(api, 19_505), api.rows.pop()), times=1)
    project.define(api.source("offset", size=100), key=["id"])
    assert_steady_rows_arrived_once(project, project.run(), before[:-1], before + api.rows)


def test_a_row_inserted_into_a_slow_slice_after_the_last_has_ended_pushes_no_other_out(project, api):
    api.rows, api.gives_total = numbered_rows(6_000, step=10), False
    before = list(api.rows)
    let_later_slices_end_first(api)
    on_page_holding(api, 19_500, lambda request: insert_row(api, 19_505), times=1)
    project.define(api.source("page", size=100), key=["id"])
    assert_steady_rows_arrived_once(project, project.run(), before, api.rows)


@with_and_without_total
@pytest.mark.parametrize("change", ["insert", "delete"])
def test_an_offset_read_with_a_key_finishes_under_steady_churn(project, api, change, gives_total):
    api.gives_total = gives_total
    read_under_steady_churn(project, api, "offset", change)


@pytest.mark.parametrize("change", ["insert", "delete"])
def test_a_page_read_with_a_key_finishes_under_steady_churn(project, api, change):
    read_under_steady_churn(project, api, "page", change)


def read_under_steady_churn(project, api, paginator, change):
    """Every third request adds a row at the very start, or removes the first of 40 spare ones."""
    steady = list(api.rows)
    spare = [{"id": -number, "name": "new"} for number in range(1, 1000)]
    api.rows = spare[39::-1] + steady if change == "delete" else api.rows

    def churn(request):
        if request.number % 3 == 0 and change == "insert":
            api.rows.insert(0, spare[request.number])
        elif request.number % 3 == 0 and api.rows[0] in spare:
            del api.rows[0]

    api.on_request(churn)
    project.define(api.source(paginator, size=10), key=["id"])
    assert_steady_rows_arrived_once(project, project.run(), steady, steady + spare)


@pytest.mark.parametrize("paginator", NUMBERED)
def test_a_read_starts_over_at_most_twice(project, api, paginator):
    shuffle = random.Random(0).shuffle
    api.on_request(lambda request: shuffle(api.rows))
    project.define(api.source(paginator, size=10), concurrency=1)
    assert_failed(project, project.run_to_failure(), "source_shifted")
    logged = project.cluster.worker_logs().splitlines()
    assert sum("run.started_over" in line and project.sync in line for line in logged) == 2


@with_and_without_total
@pytest.mark.parametrize("paginator", NUMBERED)
def test_a_source_with_no_stable_order_fails(project, api, paginator, gives_total):
    api.gives_total = gives_total
    shuffle = random.Random(0).shuffle
    api.on_request(lambda request: shuffle(api.rows))
    project.define(api.source(paginator, size=10), key=["id"])
    assert_failed(project, project.run_to_failure(), "source_shifted", "count_mismatch")


EXPIRIES = [Reply(status=410), *(Reply({"message": "Cursor expired."}, status=status) for status in (400, 404, 422))]


@pytest.mark.parametrize(
    ("paginator", "expiry"),
    [(paginator, expiry) for paginator in CHAINS for expiry in EXPIRIES],
    ids=lambda value: getattr(value, "status", value),
)
def test_a_cursor_may_expire_twice(project, api, paginator, expiry):
    on_page_holding(api, 450, lambda request: expiry, times=2)
    project.define(api.source(paginator, size=10))
    assert_whole(project, project.run(), api.rows)
    assert len(first_page_requests(api)) == 3


@pytest.mark.parametrize("paginator", CHAINS)
def test_a_cursor_that_expires_a_third_time_fails(project, api, paginator):
    on_page_holding(api, 450, lambda request: Reply(status=410))
    project.define(api.source(paginator, size=10))
    assert_failed(project, project.run_to_failure(), "source_shifted")
    assert len(first_page_requests(api)) == 3


def test_starting_over_forgets_what_was_staged(project, api):
    def expire_and_delete(request):
        delete_row(api, 30)
        return Reply(status=410)

    on_page_holding(api, 950, expire_and_delete, times=1)
    project.define(api.source("cursor", size=10))
    assert_whole(project, project.run(), api.rows)
