"""Incremental reads of real databases, through whole runs. Every row must be there once."""

import os
import signal
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from unittest import mock

import pytest
from sqlalchemy import Connection

from rowcall.connectors.registry import open_source
from rowcall.connectors.shared.increments import Increment
from rowcall.records.errors import UsageError
from support import postgres as servers
from support.mariadb import running_mariadb
from support.opened import chunks_read, context_of
from support.processes import Process, wait_until
from support.shop import counts

CHANGED = {"field": "changed"}


@pytest.fixture(params=["append", "upsert"])
def mode(request):
    return request.param


@pytest.fixture(scope="module")
def primary():
    """A server of its own, since a standby sees the transactions of every database."""
    settings = (*servers.SETTINGS, "max_prepared_transactions=2", "autovacuum=off")
    with mock.patch.object(servers, "SETTINGS", settings), servers.running_postgres() as server:
        database = server.database("postgres")
        database.query("CREATE ROLE reader LOGIN IN ROLE pg_read_all_data")
        database.query("ALTER ROLE reader SET TimeZone = 'Asia/Tokyo'")
        yield database


@pytest.fixture
def db(primary):
    primary.query("DROP TABLE IF EXISTS orders CASCADE")
    return primary


@pytest.fixture(scope="module")
def mariadb():
    with mock.patch.dict(os.environ, TZ="XXX-9"), running_mariadb("--sql-mode=") as server:
        server.query("CREATE USER reader@localhost", "GRANT SELECT ON shop.* TO reader@localhost")
        yield server


def follow(project, url, mode="append", incremental=CHANGED, query=None, **keys):
    source = {"type": "postgres" if url.startswith("postgres") else "sql", "url": url}
    source |= {"query": query} if query else {"table": "orders"}
    project.define(source, mode=mode, key=["id"], incremental=incremental, **keys)


def ids(project):
    return [row["id"] for row in project.rows()]


def read(project):
    return project.run()["counts"]["read"]


def ceiling(project):
    with closing(open_source(context_of(project))) as source:
        return source.ceiling()


@pytest.mark.parametrize(
    ("mode", "column", "written_as", "values"),
    [
        ("append", "timestamptz", None, ["2019-01-01", "2020-01-01 12:00Z", "2020-01-01 12:00:00.000001Z"]),
        ("upsert", "timestamptz", None, ["2019-01-01", "2020-01-01 12:00Z", "2020-01-01 12:00:00.000001Z"]),
        ("append", "timestamp", None, ["2019-01-01", "2020-01-01 12:00", "2020-01-01 12:00:00.000001"]),
        ("upsert", "date", None, ["2019-01-01", "2020-01-01", "2020-01-02"]),
        ("append", "int", None, [9, 10, 11]),
        ("upsert", "numeric(30,20)", None, ["0.1", "0.7", "0.70000000000000000001"]),
        ("append", "real", None, ["0.1", "0.7", "0.8"]),
        ("upsert", "int", "epoch", [1500000000, 1600000000, 1600000001]),
        ("append", "bigint", "epoch_ms", [1500000000000, 1600000000000, 1600000000001]),
    ],
)
def test_postgres_gives_ties_nulls_and_the_next_value_and_no_older(project, db, mode, column, written_as, values):
    old, mark, next_one = values
    db.query(f"CREATE TABLE orders (id int PRIMARY KEY, changed {column})")
    db.query(f"INSERT INTO orders VALUES (1, '{old}'), (2, '{mark}'), (3, null)")
    query = "table orders -- all;" if mode == "upsert" else None
    follow(project, db.url.replace("rowcall@", "reader@"), mode, CHANGED | {"format": written_as}, query)
    project.run()
    db.query(f"INSERT INTO orders VALUES (4, '{mark}'), (5, '{next_one}'), (6, null)")
    assert counts(project.run()) == {"read": 5, "delivered": 3, "unchanged": 2}
    assert ids(project) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("column", "query"),
    [("serial", None), ("int GENERATED ALWAYS AS IDENTITY", None), ("serial", "select id + 0 as id from orders")],
)
def test_an_id_that_an_idle_session_had_cached_arrives(project, db, column, query):
    db.query(f"CREATE TABLE orders (id {column} PRIMARY KEY); ALTER SEQUENCE orders_id_seq CACHE 10")
    follow(project, db.url.replace("rowcall@", "reader@"), incremental={"field": "id"}, query=query)
    insert = "INSERT INTO orders DEFAULT VALUES"
    with db.connect() as idle:
        idle.execute(insert)
        db.query(insert)
        project.run()
        idle.execute(insert)
    project.run()
    assert ids(project) == [1, 2, 11]
    assert read(project) == 1  # The mark has moved on, now that the session has ended.


