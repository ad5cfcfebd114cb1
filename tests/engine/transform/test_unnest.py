"""`unnest`, through whole runs."""

import sqlite3
from contextlib import closing

import duckdb
import pytest

from support.shop import Table, at, counts, define, preview

LINES = {"path": "lines", "parent": {"order_id": "id"}}


def lines(*skus):
    return [{"sku": sku} for sku in skus]


def retry(project):
    return project.command("retry", "--sync", project.sync, "--json").receipt


def test_children_are_counted_and_shaped(project, shop):
    shop.page_size = 2
    for id, found in enumerate([[{"Unit": {"netPrice": 2}}, "bare"], [], None, lines("unwanted", "too")]):
        shop.put(id, lines=found)
    keys = {"where": "id < `3`", "add": {"n": "_index"}, "flatten": True, "names": "snake_case"}
    project.define(shop.source(), mode="upsert", unnest=LINES, **keys)
    assert "unit__net_price" in repr(preview(project))
    assert counts(project.run()) == {"read": 5, "delivered": 2, "filtered": 3}
    assert project.rows("_index") == [
        {"order_id": 0, "_index": 0, "n": 0, "unit__net_price": 2, "value": None},
        {"order_id": 0, "_index": 1, "n": 1, "unit__net_price": None, "value": "bare"},
    ]


@pytest.mark.parametrize("kind", ["postgres", "duckdb", "sqlite"])
def test_a_parent_loses_the_children_that_it_no_longer_has(project, shop, kind):
    path = project.file.with_name("shop.db")
    block = None if kind == "postgres" else {"type": "sql", "url": f"{kind}:///{path}"}
    project.define(shop.source(), destination=block, mode="upsert", unnest=LINES, changes_only=True)

    def skus():
        if kind == "postgres":
            return "".join(row["sku"] for row in project.rows("sku"))
        with closing((duckdb if kind == "duckdb" else sqlite3).connect(str(path))) as conn:
            return "".join(sku for (sku,) in conn.execute(f"SELECT sku FROM {project.table} ORDER BY 1").fetchall())

    shop.rows = whole = [{"id": id, "lines": lines(*each)} for id, each in enumerate(["ab", "c", "d", "e"])]
    project.run()
    shop.rows = [{"id": 0, "lines": lines("a")}, {"id": 1, "lines": []}, {"id": 2, "lines": None}]
    assert (project.run()["counts"]["deleted"], skus()) == (2, "ade")
    shop.rows = whole
    assert (project.run()["counts"]["delivered"], skus()) == (2, "abcde")


@pytest.mark.parametrize("kept", ["shaped", "source"])
def test_a_failed_child_stays_and_a_lost_one_is_no_longer_owed(project, shop, kept):
    table = Table(project, "order_id bigint, id bigint, v int, _index int, PRIMARY KEY (order_id, id)")
    keys = {"key": ["order_id", "id"], "incremental": {"field": "changed", "param": "since"}, "keep_failed_rows": kept}
    define(project, shop.source(), table, mode="upsert", unnest=LINES, **keys)
    for v, ids, owed in ((0, (1, 2, 3), 0), (1, (1, 2, 3), 2), (2, (1, 2), 1)):
        shop.put(7, changed=at(days=v), lines=[{"id": id, "v": v} for id in ids])
        assert project.run()["owed"] == owed
        table.refuse(2, 3)
    assert [(row["id"], row["v"]) for row in table.rows()] == [(1, 2), (2, 0)]
    table.refuse()
    assert retry(project)["owed"] == 0
    assert [(row["id"], row["v"]) for row in table.rows()] == [(1, 2), (2, 2)]


def test_the_last_version_of_a_parent_stands_and_the_brake_holds(project):
    file = project.file.with_name("a.jsonl")
    project.define({"type": "file", "path": "a.jsonl"}, mode="upsert", unnest=LINES)
    file.write_text('{"id": 1, "lines": [1, 2]}\n{"id": 1, "lines": []}\n{"id": 2, "lines": [3]}\n')
    project.run()
    assert project.rows("value") == [{"order_id": 2, "_index": 0, "value": 3}]
    file.write_text('{"id": 2, "lines": []}\n')
    stopped = project.run_to_failure()
    assert (stopped["error"]["code"], len(project.rows("value"))) == ("mass_delete", 1)
    project.command("resume", stopped["job_run_id"], "--allow-mass-delete")
    assert project.rows("value") == []


def test_a_mirror_pages_by_parents_and_looks_for_children(project, api):
    api.rows[:] = [{"id": id, "lines": lines("a", "b")} for id in range(25)]
    project.define(api.source("offset", size=10), mode="mirror", unnest=LINES)
    assert counts(project.run()) == {"read": 50, "delivered": 50}
    api.rows[3]["lines"] = []
    assert counts(project.run()) == {"read": 49, "delivered": 48, "filtered": 1, "deleted": 2}


def test_children_go_to_an_api_with_their_for_each_parent(project, shop, contacts):
    shop.put(7, tier="gold", lines=[{"id": 1}])
    source = shop.source(params={"tier": "{t}"}, for_each={"as": "t", "values": ["gold"]})
    define(project, source, contacts, mode="upsert", unnest=LINES, add={"tier": "t"})
    project.run()
    assert contacts.rows() == [{"order_id": 7, "_index": 0, "id": 1, "tier": "gold"}]


def test_a_field_of_an_element_is_never_overwritten(project, shop):
    shop.put(7, lines=[{"id": 1}])
    project.define(shop.source(), unnest={"path": "lines", "parent": {"id": "id"}})
    assert "Choose another name" in project.run_to_failure()["error"]["message"]


def test_a_corrected_dead_letter_is_unnested(project):
    project.file.with_name("a.jsonl").write_text('{"id": 1, "lines": [1]}\n{"id": 2, "lines": [2, 3]\n')
    project.define({"type": "file", "path": "a.jsonl"}, mode="upsert", unnest=LINES, add={"file": "source_file()"})
    assert project.run()["counts"]["dead_lettered"] == 1
    project.cluster.store.query(
        "UPDATE sync_dead_letters SET correction = %s WHERE sync = %s", [b'{"id": 2, "lines": [2, 3]}', project.sync]
    )
    assert counts(retry(project)) == {"read": 2, "delivered": 2}
    assert project.rows("value")[2] == {"order_id": 2, "_index": 1, "value": 3, "file": "a.jsonl"}
