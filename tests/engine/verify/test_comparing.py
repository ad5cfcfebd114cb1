"""What a verify finds, by sums and by reading both ends, and what it leaves alone."""

import json
from itertools import count

import pytest

from rowcall import UsageError
from support.verifying import counts, in_order, named

DAMAGE = """
    DELETE FROM {t} WHERE id = 3;
    INSERT INTO {t} (id, name) VALUES (1000, 'stray');
    UPDATE {t} SET amount = -amount WHERE id = 5;
    UPDATE {t} SET amount = amount + 1e-30 WHERE id = 6;
    UPDATE {t} SET name = '' WHERE id = 7;
    UPDATE {t} SET id = 1008 WHERE id = 8;
    UPDATE {t} SET amount = 13.500, name = 'other' WHERE id = 9;
    UPDATE {t} SET amount = 15.000 WHERE id = 10;
"""
FOUND = in_order(
    (3, "missing"),
    (1000, "extra"),
    (5, "changed", "amount"),
    (6, "changed", "amount"),
    (7, "changed", "name"),
    (8, "missing"),
    (1008, "extra"),
    (9, "changed", "name"),
)


def test_damage_is_named_and_repaired_and_the_memory_still_holds(either_path):
    copy, project = either_path, either_path.project
    copy.fill()
    copy.at_source("UPDATE {t} SET name = NULL WHERE id = 7")
    copy.define(changes_only=True, then=[{"sql": f"CREATE TABLE {project.table}_once ()"}])
    project.run()
    result = project.verify()
    assert counts(result) == ("equal", {"compared": 200})
    assert copy.used_sums(result) != copy.by_query
    copy.damage(DAMAGE)
    result = project.verify()
    assert counts(result) == ("different", {"compared": 200, "missing": 2, "extra": 2, "changed": 4})
    assert named(result) == FOUND
    stamps = "SELECT xmin::text FROM {t} WHERE id = 100"
    untouched = copy.damage(stamps)
    result = project.verify(repair=True)  # Its step would fail, were it taken again.
    assert (counts(result), named(result)) == (("equal", {"compared": 200, "repaired": 8}), [])
    assert project.rows() == copy.origin.rows(project.table)
    assert copy.damage(stamps) == untouched
    copy.damage("DROP TABLE {t}_once")
    receipt = project.run()
    assert (receipt["counts"]["unchanged"], receipt["notices"]) == (200, [])


def test_rows_with_no_key_are_a_multiset_and_a_replace_is_repaired_whole(either_path):
    copy, project = either_path, either_path.project
    copy.at_source(
        "CREATE TABLE {t} (a text, b text, c jsonb);"
        "INSERT INTO {t} VALUES ('x', 'y', '1'), ('x', 'y', '1'), ('a|', 'b', '1'),"
        " (NULL, NULL, NULL), ('n', '', 'null')"
    )
    copy.define(mode="replace", key=())
    project.run()
    assert counts(project.verify()) == ("equal", {"compared": 5})
    copy.damage(
        "DELETE FROM {t} WHERE ctid = (SELECT min(ctid) FROM {t} WHERE a = 'x'); INSERT INTO {t} DEFAULT VALUES;"
        "UPDATE {t} SET (a, b) = ('a', '|b') WHERE b = 'b'; UPDATE {t} SET c = NULL WHERE a = 'n'"
    )
    assert counts(project.verify()) == ("different", {"compared": 5, "missing": 3, "extra": 3})
    assert counts(project.verify(repair=True)) == ("equal", {"compared": 5, "repaired": 5})


def test_owed_rows_and_rows_past_the_mark_are_no_differences(either_path):
    copy, project = either_path, either_path.project
    copy.fill(20)
    copy.damage(
        "CREATE TABLE {t} (id bigint PRIMARY KEY, name varchar CHECK (id <> 2), amount numeric, at timestamptz)"
    )
    copy.define(mode="upsert", incremental={"field": "at"})
    project.run()
    copy.at_source(
        "UPDATE {t} SET name = 'new', at = '2026-06-01Z' WHERE id = 4;"
        "INSERT INTO {t} VALUES (21, '', 1, '2026-06-01Z'); DELETE FROM {t} WHERE id = 5"
    )
    excused = {"compared": 20, "extra": 1, "owed": 1, "behind": 2}
    result = project.verify()
    assert (counts(result), named(result)) == (("equal", excused), [(5, "extra")])
    assert copy.used_sums(result) != copy.by_query
    # The row at the mark was delivered, so no run would send it again. Nor would one send a row that came late.
    copy.damage("UPDATE {t} SET name = 'edited' WHERE id = 20")
    copy.at_source("UPDATE {t} SET amount = 0 WHERE id = 6")
    assert named(project.verify()) == in_order((20, "changed", "name"), (5, "extra"), (6, "changed", "amount"))
    result = project.verify(repair=True)
    assert (counts(result), named(result)) == (("equal", excused | {"repaired": 2}), [(5, "extra")])
    receipt = project.run()
    assert (receipt["counts"]["delivered"], receipt["owed"], receipt["notices"]) == (2, 1, [])


