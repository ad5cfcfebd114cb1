"""Single steps of `then`, carried out with no engine."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from rowcall.config.steps import Step
from rowcall.config.sync import Endpoint, Sync
from rowcall.connectors.shared.databases import Interrupter
from rowcall.connectors.steps import carry_out
from rowcall.records.errors import StepFailed, SyncError, TransientError
from support.contexts import plain_context
from support.mariadb import running_mariadb
from support.processes import PATIENCE_SECONDS, wait_until
from support.sql_destination import Database

AWKWARD = "it's 100% \\'; drop table t; -- :n ${HOME} {n} $(id)"
ENDLESS = {
    "postgres": "select pg_sleep(600)",
    "mariadb": "select sleep(600)",
    "sqlite": "with recursive n (i) as (select 1 union all select i + 1 from n) select count(*) from n",
    "duckdb": "select sum(hash(range)) from range(1000000000000)",
}


@pytest.fixture
def take(tmp_path):
    def take_step(*, url="", parameters=None, variables=None, interrupter=None, **keys):
        end = Endpoint(id="end", type="postgres" if url.startswith("postgres") else "sql", settings={"url": url})
        sync = Sync(
            name="sync",
            workspace="default",
            source=end,
            destination=end,
            mode="append",
            directory=str(tmp_path),
            parameters=parameters or {},
            then=(Step(**keys),),
        )
        context = plain_context(sync, variables=variables, lease=timedelta(seconds=1))
        carry_out(sync.then[0], context, interrupter or Interrupter())

    return take_step


@pytest.fixture(scope="module")
def mariadb_server():
    with running_mariadb() as server:
        yield server


@pytest.fixture(params=["postgres", "duckdb", "sqlite", pytest.param("mariadb", marks=pytest.mark.services)])
def db(request, tmp_path):
    """Its kind, its URL, and a function that gives a query's rows as tuples."""
    if request.param == "postgres":
        database = request.getfixturevalue("postgres").create_database()
        return "postgres", database.url, lambda sql: [tuple(row.values()) for row in database.query(sql)]
    server = request.getfixturevalue("mariadb_server") if request.param == "mariadb" else None
    database = Database(request.param, tmp_path, server)
    return request.param, database.url, lambda sql: list(database.query(sql))


def test_sql_takes_parameters_as_values_and_keeps_a_refusal_out_of_the_message(take, db):
    _, url, query = db
    take(url=url, sql="create table t (n integer primary key, words text, kept text, absent text);")
    insert = "insert into t values (2 -:n, :words, ':n 5%', :nothing) -- :undeclared"
    parameters = {"n": -4240, "words": AWKWARD, "nothing": None}
    take(url=url, sql=insert, parameters=parameters)
    assert query("select * from t") == [(4242, AWKWARD, ":n 5%", None)]

    with pytest.raises(StepFailed) as failure:
        take(url=url, sql=insert, parameters=parameters)
    assert failure.value.message.startswith("was refused with") and "4242" not in failure.value.message
    assert "4242" in failure.value.output or "UNIQUE constraint failed" in failure.value.output


def test_running_sql_can_be_stopped(take, db, tmp_path):
    kind, url, query = db
    interrupter = Interrupter()
    has_begun = {
        "postgres": lambda: query("select 1 from pg_stat_activity where query = 'select pg_sleep(600)'"),
        "mariadb": lambda: query("select 1 from information_schema.processlist where info = 'select sleep(600)'"),
    }.get(kind, (tmp_path / "shop.db._rowcall_busy").exists)  # By which other syncs know to keep waiting.
    with ThreadPoolExecutor() as pool:
        taken = pool.submit(take, url=url, sql=ENDLESS[kind], interrupter=interrupter)
        try:
            wait_until(has_begun, "the statement to begin")
        finally:
            interrupter.interrupt()
        assert isinstance(taken.exception(PATIENCE_SECONDS), SyncError)
    wait_until(lambda: not has_begun(), "the statement to end")


def test_postgres_commits_a_script_whole_and_allows_what_no_transaction_does(take, postgres):
    database = postgres.create_database()
    script = "create table t (n int); create view v as select :n as n where :n is not null; select 1 / :n"
    with pytest.raises(StepFailed, match="DivisionByZero"):
        take(url=database.url, sql=script, parameters={"n": 0})
    take(url=database.url, sql=script, parameters={"n": 7})
    take(url=database.url, sql="vacuum t")
    assert database.query("select * from v") == [{"n": 7}]
    with pytest.raises(TransientError):
        take(url=database.url, sql="select pg_terminate_backend(pg_backend_pid())")


def test_a_command_gets_its_words_and_variables_as_they_are(take, tmp_path, monkeypatch):
    monkeypatch.setenv("ROWCALL_SECRET_KEY", "not for programs")
    script = "import json, os, sys; json.dump([sys.argv[1:], dict(os.environ)], open('seen', 'w'))"
    take(
        command=[sys.executable, "-c", script, "{words}", "a ${TWO} b", "*"],
        env={"WORDS": "{words}", "FLAG": "{flag}"},
        parameters={"words": AWKWARD, "flag": True},
        variables={"TWO": "two words"},
    )
    words, variables = json.loads((tmp_path / "seen").read_text())
    assert words == [AWKWARD, "a two words b", "*"]
    assert (variables["WORDS"], variables["FLAG"], "ROWCALL_SECRET_KEY" in variables) == (AWKWARD, "true", False)


def test_a_failed_command_gives_the_end_of_its_output_with_no_secret(take):
    script = r'seq 200000; echo "$KEY" | tail -n 1; printf "\033[31mbroken\033[0m\n" >&2; sleep 600 & exit 3'
    key = "-----BEGIN-----\nsecond-line-of-a-key"
    with pytest.raises(StepFailed, match=r"^exited with status 3$") as failure:
        take(command=["sh", "-c", script], env={"KEY": "${KEY}"}, variables={"KEY": key})
    assert failure.value.output.endswith("200000\n***\nbroken") and len(failure.value.output) < 2**17

    with pytest.raises(StepFailed, match="cannot be started: No such file"):
        take(command="./absent --now")
