import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pymysql
import pytest
import sqlalchemy as sa

from rowcall.connectors.sql.client import server_engine
from support.mariadb import running_mariadb
from support.processes import wait_until
from support.verdicts import assert_failed, assert_whole

pytestmark = pytest.mark.services

MANY = "SELECT seq AS id, repeat('x', 500) AS filler FROM seq_1_to_20000"


@pytest.fixture(scope="module")
def mariadb():
    with running_mariadb("--default-time-zone=+05:30", "--net-write-timeout=1", "--sql-mode=") as server:
        yield server


def source(mariadb, **keys):
    return {"type": "sql", "url": mariadb.url()} | keys


def statements(mariadb, text):
    found = mariadb.query("SELECT id, info FROM information_schema.processlist")
    return [number for number, statement in found if text in (statement or "")]


def test_streamed_rows_are_those_that_pymysql_itself_parses(mariadb):
    values = [f"repeat('é', {length})" for length in (0, 125, 126, 40_000)]
    values += ["repeat('x', 250)", "repeat('x', 251)", "NULL", "x'fb00'", "-1", "1.50", "2e0", "time '-1:2:3.4'"]
    moments = ("0-0-0", "2026-0-0", "1-1-1", "2026-3-4 5:6:7.08")
    values += [f"CAST('{moment}' AS {kind})" for moment in moments for kind in ("date", "datetime", "datetime(3)")]
    query = f"SELECT {', '.join(values)} FROM seq_1_to_3"

    with server_engine(sa.make_url(mariadb.url())).connect() as conn:
        streamed, whole = map(conn.connection.cursor, (pymysql.cursors.SSCursor, pymysql.cursors.Cursor))
        whole.execute(query)
        streamed.execute(query)

        assert repr(list(streamed)) == repr(list(whole))


def test_types_and_values_cross_exactly(project, mariadb, column_types):
    digits = "1" * 35 + "." + "2" * 30
    columns = {
        "id": ("bigint unsigned", 2**64 - 1, "numeric", 2**64 - 1),
        "100%": ("int unsigned", 2**32 - 1, "bigint", 2**32 - 1),
        "flag": ("boolean", 2, "smallint", 2),
        "exact": ("decimal(65,30)", digits, "numeric", Decimal(digits)),
        "single": ("float", 1.2345678, "real", 1.2345678),
        "twice": ("double", "0.30000000000000004e0", "double precision", 0.1 + 0.2),
        "bytes": ("blob", "x'00ff'", "bytea", b"\0\xff"),
        "bits": ("bit(64)", 2**63 + 1, "numeric", 2**63 + 1),
        "words": ("varchar(9) COLLATE utf8mb4_bin", "'é😀'", "text", "é😀"),
        "span": ("time(6)", "'-838:59:58.5'", "interval", -timedelta(hours=838, minutes=59, seconds=58.5)),
        "day": ("date", "'2026-03-04'", "date", date(2026, 3, 4)),
        "wall": (
            "datetime(6)",
            "'2026-03-04 0:0:0.5'",
            "timestamp without time zone",
            datetime(2026, 3, 4, 0, 0, 0, 500000),
        ),
        "at": ("timestamp", "'2026-03-04 05:30'", "timestamp with time zone", datetime(2026, 3, 4, tzinfo=UTC)),
    }
    mariadb.query(
        f"CREATE TABLE {project.table} ({', '.join(f'`{name}` {column[0]}' for name, column in columns.items())})",
        f"INSERT INTO {project.table} VALUES ({', '.join(str(column[1]) for column in columns.values())})",
    )
    project.define(source(mariadb, table=f"shop.{project.table}"))

    assert_whole(project, project.run(), [{name: column[3] for name, column in columns.items()}])
    assert column_types() == {name: column[2] for name, column in columns.items()}


def test_a_float_in_a_query_keeps_its_digits_or_is_refused(project, mariadb):
    mariadb.query(f"CREATE TABLE {project.table} (id int, f float)", f"INSERT INTO {project.table} VALUES (1, 1234567)")
    query = f"SELECT id, f AS `100%` FROM {project.table} WHERE id = :id"
    project.define(source(mariadb, query=query), parameters={"id": 1})
    assert_whole(project, project.run(), [{"id": 1, "100%": 1234567}])

    project.define(source(mariadb, query=f"{query} ORDER BY id"), parameters={"id": 1})
    assert "* 1e0" in project.run_to_failure()["error"]["message"]