def test_renamed_columns_are_summed_within_the_scope_and_users_own_are_left_out(copy):
    project = copy.project
    copy.fill(20)
    copy.damage(
        "CREATE TABLE {t} (ID integer PRIMARY KEY, label text, amount numeric, run text, note text DEFAULT 'mine');"
        "INSERT INTO {t} (id) VALUES (500)"
    )
    columns = {"Id": "id", "label": "name", "amount": "amount", "run": "run_id()"}
    copy.define(key=["Id"], columns=columns, within={"Id": {"to": 100}})
    project.run()
    copy.damage("UPDATE {t} SET note = 'edited', run = 'x'; UPDATE {t} SET label = 'edited' WHERE id = 2")
    result = project.verify()
    assert (counts(result), named(result)) == (("different", {"compared": 20, "changed": 1}), [(2, "changed", "label")])
    assert copy.used_sums(result)
    copy.define(key=["Id"], columns=columns | {"amount": "id"}, within={"Id": {"to": 100}}, where="id < `20`")
    result = project.verify()
    assert counts(result) == ("different", {"compared": 19, "changed": 19, "extra": 1})
    assert counts(project.verify(repair=True)) == ("equal", {"compared": 19, "repaired": 20})
    assert [row["id"] for row in project.rows()] == [*range(1, 20), 500]


@pytest.mark.parametrize("keys", [{"mode": "history"}, {"on_delete": "mark"}], ids=["history", "mark"])
def test_only_current_rows_are_compared_and_a_repair_ends_the_extra_ones(copy, keys):
    project = copy.project
    copy.load(20, **keys)
    copy.at_source("DELETE FROM {t} WHERE id = 1; UPDATE {t} SET name = 'second' WHERE id = 2")
    project.run()
    assert counts(project.verify()) == ("equal", {"compared": 19})
    copy.at_source("DELETE FROM {t} WHERE id = 3; UPDATE {t} SET name = 'third' WHERE id = 2")
    assert counts(project.verify(repair=True)) == ("equal", {"compared": 18, "repaired": 2})
    assert {row["id"] for row in project.rows()} == set(range(1, 21))


def test_a_dropped_column_or_table_is_made_again(copy):
    project = copy.project
    copy.load(20, changes_only=True)
    copy.damage("ALTER TABLE {t} DROP at")
    assert named(project.verify()) == in_order(*((id_, "changed", "at") for id_ in range(1, 21)))
    assert counts(project.verify(repair=True)) == ("equal", {"compared": 20, "repaired": 20})
    copy.damage("DROP TABLE {t}")
    assert counts(project.verify()) == ("different", {"compared": 20, "missing": 20})
    assert counts(project.verify(repair=True)) == ("equal", {"compared": 20, "repaired": 20})
    assert project.rows() == copy.origin.rows(project.table)


def test_the_command_and_the_brakes(copy):
    project = copy.project
    copy.load(150)
    copy.at_source("DELETE FROM {t} WHERE id > 50")
    copy.damage("UPDATE {t} SET name = 'a secret' WHERE id = 1")
    found = project.command("verify", project.sync, "--keys", "--json")
    result, *lines = map(json.loads, found.out.splitlines())
    assert (found.returncode, counts(result)) == (3, ("different", {"compared": 50, "extra": 100, "changed": 1}))
    assert list(result) == ["job_run_id", "sync", "status", "compared", "missing", "extra", "changed", "owed", "behind"]
    assert (len(lines), lines[0]) == (
        101,
        {"table": project.table, "record": 1, "kind": "changed", "columns": ["name"]},
    )
    stopped = project.command("verify", project.sync, "--repair", "--job-run-id", project.sync)
    assert (stopped.returncode, len(project.rows())) == (1, 150)
    assert "mass_delete" in stopped.out
    resumed = project.command("resume", project.sync, "--allow-mass-delete")
    assert (resumed.returncode, len(project.rows())) == (0, 50)
    assert "50 compared: 101 repaired" in resumed.out
    assert "a secret" not in project.cluster.store.dump() + project.cluster.worker_logs() + found.out + stopped.out


