"""The destination under the real engine, from one run to the next."""

import json

import pytest

import rowcall
from rowcall.connectors.registry import open_destination
from support.opened import context_of
from support.shop import at, counts

on_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)  # For what is the same in every dialect.


@pytest.fixture
def tmp_path(project):
    """Where `db` puts its file."""
    return project.file.parent


def define(project, db, source=None, **keys):
    source = source or {"type": "file", "path": "rows.jsonl"}
    project.define(source, destination={"type": "sql", "url": db.url}, **keys)
    project.write(project.file.read_text().replace(project.table, "t"))


def put(project, rows):
    project.file.with_name("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def held_keys(project):
    return list(open_destination(context_of(project)).held_keys())


def test_a_mirror_keeps_unchanged_and_failed_keys_of_several_parts(project, db):
    define(project, db, mode="mirror", key=["id", "part"], changes_only=True, max_failed="50%")
    keys = [("a", 1), ("A", 1), ("a", 2), ("007", 1), ("7", 1), ("b ", 1)]
    rows = [{"id": id, "part": part, "v": "old"} for id, part in keys]
    assert (held_keys(project), db.file.exists()) == ([], False)
    put(project, rows)
    project.run()
    assert sorted(tuple(key.values()) for key in held_keys(project)) == sorted(keys)

    put(project, [rows[0], rows[2] | {"v": "\ud800"}, rows[3] | {"v": "new"}, rows[5]])
    assert counts(project.run()) == {"read": 4, "delivered": 1, "unchanged": 2, "failed": 1, "deleted": 2}
    assert sorted(db.rows()) == [("007", 1, "new"), ("a", 1, "old"), ("a", 2, "old"), ("b ", 1, "old")]


@on_sqlite
def test_a_retry_shapes_anew_a_row_that_failed_at_publishing(project, db):
    db.query("CREATE TABLE t (id int PRIMARY KEY, v varchar(9) NOT NULL)")
    put(project, [{"id": 1, "name": "a"}, {"id": 2, "name": None, "nick": "b"}])
    define(project, db, mode="upsert", key=["id"], columns={"id": "id", "v": "name"}, keep_failed_rows="source")
    receipt = project.run()
    assert counts(receipt) == {"read": 2, "delivered": 1, "failed": 1}

    define(project, db, mode="upsert", key=["id"], columns={"id": "id", "v": "name || nick"})
    assert project.command("retry", receipt["job_run_id"], "--json").receipt["owed"] == 0
    assert db.rows() == [(1, "a"), (2, "b")]


@on_sqlite
def test_an_incremental_append_adds_each_row_once_and_refills_a_dropped_table(project, db, shop):
    define(project, db, shop.source(), incremental={"field": "changed", "param": "since"})
    for id in (1, 2):
        shop.put(id, changed=at())
        assert project.run()["counts"]["delivered"] == 1
    assert db.rows("id") == [(1,), (2,)]
    db.query("DROP TABLE t")
    project.run()
    assert db.rows("id") == [(1,), (2,)]


def test_one_database_can_be_both_source_and_destination(project, db):
    db.query("CREATE TABLE s (id int, v text)", "INSERT INTO s VALUES (1, 'a'), (2, 'b')")
    source = {"type": "sql", "url": db.url, "query": "SELECT * FROM s"}
    define(project, db, source, mode="mirror", key=["id"], changes_only=True)
    assert [project.run()["counts"]["delivered"] for _ in range(2)] == [2, 0]
    assert db.rows() == [(1, "a"), (2, "b")]


@on_sqlite
def test_clearing_in_place_of_deleting_makes_no_run(project, db):
    define(project, db, mode="mirror", key=["id"], on_delete="clear", columns={"id": "id", "v": "v"})
    with pytest.raises(rowcall.UsageError, match="`on_delete: clear` is for"):
        project.run()