@pytest.mark.parametrize(
    ("keys", "days"),
    [
        ({}, [date(2026, 3, 4)]),
        ({"types": {"day": "text"}}, ["2026-03-04", "0000-00-00"]),
        ({"on_inexact": {"day": "null"}}, [date(2026, 3, 4), None]),
    ],
)
def test_a_zero_date_fails_its_row_unless_it_is_text_or_made_null(project, mariadb, keys, days):
    mariadb.query(
        f"CREATE TABLE {project.table} (id int, day date)",
        f"INSERT INTO {project.table} VALUES (1, '2026-03-04'), (2, '0000-00-00')",
    )
    project.define(source(mariadb, table=project.table), **keys)

    assert project.run()["counts"]["failed"] == 2 - len(days)
    assert [row["day"] for row in project.rows()] == days


@pytest.mark.parametrize("value", [":text", "'\\\\\\'%s'"])
def test_a_percent_sign_is_a_character_with_parameters_or_without(project, mariadb, value):
    query = f"SELECT 7 % 4 AS id, {value} AS `:a`, 'it\\'s :b' AS c; # :d"
    project.define(source(mariadb, query=query), parameters={"text": "\\'%s"})

    assert_whole(project, project.run(), [{"id": 3, ":a": "\\'%s", "c": "it's :b"}])


def test_rows_are_streamed_and_the_server_waits_for_a_slow_destination(project, mariadb, crm):
    crm.receives(project, source(mariadb, query=MANY), concurrency=1, retry={"attempts": 1})
    crm.open.clear()
    run = project.start_command("run", project.sync, "--json")
    wait_until(lambda: crm.requests, "the first request")
    time.sleep(2)
    assert statements(mariadb, MANY)
    crm.open.set()

    assert run.finish().receipt["status"] == "completed"
    assert [row["id"] for row in crm.rows] == list(range(1, 20001))


@pytest.mark.parametrize("what", ["CONNECTION", "QUERY"])
def test_a_read_that_is_cut_short_is_not_a_success(project, mariadb, crm, what):
    crm.receives(project, source(mariadb, query=MANY), concurrency=1, retry={"attempts": 1})
    crm.open.clear()
    run = project.start_command("run", project.sync, "--json")
    wait_until(lambda: crm.requests, "the first request")
    mariadb.query(f"KILL {what} {statements(mariadb, MANY)[0]}")
    crm.open.set()

    assert run.finish().receipt["error"]["code"] == "source_unavailable"
    assert "Traceback" not in project.cluster.worker_logs()


def test_cancelling_a_run_ends_its_statement(project, mariadb):
    project.define(source(mariadb, query="SELECT sleep(600) AS napping"))
    project.command("run", project.sync, "--detach", "--job-run-id", project.sync)
    wait_until(lambda: statements(mariadb, "napping"), "the statement to start")

    assert project.command("cancel", project.sync).returncode == 0
    wait_until(lambda: not statements(mariadb, "napping"), "the statement to end")


@pytest.mark.parametrize(
    ("credentials", "query", "code", "words"),
    [
        ("root:hunter22", "SELECT 1", "auth_failed", "password"),
        ("root", "SELECT * FROM nonesuch", "source_refused", "nonesuch' doesn't exist"),
        ("root", "SELEC :private", "source_refused", "syntax error"),
        ("root", "DELETE FROM kept RETURNING id", "source_refused", "READ ONLY"),
    ],
)
def test_a_read_that_cannot_work_fails_and_says_why(project, mariadb, credentials, query, code, words):
    mariadb.query("CREATE TABLE IF NOT EXISTS kept AS SELECT 1 AS id")
    project.define(source(mariadb, url=mariadb.url(credentials), query=query), parameters={"private": "hunter22"})

    receipt = project.run_to_failure()

    assert_failed(project, receipt, code)
    assert words in receipt["error"]["message"]
    assert "hunter22" not in str(receipt) + project.cluster.worker_logs()