def test_the_sql_source_holds_its_mark_behind_a_view_of_cached_ids(project, db):
    db.query("CREATE TABLE orders (id serial); INSERT INTO orders DEFAULT VALUES; CREATE VIEW latest AS TABLE orders")
    source = {"type": "sql", "url": db.url.replace("postgresql:", "postgresql+psycopg:"), "table": "latest"}
    project.define(source, incremental={"field": "id"})
    with mock.patch.object(Increment, "settle", lambda self, latest, *_: latest.value):  # As five minutes later.
        assert ceiling(project) == 1
        db.query("ALTER SEQUENCE orders_id_seq CACHE 10")
        assert ceiling(project) is None


@pytest.mark.parametrize(
    ("user", "field", "mode", "is_prepared"),
    [
        ("rowcall", "changed", "append", False),
        ("rowcall", "changed", "upsert", False),
        ("rowcall", "wall", "append", False),
        ("reader", "changed", "upsert", False),
        ("reader", "id", "append", False),
        ("rowcall", "changed", "append", True),
    ],
)
def test_a_transaction_that_commits_after_a_later_one_was_synced(project, db, user, field, mode, is_prepared):
    db.query("CREATE TABLE orders (id serial PRIMARY KEY, changed timestamptz DEFAULT now(), wall timestamp)")
    follow(project, db.url.replace("rowcall@", f"{user}@"), mode, {"field": field})
    with db.connect() as slow:
        slow.execute("SET TimeZone = 'America/Los_Angeles'; BEGIN; INSERT INTO orders (wall) VALUES (now())")
        if is_prepared:
            slow.execute("PREPARE TRANSACTION 'slow'")
        db.query("INSERT INTO orders (changed, wall) VALUES (now() + '1h', now() - interval '6h')")
        project.run()
        assert ids(project) == [2]
        slow.execute("COMMIT PREPARED 'slow'" if is_prepared else "COMMIT")
    project.run()
    assert ids(project) == [1, 2]


def test_a_row_that_was_stamped_before_its_transaction_began(project, db, mode):
    db.query("CREATE TABLE orders (id int PRIMARY KEY, changed timestamptz); INSERT INTO orders VALUES (2, now())")
    stamp = datetime.now(UTC) - timedelta(seconds=2)
    follow(project, db.url, mode)
    project.run()
    db.query("INSERT INTO orders VALUES (1, %s)", [stamp])
    assert counts(project.run()) == {"read": 2, "delivered": 1, "unchanged": 1}
    assert ids(project) == [1, 2]


def test_the_mark_moves_although_some_transaction_is_always_open(project, db):
    db.query("CREATE TABLE orders (id serial PRIMARY KEY); INSERT INTO orders SELECT generate_series(-9, 0)")
    follow(project, db.url, incremental={"field": "id"})
    with db.connect() as first, db.connect() as second:
        first.execute("BEGIN; INSERT INTO orders DEFAULT VALUES")
        project.run()
        second.execute("BEGIN; INSERT INTO orders DEFAULT VALUES")
        first.execute("COMMIT")
        project.run()
        second.execute("COMMIT")
    assert read(project) == 3
    assert ids(project) == list(range(-9, 3))


