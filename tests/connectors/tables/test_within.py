"""`within` confines a sync to some of a table's rows."""

import json

import pytest

from rowcall import UsageError
from support.shop import counts, preview

BY_REGION = {"key": ["id"], "parameters": {"region": "eu"}, "within": {"region": "{region}"}, "max_failed": "100%"}
US = {"region": "us"}
removing = pytest.mark.parametrize("mode", ["replace", "mirror"])
on_postgres = pytest.mark.parametrize("table", ["postgres"], indirect=True)  # For what the engine alone decides.


def rows(region, *ids):
    return [{"id": id, "region": region} for id in ids]


@removing
def test_each_scope_loses_only_its_own_rows_and_has_its_own_brake(table, mode):
    awkward = {"region": "u's\\ %s ? \"; --\n"}
    table.load(rows("eu", *range(1, 201)), mode=mode, **BY_REGION)
    for ids in ((301, 302), (302, 303)):
        assert table.load(rows(awkward["region"], *ids), awkward, mode=mode, **BY_REGION)["status"] == "completed"
    assert table.ids() == [*range(1, 201), 302, 303]

    assert table.load([], awkward, mode=mode, **BY_REGION)["error"]["code"] == "mass_delete"
    table.load([], awkward, mode=mode, allow_mass_delete=True, **BY_REGION)
    assert table.ids() == list(range(1, 201))


@removing
def test_a_row_outside_fails_and_no_row_outside_changes(table, mode):
    table.query(
        "CREATE TABLE t (id int PRIMARY KEY, region varchar(9))",
        "INSERT INTO t VALUES (1, 'us'), (2, NULL), (3, 'EU'), (4, 'eu')",
    )
    receipt = table.load([*rows("eu", 1, 5), *rows("us", 6), *rows(None, 7), {"id": 8}], mode=mode, **BY_REGION)

    taken = "outside_scope" if mode == "mirror" else "duplicate_key"
    assert table.reasons(receipt) == {1: taken} | dict.fromkeys((6, 7, 8), "outside_scope")
    assert table.rows() == [(1, "us"), (2, None), (3, "EU"), (5, "eu")]


@removing
def test_a_range_holds_its_start_and_not_its_end_and_compares_by_type(table, mode):
    keys = {"mode": mode, "key": ["id"], "types": {"at": "timestamptz"}, "max_failed": 9}
    table.load([{"id": day, "at": f"2026-01-0{day}T00:00:00Z"} for day in range(1, 6)], **keys)
    scope = {"at": {"from": "2026-01-02", "to": "2026-01-04T01:00:00+01:00"}, "id": {"to": 10}}
    times = {
        6: "2026-01-01T23:00:00-01:00",
        7: "2026-01-04T00:00:00Z",
        8: "2026-01-02T00:30:00+01:00",
        10: "2026-01-03",
    }

    receipt = table.load([{"id": id, "at": at} for id, at in times.items()], within=scope, **keys)

    assert table.reasons(receipt) == dict.fromkeys((7, 8, 10), "outside_scope")
    assert table.ids() == [1, 4, 5, 6]


@pytest.mark.parametrize(
    ("scope", "words"),
    [({"id": {"from": "soon"}}, "cannot hold"), ({"region": {"from": 1}}, "holds text"), ({"regoin": "eu"}, "no row")],
)
def test_a_scope_that_does_not_suit_the_table_changes_nothing(table, scope, words):
    table.load(rows("eu", 1))

    error = table.load(rows("eu", 2), mode="replace", within=scope)["error"]

    assert (error["code"], words in error["message"], table.ids()) == ("bad_configuration", True, [1])


def test_a_column_widens_for_a_new_scope(table):
    table.load(rows(7, 1), mode="replace", **BY_REGION | {"parameters": {"region": 7}})
    table.load(rows("eu", 2), mode="replace", **BY_REGION)
    assert table.rows() == [(1, "7"), (2, "eu")]


