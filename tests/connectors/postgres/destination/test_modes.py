from types import SimpleNamespace

import pytest
from psycopg.rows import tuple_row

from rowcall.connectors.postgres.client import has_rows
from rowcall.connectors.postgres.destination.publishing import Publisher
from support.processes import wait_until
from support.query_plans import Explaining

from .loader import valued

OLD = [{"id": 1, "v": "old"}, {"id": 9, "v": "old"}]
NEW = [{"id": 1, "v": "new"}, {"id": 2, "v": "new"}]
UPSERT = {"mode": "upsert", "key": ["id"]}


@pytest.mark.parametrize("table", ["absent", "made by Rowcall", "made by a user"])
@pytest.mark.parametrize(
    ("mode", "kept"), [("append", OLD), ("upsert", OLD[1:]), ("replace", [])], ids=["append", "upsert", "replace"]
)
def test_each_mode_leaves_its_rows_and_no_staging_table(loader, mode, kept, table):
    if table == "made by Rowcall":
        loader.load(OLD, mode=mode, key=["id"])
    elif table == "made by a user":
        loader.sql(f"CREATE TABLE t (id int {'PRIMARY KEY' if mode == 'upsert' else ''}, v varchar(9))")
        loader.sql("INSERT INTO t VALUES (1, 'old'), (9, 'old')")

    receipt = loader.load(NEW, mode=mode, key=["id"])

    assert (receipt["status"], receipt["counts"]["delivered"]) == ("completed", 2)
    expected = NEW + (kept if table != "absent" else [])
    assert loader.sql("SELECT * FROM t ORDER BY id, v") == sorted(expected, key=lambda row: (row["id"], row["v"]))
    assert loader.tables() == ["t"]


@pytest.mark.parametrize("mode", ["append", "upsert", "replace"])
def test_an_empty_first_run_does_not_decide_the_columns(loader, mode):
    loader.load([], mode=mode, key=["id"])
    loader.load(NEW, mode=mode, key=["id"])

    assert loader.rows() == NEW
    assert loader.types() == {"id": "bigint", "v": "text"}


def test_rows_with_no_fields_arrive(loader):
    loader.load([{}, {}])
    loader.load([{}])

    assert loader.sql("SELECT count(*) FROM t") == [{"count": 3}]


def test_a_repeated_key_ends_as_its_last_version_and_all_count_as_delivered(loader):
    for first in (0, 6000):  # Into a new table, then into that one.
        receipt = loader.load([{"id": n % 3, "v": n} for n in range(first, first + 6000)], **UPSERT)

        assert receipt["counts"]["delivered"] == 6000
        assert loader.column("v") == [first + 5997, first + 5998, first + 5999]


def test_a_null_or_missing_part_of_the_key_fails_its_row(loader):
    rows = [{"id": 1, "part": "a"}, {"id": 2, "part": None}, {"id": 3}, {"id": 4, "part": ""}]

    receipt = loader.load(rows, mode="upsert", key=["id", "part"])

    assert loader.reasons(receipt) == {2: "null_key", 3: "null_key"}
    assert loader.column("id") == [1, 4]


def test_a_key_too_long_for_an_index_fails_its_row(loader):
    long_key = "".join(str(n**7) for n in range(2000))

    receipt = loader.load(valued("short", long_key), mode="upsert", key=["v"])

    assert loader.reasons(receipt) == {2: "too_large"}
    assert loader.rows() == valued("short")


def test_upsert_nulls_a_vanished_field_and_leaves_a_users_column(loader):
    loader.load(valued("gone soon"), **UPSERT)
    loader.sql("ALTER TABLE t ADD note text; UPDATE t SET note = 'mine'")

    loader.load([{"id": 1}], **UPSERT)

    assert loader.rows() == [{"id": 1, "v": None, "note": "mine"}]


def test_upsert_does_not_rewrite_an_equal_row(loader):
    loader.load(valued("same", "old"), **UPSERT)
    before = loader.column("xmin::text")

    loader.load(valued("same", "new"), **UPSERT)

    assert [old == new for old, new in zip(before, loader.column("xmin::text"), strict=True)] == [True, False]


def test_upsert_gives_an_appended_table_its_key_once_repeats_are_gone(loader):
    loader.load(OLD + OLD[:1])

    assert "twice" in loader.fail(NEW, **UPSERT)["message"]
    loader.sql("DELETE FROM t WHERE id = 1")
    assert loader.resume()["status"] == "completed"
    assert loader.rows() == NEW + OLD[1:]


