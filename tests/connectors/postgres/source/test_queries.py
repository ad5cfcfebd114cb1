import time
from pathlib import Path

import pytest

from support.processes import wait_until
from support.verdicts import assert_failed, assert_whole


def querying(shop, query):
    return {"type": "postgres", "url": shop.url, "query": query}


def test_a_parameter_is_a_value_and_never_sql(project, shop):
    text = "'; DROP TABLE x; -- %s :n $1"
    query = "SELECT :n * :n % 7 AS id, :text AS \"100%\", ':n' AS kept, concat(:text) AS again, :f AS f; -- :nothing"
    project.define(querying(shop, query), parameters={"n": 1, "text": "", "f": 0.5})

    receipt = project.run(parameters={"n": 1000, "text": text})

    assert_whole(project, receipt, [{"id": 1, "100%": text, "kept": ":n", "again": text, "f": 0.5}])


@pytest.mark.parametrize(("value", "ids"), [(None, [1, 2]), (2, [2]), ("2", [2])])
def test_an_optional_filter_takes_null_or_a_value(project, shop, value, ids):
    query = "SELECT n AS id FROM generate_series(1, 2) n WHERE :x IS NULL OR n = :x"
    project.define(querying(shop, query), parameters={"x": value})

    project.run()

    assert [row["id"] for row in project.rows()] == ids


def test_an_expression_with_a_parameter_can_be_grouped_by(project, shop):
    query = "SELECT n / :by AS id, count(*) FROM generate_series(0, 3) n WHERE :x IS NULL OR n > :x GROUP BY n / :by"
    project.define(querying(shop, query), parameters={"by": 2, "x": None})

    assert_whole(project, project.run(), [{"id": 0, "count": 2}, {"id": 1, "count": 2}])


def test_a_query_means_what_it_means_in_the_servers_own_time_zone_and_date_order(project, shop):
    project.define(querying(shop, "SELECT (timestamptz '03/04/2026 23:00+00')::date::text AS id"))

    assert_whole(project, project.run(), [{"id": "2026-04-04"}])


def test_an_upsert_ends_with_the_last_version_in_the_querys_order(project, shop):
    query = "SELECT n % 2 AS id, n FROM generate_series(1, 12000) n ORDER BY n DESC"
    project.define(querying(shop, query), mode="upsert", key=["id"])

    project.run()

    assert project.rows() == [{"id": 0, "n": 2}, {"id": 1, "n": 1}]


@pytest.mark.parametrize(
    ("keys", "words"), [({"query": "SELECT :tier"}, ":tier, which is not declared"), ({}, "either `table` or `query`")]
)
def test_check_finds_a_wrong_source(project, shop, keys, words):
    project.define({"type": "postgres", "url": shop.url} | keys)

    checked = project.command("check")

    assert checked.returncode == 2
    assert words in " ".join(checked.err.split())


@pytest.mark.parametrize(
    ("keys", "code", "words"),
    [
        ({"table": "nonesuch"}, "source_refused", '"nonesuch" does not exist'),
        ({"query": "SELECT 1 FORM x"}, "source_refused", "syntax error"),
        ({"query": "SELECT 1 AS id; SELECT 2"}, "source_refused", "syntax error"),
        ({"query": "SELECT 1 AS id, 2 AS id"}, "bad_configuration", "2 columns named 'id'"),
        ({"query": "SELECT nextval('numbers')"}, "source_refused", "read-only"),
        ({"query": "SELECT ('private' || n)::int FROM generate_series(1, 2) n"}, "source_refused", "22P02"),
        ({"query": "SELECT 1 / (9000 - n) AS id FROM generate_series(1, 9999) n"}, "source_refused", "DivisionByZero"),
    ],
)
def test_a_read_that_cannot_work_fails_and_says_why(project, shop, keys, code, words):
    shop.query("CREATE SEQUENCE IF NOT EXISTS numbers")
    project.define({"type": "postgres", "url": shop.url} | keys)

    receipt = project.run_to_failure()

    assert_failed(project, receipt, code)
    assert words in receipt["error"]["message"]
    assert "private" not in receipt["error"]["message"]


def test_a_wrong_password_is_said_to_be_wrong_and_is_not_shown(project, shop):
    shop.query("CREATE ROLE guarded LOGIN PASSWORD 'the-right-one'")
    rules = Path(shop.query("SHOW hba_file")[0]["hba_file"])
    rules.write_text(f"local all guarded scram-sha-256\n{rules.read_text()}")
    before = shop.query("SELECT pg_conf_load_time()::text")
    shop.query("SELECT pg_reload_conf()")
    wait_until(lambda: shop.query("SELECT pg_conf_load_time()::text") != before, "the server to read its new rules")
    project.define({"type": "postgres", "url": shop.url.replace("rowcall@", "guarded:hunter22@"), "table": "t"})

    receipt = project.run_to_failure()

    assert_failed(project, receipt, "auth_failed")
    assert "password was refused" in receipt["error"]["message"]
    assert "hunter22" not in str(receipt) + project.cluster.worker_logs()


def test_cancelling_a_run_ends_its_statement(project, shop):
    project.define(querying(shop, "SELECT pg_sleep(600) AS napping"))
    sleepers = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    project.command("run", project.sync, "--detach", "--job-run-id", project.sync)
    wait_until(lambda: shop.query(sleepers), "the statement to start")

    assert project.command("cancel", project.sync).returncode == 0
    wait_until(lambda: not shop.query(sleepers), "the statement to end")


def test_the_servers_timeouts_do_not_end_a_read_that_waits_for_its_destination(project, shop, crm):
    url = f"{shop.url}&options=-cstatement_timeout%3D500%20-cidle_in_transaction_session_timeout%3D500"
    query = "SELECT n AS id, repeat('x', 500) AS filler FROM generate_series(1, 10000) n"
    crm.receives(project, {"type": "postgres", "url": url, "query": query}, concurrency=1, retry={"attempts": 1})
    crm.open.clear()
    run = project.start_command("run", project.sync, "--json")
    wait_until(lambda: crm.requests, "the first request")
    time.sleep(1)
    crm.open.set()

    assert run.finish().receipt["status"] == "completed"
    assert [row["id"] for row in crm.rows] == list(range(1, 10001))