def test_a_row_in_flight_is_no_difference_and_a_repair_sends_the_newest(project, api):
    project.define(api.source("none"), mode="mirror", key=["id"])
    project.run()
    project.warehouse.query(f"DELETE FROM {project.table} WHERE id = 30")
    looks = count(1)

    def write(request):
        look = next(looks)
        api.rows[0]["name"] = "for a moment" if look == 1 else "row 10"
        api.rows[2]["name"] = f"as of look {min(look, 3)}"

    api.on_request(write)
    assert counts(project.verify(repair=True)) == ("equal", {"compared": 95, "repaired": 1})
    assert project.rows() == api.rows


def test_paged_parents_and_their_children_are_shaped_as_a_run_shapes_them(project, api):
    api.rows = [{"id": n, "lines": [{"Qty": str(n), "Size": {"cm": 1.256}}, {"Qty": "7"}]} for n in range(1, 9)]
    project.define(
        api.source("offset", size=3) | {"path": "/{shop}/offset", "for_each": {"as": "shop", "values": ["a", "b"]}},
        mode="upsert",
        unnest={"path": "lines", "parent": {"sale": "id", "shop": "shop"}},
        key=["shop", "sale", "_index"],
        flatten=True,
        names="snake_case",
        infer_types=True,
        types={"size__cm": "numeric(5,2)"},
        on_inexact={"*": "round"},
    )
    project.run()
    assert counts(project.verify()) == ("equal", {"compared": 32})
    project.warehouse.query(f"UPDATE {project.table} SET size__cm = 1.25 WHERE (shop, sale, _index) = ('b', 4, 0)")
    assert named(project.verify()) == [(["b", 4, 0], "changed", "size__cm")]
    assert counts(project.verify(repair=True)) == ("equal", {"compared": 32, "repaired": 1})


def test_a_query_for_each_parent_is_verified_and_repaired(project):
    query = "SELECT n AS id, :shop::text AS shop FROM generate_series(1, 3) n"
    source = {"type": "postgres", "url": project.warehouse.url, "query": query}
    project.define(source | {"for_each": {"as": "shop", "values": ["a", "b"]}}, mode="upsert", key=["shop", "id"])
    project.run()
    assert counts(project.verify()) == ("equal", {"compared": 6})
    project.warehouse.query(f"DELETE FROM {project.table} WHERE (shop, id) = ('b', 2)")
    assert counts(project.verify(repair=True)) == ("equal", {"compared": 6, "repaired": 1})


def test_what_cannot_be_verified_is_refused_and_what_cannot_be_read_fails(project):
    rows = project.file.with_name("rows.jsonl")
    rows.write_text('{"id": 1}\n')
    file, copied = {"type": "file", "path": rows.name}, {"type": "file", "path": "copy.jsonl"}
    for source, destination, reason in [
        ({"type": "ingest"}, copied, "its source cannot be read a second time"),
        (file, {"type": "http", "url": "http://127.0.0.1:9"}, "`http` cannot be read back"),
        (file, copied, "cannot be repaired: it appends"),
    ]:
        project.write({"syncs": {project.sync: {"source": source, "destination": destination, "mode": "append"}}})
        with pytest.raises(UsageError, match=reason):
            project.verify(repair=True)
    project.run()
    for path in (rows.with_name("copy.jsonl"), rows):
        path.write_text('{"id": 1}\n{"id": \n')
        result = project.verify()
        assert (result["status"], result["error"]["code"]) == ("failed", "bad_file")
        path.write_text('{"id": 1}\n')
    assert counts(project.verify()) == ("equal", {"compared": 1})


def test_what_only_postgres_text_shows_is_compared_too(either_path):
    copy, project = either_path, either_path.project
    copy.at_source(
        "CREATE TABLE {t} (id integer PRIMARY KEY, zero float8, zeros real[], bounded integer[], nulls jsonb[]);"
        "INSERT INTO {t} SELECT n, '-0', '{-0,0}', '[2:3]={1,2}', ARRAY['null'::jsonb] FROM generate_series(1, 5) n"
    )
    copy.define()
    project.run()
    copy.damage("UPDATE {t} SET zero = 0 WHERE id = 1")
    assert named(project.verify()) == [(1, "changed", "zero")]
    copy.damage(
        "UPDATE {t} SET zeros = '{0,-0}' WHERE id = 2; UPDATE {t} SET bounded = '{1,2}' WHERE id = 3;"
        "UPDATE {t} SET nulls = '{NULL}' WHERE id = 4"
    )
    assert counts(project.verify(repair=True)) == ("equal", {"compared": 5, "repaired": 4})
