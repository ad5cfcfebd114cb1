import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal

import pytest

from rowcall.records.errors import PermanentError, TransientError, UsageError
from support.sql_destination import Database, Judge
from support.verdicts import assert_failed, assert_whole

LONG = Decimal("1.10000000000000000001")
SHELL = """
import sys, {0} as driver
conn = driver.connect(sys.argv[1])
conn.execute("BEGIN" if "{0}" == "duckdb" else "BEGIN IMMEDIATE")
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def open_in_a_shell(db):
    command = [sys.executable, "-c", SHELL.format(db.kind.replace("sqlite", "sqlite3")), db.file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        assert shell.stdout.readline()
        yield


def sync(api, url, table="t", **keys):
    source = {"type": "http", "url": f"{api.url}/offset", "records": "data", "paginate": {"type": "offset", "size": 50}}
    return {
        "source": source,
        "destination": {"type": "sql", "url": url, "table": table},
        "mode": "upsert",
        "key": ["id"],
    } | keys


def test_two_syncs_fill_one_database_at_once(db, project, api):
    db = Database(db.kind, project.file.parent, db.server)
    names = {f"{project.sync}_{table}": table for table in "tu"}
    project.write({"syncs": {name: sync(api, db.url, table) for name, table in names.items()}})

    commands = [project.start_command("run", name, "--json") for name in names]

    assert [command.finish().receipt["status"] for command in commands] == ["completed"] * 2
    assert db.rows("id") == db.query("SELECT id FROM u ORDER BY id") == [(row["id"],) for row in api.rows]
    assert db.leftovers() == []


def test_a_locked_file_is_explained_and_then_waited_for(file_db):
    destination, staged, _ = file_db.stage([{"id": 1}])
    with ThreadPoolExecutor() as pool:
        with open_in_a_shell(file_db):
            publishing = pool.submit(destination.publish, 1, staged, Judge())
            with pytest.raises(TransientError, match=r"shop\.db is locked by another process"):
                file_db.open(lease=0.2).look_at_table()
            assert not publishing.done()
        publishing.result()
    assert file_db.rows() == [(1,)]


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("sqlite://", "needs a file"),
        ("duckdb:///:memory:", "needs a file"),
        ("sqlite:///file:x?mode=memory&uri=true", "needs a file"),
        ("mssql+pyodbc://localhost/shop", "`mode: upsert` safely only"),
    ],
)
def test_an_unsafe_url_is_refused_by_the_project_file_and_by_the_worker(project, api, tmp_path, url, words):
    project.write({"syncs": {project.sync: sync(api, url)}})
    with pytest.raises(UsageError, match=words):
        project.run()
    db = Database("sqlite", tmp_path)
    db.url = url
    with pytest.raises(PermanentError, match=words):
        db.open(mode="upsert")


def test_a_missing_extra_or_folder_and_a_wrong_file_are_named(file_db, monkeypatch):
    file_db.file.write_text("not a database" * 1000)
    with pytest.raises(PermanentError, match="cannot be opened"):
        file_db.stage()
    with pytest.raises(PermanentError, match=r"folder .* does not exist"):
        file_db.open(directory=str(file_db.directory / "missing"))
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    with pytest.raises(PermanentError, match=r"rowcall\[(duckdb|sql)\]"):
        file_db.open()


def test_any_other_database_is_only_appended_to(project, tmp_path):
    db = Database("other", tmp_path)
    db.url = project.warehouse.url.replace("postgresql:", "postgresql+psycopg:")
    with pytest.raises(PermanentError, match="Create the destination's table"):
        db.stage(table=project.table)
    project.warehouse.query(f'CREATE TABLE {project.table} (id int PRIMARY KEY, "5%" numeric(3,1), day date)')

    batch = [{"id": 1, "5%": 2, "day": "2026-03-04"}, {"id": 1}, {"id": 2, "5%": "0.15"}]

    assert db.run(batch, table=project.table) == {1: "constraint_violation", 2: "inexact_value"}
    assert [list(map(str, row.values())) for row in project.rows()] == [["1", "2.0", "2026-03-04"]]


def test_the_source_reads_duckdb(project):
    Database("duckdb", project.file.parent).run(
        [{"id": n, "v": {"a": [n, LONG]}, "big": 10**30 + n} for n in range(40)]
    )
    query = "SELECT * FROM t WHERE id >= :least"
    project.define({"type": "sql", "url": "duckdb:///shop.db", "query": query}, parameters={"least": 1})

    assert_whole(project, project.run(), [{"id": n, "v": {"a": [n, 1.1]}, "big": 10**30 + n} for n in range(1, 40)])
    assert project.warehouse.query(f"SELECT DISTINCT v #>> '{{a,1}}' AS n FROM {project.table}") == [{"n": str(LONG)}]


def test_the_source_reads_a_tables_intervals_and_nanoseconds_from_duckdb_whole(project):
    Database("duckdb", project.file.parent).query(
        """CREATE TABLE t AS SELECT 1 AS id, INTERVAL '-1 month 2 days 0.5 seconds' AS "5% span",
           '2026-01-02 03:04:05.000000006'::TIMESTAMP_NS AS seen_at"""
    )
    project.define({"type": "sql", "url": "duckdb:///shop.db", "table": "t"}, types={"seen_at": "text"})

    project.run()

    assert project.warehouse.query(
        f"SELECT seen_at, to_json(t) ->> %s AS span FROM {project.table} t", ["5% span"]
    ) == [{"seen_at": "2026-01-02T03:04:05.000000006", "span": "-1 mons +2 days 00:00:00.5"}]


@pytest.mark.parametrize(
    ("value", "code"),
    [("'infinity'::timestamptz", "ambiguous_value"), ("INTERVAL 1 MONTH", "bad_configuration")],
)
def test_the_source_stops_at_a_value_that_duckdbs_driver_changes(project, value, code):
    Database("duckdb", project.file.parent).query("SELECT 1")
    project.define({"type": "sql", "url": "duckdb:///shop.db", "query": f"SELECT {value} AS v"})

    assert_failed(project, project.run_to_failure(), code)