def test_a_standby_waits_for_the_transactions_of_its_primary(project, db):
    db.query("CREATE TABLE orders (id serial PRIMARY KEY, changed timestamptz DEFAULT now())")
    with standby_of(db) as standby, db.connect() as slow, db.connect() as quick:
        # The one that commits has the lower transaction id, so a snapshot does not list the other.
        quick.execute("BEGIN; SELECT txid_current()")
        slow.execute("BEGIN; INSERT INTO orders DEFAULT VALUES")
        quick.execute("INSERT INTO orders DEFAULT VALUES; COMMIT")
        wait_until(lambda: standby.rows("orders"), "the standby to replay")
        follow(project, standby.url, incremental={"field": "id"})
        project.run()
        slow.execute("COMMIT")
        wait_until(lambda: len(standby.rows("orders")) == 2, "the standby to replay")
        assert [read(project), read(project), ids(project)] == [2, 1, [1, 2]]
        follow(project, standby.url)
        assert ceiling(project) < datetime.now(UTC) - timedelta(minutes=5)
        db.query("ALTER SEQUENCE orders_id_seq CACHE 10")
        wait_until(lambda: standby.query("SELECT 1 FROM pg_sequence WHERE seqcache = 10"), "the standby to replay")
        follow(project, standby.url, incremental={"field": "id"})
        assert ceiling(project) is None


def test_a_reader_that_will_not_say_what_it_has_replayed_goes_by_its_clock(project, db):
    db.query("ALTER FUNCTION pg_catalog.pg_last_xact_replay_timestamp RENAME TO replay_timestamp")
    try:
        db.query(
            "CREATE FUNCTION pg_last_xact_replay_timestamp() RETURNS timestamptz LANGUAGE plpgsql AS "
            "$$ BEGIN RAISE feature_not_supported USING MESSAGE = 'currently not supported for Aurora'; END $$"
        )
        db.query("CREATE TABLE orders AS SELECT 1 AS id, now() AS changed")
        with standby_of(db) as standby:
            follow(project, standby.url)
            assert timedelta(minutes=5) <= -(ceiling(project) - datetime.now(UTC)) < timedelta(minutes=7)
            assert read(project) == 1
    finally:
        db.query("DROP FUNCTION IF EXISTS pg_last_xact_replay_timestamp")
        db.query("ALTER FUNCTION pg_catalog.replay_timestamp RENAME TO pg_last_xact_replay_timestamp")


@contextmanager
def standby_of(database):
    with tempfile.TemporaryDirectory(prefix="rowcall-pg-") as name:
        directory, programs = Path(name), servers._programs()
        owner = servers._hand_to_an_unprivileged_user(directory) if os.geteuid() == 0 else {}
        copy = [programs / "pg_basebackup", "-d", database.url, "-D", directory / "data", "-RN", "--checkpoint=fast"]
        subprocess.run(copy, check=True, cwd=directory, **owner)
        settings = (f"--{setting}" for setting in servers.SETTINGS)
        command = [programs / "postgres", "-D", directory / "data", "-k", directory, *settings]
        server = Process([*command, "--max_prepared_transactions=2"], directory / "log", **owner).start()
        try:
            server.wait_for_log("ready to accept read-only connections")
            yield servers.Postgres(directory, server, owner).database("postgres")
        finally:
            server.stop(signal.SIGQUIT)


def test_a_row_changed_during_the_run_arrives_in_its_last_version(project, db, mode):
    db.query("CREATE TABLE orders AS SELECT id, 'old' AS name, now() AS changed FROM generate_series(1, 2) id")
    follow(project, db.url, mode, query="select o.* from orders o, pg_advisory_xact_lock_shared(7)")
    with db.connect() as gate:
        gate.execute("SELECT pg_advisory_lock(7)")
        command = project.start_command("run", project.sync)
        wait_until(lambda: db.query("SELECT 1 FROM pg_locks WHERE NOT granted"), "the read to begin")
        db.query("UPDATE orders SET name = 'new', changed = now() WHERE id = 1")
    assert command.finish().returncode == 0
    project.run()
    held = sorted((row["id"], row["name"]) for row in project.rows())
    assert held == [(1, "new"), *[(1, "old")] * (mode == "append"), (2, "old")]


