"""`mode: history` and `on_delete: mark`, through real workers. test_versions.py has the finer points."""

import pytest

from rowcall import UsageError
from support.shop import counts

HISTORY = {"mode": "history", "key": ["id"]}
MARK = {"mode": "mirror", "on_delete": "mark", "key": ["id"]}
on_postgres = pytest.mark.parametrize("table", ["postgres"], indirect=True)  # For what the engine alone decides.


def rows(**values):
    return [{"id": "abcdefgh".index(name) + 1, "v": value} for name, value in values.items()]


def versions(table, columns="id, v"):
    """Each version in order, and whether it is current."""
    found = table.query(f"SELECT {columns}, _valid_to IS NULL FROM t ORDER BY {columns.split(',')[0]}, _valid_from")
    return [(*values, bool(is_current)) for *values, is_current in found]


def test_history_has_a_row_for_each_version_and_none_for_the_run_s_own_columns(table):
    keys = HISTORY | {"add": {"RunId": "run_id()", "load": "{at: loaded_at()}"}, "names": "snake_case", "flatten": True}
    table.load(rows(a=1, b=1, c=1), **keys)
    second = table.load(rows(a=1, b=2, d=1), **keys)
    assert second["counts"]["deleted"] == 1
    assert table.load(rows(a=1, b=2, c=1, d=1), **keys)["counts"]["deleted"] == 0

    assert versions(table) == [(1, 1, True), (2, 1, False), (2, 2, True), (3, 1, False), (3, 1, True), (4, 1, True)]
    times = f"SELECT _valid_from AS moment FROM t WHERE run_id = '{second['job_run_id']}' UNION SELECT _valid_to FROM t"
    assert table.query(f"SELECT count(moment) FROM ({times}) one") == [(1,)]
    assert table.project.verify()["status"] == "equal"


def test_a_mark_is_set_once_and_cleared_when_the_key_returns(table):
    keys = MARK | {"changes_only": True}
    table.load(rows(a=1, b=1, c=1), mode="mirror", key=["id"], changes_only=True)
    receipt = table.load(rows(a=1), **keys)
    assert receipt["counts"]["deleted"] == 2
    assert [(change["column"], change["change"]) for change in receipt["schema_changes"]] == [("_deleted_at", "added")]
    marked = table.query("SELECT CAST(_deleted_at AS CHAR(40)) FROM t WHERE id = 3")

    assert counts(table.load(rows(a=1, b=1), **keys)) == {"read": 2, "delivered": 1, "unchanged": 1}
    assert table.rows("id, _deleted_at IS NULL") == [(1, True), (2, True), (3, False)]
    assert table.query("SELECT CAST(_deleted_at AS CHAR(40)) FROM t WHERE id = 3") == marked
    assert table.project.verify()["status"] == "equal"


@on_postgres
@pytest.mark.parametrize("keys", [HISTORY, MARK], ids=["history", "mark"])
def test_the_brake_counts_live_rows_and_resume_lifts_it(table, keys):
    table.load([{"id": id} for id in range(300)], **keys)
    table.load([{"id": id} for id in range(150)], **keys)
    stopped = table.load([{"id": id} for id in range(70)], **keys)
    assert "delete 80 of the 150 rows" in stopped["error"]["message"]

    resumed = table.project.command("resume", stopped["job_run_id"], "--allow-mass-delete", "--json").receipt
    assert resumed["counts"]["deleted"] == 80
    assert table.ids() == list(range(300))


@on_postgres
def test_an_incremental_history_closes_only_the_children_that_a_parent_has_lost(table):
    keys = {"mode": "history", "incremental": {"field": "at"}, "unnest": {"path": "lines", "parent": {"id": "id"}}}
    shop = table.project.warehouse
    shop.query(f"CREATE TABLE {table.project.table}.s (id int PRIMARY KEY, at int, lines jsonb)")
    source = {"type": "postgres", "url": shop.url, "table": f"{table.project.table}.s"}
    table.project.define(source, destination=table.block, **keys)
    table.query("""INSERT INTO s VALUES (1, 1, '[{"v": 1}]'), (2, 2, '[{"v": 1}, {"v": 2}]')""")
    table.project.run()
    table.query("DELETE FROM s", """INSERT INTO s VALUES (2, 3, '[{"v": 1}]')""")
    table.project.run()

    assert sorted(versions(table, "id, _index")) == [(1, 0, True), (2, 0, True), (2, 1, False)]


@on_postgres
def test_a_retry_opens_no_version_over_a_later_one_nor_for_a_key_that_has_gone(table):
    keys = HISTORY | {"max_failed": "100%", "changes_only": True}
    table.load(rows(a=1, b=1, c=1, d=1), **keys)
    table.query("ALTER TABLE t ADD CONSTRAINT small CHECK (v < 9)")
    assert table.load(rows(a=9, b=9, c=9, d=9), **keys)["counts"]["failed"] == 4
    table.load(rows(a=9, b=2, d=1), **keys)
    table.query("ALTER TABLE t DROP CONSTRAINT small")

    assert counts(table.project.command("retry", "--sync", table.project.sync, "--json").receipt)["delivered"] == 1
    assert versions(table) == [(1, 1, False), (1, 9, True), (2, 1, False), (2, 2, True), (3, 1, False), (4, 1, True)]
    with pytest.raises(UsageError, match="would delete every old version"):
        table.project.run(full_refresh=True)


@on_postgres
def test_many_tables_keep_history_unless_one_has_no_key(table):
    project, schema = table.project, table.project.table
    table.query("CREATE TABLE s (id int PRIMARY KEY, v int)", "CREATE TABLE s2 (v int)", "INSERT INTO s VALUES (1, 1)")
    source = {"type": "postgres", "url": project.warehouse.url, "tables": f"{schema}.s*"}
    destination = {"table": f"{schema}.t_{{table}}"}
    project.define(source, destination=destination, mode="history")
    assert "s2, the sync needs a `key` for `mode: history`" in project.run_to_failure()["error"]["message"]

    project.define(source, destination=destination, mode="history", per_table={"s2": {"mode": "replace"}})
    project.run()
    table.query("UPDATE s SET v = 2", "CREATE VIEW t AS TABLE t_s")
    project.run()
    assert versions(table) == [(1, 1, False), (1, 2, True)]


@pytest.mark.parametrize(
    ("keys", "destination", "problem"),
    [
        ({"mode": "history"}, {}, "needs a `key` for `mode: history`"),
        (MARK | {"mode": "upsert"}, {}, "needs `mode: mirror` for `on_delete: mark`"),
        (HISTORY | {"add": {"x": "[v, run_id()]"}}, {}, "mixes run_id"),
        (HISTORY, {"type": "http", "url": "http://localhost"}, "`mode: history` only with a `postgres` or `sql`"),
        (MARK, {"type": "http", "url": "http://localhost"}, "`on_delete: mark` only with a `postgres` or `sql`"),
    ],
)
def test_what_cannot_work_is_refused_before_a_run(project, keys, destination, problem):
    destination = destination or {"type": "postgres", "url": project.warehouse.url, "table": "t"}
    sync = {"source": {"type": "file", "path": "rows.jsonl"}, "destination": destination} | keys
    project.write({"syncs": {project.sync: sync}})
    with pytest.raises(UsageError, match=problem):
        project.run()
