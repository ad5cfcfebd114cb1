"""Paging through runs, failed records and dead letters. No worker runs here: each test adds what slices would."""

import re
from decimal import Decimal
from unittest import mock

import msgspec
import pytest
from psycopg import Cursor

from rowcall.engine.runs import lifecycle
from rowcall.records.outcome import FailedRecord
from rowcall.records.rows import parse_json
from rowcall.service import listings, runs, stores
from rowcall.store import failed_records
from support.api import refusal, running_api
from support.cluster import running_cluster
from support.letters import park


@pytest.fixture(scope="module")
def cluster(postgres, tmp_path_factory):
    with running_cluster(postgres, tmp_path_factory.mktemp("cluster"), workers=0) as idle:
        yield idle


@pytest.fixture(scope="module")
def server(cluster, tmp_path_factory):
    with running_api(cluster, tmp_path_factory.mktemp("api")) as started:
        yield started


@pytest.fixture
def conn(cluster):
    with stores.connect(cluster.store.url) as connection:
        yield connection


@pytest.fixture
def run(conn, project, api, apply):
    project.define(api.source("offset"))
    apply(project)
    return runs.enqueue_applied(conn, project.sync, {}, None)


def fail(conn, run, positions, record=None):
    same = {"code": 422, "reason": "unprocessable", "error": "", "suppressed_by": None, "row": None, "clipped": False}
    records = [FailedRecord(position=n, identity=n, record=record or str(n), **same) for n in positions]
    failed_records.add(conn, run.id, records, with_rows=False, at_publishing=False)


def next_run(conn, run):
    runs.cancel(conn, run)
    return runs.enqueue_applied(conn, run.sync, {}, None)


def test_runs_page_newest_first_while_more_are_started(client, conn, run):
    made = [run]
    for _ in range(3):
        made.append(next_run(conn, made[-1]))
    pages = client.pages("/v1/runs", sync=run.sync, page_size=2)
    first = next(pages)
    next_run(conn, made[-1])
    listed = [[receipt["job_run_id"] for receipt in page] for page in (first, *pages)]
    assert listed == [[made[3].job_run_id, made[2].job_run_id], [made[1].job_run_id, run.job_run_id]]


def test_a_page_of_runs_takes_three_statements_however_many_syncs_they_are_of(conn, run):
    for letters in range(3):
        other = msgspec.structs.replace(run.snapshot, name=f"{run.sync}_{letters}")
        stores.apply(conn, [other])
        park(conn, runs.enqueue_applied(conn, other.name, {}, None), range(letters))
    with mock.patch.object(Cursor, "execute", autospec=True, side_effect=Cursor.execute) as execute:
        page = listings.of_runs(conn, None, size=4, token=None)
    assert ([receipt["owed"] for receipt in page["records"]], execute.call_count) == ([2, 1, 0, 0], 3)


def test_no_failed_record_is_skipped_or_repeated_when_an_earlier_slice_adds_more(client, conn, run):
    fail(conn, run, range(1000, 1005))
    pages = client.pages(f"/v1/runs/{run.job_run_id}/failed-records", page_size=2)
    seen = next(pages)
    fail(conn, run, range(3))
    seen += next(pages)
    fail(conn, run, range(500, 503))
    seen += [record for page in pages for record in page]
    assert [record["record"] for record in seen] == [*range(1000, 1005), *range(3), *range(500, 503)]
    assert seen[0] == {"record": 1000, "code": 422, "reason": "unprocessable"}


@pytest.mark.parametrize(("kind", "add"), [("failed-records", fail), ("dead-letters", park)])
def test_follow_keeps_a_place_until_the_run_ends(client, conn, run, kind, add):
    path = f"/v1/runs/{run.job_run_id}/{kind}"
    assert client.get(path).json() == {"records": [], "next": None}
    pages = client.pages(path, follow=True)
    assert next(pages) == []
    add(conn, run, [7, 8])
    assert [len(next(pages)), len(next(pages))] == [2, 0]
    add(conn, run, [1])
    runs.cancel(conn, run)
    assert [len(page) for page in pages] == [1]


@pytest.mark.parametrize(("kind", "add"), [("failed-records", fail), ("dead-letters", park)])
def test_a_read_that_began_again_refuses_its_old_tokens(client, conn, run, kind, add):
    path = f"/v1/runs/{run.job_run_id}/{kind}"
    add(conn, run, range(3))
    token = client.get(path, params={"page_size": 1}).json()["next"]
    lifecycle.begin_again(conn, run, restarts=1)
    add(conn, run, range(3))
    assert refusal(client.get(path, params={"page_token": token})) == (409, "conflict")


def test_a_token_is_url_safe_and_holds_only_unchanged_and_for_its_own_list(client, conn, run):
    fail(conn, run, range(3))
    path = f"/v1/runs/{run.job_run_id}/failed-records"
    token = client.get(path, params={"page_size": 1}).json()["next"]
    assert re.fullmatch(r"[A-Za-z0-9_-]+", token)
    others = ["/v1/runs", f"/v1/runs/{run.job_run_id}/dead-letters"]
    others.append(f"/v1/runs/{next_run(conn, run).job_run_id}/failed-records")
    damaged = [token[:-4], token + "AAAA", token[::-1], "1", "é", "\0"]
    for where, given in [*((other, token) for other in others), *((path, each) for each in damaged)]:
        assert refusal(client.get(where, params={"page_token": given})) == (400, "bad_request")


def test_a_records_numbers_keep_every_digit(client, conn, run):
    fail(conn, run, [1], record="[123456789012345678901234567890,0.10000000000000000000001]")
    [failure] = parse_json(client.get(f"/v1/runs/{run.job_run_id}/failed-records").content)["records"]
    assert failure["record"] == [123456789012345678901234567890, Decimal("0.10000000000000000000001")]


def test_a_page_of_large_dead_letters_is_cut_short_and_the_rest_follow(client, conn, run):
    park(conn, run, [1, 2, 3], size=5_000_000)
    pages = client.pages(f"/v1/runs/{run.job_run_id}/dead-letters")
    assert [[letter["position"]["line"] for letter in page] for page in pages] == [[1, 2], [3]]


def test_a_dead_letter_of_an_earlier_run_that_is_met_again_comes_on_a_later_page(client, conn, run):
    park(conn, run, [1])
    run = next_run(conn, run)
    park(conn, run, [2, 3, 4])
    pages = client.pages(f"/v1/runs/{run.job_run_id}/dead-letters", page_size=2)
    first = next(pages)
    park(conn, run, [1, 2])
    assert [[letter["position"]["line"] for letter in page] for page in (first, *pages)] == [[2, 3], [4, 1]]


@pytest.mark.parametrize("statistics", ["none", "current"])
def test_a_page_reads_its_own_rows_however_many_the_run_has(conn, run, statistics):
    fail(conn, run, range(30_000))
    park(conn, run, range(10_000))
    if statistics == "current":
        conn.execute("ANALYZE")
    rows_read = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"
    for listing in (listings.of_failed_records, listings.of_dead_letters):
        token = listing(conn, run.job_run_id, size=5000, token=None, follow=False)["next"]
        with conn.transaction():
            [(before,)] = conn.execute(rows_read)
            page = listing(conn, run.job_run_id, size=100, token=token, follow=False)
            [(after,)] = conn.execute(rows_read)
        assert len(page["records"]) == 100 <= after - before < 1000
