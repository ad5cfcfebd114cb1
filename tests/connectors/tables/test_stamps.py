"""A table's stamp tells a sync whether the table still holds what it delivered."""

from contextlib import closing
from copy import copy

import pytest

from rowcall.connectors.registry import open_destination
from rowcall.service import projects, state, stores
from support.opened import context_of
from support.shop import counts

INCREMENTAL, CHANGES = {"incremental": {"field": "id"}}, {"changes_only": True}
REMEMBERING = pytest.mark.parametrize("keys", [INCREMENTAL, CHANGES], ids=["incremental", "changes_only"])
ON_MARIADB = pytest.param("mariadb", marks=pytest.mark.services)
SWAP = ("CREATE TABLE u AS SELECT * FROM t", "DROP TABLE t", "ALTER TABLE u RENAME TO t")


def rows(*ids, **fields):
    return [{"id": id, "name": f"row {id}"} | fields for id in ids]


def adopt(project):
    with stores.connect(project.cluster.store.url) as conn:
        state.adopt(conn, projects.one_sync(project.file, project.sync), {})


def check_mismatch(receipt, command):
    assert receipt["error"]["code"] == "state_mismatch" and command in receipt["error"]["message"]


@REMEMBERING
@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_run_that_is_resumed_after_its_table_was_dropped_sends_everything(table, mode, keys):
    keys = keys | {"mode": mode, "key": ["id"], "types": {"name": "varchar(7)"}}
    table.load(rows(1, 2, 3), **keys)
    failed = table.load([*rows(1, 2, 3, 4), {"id": 5, "name": "far too long"}], max_failed="0", **keys)
    assert failed["error"]["code"] == "too_many_failed"
    table.query("DROP TABLE t")
    table.define(rows(1, 2, 3, 4), **keys)
    resumed = table.project.command("resume", failed["job_run_id"], "--json").receipt
    assert (table.ids(), counts(resumed)) == ([1, 2, 3, 4], {"read": 4, "delivered": 4})
    assert "was dropped, so everything is sent again" in resumed["notices"][0]


@pytest.mark.parametrize(("mode", "harm"), [("append", "DROP TABLE t"), ("upsert", "DELETE FROM t")])
def test_each_sync_that_shares_a_table_fills_it_again(table, mode, harm):
    keys = INCREMENTAL | {"mode": mode, "key": ["id"]}
    for _ in range(2):
        table.load(rows(1, 2), **keys)
        table.load_as_other(rows(8, 9), **keys)
        assert table.ids() == [1, 2, 8, 9]
        table.query(harm)


def test_an_emptied_table_is_appended_to_from_the_mark(table):
    table.load(rows(1, 2), **INCREMENTAL)
    table.query("DELETE FROM t")
    assert "emptied" in table.load(rows(1, 2, 3), **INCREMENTAL)["notices"][0]
    assert table.ids() == [3]


def test_an_append_stops_at_a_swapped_table_until_it_is_adopted(table):
    table.load(rows(1, 2), **INCREMENTAL)
    table.query(*SWAP)
    check_mismatch(table.load(rows(1, 2, 3), **INCREMENTAL), "rowcall state adopt")
    assert table.ids() == [1, 2]
    adopt(table.project)
    assert [len(table.load(rows(1, 2, 3), **INCREMENTAL)["notices"]) for _ in range(2)] == [1, 0]
    assert table.ids() == [1, 2, 3]


def test_an_upsert_fills_a_table_that_was_remade_with_some_rows(table):
    keys = CHANGES | {"mode": "upsert", "key": ["id"]}
    table.load(rows(1, 2), **keys)
    table.query("DROP TABLE t", "CREATE TABLE t (id bigint PRIMARY KEY, name text)", "INSERT INTO t VALUES (1, 'x')")
    table.load(rows(1, 2), **keys)
    assert table.rows() == [(1, "row 1"), (2, "row 2")]


def test_a_replace_by_another_sync_voids_the_stamp(table):
    keys = CHANGES | {"mode": "upsert", "key": ["id"]}
    table.load(rows(1, 2), **keys)
    table.load_as_other(rows(8, 9), mode="replace")
    table.load(rows(1, 2), **keys)
    assert table.ids() == [1, 2, 8, 9]