def test_a_failed_run_moves_no_mark_and_each_parameter_value_has_its_own(project, db, mode):
    db.query("CREATE TABLE orders AS SELECT id, id % 2 AS tier, 1 AS n, -id AS changed FROM generate_series(1, 4) id")
    query = "select id, changed, 1 / n AS share from orders where tier = :tier and changed >= :since"
    follow(project, db.url, mode, CHANGED | {"param": "since", "start": "-9"}, query, parameters={"tier": 1})
    db.query("UPDATE orders SET n = 0 WHERE id = 3")
    project.run_to_failure()
    db.query("UPDATE orders SET n = 1")
    assert [project.run(parameters={"tier": tier})["counts"]["read"] for tier in (1, 0, 1, 0)] == [2, 2, 1, 1]
    assert ids(project) == [1, 2, 3, 4]


def test_a_small_increment_of_a_large_table_is_one_slice_found_by_its_index(project, db):
    start = datetime(2020, 1, 1, tzinfo=UTC)
    db.query("CREATE TABLE orders (id int PRIMARY KEY, changed timestamptz, filler text DEFAULT repeat('x', 200))")
    db.query("INSERT INTO orders SELECT n, %s + n * interval '1s' FROM generate_series(1, 30000) n", [start])
    db.query("CREATE INDEX by_change ON orders (changed); ANALYZE orders")
    follow(project, db.url)
    with closing(open_source(context_of(project, since=start))) as source:
        assert len(source.plan(2)) == 2
    with closing(open_source(context_of(project, since=start + timedelta(seconds=29991)))) as source:
        [only] = source.plan(2)
        assert [len(chunk.rows) for chunk in source.read(only, 100)] == [10]
    used = "SELECT 1 FROM pg_stat_user_indexes WHERE indexrelname = 'by_change' AND idx_tup_read >= 10"
    wait_until(lambda: db.query(used), "the index's use to be counted")


@pytest.mark.parametrize(
    ("incremental", "query", "advice"),
    [
        ({}, None, "needs `incremental.field`"),
        (CHANGED | {"param": "since", "start": "1"}, None, "no `query` that uses :since"),
        (CHANGED | {"param": "since"}, "select :since", "needs a `start`"),
    ],
)
def test_settings_that_cannot_work_are_refused(project, incremental, query, advice):
    follow(project, "sqlite:///shop.db", incremental=incremental, query=query)
    with pytest.raises(UsageError, match=advice):
        project.run()


@pytest.fixture
def sqlite(project):
    with closing(sqlite3.connect(project.file.with_name("shop.db"), isolation_level=None)) as conn:
        yield conn


def test_an_unknown_column_gives_the_nearest_even_with_no_rows(project, db, sqlite):
    for execute, url in ((db.query, db.url), (sqlite.execute, "sqlite:///shop.db")):
        execute("CREATE TABLE orders (id int, changed date)")
        follow(project, url, incremental={"field": "chnged"})
        assert "Did you mean `changed`?" in project.run_to_failure()["error"]["message"]


@pytest.mark.parametrize("query", [None, "select * from orders where 'a%' like :all"])
def test_sqlite_times_may_have_any_spelling_and_zone(project, sqlite, mode, query):
    sqlite.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, changed DATETIME)")
    sqlite.execute("INSERT INTO orders VALUES (1, '2019-01-01'), (2, '2020-01-02T01:00:00Z')")
    keys = {"parameters": {"all": "%"}} if query else {}
    follow(project, "sqlite:///shop.db", mode, query=query, types={"changed": "text"}, **keys)
    project.run()
    later = ["2020-01-02 01:00:00", "2020-01-01T17:00:00.000001-08:00", "20200102T020000Z", None, ""]
    sqlite.executemany("INSERT INTO orders (changed) VALUES (?)", zip(later))
    assert counts(project.run()) == {"read": 6, "delivered": 5, "unchanged": 1}
    assert ids(project) == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(("column", "rows_read"), [("INTEGER", 2), ("TEXT", 3)])
