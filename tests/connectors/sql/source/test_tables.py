"""Listing the tables of each kind of database, and syncing them all."""

import json

import pytest
import sqlalchemy as sa

from rowcall.connectors.sql.catalog import list_tables
from support.mariadb import running_mariadb
from support.project import QUICK_RETRY
from support.sql_destination import Database

SHOP = [
    "CREATE TABLE store (id integer PRIMARY KEY, name text)",
    'CREATE TABLE "Order Lines 5%" (n integer, store integer, PRIMARY KEY (store, n),'
    " FOREIGN KEY (store) REFERENCES store (id))",
    "CREATE TABLE log (line text)",
    "CREATE TABLE _rowcall_stamps (id integer)",
    "CREATE VIEW names AS SELECT name FROM store",
    "INSERT INTO store VALUES (1, 'north'), (2, 'south')",
    'INSERT INTO "Order Lines 5%" VALUES (7, 1)',
    "INSERT INTO log VALUES ('twice'), ('twice')",
]


@pytest.fixture(params=["duckdb", "sqlite", pytest.param("mariadb", marks=pytest.mark.services)])
def source(request, project):
    """The URL of the shop, for a user who may only read, and the name of its schema."""
    if request.param == "mariadb":
        with running_mariadb() as server:
            Database("mariadb", project.file.parent, server).query(*SHOP, "CREATE SEQUENCE numbers")
            server.query("CREATE USER reader@localhost", "GRANT SELECT ON shop.* TO reader@localhost")
            yield server.url("reader"), "shop"
        return
    db = Database(request.param, project.file.parent)
    if request.param == "duckdb":  # A schema that is named like its file.
        db.query("CREATE SCHEMA shop", "USE shop.shop", *SHOP)
    else:
        db.query(*(sql.replace("REFERENCES store", "REFERENCES STORE") for sql in SHOP))
    yield f"{db.kind}:///{db.file}", "shop" if request.param == "duckdb" else "main"


def listed(url):
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as conn:
        return list_tables(conn)


def test_the_tables_are_listed_with_their_keys_and_all_are_synced(project, postgres, source):
    url, schema = source
    assert [(it.schema, it.name, it.key, it.refers_to, it.is_view) for it in listed(url)] == [
        (schema, "Order Lines 5%", ("store", "n"), ((schema, "store"),), False),
        (schema, "log", (), (), False),
        (schema, "names", (), (), True),
        (schema, "store", ("id",), (), False),
    ]
    warehouse = postgres.create_database("warehouse")
    shared = {"source": {"type": "sql", "url": url, "tables": f"{schema}.*"}, "retry": QUICK_RETRY}
    syncs = {
        project.sync: {"destination": {"type": "postgres", "url": warehouse.url}, "mode": "mirror"},
        f"{project.sync}_files": {"destination": {"type": "file", "path": "out/{table}.jsonl"}, "mode": "replace"},
    }
    project.write({"defaults": shared, "syncs": syncs})
    assert [receipt["counts"]["delivered"] for receipt in project.run(list(syncs))] == [7, 7]
    kept = "public" if url.startswith("sqlite") else schema
    assert warehouse.query(f'SELECT * FROM {kept}."Order Lines 5%"') == [{"n": 7, "store": 1}]
    lines = (project.file.parent / "out/log.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == [{"line": "twice"}] * 2


def test_sqlite_lists_a_broken_view_and_leaves_out_its_own_tables(tmp_path):
    db = Database("sqlite", tmp_path)
    db.query(
        "CREATE TABLE t (id integer PRIMARY KEY AUTOINCREMENT, other REFERENCES gone)",
        "CREATE VIEW broken AS SELECT * FROM gone",
        "CREATE VIRTUAL TABLE words USING fts5 (word)",
    )
    found = listed(f"sqlite:///{db.file}")
    assert [(it.name, it.refers_to) for it in found] == [("broken", ()), ("t", ()), ("words", ())]
    assert all(it.is_default and not it.has_schema for it in found)


def test_any_other_database_is_listed_through_sqlalchemy(postgres):
    database = postgres.create_database("other")
    database.query("CREATE TABLE a (id int PRIMARY KEY); CREATE SCHEMA s; CREATE TABLE s.b (a int REFERENCES a)")
    found = listed(database.url.replace("postgresql:", "postgresql+psycopg:"))
    assert [(it.label, it.is_default, it.key, it.refers_to) for it in found] == [
        ("public.a", True, ("id",), ()),
        ("s.b", False, (), (("public", "a"),)),
    ]