def test_each_scope_has_its_own_key_set_and_preview(table):
    keys = {"mode": "mirror", "changes_only": True} | BY_REGION
    table.load(rows("eu", 1, 2), **keys)
    table.load(rows("us", 3, 4), US, **keys)
    table.define(rows("eu", 1), **keys)

    assert preview(table.project).deletes == [{"id": 2}]
    assert counts(table.project.run()) == {"read": 1, "unchanged": 1, "deleted": 1}
    assert counts(table.load(rows("us", 3, 4), US, **keys)) == {"read": 2, "unchanged": 2}
    assert table.ids() == [1, 3, 4]


@on_postgres
@removing
def test_one_scope_does_not_settle_what_another_owes(table, mode):
    table.query("CREATE TABLE t (id int PRIMARY KEY CONSTRAINT small CHECK (id < 9), region text)")
    first = table.load(rows("us", 1, 9), US, mode=mode, **BY_REGION)
    assert table.load(rows("eu", 2), mode=mode, **BY_REGION)["owed"] == 1

    table.query("ALTER TABLE t DROP CONSTRAINT small")
    assert table.project.command("retry", first["job_run_id"], "--json").receipt["owed"] == 0
    assert table.ids() == [1, 2, 9]


@on_postgres
def test_a_resumed_run_keeps_to_its_scope(table):
    for region, id in (("eu", 1), ("us", 2)):
        table.load(rows(region, id), {"region": region}, mode="replace", **BY_REGION)
    stopped = table.load([], US, mode="replace", **BY_REGION)
    table.project.command("resume", stopped["job_run_id"], "--allow-mass-delete")
    assert table.ids() == [1]


@on_postgres
def test_a_delete_never_cascades_out_of_the_scope(table):
    table.query(
        "CREATE TABLE t (id int PRIMARY KEY, region text, boss int REFERENCES t ON DELETE CASCADE)",
        "INSERT INTO t VALUES (1, 'eu', NULL), (2, NULL, 1)",
    )
    assert table.load(rows("eu", 3), mode="replace", **BY_REGION)["error"]["code"] == "destination_refused"
    assert table.ids() == [1, 2]


@on_postgres
def test_a_null_parameter_makes_no_run(table):
    with pytest.raises(UsageError, match="needs a value for the parameter 'region'"):
        table.load([], {"region": None}, mode="replace", **BY_REGION)


@on_postgres
@removing
def test_a_sync_does_not_take_another_syncs_rows_unasked(table, mode):
    keys = {"mode": mode, "key": ["id"], "parameters": {"a": None, "b": None}}
    keys["within"] = {"id": {"from": "{a}", "to": "{b}"}}
    table.load_as_other(rows("eu", 1, 2, 8), {"a": 1, "b": 9}, **keys)
    assert table.load(rows("eu", 10), {"a": "9", "b": "20"}, **keys)["status"] == "completed"

    stopped = table.load(rows("eu", 8, 10), {"a": 8, "b": 20}, **keys)
    assert "_other also replaces" in stopped["error"]["message"]
    assert table.project.command("resume", stopped["job_run_id"], "--allow-mass-delete").returncode == 0
    assert table.load(rows("eu", 2, 10), {"a": 2, "b": 20}, **keys)["status"] == "completed"  # Over its own rows.
    assert table.load_as_other(rows("eu", 1, 2), mode=mode, key=["id"])["error"]["code"] == "mass_delete"
    assert table.ids() == [1, 2, 10]


@on_postgres
@removing
def test_the_rows_of_every_for_each_parent_share_the_runs_scope(table, mode):
    def load(region, **files):
        for name, ids in files.items():
            table.project.file.with_name(f"{name}.json").write_text(json.dumps(rows(region, *ids)))
        source = {"type": "file", "path": "{shop}.json", "for_each": {"values": list(files), "as": "shop"}}
        table.project.define(source, destination=table.block, mode=mode, **BY_REGION)
        return table.project.run(parameters={"region": region})

    load("eu", north=(1, 2), south=(3,))
    load("us", north=(7,), south=(8,))
    load("eu", north=(1,), south=(3, 4))
    assert table.ids() == [1, 3, 4, 7, 8]

    source = {"type": "file", "path": "{region}.json", "for_each": {"values": ["eu"], "as": "region"}}
    table.project.define(source, destination=table.block, mode=mode, key=["id"], within={"region": "{region}"})
    with pytest.raises(UsageError, match="parameters"):
        table.project.run()