def test_sqlite_numbers_may_be_text(project, sqlite, column, rows_read):
    sqlite.executescript(f"CREATE TABLE orders (id, changed {column}); INSERT INTO orders VALUES (1, 8), (2, 9)")
    follow(project, "sqlite:///shop.db")
    project.run()
    sqlite.execute("INSERT INTO orders VALUES (3, 10)")
    assert [read(project), ids(project)] == [rows_read, [1, 2, 3]]


@pytest.mark.parametrize(("field", "since"), [("id", Decimal(5)), ("changed", datetime(2020, 1, 1, tzinfo=UTC))])
def test_sqlite_uses_the_index_of_a_column_that_cannot_be_null(project, sqlite, field, since):
    sqlite.executescript("CREATE TABLE orders (id INTEGER PRIMARY KEY, changed NOT NULL UNIQUE, name)")
    follow(project, "sqlite:///shop.db", incremental={"field": field})
    with mock.patch.object(Connection, "exec_driver_sql", autospec=True, side_effect=Connection.exec_driver_sql) as spy:
        chunks_read(project, since=since)
    _, statement, values, _ = spy.call_args.args
    steps = [step for *_, step in sqlite.execute(f"EXPLAIN QUERY PLAN {statement}", values)]
    assert steps[0] == "MULTI-INDEX OR"


@pytest.mark.services
@pytest.mark.parametrize(("column", "user"), [("timestamp(6) NULL", "root"), ("datetime(6)", "reader")])
def test_mariadb_gives_ties_nulls_and_zero_dates(project, mariadb, mode, column, user):
    mariadb.query(f"CREATE OR REPLACE TABLE orders (id int PRIMARY KEY, `changed%` {column})")
    mariadb.query("INSERT INTO orders VALUES (1, '2019-01-01'), (2, '2020-01-01 12:00')")
    query = "select * from orders where 'a' like '%'" if mode == "upsert" else None
    follow(project, mariadb.url(user), mode, {"field": "changed%"}, query, types={"changed%": "text"})
    project.run()
    mariadb.query(
        "INSERT INTO orders VALUES (3, '2020-01-01 12:00'), (4, '2020-01-01 12:00:00.000001'), (5, null), (6, 0)"
    )
    assert counts(project.run()) == {"read": 5, "delivered": 4, "unchanged": 1}
    assert ids(project) == [1, 2, 3, 4, 5, 6]


@pytest.mark.services
@pytest.mark.parametrize(("user", "rows_read"), [("root", 1), ("reader", 2)])
def test_mariadb_keeps_the_mark_below_an_open_transaction(project, mariadb, user, rows_read):
    import pymysql

    mariadb.query("CREATE OR REPLACE TABLE orders (id serial, changed timestamp DEFAULT now())")
    with closing(pymysql.connect(unix_socket=mariadb._socket, user="root", database="shop")) as slow:
        before = datetime.now(UTC)
        slow.cursor().execute("INSERT INTO orders () VALUES ()")
        after = datetime.now(UTC)
        mariadb.query("INSERT INTO orders () VALUES ()")
        follow(project, mariadb.url(user), incremental={"field": "id"})
        project.run()
        follow(project, mariadb.url())
        assert before - timedelta(seconds=2) <= ceiling(project) + timedelta(minutes=5) <= after
        slow.commit()
    follow(project, mariadb.url(user), incremental={"field": "id"})
    assert [read(project), read(project), ids(project)] == [2, rows_read, [1, 2]]