def test_a_replace_of_other_rows_voids_nothing(table):
    keys = INCREMENTAL | {"within": {"id": {"to": 5}}}
    table.load(rows(1, 2), **keys)
    table.load_as_other(rows(8, 9), mode="replace", within={"id": {"from": 5}})
    assert table.load(rows(1, 2, 3), **keys)["notices"] == []
    table.load_as_other(rows(2, 8), mode="replace", within={"id": {"from": 2}})
    check_mismatch(table.load(rows(1, 2, 3), **keys), "rowcall state adopt")


def test_a_mirror_restores_the_rows_that_were_deleted_by_hand(table):
    keys = CHANGES | {"mode": "mirror", "key": ["id"]}
    table.load(rows(*range(10)), **keys)
    table.query("DELETE FROM t WHERE id IN (3, 4)", "UPDATE t SET id = 50 WHERE id = 5")
    receipt = table.load(rows(*range(10)), **keys)
    assert counts(receipt) == {"read": 10, "delivered": 3, "unchanged": 7, "deleted": 1}
    assert (table.ids(), receipt["notices"]) == (
        list(range(10)),
        ["The destination's table had lost 3 rows. The run restores any that it reads."],
    )


def test_an_upsert_restores_the_rows_that_were_deleted_by_hand(table):
    keys = CHANGES | {"mode": "upsert", "key": ["id", "at"], "types": {"at": "timestamptz"}}
    source = rows(*range(10), at="25 Mar 2026 10:00 +01:00")  # The table spells it otherwise.
    table.load(source, **keys)
    table.query("UPDATE t SET id = id + 50 WHERE id IN (3, 4)")
    receipt = table.load(source, **keys)
    assert counts(receipt) == {"read": 10, "delivered": 2, "unchanged": 8}
    assert "had lost 2 rows" in receipt["notices"][0]
    assert table.ids() == [*range(10), 53, 54]
    with closing(open_destination(context_of(table.project))) as destination:
        assert [destination.count(at_most) for at_most in (5, 13)] == [5, 12]


def test_rowcall_still_widens_its_columns_once_their_comments_are_overwritten(table, request):
    table.load([{"id": 1, "size": 7}])
    overwrite = {
        "sqlite": ["SELECT 1"],
        "mariadb": ["ALTER TABLE t MODIFY size bigint COMMENT 'docs', MODIFY id bigint, COMMENT 'docs'"],
    }
    comments = [f"COMMENT ON {it} IS 'docs'" for it in ("TABLE t", "COLUMN t.id", "COLUMN t.size")]
    table.query(*overwrite.get(request.node.callspec.params["table"], comments))
    table.load([{"id": 2, "size": "large", "colour": "red"}])
    assert table.rows("id, size, colour") == [(1, "7", None), (2, "large", "red")]


def test_a_column_that_is_named_in_types_stops_widening(table):
    table.load([{"id": 1, "size": 7}])
    receipt = table.load([{"id": 2, "size": "large"}, {"id": 3, "size": 8}], types={"size": "bigint"})
    assert (table.reasons(receipt), table.rows()) == ({2: "invalid_value"}, [(1, 7), (3, 8)])


def test_a_users_table_of_the_same_name_does_not_inherit_rowcalls_columns(table):
    table.load([{"id": 1, "size": 7}])
    table.query("DROP TABLE t", "CREATE TABLE t (id bigint, size bigint)")
    assert table.reasons(table.load([{"id": 2, "size": "large"}])) == {2: "invalid_value"}


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_full_refresh_rebuilds_the_table_from_todays_source(table, mode, request):
    keys = INCREMENTAL | {"mode": mode, "key": ["id"]}
    table.load(rows(1, 2, 3, size="large"), **keys)
    table.query("CREATE VIEW v AS SELECT id FROM t", "CREATE INDEX by_id ON t (id)")
    table.define([{"id": id, "size": 7} for id in (2, 3)], **keys)
    assert counts(table.project.run(full_refresh=True)) == {"read": 2, "delivered": 2}
    keeps_its_shape = request.node.callspec.params["table"] == "mariadb"
    assert table.rows() == [(id, None, "7") if keeps_its_shape else (id, 7) for id in (2, 3)]
    receipt = table.load([{"id": id, "size": 7} for id in (2, 3, 4)], **keys)
    assert (receipt["counts"]["delivered"], receipt["notices"]) == (1, [])
    assert table.query("SELECT id FROM v ORDER BY id") == [(2,), (3,), (4,)]