def test_upsert_into_a_users_table_without_that_key_fails_before_reading(loader):
    loader.sql("CREATE TABLE t (id int, v text)")

    error = loader.fail(NEW, **UPSERT)

    assert (error["code"], loader.api.requests) == ("bad_configuration", [])
    assert "unique index on exactly (id)" in error["message"]


@pytest.mark.parametrize("mode", ["append", "upsert", "replace"])
def test_a_failed_run_changes_nothing_and_the_next_one_removes_its_staging(loader, mode):
    loader.load(OLD, mode=mode, key=["id"])

    error = loader.fail([{"id": 1, "v": {}, "extra": 1}, {"id": 2, "v": "\0"}], mode=mode, key=["id"], max_failed=0)

    assert error["code"] == "too_many_failed"
    assert (loader.rows(), loader.types()) == (OLD, {"id": "bigint", "v": "text"})
    assert len(loader.tables()) == 3
    loader.load(NEW, mode=mode, key=["id"])
    assert loader.tables() == ["t"]


@pytest.mark.parametrize("held", [0, 1, 30_000])
def test_an_upsert_never_scans_the_table_again_for_each_row(direct, held):
    """Publishing steers the planner, and a table that was nearly empty grows as its rows are added."""
    target = direct(mode="upsert", key=("id",))
    target.run([{"id": -id, "v": "old"} for id in range(held + 1)])
    target.sql("DELETE FROM t WHERE id = 0")
    target.sql("VACUUM ANALYZE t")
    target.run([{"id": id, "v": "new"} for id in range(1, 3001)], generation=2)

    counted = "SELECT seq_scan FROM pg_stat_user_tables WHERE relid = 't'::regclass AND n_tup_ins > 3000 + %d"
    [statistics] = wait_until(lambda: target.sql(counted % held), "the statistics came in")
    assert statistics["seq_scan"] < 10


@pytest.mark.parametrize("every", [1000, 2], ids=["few differ", "most differ"])
def test_a_large_mirror_rewrites_only_the_rows_that_differ(project, every):
    source, query = f"{project.table}_source", project.warehouse.query
    query(f"CREATE TABLE {source} AS SELECT id, md5(id::text) AS note FROM generate_series(1, 25000) id")
    query(f"ALTER TABLE {source} ADD PRIMARY KEY (id)")
    project.define({"type": "postgres", "url": project.warehouse.url, "table": source}, mode="mirror", key=["id"])
    project.run()
    query(f"""UPDATE {source} SET note = NULL WHERE mod(id, {every}) = 0;
              DELETE FROM {source} WHERE id = 7; INSERT INTO {source} VALUES (-1, 'new');
              DELETE FROM {project.table} WHERE id = 9; INSERT INTO {project.table} VALUES (-2, 'stray')""")
    assert project.run()["counts"]["deleted"] == 2
    assert project.rows() == project.warehouse.rows(source, "id")
    newest = f"SELECT xmin::text FROM {project.table} WHERE id = -1"
    [rewritten] = query(f"SELECT count(*) FROM {project.table} WHERE xmin::text = ({newest})")
    assert rewritten["count"] == 25000 // every + 2


@pytest.mark.parametrize("count", [10, 30_000])
def test_the_plans_that_suit_a_merge_are_not_forced_on_the_statements_after_it(direct, monkeypatch, count):
    """Deleting lost children, or another table's old rows, would then compare every row with every other."""
    table, forced, finish = direct(mode="upsert", key=("id",)), [], Publisher.finish

    def note_and_finish(publisher):
        query = "SELECT name FROM pg_settings WHERE name ^@ 'enable' AND setting <> boot_val"
        forced.extend(publisher._conn.execute(query))
        finish(publisher)

    table.run(valued(*range(count)))
    monkeypatch.setattr(Publisher, "finish", note_and_finish)
    table.run(valued(-1), generation=2)

    assert (table.column("v")[:2], forced) == ([-1, 1], [])


def test_looking_for_a_row_that_is_not_there_does_not_compare_every_pair(loader):
    """As when a mirror checks that its deletes have worked, or that nothing refers to them."""
    loader.sql("CREATE TABLE t AS SELECT generate_series(1, 2000) AS id; CREATE TABLE s AS TABLE t; ANALYZE t")

    with loader.connect(row_factory=tuple_row) as conn:
        explaining = Explaining(conn)
        text = SimpleNamespace(execute=lambda statement: explaining.execute(statement.decode()))

        assert not has_rows(text, "t WHERE NOT EXISTS (SELECT FROM s WHERE s.id = t.id)")
    assert explaining.handled < 20_000