def test_a_full_refresh_that_the_brakes_stop_leaves_the_table_and_the_memory(table):
    table.load(rows(1, 2), **INCREMENTAL)
    table.define([], **INCREMENTAL)
    assert table.project.run_to_failure(full_refresh=True)["error"]["code"] == "mass_delete"
    table.load(rows(1, 2, 3), **INCREMENTAL)
    assert table.ids() == [1, 2, 3]


def test_a_full_refresh_spares_the_rows_of_other_writers(table):
    table.load(rows(1, 2))
    table.load_as_other(rows(8, 9))
    table.define(rows(2, 3))
    assert "_other wrote" in table.project.run_to_failure(full_refresh=True)["error"]["message"]
    table.define(rows(2, 3), within={"id": {"to": 5}})
    table.project.run(full_refresh=True)
    assert table.ids() == [2, 3, 8, 9]


def test_a_renamed_table_keeps_its_stamp(table):
    table.load(rows(1, 2), **INCREMENTAL)
    table.query("ALTER TABLE t RENAME TO t2")
    table.define(rows(1, 2, 3), **INCREMENTAL)
    file = table.project.file
    file.write_text(file.read_text().replace("table: t\n", "table: t2\n").replace(".t\n", ".t2\n"))
    table.project.run()
    assert table.query("SELECT id FROM t2 ORDER BY id") == [(1,), (2,), (3,)]


def another_user(table):
    """The table's block for a user whose stamps are kept elsewhere."""
    user = f"u{table.project.table}"[-30:]
    if table.kind == "mariadb":
        table.query(f"CREATE USER {user}@localhost", f"GRANT ALL ON shop.* TO {user}@localhost")
        return table.block | {"url": table.block["url"].replace("//root@", f"//{user}@")}
    table.query(f"CREATE ROLE {user} LOGIN", f"CREATE SCHEMA {user} AUTHORIZATION {user}")
    table.query(f"GRANT USAGE ON SCHEMA {table.project.table} TO {user}", f"GRANT ALL ON t TO {user}")
    url = table.project.warehouse.url.replace("rowcall@", f"{user}@")
    return table.block | {"url": url, "staging_schema": user}


@pytest.mark.parametrize("table", ["postgres", ON_MARIADB], indirect=True)
def test_a_sync_sees_what_another_users_sync_did_to_the_table(table):
    keys = INCREMENTAL | {"mode": "upsert", "key": ["id"]}
    table.load(rows(1, 2), **keys)
    other = copy(table)
    other.block = another_user(table)
    table.query("DELETE FROM t")
    for mode in ("append", "replace"):
        other.load_as_other(rows(8), mode=mode)
        assert (len(table.load(rows(1, 2), **keys)["notices"]), table.ids()) == (1, [1, 2, 8])
    assert table.load(rows(1, 2), **keys)["notices"] == []
    assert "_other wrote" in table.project.run_to_failure(full_refresh=True)["error"]["message"]


@pytest.mark.parametrize("table", ["postgres"], indirect=True)
def test_a_sync_that_moves_its_stamps_still_sees_that_its_rows_were_replaced(table):
    keys = INCREMENTAL | {"mode": "upsert", "key": ["id"]}
    table.load(rows(1, 2), **keys)
    table.load_as_other(rows(8), mode="replace")
    table.block |= {"staging_schema": f"{table.project.table}_staging"}
    table.load(rows(1, 2), **keys)
    assert table.ids() == [1, 2, 8]


@pytest.mark.parametrize("table", ["postgres"], indirect=True)
def test_a_full_refresh_is_refused_beside_stamps_that_its_role_may_not_read(table):
    table.load_as_other(rows(8))
    table.block = another_user(table)
    table.define(rows(1))
    assert "_rowcall_stamps_" in table.project.run_to_failure(full_refresh=True)["error"]["message"]
    assert table.ids() == [8]


@pytest.mark.parametrize("table", [ON_MARIADB], indirect=True)
def test_a_table_that_was_made_like_another_does_not_share_its_stamps(table):
    table.load(rows(1, 2), **INCREMENTAL)
    table.query("CREATE TABLE u LIKE t")
    like = copy(table)
    like.block = table.block | {"table": "u"}
    for each, last in ((like, 3), (table, 4), (like, 4)):
        assert each.load(rows(*range(1, last + 1)), **INCREMENTAL)["status"] == "completed"
    assert table.query("SELECT id FROM u ORDER BY id") == table.rows("id") == [(1,), (2,), (3,), (4,)]
